"""`compare` on a large bfloat16 `rms_norm`, forward and backward, each size in a fresh process."""

import json
import resource
import subprocess
import sys

from figure import Figure, best_times

COLUMNS = 1000

#: A child's peak of memory starts at the size of its parent, so a small process stands between.
APART = (sys.executable, "-c", "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))")


def rms_norm():
    small, large = (
        json.loads(subprocess.check_output([*APART, sys.executable, __file__, str(rows)]))
        for rows in (1000, 10_000)
    )
    work = "`compare` on a bfloat16 `rms_norm` of a million elements"
    yield Figure(
        work, small["seconds"], "a float64 pass of its reference", small["pass"], at_most=60
    )
    yield Figure(
        "Its memory", small["bytes"], "a byte an element", 10**6, at_most=300, unit="bytes"
    )
    yield Figure("Its calls of the function", small["calls"], "one", 1, at_most=12, unit="calls")
    yield Figure(
        "Ten million elements", large["seconds"], "a million", small["seconds"], at_most=11
    )
    yield Figure("The same", large["seconds"], "a float64 pass of those", large["pass"], at_most=60)
    yield Figure(
        "Their memory", large["bytes"], "a million", small["bytes"], at_most=11, unit="bytes"
    )


def measure(rows):
    import torch

    import diffharness

    torch.set_num_threads(1)
    calls = []

    def reference(x, w):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w

    def fused(x, w):
        calls.append(1)
        return reference(x.float(), w.float()).to(x.dtype)

    def compare(x):
        calls.clear()
        options = {"framework": "torch", "reference_framework": "torch"}
        assert set(diffharness.compare(fused, reference, [x, w], **options).counts) == {"pass"}

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )

    def one_pass():
        torch.autograd.grad(reference(*wide), wide, upstream)

    torch.manual_seed(0)
    x, w = (torch.randn(shape, dtype=torch.bfloat16) for shape in [(rows, COLUMNS), COLUMNS])
    compare(x[:4])  # for its imports
    before = peak()
    compare(x)
    used = peak() - before
    wide, upstream = [each.double().requires_grad_() for each in (x, w)], x.double()
    seconds, theirs = best_times(3, lambda: compare(x), one_pass)
    return {"seconds": seconds, "pass": theirs, "bytes": used, "calls": len(calls)}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
