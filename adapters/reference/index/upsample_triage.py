"""How a failing resize is made simpler, and the faults that are tried as its cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.bounds import Expectation
from diffharness.dtypes import Array
from diffharness.extend import Case, Hypothesis

from . import faults, sources, steps
from .sources import Resized


def _on_axis(case: Case, axis: int, x: Array, value: float) -> steps.Change:
    """With another scale or size for one axis, of the same type."""
    name, values = sources.given(case.call)
    values[axis] = type(values[axis])(value)
    return {"x": x, name: tuple(values)}


def _fewer_resized(case: Case) -> Iterator[steps.Change]:
    x = case.call.inputs["x"]
    for axis in np.flatnonzero(sources.resized_axes(case.call)).tolist():
        yield _on_axis(case, axis, x.take([0], axis), 1)


def _smaller(case: Case) -> Iterator[steps.Change]:
    x, (name, values) = case.call.inputs["x"], sources.given(case.call)
    for axis, side in enumerate(x.shape):
        for cut in steps.cuts(x, axis):
            size = int(values[axis]) * cut.shape[axis] // side
            yield {"x": cut} if name == "scales" else _on_axis(case, axis, cut, size)


def _plainer_scales(case: Case) -> Iterator[steps.Change]:
    x, (name, values) = case.call.inputs["x"], sources.given(case.call)
    for axis in np.flatnonzero(sources.resized_axes(case.call)).tolist():
        now = float(values[axis]) / (x.shape[axis] if name == "sizes" else 1)
        for scale in (2, 3, 0.5, 1.5):
            if scale == now:
                break
            yield _on_axis(case, axis, x, scale * (x.shape[axis] if name == "sizes" else 1))


def _fewer_axes(case: Case) -> Iterator[steps.Change]:
    """Down to the usual four, which every backend takes."""
    x, (name, values) = case.call.inputs["x"], sources.given(case.call)
    for axis in range(x.ndim) if x.ndim > 4 else ():
        if x.shape[axis] == values[axis] == 1:
            yield {"x": x.squeeze(axis), name: (*values[:axis], *values[axis + 1 :])}


def _axes_clue(case: Case) -> str:
    resized = np.flatnonzero(sources.resized_axes(case.call))
    if len(resized) > 1:
        return "only when several axes are resized"
    return "only when axis 0 or 1 is resized" * (
        case.call.inputs["x"].ndim > 2 and bool((resized < 2).any())
    )


STEPS = (
    steps.step(_fewer_resized, _axes_clue),
    steps.step(
        _plainer_scales,
        lambda case: "only with a scale that is no whole number" * sources.is_fractional(case.call),
    ),
    steps.step(
        _smaller,
        lambda case: steps.length_clue("cells along an axis", max(case.call.inputs["x"].shape), 64),
    ),
    steps.step(_fewer_axes, lambda case: "only past rank 4" * (case.call.inputs["x"].ndim > 4)),
    *steps.VALUES,
)


def _reordered(cause: str, order: Callable[[list[Any]], list[Any]]) -> Hypothesis:
    def rewrite(case: Case) -> Case | None:
        name, values = sources.given(case.call)
        return (
            case if name == "sizes" else faults.if_valid(case.changed(scales=tuple(order(values))))
        )

    return Hypothesis("scales", cause, rewrite)


def _swapped(case: Case) -> Case | None:
    name, values = sources.given(case.call)
    return faults.if_valid(case.changed(**{name: (*values[:-2], *values[-2:][::-1])}))


def _without_choices(case: Case) -> Case | None:
    """How many copies a cell has depends on how each close coordinate was rounded."""
    lines = sources.along(case.call, {n: each[0] for n, each in sources.CONVENTIONS.items()})
    return case if all((line.imprecise == line.exact).all() for line in lines) else None


def _rounded_size(rule: Callable[[float], int]) -> Callable[[Case], Case]:
    def rewrite(case: Case) -> Case:
        name, values = sources.given(case.call)
        if name == "sizes":
            return case
        pairs = zip(case.call.inputs["x"].shape, values, strict=True)
        return case.changed(scales=None, sizes=tuple(rule(n * float(scale)) for n, scale in pairs))

    return rewrite


class _Faulty(Resized):
    def __init__(self, call: Call, conventions: Mapping[str, str]) -> None:
        super().__init__(call.inputs["x"], sources.along(call, conventions))


class _Averaged(_Faulty):
    """A backward that divides by the number of a cell's copies."""

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        cells = self._cells[..., 0]
        return super().backward([dtypes.widen(grad_outputs[0]) / np.bincount(cells.ravel())[cells]])


class _Overwritten(_Faulty):
    """A backward that keeps the last of a cell's gradients."""

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        cells = self._cells[..., 0]
        last = np.zeros(self._x.size, np.intp)
        np.maximum.at(last, cells.ravel(), order := np.arange(cells.size))
        kept = (last[cells.ravel()] == order).reshape(cells.shape)
        return super().backward([dtypes.widen(grad_outputs[0]) * kept])


HYPOTHESES = (
    _reordered(
        "the scales go to the wrong axes: the last two are swapped",
        lambda scales: [*scales[:-2], *scales[-2:][::-1]],
    ),
    Hypothesis("scales", "the last two scales or sizes go to the wrong axes", _swapped),
    _reordered("the scales go to the wrong axes: their order is reversed", lambda s: s[::-1]),
    _reordered(
        "the scales go to the wrong axes: the first ones are taken for those past axis 1",
        lambda scales: [*[1] * min(len(scales), 2), *scales[:-2]],
    ),
    _reordered(
        "the scales of axes 0 and 1 are ignored",
        lambda scales: [*[1] * min(len(scales), 2), *scales[2:]],
    ),
    _reordered(
        "the last scale goes to every axis past axis 1",
        lambda scales: [*scales[:2], *scales[-1:] * (len(scales) - 2)],
    ),
    _reordered("the scales are cut to whole numbers", lambda s: [max(int(n), 1) for n in s]),
    Hypothesis("size", "the output's size is rounded up, not down", _rounded_size(math.ceil)),
    Hypothesis("size", "the output's size is rounded to nearest, not down", _rounded_size(round)),
    Hypothesis(
        "mean",
        "the gradients of a cell's copies are averaged, not added",
        _without_choices,
        reference=_Averaged,
    ),
    Hypothesis(
        "overwritten",
        "the gradients of a cell's copies overwrite each other, where they must be added",
        _without_choices,
        reference=_Overwritten,
    ),
    *faults.narrow_values(),
)
