"""The table of commands, and what every command does on wrong use, a signal or a closed pipe."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__, registry
from ..errors import UsageError
from . import (
    accept,
    check,
    export,
    identify,
    kernelbench,
    listing,
    replay,
    report,
    run,
    set_up,
    status,
)

#: Each has `HELP`, `declare(add_argument)` and `main(arguments)`, which gives the exit status.
_COMMANDS = {
    "run": run,
    "report": report,
    "check": check,
    "identify": identify,
    "kernelbench": kernelbench,
    "list": listing,
    "setup": set_up,
    "replay": replay,
    "accept": accept,
    "export": export,
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        files = getattr(arguments, "sources", None) or ()
        with registry.with_sources([*map(registry.source_of, files)]):
            code: int = arguments.command(arguments)
        sys.stdout.flush()
        return code
    except UsageError as error:
        print(f"diffharness: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("diffharness: interrupted", file=sys.stderr)
        return status.INTERRUPTED
    except BrokenPipeError:  # as in `diffharness list --cases | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    finally:
        signal.signal(signal.SIGTERM, before)


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(
        prog="diffharness",
        description="Judges tensor ops on each backend against a reference with derived bounds.",
        epilog="Exit status: 0 clean, 1 a finding that is not known, 2 wrong use or environment.",
        allow_abbrev=False,
    )
    whole.add_argument("--version", action="version", version=f"diffharness {__version__}")
    parts = whole.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        part = parts.add_parser(
            name, help=command.HELP, description=command.HELP, allow_abbrev=False
        )
        part.set_defaults(command=command.main)
        command.declare(part.add_argument)
    return whole
