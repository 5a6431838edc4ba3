"""The fault catalogue on many seeds: how soon each fault is caught, and that right ones pass.

    python benchmarks/catalogue.py [SEED]...

It runs the cases that `check` does with default options, up to the first that fails. The shrinking
and the causes are checked by tests/authors/test_catalogue.py.
"""

import statistics
import sys
import warnings
from collections import Counter
from pathlib import Path

from diffharness.api import function
from diffharness.api.catalogue import CatalogueExamination
from diffharness.api.options import Options
from diffharness.api.plan import claims_of
from diffharness.engine.backend import Origin
from diffharness.engine.loop import Engine

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from catalogue.entries import FAULTS, RIGHT


def records(entry, seed):
    author = {}
    exec(entry.source(), author)
    framework, backward = entry.framework, author.get("backward")
    options = Options.of(entry.op, framework, {"seed": seed, "backward": backward, **entry.options})
    backend = function.in_process(
        "entry", claims_of(options), Origin(framework, ""), author["forward"], backward
    )
    plan, engine = CatalogueExamination(options, backend, None).plan("cpu"), Engine()
    for case_id in plan.ids:
        yield from engine.run(plan.build(case_id), backend, "cpu")


def checks_until_caught(entry, seed):
    strict = entry.options.get("strict", False)
    return next((n for n, each in enumerate(records(entry, seed), 1) if each.fails(strict)), None)


def main(seeds):
    warnings.simplefilter("ignore", RuntimeWarning)
    for seed in seeds:
        took = {name: checks_until_caught(entry, seed) for name, entry in FAULTS.items()}
        missed = [name for name, count in took.items() if count is None]
        right = Counter(str(r.verdict) for entry in RIGHT.values() for r in records(entry, seed))
        print(
            f"seed {seed}: {len(took) - len(missed)} of {len(took)} caught, the median after "
            f"{statistics.median(filter(None, took.values()))} checks; missed {missed}; "
            f"{len(RIGHT)} right ones: {dict(right)}",
            flush=True,
        )


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or range(10))
