"""Many cases over fresh seeds, with the memory of each process.

Runs of one budget take turns among the kinds of case, each with the next seed. Started again, it
goes on where it stopped. It exits 1 if any run had a failure that is not known, and keeps those
runs. A run that breaks ends the soak, with that run's status.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from diffharness import registry
from diffharness.results.saved import UNSUPPORTED, read_records
from diffharness.spec.declaration import Declaration

DECLARED = Path(__file__).with_name("declared_suites.py")
CATALOGUE = [name for name, op in registry.ops().items() if isinstance(op, Declaration)]
#: Their known divergences in the half types take as long to judge as all other small cases.
SLOW = ("box_iou", "generalized_box_iou", "grid_sample", "deform_conv2d", "matrix_exp")
SMALL = ("--case=*-sizes*", "--case=*-values-*", "--case=*-memory-*")


def nightly(ops, *backends):
    backends = ["numpy", "torchvision", "onnxruntime", *backends]
    return ["--tier=nightly", *(f"--op={op}" for op in ops), *(f"--backend={b}" for b in backends)]


#: JAX compiles for each shape, which takes longer than judging a small case.
KINDS = {
    "catalogue": nightly(CATALOGUE, "jax"),
    "extremes": [*nightly(CATALOGUE, "jax"), "--case=*-values-*", "--case=*-edges-*"],
    "small": [*nightly(op for op in CATALOGUE if op not in SLOW), *SMALL],
    "elementwise": [*nightly(["elementwise"]), *SMALL],
    "declared": ["--tier=nightly", f"--ops={DECLARED}"],
    "roi": ["--tier=full", "--case=*-tiny-*", "--op=RoI ops", "--op=Index ops"],
}


def role(process, root):
    command = " ".join(process.cmdline())
    named = (name for name, spec in registry.adapters().items() if spec.target in command)
    other = "guard" if command.startswith("/bin/sh") else "judge"
    return next(named, "controller" if process == root else other)


def watch(command):
    """Runs it, and gives each role's peak of resident MB in each third of the time."""
    root, samples = psutil.Popen(command, stdout=subprocess.DEVNULL), []
    while root.poll() is None:
        sample = defaultdict(int)
        with suppress(psutil.Error):
            for each in [root, *root.children(recursive=True)]:
                name = role(each, root)
                sample[name] = max(sample[name], each.memory_info().rss // 10**6)
        if len(sample) > 2:  # while there are workers
            samples.append(sample)
        time.sleep(3)
    if root.returncode not in (0, 1):
        sys.exit(root.returncode)
    thirds = [samples[len(samples) * n // 3 : len(samples) * (n + 1) // 3] for n in range(3)]
    names = sorted({name for sample in samples for name in sample})
    return {name: [max((s[name] for s in part), default=0) for part in thirds] for name in names}


def soak(seed, kind, budget, out):
    """A case counts if some backend supports it."""
    command = [sys.executable, "-m", "diffharness", "run", f"--seed={seed}", f"--out={out}"]
    memory = watch([*command, "-n1", "--shrink=0", f"--budget={budget}", *KINDS[kind]])
    cases, checks, new = set(), defaultdict(Counter), set()
    for record in read_records(out, without=UNSUPPORTED):
        cases.add(record.case)
        checks[record.backend]["known" if record.known else record.verdict] += 1
        new |= {record.finding} if record.fails(strict=False) else set()
    if not new:
        shutil.rmtree(out)
    figures = {"cases": len(cases), "checks": checks, "memory": memory, "new": sorted(new)}
    return {"seed": seed, "kind": kind, **figures}


def summary(runs):
    print(f"{sum(run['cases'] for run in runs):,} cases in {len(runs)} runs")
    for kind in dict.fromkeys(run["kind"] for run in runs):
        print(f"{kind}: {sum(run['cases'] for run in runs if run['kind'] == kind):,}")
    print("| | Passed | Known | Inconclusive | Other | MB in each third |")
    for name in sorted({name for run in runs for name in [*run["memory"], *run["checks"]]}):
        checks = sum((Counter(run["checks"].get(name)) for run in runs), Counter())
        counts = [checks.pop(verdict, 0) for verdict in ("pass", "known", "inconclusive")]
        peaks = map(max, zip(*(run["memory"].get(name, [0] * 3) for run in runs), strict=True))
        cells = [f"{count:,}" for count in (*counts, checks.total())]
        print(f"| {name} | {' | '.join(cells)} | {', '.join(map(str, peaks))} |")
    for run in runs:
        for key in run["new"]:
            print(f"seed {run['seed']}: {key}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the first run")
    parser.add_argument("--kind", dest="kinds", action="append", choices=KINDS)
    parser.add_argument("--cases", type=int, default=10**6)
    parser.add_argument("--budget", type=float, default=900, help="seconds for a run")
    # A run leaves its core idle while it waits for a worker, and while it writes its reports.
    parser.add_argument("--at-once", type=int, default=os.cpu_count() + 1, help="runs")
    parser.add_argument("--out", type=Path, default=Path("build/soak"))
    given = parser.parse_args()
    kinds = given.kinds or list(KINDS)
    given.out.mkdir(parents=True, exist_ok=True)
    with (given.out / "runs.jsonl").open("a+") as log, ThreadPoolExecutor(given.at_once) as pool:
        log.seek(0)
        runs = [json.loads(line) for line in log]
        done = {run["seed"] - given.seed for run in runs}
        numbers = itertools.filterfalse(done.__contains__, itertools.count())

        def stream(_):
            while sum(run["cases"] for run in runs) < given.cases:
                seed = given.seed + (number := next(numbers))
                try:
                    run = soak(
                        seed, kinds[number % len(kinds)], given.budget, given.out / str(seed)
                    )
                except SystemExit:
                    given.cases = 0  # so that the other streams start no more
                    raise
                runs.append(run)
                print(json.dumps(run) + "\n", end="", file=log, flush=True)

        list(pool.map(stream, range(given.at_once)))
    summary(sorted(runs, key=lambda run: run["seed"]))
    return any(run["new"] for run in runs)


if __name__ == "__main__":
    sys.exit(main())
