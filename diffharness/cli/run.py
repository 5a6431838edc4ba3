"""`diffharness run`."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from collections.abc import Callable

from ..errors import UsageError
from ..plan import options
from ..plan.settings import Settings, check_seconds, parse_shard
from ..results.baseline import Baseline
from ..results.header import read_header
from ..results.restart import restarted
from ..run.run import run
from . import status

HELP = "judge the case matrix, or outside vectors"

# Each job loads every framework, which costs about a gigabyte.
_DEFAULT_JOBS = 4
_MAX_JOBS = 256


def declare(add: Callable[..., object]) -> None:
    options.declare(add, options.SELECTING | options.RUNNING)
    add("--budget", type=float, metavar="SECONDS", help="start no new cases after this time")
    add("-n", dest="jobs", help=f"parallel jobs, or auto (default: up to {_DEFAULT_JOBS})")
    add("--shard", dest="part", metavar="I/N", help="run part I of N, for `report` to merge")
    add("--baseline", type=options.folder, metavar="DIR", help="an earlier run to compare with")
    add("--retire", action="append", metavar="LABEL", help="a backend of the baseline to forget")


def main(arguments: argparse.Namespace) -> int:
    shard = None if arguments.part is None else parse_shard(arguments.part)
    settings = dataclasses.replace(Settings.of(arguments), shard=shard)
    if arguments.budget is not None:
        check_seconds("budget", arguments.budget)
    if arguments.retire and not arguments.baseline:
        raise UsageError("--retire takes a backend out of a baseline, so it needs --baseline.")
    jobs, baseline = _jobs(arguments.jobs), arguments.baseline
    if baseline:
        read_header(baseline)  # as it is before this run starts, perhaps in the same folder
    with restarted(settings):
        before = baseline and Baseline(baseline, arguments.retire or ())
        saved, text = run(settings, jobs, arguments.budget, before)
    print(text)
    if not saved.header["complete"] and "unfinished" not in saved.header:
        return status.INTERRUPTED
    # One shard may have only what no backend supports. Their merge tells.
    return status.of(saved) if settings.shard in (None, (1, 1)) else int(saved.failed)


def _jobs(text: str | None) -> int:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if text is None or text == "auto":
        return min(cpus, _MAX_JOBS if text else _DEFAULT_JOBS)
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_JOBS:
        raise UsageError(f"-n takes auto or a number from 1 to {_MAX_JOBS}, not {text!r}.")
    return int(text)
