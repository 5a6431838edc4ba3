"""`suite`: the checks of `check` as pytest tests, with the function in a worker process."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..engine.backend import Origin
from ..errors import UsageError
from ..framework import Function
from . import function, signature
from .check import origin_of
from .options import Options
from .plan import claims_of


@dataclass(frozen=True)
class Suite:
    options: Options
    name: str
    #: Where the function could not be found by name, the test's own attributes stand in.
    origin: Origin


class _Test(functools.partial[None]):
    """Its attributes are slots, since `pytest -k` also matches the names in a test's `__dict__`."""

    __slots__ = ("backward", "diffharness", "function")
    __name__ = "test"

    diffharness: Suite
    function: Function
    backward: Function | None


def suite(op: str, fn: Function, *, framework: str, **options: Any) -> Callable[..., None]:
    """A test function for pytest, with one test for each dtype and direction.

    Assign it to a name that starts with `test_`. The options are those of `check`, and `timeout`;
    the output folder is pytest's `--diffharness-out`. A worker imports the function's file.
    """
    if "out" in options:
        raise UsageError("all suites share one output folder. Give pytest --diffharness-out DIR.")
    given = Options.of(op, framework, options)
    origin = origin_of(given, fn, sys._getframe(1).f_globals)
    backward = given.own_backward
    function.FunctionAdapter(claims_of(given), framework, fn, backward)  # refuses its signature

    def test(self: object = None, /, *, diffharness_part: Callable[[], None]) -> None:
        __tracebackhide__ = True
        diffharness_part()

    name = signature.label(given.name) or signature.name_of(fn)
    made = _Test(test)
    made.diffharness, made.function, made.backward = Suite(given, name, origin), fn, backward
    return made
