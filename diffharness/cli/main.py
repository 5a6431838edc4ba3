"""The command line. Exit status: 0 clean, 1 a finding that is not known, 2 wrong use."""

from __future__ import annotations

import argparse
import dataclasses
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..errors import UsageError
from ..formats import dump, known_file
from ..planning import options
from ..planning.settings import Settings, check_seconds, parse_shard
from ..running.run import run
from ..saved import merge
from ..saved.baseline import Baseline
from ..saved.results import SavedRun
from . import commands, export, listing, recipes
from .replay import replay

_INTERRUPTED = 128 + signal.SIGINT

# Each job loads every framework, which costs about a gigabyte.
_DEFAULT_JOBS = 4
_MAX_JOBS = 256


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status: int = arguments.command(arguments)
        sys.stdout.flush()
        return status
    except UsageError as error:
        print(f"diffharness: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("diffharness: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # as in `diffharness list --cases | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    finally:
        signal.signal(signal.SIGTERM, before)


def _run(arguments: argparse.Namespace) -> int:
    shard = None if arguments.part is None else parse_shard(arguments.part)
    settings = dataclasses.replace(Settings.of(arguments), shard=shard)
    if arguments.budget is not None:
        check_seconds("budget", arguments.budget)
    if arguments.retire and not arguments.baseline:
        raise UsageError("--retire takes a backend out of a baseline, so it needs --baseline.")
    before = arguments.baseline and Baseline(arguments.baseline, arguments.retire or ())
    saved, text = run(settings, _jobs(arguments.jobs), arguments.budget, before)
    print(text)
    if not saved.header["complete"]:
        return _INTERRUPTED
    # One shard may have only what no backend supports. Their merge tells.
    return int(saved.failed) if settings.shard else _status(saved)


def _report(arguments: argparse.Namespace) -> int:
    if len(arguments.runs) == 1 and arguments.out is None:
        saved, text = merge.rebuild(arguments.runs[0])
    else:
        saved, text = merge.merge(arguments.runs, arguments.out or options.DEFAULT_OUT)
    print(text)
    if not saved.header["complete"] and not saved.failed:
        problems = saved.header.get("problems") or ["It was stopped before its end."]
        raise UsageError(f"the run is incomplete. {' '.join(problems)}")
    return _status(saved)


def _status(saved: SavedRun) -> int:
    if saved.showed_nothing and not saved.failed:
        raise UsageError(
            "nothing was shown: every selected check is unsupported or inconclusive. "
            "`diffharness list` says what each backend supports."
        )
    return int(saved.failed)


def _jobs(text: str | None) -> int:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if text is None or text == "auto":
        return min(cpus, _MAX_JOBS if text else _DEFAULT_JOBS)
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_JOBS:
        raise UsageError(f"-n takes auto or a number from 1 to {_MAX_JOBS}, not {text!r}.")
    return int(text)


def _list(arguments: argparse.Namespace) -> int:
    lines = listing.case_ids if arguments.list_cases else listing.overview
    for line in lines(Settings.of(arguments)):
        print(line)
    return 0


def _setup(arguments: argparse.Namespace) -> int:
    for line in recipes.set_up(arguments.names, arguments.dir):
        print(line, flush=True)
    return 0


def _replay(arguments: argparse.Namespace) -> int:
    failed, text = replay(
        arguments.dump, Settings.of(arguments), arguments.function, arguments.backward
    )
    print(text, end="")
    return int(failed)


def _accept(arguments: argparse.Namespace) -> int:
    stored = dump.read(arguments.dump)
    entry = known_file.draft(stored, arguments.name, arguments.cause)
    user = "`check --known`, or as known=" if stored.function else "`diffharness run --known`"
    if arguments.to is None:
        print(known_file.with_header(entry), end="")
        if not arguments.cause:
            print(f"Fill in the cause, then pass the file to {user}.", file=sys.stderr)
    elif not arguments.cause.strip():
        raise UsageError("--to needs --cause: a known divergence is one that was examined.")
    else:
        known_file.append(arguments.to, entry)
        print(f"Added to {arguments.to}. Pass it to {user}.")
    return 0


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="diffharness",
        description="Judges tensor ops on each backend against a reference with derived bounds.",
        epilog="Exit status: 0 clean, 1 a finding that is not known, 2 wrong use or environment.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"diffharness {__version__}")
    parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object, text: str) -> argparse.ArgumentParser:
        added = parsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(command=function)
        return added

    add = command("run", _run, "judge the case matrix, or outside vectors").add_argument
    options.declare(add, options.SELECTING | options.RUNNING)
    add("--budget", type=float, metavar="SECONDS", help="start no new cases after this time")
    add("-n", dest="jobs", help=f"parallel jobs, or auto (default: up to {_DEFAULT_JOBS})")
    add("--shard", dest="part", metavar="I/N", help="run part I of N, for `report` to merge")
    add("--baseline", type=options.folder, metavar="DIR", help="an earlier run to compare with")
    add("--retire", action="append", metavar="LABEL", help="a backend of the baseline to forget")

    text = "write a saved run's reports again, or merge its shards"
    add = command("report", _report, text).add_argument
    add("runs", nargs="+", type=options.folder, metavar="DIR", help="a run's output folder")
    add("--out", type=options.folder, metavar="DIR", help="for the merged run")

    text = "check your own function; shrink and explain what fails"
    commands.declare_check(command("check", commands.check, text).add_argument)

    text = "find the conventions that a function follows, and the options that say so"
    commands.declare_identify(command("identify", commands.run_identify, text).add_argument)

    add = command("list", _list, "show the ops, backends and known divergences").add_argument
    add("--cases", dest="list_cases", action="store_true", help="print the case IDs instead")
    options.declare(add, options.SELECTING)

    text = "make the environment of a backend that needs its own, or of another release"
    add = command("setup", _setup, text).add_argument
    add("names", nargs="+", metavar="NAME[@RELEASE]", help="such as caffe2, or chainer@6.7.0")
    add("--dir", type=options.folder, help="make them here (default: in the cache folder)")

    add = command("replay", _replay, "run a dump again; exit 1 if its finding shows").add_argument
    add("dump", type=Path, metavar="DUMP", help="a folder in failures/")
    add("--function", metavar="FILE.py:NAME", help="in place of the function that the dump names")
    add("--backward", metavar="FILE.py:NAME", help="in place of its backward")
    backend = {**options.SELECTING["backend"], "help": "run it under this interpreter or release"}
    options.declare(add, {"backend": backend, "timeout": options.RUNNING["timeout"]})

    add = command("accept", _accept, "draft a known-divergence entry from a dump").add_argument
    add("dump", type=Path, metavar="DUMP", help="a folder in failures/")
    add("--cause", default="", metavar="TEXT", help="what you found, in one line")
    add("--name", help="the entry's name (default: from the finding's key)")
    add("--to", type=Path, metavar="FILE", help="append to this file rather than print")

    export.declare(command("export", export.export, export.HELP).add_argument)
    return parser
