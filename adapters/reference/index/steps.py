"""The shrinking steps that the index ops share, and the means to build their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from diffharness import dtypes, registry, strides
from diffharness.dtypes import Array
from diffharness.extend import Case, InvalidInput, Step
from diffharness.spec import shapes
from diffharness.triage.steps import simpler_upstream, simpler_values, subsets, values_clue

#: Simpler values would cost a sort of a larger input, and make it no easier to read.
_READABLE = 2**20

Change = Mapping[str, Any]


def step(
    changes: Callable[[Case], Iterable[Change]], clue: Callable[[Case], str] = lambda case: ""
) -> Step:
    """From new values of `x` or of arguments. The upstream gradient follows the output's shape."""

    def candidates(case: Case) -> Iterator[Case]:
        for change in changes(case):
            with contextlib.suppress(InvalidInput):
                yield _reshaped(case, change)

    return Step(candidates, clue)


def _reshaped(case: Case, change: Change) -> Case:
    op, x = registry.op(case.call.op), case.call.inputs["x"]
    if "x" in change:
        same_rank = change["x"].ndim == x.ndim
        change = {**change, "x": strides.like(change["x"], x) if same_rank else change["x"].copy()}
    case = case.changed(**change)
    op.validate(case.call)
    if not case.grad_outputs:
        return case
    return case.changed(
        grad_outputs=[shapes.resized(case.grad_outputs[0], op.outputs(case.call)[0].shape)]
    )


def setting(name: str, value: Any, clue: str) -> Step:
    """Gives one argument its plain value."""

    def differs(case: Case) -> bool:
        return not np.all(np.equal(case.call.arguments[name], value))

    return step(lambda case: [{name: value}] * differs(case), lambda case: clue * differs(case))


def cuts(x: Array, axis: int) -> Iterator[Array]:
    """`x` with fewer cells along one axis."""
    return (x.take(kept, axis) for kept in subsets(x.shape[axis]))


def length_clue(what: str, count: int, usual: int = 16) -> str:
    """A count that could not be made smaller, if it is large enough to be the point."""
    return f"only with {count:,} {what} or so" * (count > usual)


def _x_values(case: Case) -> Iterator[Case]:
    x = case.call.inputs["x"]
    return (case.changed(x=each) for each in (simpler_values(x) if 0 < x.size <= _READABLE else ()))


def _x_clue(case: Case) -> str:
    x = case.call.inputs["x"]
    return values_clue(x) if x.size <= _READABLE else ""


def _fewer_odd_values(case: Case) -> Iterator[Case]:
    """Where one extreme value matters, the others are noise."""
    x = case.call.inputs["x"]
    odd = np.flatnonzero(~(np.abs(dtypes.widen(x)) < 100)) if x.size <= 64 else ()
    for cell in odd:
        plain = x.copy()
        plain.flat[cell] = 1
        yield case.changed(x=strides.like(plain, x))


VALUES = (Step(_x_values, _x_clue), Step(_fewer_odd_values), Step(simpler_upstream))
