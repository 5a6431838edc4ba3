"""`diffharness run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable

from ..errors import UsageError
from ..plan import options
from ..plan.settings import Settings
from ..results.baseline import Baseline
from ..results.header import read_header
from ..results.restart import restarted
from ..run import suites
from ..run.run import run
from . import status

HELP = "judge the case matrix, or outside vectors"

# Each job loads every framework, which costs about a gigabyte.
_DEFAULT_JOBS = 4
_MAX_JOBS = 256


def declare(add: Callable[..., object]) -> None:
    options.declare(add, options.OPS | options.SELECTING | options.RUNNING | options.NIGHTLY)
    add("-n", dest="jobs", help=f"parallel jobs, or auto (default: up to {_DEFAULT_JOBS})")


def main(arguments: argparse.Namespace) -> int:
    settings, jobs = suites.completed(Settings.of(arguments)), _jobs(arguments.jobs)
    if settings.baseline and not settings.is_first_night:
        read_header(settings.baseline)  # as it is before this run, perhaps in the same folder
    with restarted(settings):
        saved, text = run(settings, jobs, Baseline.of(settings))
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
