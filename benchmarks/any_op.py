"""How `compare` and `check_backward` fare on right ops and planted faults, and what they cost.

    python benchmarks/any_op.py [right] [faults] [chainer] [size] [--seeds N] [--op NAME]...

Even seeds use the NumPy reference, so differences judge the gradient. Odd seeds use the other
framework as the reference, with its own gradient.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from diffharness.anyop.arguments import subject_of
from diffharness.anyop.examination import Examination

from diffharness import check_backward, compare, dtypes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from anyop_ops import OPS, SEVEN, like_chainer, planted_gain, tril_triu

OTHER = {"torch": "jax", "jax": "torch"}


def rulings(op, fn, framework, dtype, seed):
    """What `compare` makes its result of, which has each check's error over its bound."""
    inputs, judge = op.inputs(dtype, seed), OTHER[framework] if seed % 2 else "numpy"
    subject, arrays = subject_of(fn, inputs, framework, "cpu", None)
    reference, _ = subject_of(op.function(judge), inputs, judge, "cpu", None)
    with np.errstate(all="ignore"):
        for trial in Examination(subject, arrays, seed).against(reference):
            yield trial.check, trial.ruling


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title, *cells):
    print(f"\n{title}\n")
    row(*cells)
    row(*["---"] * len(cells))


def right(options):
    title = (
        f"Right ops, {options.seeds} seeds each in torch and JAX: the worst error over its bound"
    )
    header(title, "op", *dtypes.FLOATS, "verdicts")
    for name in options.op:
        op, cells, verdicts = OPS[name], [], Counter()
        for dtype in dtypes.FLOATS:
            worst = 0.0
            for framework in OTHER:
                for seed in range(options.seeds):
                    for _, ruling in rulings(op, op.function(framework), framework, dtype, seed):
                        verdicts[str(ruling.judgement.verdict)] += 1
                        worst = max(worst, ruling.worst or 0)
            cells.append(f"{worst:.2f}")
        row(name, *cells, ", ".join(f"{count:,} {word}" for word, count in verdicts.items()))


def faults(options):
    title = f"Planted faults, {options.seeds} seeds each: the least error over its bound"
    header(title, "op", *dtypes.FLOATS, "one element", "mismatch")
    for name in options.op:
        op, least, caught = OPS[name], {}, []
        plans = [(d, d, fault) for d in dtypes.FLOATS for fault in ("forward", "backward")]
        for column, dtype, fault in [*plans, ("element", "float32", "element")]:
            for seed in range(options.seeds):
                framework = list(OTHER)[seed // 2 % 2]
                fn = op.function(framework, fault, planted_gain(dtype, seed // 2 + seed // 4))
                wanted = "forward" if fault == "forward" else "backward"
                found = rulings(op, fn, framework, dtype, seed)
                ruling = next(each for check, each in found if check == wanted)
                found.close()
                caught.append(ruling.judgement.verdict == "mismatch")
                least[column] = min(least.get(column, np.inf), ruling.worst)
        row(name, *(f"{each:.3g}" for each in least.values()), f"{sum(caught)} of {len(caught)}")


def chainer(options):
    header("float16 tril and triu", "function", "inputs", "right: passed", "2% off: failed")
    for only, count in ((None, options.inputs), (torch.float16, options.inputs // 10)):
        verdicts = Counter()
        for seed in range(count):
            k, x, grads = like_chainer(seed)
            for gain in (1.0, 1 + 0.02 * (-1) ** seed):
                try:
                    fn = tril_triu(k, gain, only)
                    verdict = check_backward(fn, [x], grads, framework="torch", seed=seed).ok
                except AssertionError:
                    verdict = "failed"
                verdicts[gain == 1, verdict] += 1
        kind = "runs in float64 too" if only is None else "has only float16"
        row(kind, *(f"{n:,}" for n in (count, verdicts[True, True], verdicts[False, "failed"])))


def size(options):
    title = "compare on a float32 softmax"
    header(title, "elements", "calls of fn", "calls of the reference", "CPU seconds")
    op, calls = SEVEN["softmax"], Counter()

    def counted(function):
        return lambda x: calls.update([function]) or function(x)

    for side in (10, 100, 1000):
        x = np.random.default_rng(0).standard_normal((side, side), np.float32)
        calls.clear()
        began = time.process_time()
        assert compare(counted(op.torch), counted(op.numpy), [x], framework="torch").ok
        row(f"{x.size:,}", calls[op.torch], calls[op.numpy], f"{time.process_time() - began:.2f}")


def main():
    parts = {part.__name__: part for part in (right, faults, chainer, size)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--inputs", type=int, default=10_000)
    parser.add_argument("--op", action="append", choices=OPS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    options.op = options.op or list(OPS)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)  # an inconclusive check is counted
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
