"""Whole runs of the command line."""

import json
import tempfile
from pathlib import Path

from figure import Figure, python

CORE = [f"--backend={name}" for name in ("numpy", "torchvision", "jax", "cuda")]
OPS = ("--op=RoI ops", "--op=Index ops")

#: `two_jobs` runs one of so many shards. The smaller the shard, the more starting up weighs.
SHARDS = 4


def run(*arguments, **variables):
    """Its cost, and its number of cases."""
    with tempfile.TemporaryDirectory() as out:
        cost = python("-m", "diffharness", "run", *arguments, f"--out={out}", **variables)
        return cost, json.loads(Path(out, "run.json").read_text())["planned"]


def more_cases():
    small = ("--backend=numpy", "--tier=nightly", "--case=roi_*-tiny-*", "-n1")
    (tenth, few), (whole, many) = run(*small, "--shard=1/10"), run(*small)
    work, peer = f"A run of {many:,} small cases", f"{few:,} of them"
    # Shards are dealt in batches, so one is only about a tenth.
    most = round(1.1 * many / few, 1)
    yield Figure(work, whole.cpu_seconds, peer, tenth.cpu_seconds, at_most=most)
    yield Figure("Its largest process", whole.bytes, peer, tenth.bytes, at_most=1.1, unit="bytes")


def two_jobs(whole):
    nightly = (*CORE, *OPS, "--tier=nightly", *([] if whole else [f"--shard=1/{SHARDS}"]))
    run(*nightly, "-n2")  # fills the caches of JAX and of the CUDA kernels
    (two, count), (one, _) = run(*nightly, "-n2"), run(*nightly, "-n1")
    work = "The nightly tier" if whole else f"Shard 1/{SHARDS} of the nightly tier"
    yield Figure(f"{work}, {count:,} cases, `-n 2`", two.seconds, "`-n 1`", one.seconds, faster=1.7)


def jax_again():
    with tempfile.TemporaryDirectory() as empty:
        first, again = (
            run("--backend=jax", *OPS, JAX_COMPILATION_CACHE_DIR=empty)[0] for _ in range(2)
        )
    work = "The quick tier on JAX, run again"
    yield Figure(work, again.seconds, "the first run", first.seconds, faster=2)
