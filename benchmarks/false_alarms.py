"""Right implementations through `compare`, each against a reference in each framework.

    python benchmarks/false_alarms.py --seeds FIRST LAST [--op NAME]...

One oracle judges all forms of an op, and each in every memory layout, as `compare` would.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from diffharness import dtypes
from diffharness.api import compare as front
from diffharness.api.function_op import FunctionOp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from right_forms import FORMS, fused, implementations, inputs_of


def share_oracles():
    """Only where the reference has a gradient of its own is the oracle the same for every form."""
    make, shared = FunctionOp.__init__, {}

    def init(self, form, own, reference, *rest):
        make(self, form, own, reference, *rest)
        if reference.framework != "numpy":
            self.oracles = shared

    FunctionOp.__init__ = init
    return shared


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 2])
    parser.add_argument("--op", action="append", choices=FORMS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    counts, shared = Counter(), share_oracles()
    seeds = range(options.seeds[0], options.seeds[1] + 1)
    for seed, name, dtype in itertools.product(seeds, options.op or FORMS, dtypes.FLOATS):
        inputs = inputs_of(name, dtype, seed)
        # A NumPy reference is the slowest, by its differences, so it has every seventh turn.
        judge = ("torch", "jax", "numpy", "torch", "jax", "torch", "torch")[seed % 7]
        reference = FORMS[name][1][judge][0]
        shared.clear()
        for number, (framework, fn) in enumerate(implementations(name)):
            # A reference that asks for float32 holds the function to it.
            if "kernel" in repr(reference) and "kernel" not in repr(fn) and framework == "torch":
                fn = fused(fn)
            with np.errstate(all="ignore"):
                result = front.compare(
                    fn,
                    reference,
                    inputs,
                    framework=framework,
                    reference_framework=judge,
                    seed=seed,
                    shrink=0,
                )
            counts.update(result.counts)
            for each in result.findings:
                where = f"{name} {dtype} seed {seed}: form {number} against {judge}"
                print(f"{where}: {each.verdict}: {each.detail}. Cause: {each.cause}", flush=True)
        if (name, dtype) == ((options.op or list(FORMS))[-1], dtypes.FLOATS[-1]):
            print(f"To seed {seed}: {counts.total():,} checks: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
