"""`compare` beside `assert_close` and `gradcheck`, on kernels written without sight of them.

    python benchmarks/blind.py

`assert_close` has its default tolerances, and gets both functions' outputs and gradients in the
dtype under test, as in a usual unit test. `gradcheck` has its defaults too, in its fast mode, and
gets the function in float64. It passes what has no gradient or does not take that dtype.
"""

import importlib
from collections import Counter
from unittest import mock

import numpy as np
import torch
from blind_kernels import ENTRIES

from diffharness import dtypes
from diffharness.api import compare as front
from diffharness.bounds.programs import widened

GRADCHECK = importlib.import_module("torch.autograd.gradcheck")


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


def gradcheck_passes(comparison):
    op, case = comparison.op, comparison.case
    own = op.passes(op.own, case.call.arguments)
    inputs = widened(list(case.call.inputs.values()))
    wrt = [op.inputs.index(name) for name in op.wrt]
    try:
        floats = [n for n, y in enumerate(own.forward(inputs)) if dtypes.is_float(y.dtype.name)]
    except Exception:
        return True
    if not (wrt and floats and own.backward):
        return True

    class Own(torch.autograd.Function):
        @staticmethod
        def forward(context, *varied):
            given = dict(zip(wrt, (x.detach().numpy() for x in varied), strict=True))
            context.inputs = [given.get(n, x) for n, x in enumerate(inputs)]
            results = own.forward(context.inputs)
            context.kinds = [results[n].dtype for n in floats]
            return tuple(torch.tensor(dtypes.widen(results[n])) for n in floats)

        @staticmethod
        def backward(context, *grads):
            upstream = [g.numpy().astype(k) for g, k in zip(grads, context.kinds, strict=True)]
            results = own.backward([*context.inputs, *upstream])
            return tuple(torch.tensor(dtypes.widen(each)) for each in results)

    varied = [torch.tensor(inputs[n], requires_grad=True) for n in wrt]
    # Its account of a failure would take the whole Jacobian.
    with mock.patch.object(GRADCHECK, "_run_slow_mode_and_get_error", return_value=""):
        return torch.autograd.gradcheck(Own.apply, varied, fast_mode=True, raise_exception=False)


def main():
    torch.set_num_threads(1)
    totals = Counter()
    for entry in ENTRIES:
        reference = front.Side(entry["reference_framework"], entry["reference"])
        chosen = front.Options.of({"wrt": entry.get("wrt"), "shrink": 0})
        comparison = front.Comparer(
            entry["fn"], reference, entry["inputs"](), entry["framework"], chosen
        )
        result, kind = comparison.run(None), "right" if entry["right"] else "faulty"
        with np.errstate(all="ignore"):
            is_close = assert_close_passes(comparison, reference)
            totals[kind, "fail gradcheck"] += not gradcheck_passes(comparison)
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
