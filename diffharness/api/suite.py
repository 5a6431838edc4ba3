"""`suite`: the checks of `check` as pytest tests, with the function in a worker process."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..engine.backend import Backend, Origin
from ..errors import UsageError
from ..framework import Function
from ..spec.declaration import Declaration
from ..spec.op import Op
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

    @property
    def op(self) -> Op | Declaration:
        return getattr(self.options.op, "source", self.options.op)

    def start(self, options: Options, test: str, label: str) -> Backend:
        """In a worker. `test` is where this suite is, as "FILE.py:NAME"."""
        own = {"forward": "function", "backward": "backward"}
        own |= {"reference": "diffharness.op"} if self.origin.reference_framework else {}
        lost: Any = {n: f"{test}.{at}" for n, at in own.items() if getattr(self.origin, n) == ""}
        origin = replace(self.origin, **lost)
        backend = function.in_worker(
            self.name, claims_of(options), origin, options.timeout, options.op
        )
        backend.label = signature.label(label)
        return backend


class _Test(functools.partial[None]):
    """Its attributes are slots, since `pytest -k` also matches the names in a test's `__dict__`."""

    __slots__ = ("backward", "diffharness", "function")
    __name__ = "test"

    diffharness: Suite
    function: Function
    backward: Function | None


def suite(
    op: str | Declaration, fn: Function, *, framework: str, **options: Any
) -> Callable[..., None]:
    """A test function for pytest, with one test for each dtype and direction.

    Assign it to a name that starts with `test_`. The options are those of `check`, and `timeout`;
    the output folder is pytest's `--diffharness-out`. A worker imports the function's file.
    """
    if "out" in options:
        raise UsageError("all suites share one output folder. Give pytest --diffharness-out DIR.")
    given = Options.of(op, framework, options)
    origin = origin_of(given, fn, sys._getframe(1).f_globals)
    backward = given.own_backward
    # This refuses a wrong signature.
    function.FunctionAdapter(claims_of(given), framework, fn, backward, given.op)

    def test(self: object = None, /, *, diffharness_part: Callable[[], None]) -> None:
        __tracebackhide__ = True
        diffharness_part()

    name = signature.label(given.name) or signature.name_of(fn)
    made = _Test(test)
    made.diffharness, made.function, made.backward = Suite(given, name, origin), fn, backward
    return made
