"""`diffharness accept`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import UsageError
from ..store import dump, known_draft
from ..words import printable

HELP = "draft a known-divergence entry from a dump"


def declare(add: Callable[..., object]) -> None:
    add("dump", type=Path, metavar="DUMP", help="a folder in failures/")
    add("--cause", default="", metavar="TEXT", help="what you found, in one line")
    add("--name", help="the entry's name (default: from the finding's key)")
    add("--to", type=Path, metavar="FILE", help="append to this file rather than print")


def main(arguments: argparse.Namespace) -> int:
    stored = dump.read(arguments.dump)
    if stored.known and arguments.to:
        raise UsageError(f"this dump is of {printable(stored.known)}, which is known already.")
    entry = known_draft.draft(stored, arguments.name, arguments.cause)
    user = "`check --known`, or as known=" if stored.function else "`diffharness run --known`"
    if arguments.to is None:
        print(known_draft.with_header(entry), end="")
        if not arguments.cause:
            print(f"Fill in the cause, then pass the file to {user}.", file=sys.stderr)
    elif not arguments.cause.strip():
        raise UsageError("--to needs --cause: a known divergence is one that was examined.")
    else:
        known_draft.append(arguments.to, entry)
        print(f"Added to {arguments.to}. Pass it to {user}.")
    return 0
