"""`diffharness identify`."""

from __future__ import annotations

import argparse
import functools
import shlex
from collections.abc import Callable

from ..api import identify
from . import check

HELP = "find the conventions that a function follows, and the options that say so"


def declare(add: Callable[..., object]) -> None:
    check.declare_function(add)


def main(arguments: argparse.Namespace) -> int:
    options = check.options_of(arguments)
    identity = identify.identify(options, functools.partial(check.start, arguments, options))
    more = ["--backward", arguments.backward] if arguments.backward else []
    print(identify.describe(identity, shlex.join([arguments.function, *more])))
    return int(not identity.result.ok)
