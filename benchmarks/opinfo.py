"""PyTorch's OpInfo through `compare`: each op against itself, and with its gradients a little off.

    python benchmarks/opinfo.py [--samples N] [--op GLOB]... [--dtype D]... [--shard I/N]

It needs the package expecttest. Each line that is printed is a sample that needs explaining.
"""

import argparse
import fnmatch
import itertools
import time
import warnings
from collections import Counter

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import diffharness
from diffharness.api import compare as front
from diffharness.engine.judge import Judge
from diffharness.workers.executor import Returned

GAINS = {"float32": 1.0001, "bfloat16": 1.03}

#: Random, or with results that are never written.
NOT_DETERMINISTIC = (
    "*dropout*",
    "*rrelu",
    "*fractional*",
    "*lowrank",
    "normal",
    "*empty*",
    "*rand*",
)


def samples(info, dtype, count):
    """Spread over all that it has, and dense."""
    torch.manual_seed(0)
    found = list(itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=True), 60))
    found = [
        each
        for each in found
        if all(
            t.layout == torch.strided
            for t in tree_leaves([each.input, each.args, each.kwargs])
            if torch.is_tensor(t)
        )
        and not each.kwargs.get("dropout_p")
    ]
    places = np.linspace(0, len(found) - 1, count).round().astype(int) if found else []
    return [found[place] for place in dict.fromkeys(places)]


def off_by(comparison, gain):
    """The verdict on its own gradients times `gain`, and whether the stated sensitivity is true.
    None if they are all zero."""
    op, case = comparison.op, comparison.case
    arrays = [*case.call.inputs.values(), *case.grad_outputs]
    grads = op.passes(op.own, case.call.arguments).backward(arrays)
    if not any(np.nan_to_num(grad.astype(float), posinf=0, neginf=0).any() for grad in grads):
        return None

    def judge(gains):
        scaled = [np.array(g.astype(float) * k).astype(g.dtype) for g, k in zip(grads, gains)]  # noqa: B905
        return Judge(op, case, {})("backward", Returned(scaled, ()))

    is_true = True
    plain = judge([1] * len(grads))
    for number, each in enumerate(plain.evidence if plain.verdict == "pass" else ()):
        if (least := each.comparison.resolution) and least < 1:
            is_true &= (
                judge([1 + least * (n == number) for n in range(len(grads))]).verdict == "mismatch"
            )
    return judge([gain] * len(grads)).verdict, is_true


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--op", action="append")
    parser.add_argument("--dtype", action="append", choices=GAINS)
    parser.add_argument("--shard", default="1/1")
    options = parser.parse_args()
    index, count = map(int, options.shard.split("/"))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    totals = Counter()
    for info, name in itertools.product(op_db[index - 1 :: count], options.dtype or GAINS):
        dtype = getattr(torch, name)
        if not info.supports_autograd or dtype not in info.supported_backward_dtypes("cpu"):
            continue
        if any(fnmatch.fnmatch(info.name, each) for each in NOT_DETERMINISTIC):
            continue
        if not any(fnmatch.fnmatch(info.full_name, each) for each in options.op or ["*"]):
            continue
        for number, sample in enumerate(samples(info, dtype, options.samples)):
            began, where = time.process_time(), f"{info.full_name} {name} {number}"
            chosen = front.Options.of({"kwargs": sample.kwargs, "shrink": 0})
            totals[name, "samples"] += 1
            try:
                inputs, same = [sample.input, *sample.args], front.Side("torch", info.op)
                comparison = front.Comparer(info.op, same, inputs, "torch", chosen)
                result = comparison.run(None)
            except diffharness.UsageError as error:
                print(f"{where}: refused: {error}"[:200], flush=True)
                continue
            except Exception as error:
                print(f"{where}: RAISED {error!r}"[:200], flush=True)
                continue
            totals[name, "pass"] += result.ok
            totals[name, "pass with a warning"] += result.ok and bool(result.findings)
            if not result.ok or result.findings or "Warning" in str(result):
                words = [
                    f"{f.verdict} {f.check} {f.detail}" for f in result.findings
                ] or result.notes[-1:]
                print(f"{where}: {'ok' if result.ok else 'NOT OK'}: {words}"[:260], flush=True)
            if (
                result.ok
                and comparison.case.grad_outputs
                and (off := off_by(comparison, GAINS[name]))
            ):
                totals[name, "with a gradient"] += 1
                totals[name, "caught"] += off[0] == "mismatch"
                totals[name, "sensitivity untrue"] += not off[1]
                if off[0] != "mismatch" or not off[1]:
                    print(
                        f"{where}: {'missed' if off[1] else 'SENSITIVITY UNTRUE'} ({off[0]})",
                        flush=True,
                    )
            if (seconds := time.process_time() - began) > 5:
                print(f"{where}: slow: {seconds:.0f} s", flush=True)
    for (name, what), total in sorted(totals.items()):
        print(f"{name}, {what}: {total:,}")


if __name__ == "__main__":
    main()
