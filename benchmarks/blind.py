"""`compare` beside `torch.testing.assert_close`, on kernels written without sight of either.

    python benchmarks/blind.py

`assert_close` has its default tolerances, and gets both functions' outputs and gradients in the
dtype under test, as in a usual unit test.
"""

from collections import Counter

import numpy as np
import torch
from blind_kernels import ENTRIES

from diffharness import dtypes
from diffharness.api import compare as front


def assert_close_passes(comparison, reference):
    op, case = comparison.op, comparison.case
    sides = [op.passes(side, case.call.arguments) for side in (op.own, reference)]
    inputs = list(case.call.inputs.values())
    results = [side.forward(inputs) for side in sides]
    if case.grad_outputs and all(side.backward for side in sides):
        for side, own in zip(sides, results, strict=True):
            own += side.backward([*inputs, *case.grad_outputs])
    try:
        for ours, theirs in zip(*results, strict=True):
            dtype = getattr(torch, ours.dtype.name)
            torch.testing.assert_close(
                *(torch.tensor(dtypes.plain(y)).to(dtype) for y in (ours, theirs))
            )
    except AssertionError:
        return False
    return True


def main():
    torch.set_num_threads(1)
    totals = Counter()
    for entry in ENTRIES:
        reference = front.Side(entry["reference_framework"], entry["reference"])
        chosen = front.Options.of({"wrt": entry.get("wrt"), "shrink": 0})
        comparison = front.Comparison(
            entry["fn"], reference, entry["inputs"](), entry["framework"], chosen
        )
        result, kind = comparison.run(None), "right" if entry["right"] else "faulty"
        with np.errstate(all="ignore"):
            is_close = assert_close_passes(comparison, reference)
        totals.update({(kind, "in all"): 1, (kind, "fail compare"): not result.ok})
        totals[kind, "fail assert_close"] += not is_close
        causes = "; ".join(dict.fromkeys(each.cause for each in result.findings if each.cause))
        totals[kind, "have a cause"] += bool(causes) and not result.ok
        print(f"{entry['name']} ({kind}): {result.ok=} {is_close=} {causes}", flush=True)
        if result.ok != entry["right"]:
            print(result)
    for (kind, what), total in sorted(totals.items()):
        print(f"{kind}, {what}: {total}")


if __name__ == "__main__":
    main()
