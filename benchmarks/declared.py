"""Declared ops: right implementations, planted faults, and the time of the quick tier.

python benchmarks/declared.py right --seeds 10
python benchmarks/declared.py faults --seeds 10
python benchmarks/declared.py blind
python benchmarks/declared.py speed
"""

import argparse
import fnmatch
import functools
import itertools
import sys
import time
from pathlib import Path

import torch

import diffharness

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests" / "declared")]

DTYPES = ("float32", "bfloat16", "float16")


def check(op, function, **options):
    return diffharness.check(op, function, framework="torch", **options)


def chosen(table, options):
    return {name: each for name, each in table.items() if fnmatch.fnmatch(name, options.only)}


def alarms(pairs, seeds):
    checks, failed = 0, set()
    for (name, pair), seed in itertools.product(pairs.items(), seeds):
        result = check(*pair, dtypes=DTYPES, seed=seed, shrink=0)
        checks += sum(result.counts.values())
        if not result.ok:
            failed.add(name)
            for each in result.findings:
                print(f"ALARM {name}, seed {seed}: {each.check} {each.cases[:3]} {each.detail}")
    print(f"{len(failed)} of {len(pairs)} right implementations fail, in {checks:,} checks")


def right(options):
    from test_declared_ops import PAIRS

    alarms(chosen(PAIRS, options), range(options.seeds))


def faults(options):
    from declared_faults import FAULTS

    missed, small, table = 0, [], chosen(FAULTS, options)
    for name, fault in table.items():
        run, began = functools.partial(check, *fault[:2], dtypes=fault.dtype), time.monotonic()
        findings = [each for each in run().findings if each.fails]
        for first in findings[:1]:
            size = max(x.size for x in first.call.inputs.values())
            small += [] if fault.is_sized else [size <= 16]
            seconds = time.monotonic() - began
            print(f"{name}: {size} elements, {seconds:.1f} s; {first.cause}; {first.clues}")
        # The rest of the tier is needed only where the cases that failed before now pass.
        likely = [case for each in findings for case in each.cases[:2]]
        for seed in range(options.seeds):
            results = (run(seed=seed, shrink=0, select=each) for each in (likely, "*"))
            if not any(each.fails for result in results for each in result.findings):
                missed += 1
                print(f"MISSED {name}, seed {seed}")
    print(f"{missed} misses in {len(table)} faults on {options.seeds} seeds")
    print(f"{sum(small)} of the {len(small)} that need no size shrink to 16 elements")


def blind(options):
    from declared_blind import FAULTS, RIGHT

    table, caught, named = chosen(FAULTS, options), 0, 0
    for name, (op, function, dtype, bug, _) in table.items():
        result = check(op, function, dtypes=dtype, shrink=0)
        caught += not result.ok
        named += any(each.cause for each in result.findings)
        print(f"{'MISSED' if result.ok else 'caught'} {name}: {bug}")
    print(f"{caught} of {len(table)} faults are caught, {named} with a cause")
    alarms(chosen(RIGHT, options), [0])


def speed(options):
    import torchvision
    from test_declared_ops import PAIRS

    pairs = {"rms_norm": PAIRS["rms_norm"], "roi_align": ("roi_align", torchvision.ops.roi_align)}
    best = dict.fromkeys(pairs, float("inf"))
    for _, (name, pair) in itertools.product(range(6), pairs.items()):
        began = time.process_time()
        check(*pair, dtypes="float32", shrink=0)
        best[name] = min(best[name], time.process_time() - began)
    ratio = best["rms_norm"] / best["roi_align"]
    print(f"rms_norm {best['rms_norm']:.2f} s, roi_align {best['roi_align']:.2f} s: {ratio:.2f}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (right, faults, blind, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="*", metavar="GLOB")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    parts[arguments.part](arguments)
