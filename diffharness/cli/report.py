"""`diffharness report`."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from ..plan import options
from ..results import merge
from . import status

HELP = "write a saved run's reports again, or merge its shards"


def declare(add: Callable[..., object]) -> None:
    add("runs", nargs="+", type=options.folder, metavar="DIR", help="a run's output folder")
    add("--out", type=options.folder, metavar="DIR", help="for the merged run")


def main(arguments: argparse.Namespace) -> int:
    if len(arguments.runs) == 1 and arguments.out is None:
        saved, text = merge.rebuild(arguments.runs[0])
    else:
        saved, text = merge.merge(arguments.runs, arguments.out or options.DEFAULT_OUT)
    print(text)
    return status.of(saved)
