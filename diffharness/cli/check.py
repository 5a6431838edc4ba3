"""`diffharness check`, and the arguments that `identify` shares with it."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import location
from ..api import function, signature
from ..api.check import examine, with_op
from ..api.function import Claims
from ..api.options import Options
from ..api.plan import claims_of
from ..engine.backend import Backend, Origin
from ..errors import UsageError
from ..plan import options as shared
from ..records import SHOWED_NOTHING
from ..spec.declaration import Declaration

HELP = "check your own function; shrink and explain what fails"

_PASSED_ON = (
    *("dtypes", "layouts", "devices", "features", "unsupported", "rejects", "strict", "tier"),
    *("seed", "select", "cases", "known", "name", "shrink", "timeout", "allow", "overwrites"),
    "budget",
)


def declare_function(add: Callable[..., object]) -> None:
    add("function", metavar="FILE.py:FUNCTION", help="or MODULE:FUNCTION")
    add("--op", required=True, metavar="NAME|FILE.py:OP", help="the op that it implements")
    add("--framework", required=True, metavar="torch|jax|numpy", help="whose arrays it takes")
    add("--backward", metavar="FILE.py:FUNCTION", help="its backward, if autograd does not have it")
    add("--device", dest="devices", action="append", metavar="D", help="default: cpu")
    shared.declare(add, {name: shared.RUNNING[name] for name in ("seed", "timeout")})


def declare(add: Callable[..., object]) -> None:
    def many(flag: str, field: str, metavar: str, text: str) -> None:
        add(flag, dest=field, action="append", metavar=metavar, help=text)

    declare_function(add)
    add("--no-backward", action="store_true", help="check the forward alone")
    many("--dtype", "dtypes", "D", "may be repeated (default: each that it takes)")
    many("--layout", "layouts", "L", "a RoI layout that it takes (default: batched)")
    many("--convention", "conventions", "NAME=CHOICE", "where it differs from the default")
    many("--feature", "features", "NAME", "an optional kind of call that it takes")
    many("--unsupported", "unsupported", "NAME", "a kind of call that it does not take")
    many("--overwrites", "overwrites", "NAME", "an input, or grad_outputs, that it may write to")
    many("--case", "select", "GLOB", "only the case IDs that match")
    many("--add-case", "cases", "FILE", "a case of your own, in JSON")
    many("--known", "known", "FILE", "its known divergences")
    add("--rejects", action="store_true", help="check that it raises on invalid input")
    add("--tier", metavar="quick|nightly", help="how many cases (default: quick)")
    add("--budget", type=float, metavar="SECONDS", help="start no new cases after this time")
    add("--name", help="its name in findings and known divergences (default: the function's)")
    shared.declare(add, {n: shared.RUNNING[n] for n in ("shrink", "strict", "allow", "out")})


def main(arguments: argparse.Namespace) -> int:
    options, out = options_of(arguments), arguments.out or shared.DEFAULT_OUT
    with contextlib.closing(start(arguments, options, claims_of(options))) as backend:
        result = examine(options, backend, Path(out))
    print(f"{result}\n\nResults are in {out}.")
    if all(verdict in SHOWED_NOTHING for verdict in result.counts):
        raise UsageError("nothing was shown: every check is unsupported or inconclusive.")
    return int(not result.ok)


def options_of(arguments: argparse.Namespace) -> Options:
    given: dict[str, Any] = {name: getattr(arguments, name, None) for name in _PASSED_ON}
    pairs = [text.partition("=") for text in getattr(arguments, "conventions", None) or ()]
    for name, equals, _ in pairs:
        if not equals:
            raise UsageError(f"--convention takes NAME=CHOICE, not {name!r}.")
    given["conventions"] = {name: choice for name, _, choice in pairs}
    given["backward"] = not getattr(arguments, "no_backward", False)
    op = location.load(location.absolute(arguments.op)) if ":" in arguments.op else arguments.op
    if not isinstance(op, (str, Declaration)):
        raise UsageError(f"{arguments.op} is a plain function. Declare it with diffharness.op.")
    return Options.of(op, arguments.framework, given)


def start(arguments: argparse.Namespace, options: Options, claims: Claims) -> Backend:
    backward = arguments.backward and location.absolute(arguments.backward)
    origin = Origin(options.framework, location.absolute(arguments.function), backward)
    name = options.name or location.split(arguments.function)[1].removesuffix(".apply")
    return function.in_worker(
        signature.label(name), claims, with_op(origin, options.op), options.timeout, options.op
    )
