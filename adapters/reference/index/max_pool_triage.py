"""How a failing `max_pool2d` case is made simpler, and the faults that are tried as its cause."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diffharness import Call
from diffharness.bounds import Expectation
from diffharness.dtypes import Array
from diffharness.extend import Case, Copied, Hypothesis, Pointers, Step

from ..scalars import is_pair, pair, sides_of
from . import faults, gradient, steps
from .windows import SIZES, Pooled


def _cut(axis: int, clue: Callable[[Array], str]) -> Step:
    return steps.step(
        lambda case: ({"x": cut} for cut in steps.cuts(case.call.inputs["x"], axis)),
        lambda case: clue(case.call.inputs["x"]),
    )


def _count_clue(what: str, count: int) -> str:
    return steps.length_clue(what, count, 3) or f"only with several {what}" * (count > 1)


def _area_clue(x: Array) -> str:
    return steps.length_clue("cells in a plane", math.prod(x.shape[2:]), 120)


def _lesser(name: str, least: int, clue: str) -> Step:
    """Takes one of the four sizes toward its least value, along either axis."""

    def changes(case: Case) -> Iterator[steps.Change]:
        given = case.call.arguments[name]
        kind, (down, across) = type(sides_of(given)[0]), pair(given)
        options = [(least, least), (least, across), (down, least), (down - 1, across - 1)]
        options += [
            (down // 2, across),
            (down, across // 2),
            (down - 1, across),
            (down, across - 1),
        ]
        for one, other in options:
            if min(one, other) >= least and (one, other) != (down, across):
                if is_pair(given):
                    yield {name: (kind(one), kind(other))}
                elif one == other:
                    yield {name: kind(one)}
        if name == "padding" and max(down, across):  # real cells in its place, for a small map
            x = np.pad(
                case.call.inputs["x"], [(0, 0), (0, 0), (down, down), (across, across)], "edge"
            )
            yield {"x": x, name: (kind(0), kind(0)) if is_pair(given) else kind(0)}

    return steps.step(changes, lambda case: clue * (max(pair(case.call.arguments[name])) > least))


STEPS = (
    _cut(0, lambda x: _count_clue("images", len(x))),
    _cut(1, lambda x: _count_clue("channels", x.shape[1])),
    steps.setting("ceil_mode", False, "only with ceil_mode"),
    _lesser("dilation", 1, "only with dilation"),
    _lesser("padding", 0, "only with padding"),
    _cut(2, _area_clue),
    _cut(3, lambda x: ""),
    _lesser("kernel_size", 1, ""),
    _lesser("stride", 1, "only with a stride above 1"),
    *steps.VALUES,
)


def _with(cause: str, **values: Any) -> Hypothesis:
    return Hypothesis("windows", cause, lambda case: faults.if_valid(case.changed(**values)))


def _swapped(*names: str) -> Hypothesis:
    def rewrite(case: Case) -> Case | None:
        return faults.if_valid(
            case.changed(**{name: pair(case.call.arguments[name])[::-1] for name in names})
        )

    return Hypothesis(
        "swapped", f"the height and width of {' and '.join(names)} are swapped", rewrite
    )


class _Zeros(Pooled):
    """Where a zero takes part in the maximum: in the padding, or in every window."""

    def __init__(self, everywhere: bool, call: Call, conventions: Mapping[str, str]) -> None:
        super().__init__(call, conventions)
        not_above = (np.where(self._inside, self._values, 0) <= 0).all(-1)
        self._beaten = np.asarray(not_above & (everywhere | ~self._inside.all(-1)))

    def forward(self) -> Sequence[Expectation]:
        return [
            replace(each, right=each.right & ~self._beaten[..., None])
            if isinstance(each, Pointers)
            else Copied([np.where(self._beaten, 0, each.value)], self._dtype)
            for each in super().forward()
        ]


class _EveryTie(Pooled):
    """A backward that gives the whole gradient to each maximum."""

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        cells, right = self._names("tensor")[..., None], self._right[..., None]
        each = np.broadcast_to(grad_outputs[0][..., None], self._right.shape)
        none = np.zeros(each.shape, bool)
        return [gradient.scattered(each, self._x, cells, right, none.astype(int), none)]


def _from_lowest_float32(case: Case) -> Case | None:
    x = case.call.inputs["x"]
    if x.dtype.name not in ("float32", "float64") or not (x < np.finfo(np.float32).min).any():
        return case
    return None if case.grad_outputs else case.changed(x=np.maximum(x, np.finfo(np.float32).min))


def _by_height(call: Call, names: Array) -> Array:
    height, width = call.inputs["x"].shape[2:]
    return names // width * height + names % width


def _by_columns(call: Call, names: Array) -> Array:
    height, width = call.inputs["x"].shape[2:]
    return names % width * height + names // width


def _in_padded(call: Call, names: Array) -> Array:
    width, (top, left) = call.inputs["x"].shape[3], pair(call.arguments["padding"])
    return (names // width + top) * (width + 2 * left) + names % width + left


HYPOTHESES = (
    _with("dilation is ignored", dilation=1),
    _with("padding is ignored", padding=0),
    _with("ceil_mode is ignored", ceil_mode=False),
    _with("ceil_mode is always on", ceil_mode=True),
    *map(_swapped, SIZES),
    _swapped(*SIZES),
    Hypothesis(
        "from-zero",
        "the padding counts as 0, and beats a window of negative values",
        reference=functools.partial(_Zeros, False),
    ),
    Hypothesis(
        "from-zero",
        "the maximum starts from 0, so a window of negative values gives 0",
        reference=functools.partial(_Zeros, True),
    ),
    faults.of_indices("index", "the index counts rows by the height, not the width", _by_height),
    Hypothesis("from-lowest", "the maximum starts from the lowest float32", _from_lowest_float32),
    Hypothesis("ties", "each tied cell gets the whole gradient", reference=_EveryTie),
    faults.of_indices("index", "the index counts down the columns", _by_columns),
    faults.of_indices("index", "the index counts in the padded map", _in_padded),
    faults.of_indices("index", "the index counts from 1", lambda call, names: names + 1),
    *faults.narrow_indices(),
    *faults.narrow_values(),
)
