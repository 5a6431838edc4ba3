"""`upsample_nearest`: `x` resized along any of its axes, each output a copy of one cell."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.expect import Expectation
from diffharness.extend import Case, Hypothesis, InvalidInput, Result

from . import faults, sources, steps
from .base import VALUE_TRAITS, IndexOp, Traits, check_size, drawing, input_of, is_integer
from .sources import Resized, sizes_of

#: Up to here a coordinate in float32 is off by less than half a cell, so it has two cells at most.
MAX_SIDE = 2**18

_RANKS = range(1, 6)


def _given(call: Call) -> tuple[str, list[Any]]:
    name = "scales" if call.arguments["sizes"] is None else "sizes"
    return name, list(call.arguments[name])


def _resized(call: Call) -> list[bool]:
    name, values = _given(call)
    unchanged = call.inputs["x"].shape if name == "sizes" else [1] * len(values)
    return [bool(value != same) for value, same in zip(values, unchanged, strict=True)]


def _is_fractional(call: Call) -> bool:
    name, values = _given(call)
    units = call.inputs["x"].shape if name == "sizes" else [1] * len(values)
    return any(float(value) % unit for value, unit in zip(values, units, strict=True))


def _on_axis(case: Case, axis: int, x: Array, value: float) -> steps.Change:
    """With another scale or size for one axis, of the same type."""
    name, values = _given(case.call)
    values[axis] = type(values[axis])(value)
    return {"x": x, name: tuple(values)}


def _fewer_resized(case: Case) -> Iterator[steps.Change]:
    x = case.call.inputs["x"]
    for axis in np.flatnonzero(_resized(case.call)).tolist():
        yield _on_axis(case, axis, x.take([0], axis), 1)


def _smaller(case: Case) -> Iterator[steps.Change]:
    x, (name, values) = case.call.inputs["x"], _given(case.call)
    for axis, side in enumerate(x.shape):
        for cut in steps.cuts(x, axis):
            size = int(values[axis]) * cut.shape[axis] // side
            yield {"x": cut} if name == "scales" else _on_axis(case, axis, cut, size)


def _plainer_scales(case: Case) -> Iterator[steps.Change]:
    x, (name, values) = case.call.inputs["x"], _given(case.call)
    for axis in np.flatnonzero(_resized(case.call)).tolist():
        now = float(values[axis]) / (x.shape[axis] if name == "sizes" else 1)
        for scale in (2, 3, 0.5, 1.5):
            if scale == now:
                break
            yield _on_axis(case, axis, x, scale * (x.shape[axis] if name == "sizes" else 1))


def _fewer_axes(case: Case) -> Iterator[steps.Change]:
    """Down to the usual four, which every backend takes."""
    x, (name, values) = case.call.inputs["x"], _given(case.call)
    for axis in range(x.ndim) if x.ndim > 4 else ():
        if x.shape[axis] == values[axis] == 1:
            yield {"x": x.squeeze(axis), name: (*values[:axis], *values[axis + 1 :])}


def _axes_clue(case: Case) -> str:
    resized = np.flatnonzero(_resized(case.call))
    if len(resized) > 1:
        return "only when several axes are resized"
    return "only when axis 0 or 1 is resized" * (
        case.call.inputs["x"].ndim > 2 and bool((resized < 2).any())
    )


def _reordered(cause: str, order: Callable[[list[Any]], list[Any]]) -> Hypothesis:
    def rewrite(case: Case) -> Case | None:
        name, values = _given(case.call)
        return (
            case if name == "sizes" else faults.if_valid(case.changed(scales=tuple(order(values))))
        )

    return Hypothesis("scales", cause, rewrite)


def _swapped(case: Case) -> Case | None:
    name, values = _given(case.call)
    return faults.if_valid(case.changed(**{name: (*values[:-2], *values[-2:][::-1])}))


def _without_choices(case: Case) -> Case | None:
    """How many copies a cell has depends on how each close coordinate was rounded."""
    lines = sources.along(case.call, {n: each[0] for n, each in Upsample.conventions.items()})
    return case if all((line.lapsed == line.exact).all() for line in lines) else None


def _rounded_size(rule: Callable[[float], int]) -> Callable[[Case], Case]:
    def rewrite(case: Case) -> Case:
        name, values = _given(case.call)
        if name == "sizes":
            return case
        pairs = zip(case.call.inputs["x"].shape, values, strict=True)
        return case.changed(scales=None, sizes=tuple(rule(n * float(scale)) for n, scale in pairs))

    return rewrite


class _Averaged(Resized):
    """A backward that divides by the number of a cell's copies."""

    def __init__(self, call: Call, conventions: Mapping[str, str]) -> None:
        super().__init__(call.inputs["x"], sources.along(call, conventions))

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        cells = self._cells[..., 0]
        return super().backward([dtypes.widen(grad_outputs[0]) / np.bincount(cells.ravel())[cells]])


class _Overwritten(_Averaged):
    """A backward that keeps the last of a cell's gradients."""

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        cells = self._cells[..., 0]
        last = np.zeros(self._x.size, np.intp)
        np.maximum.at(last, cells.ravel(), order := np.arange(cells.size))
        kept = (last[cells.ravel()] == order).reshape(cells.shape)
        return Resized.backward(self, [dtypes.widen(grad_outputs[0]) * kept])


def _has_rank(rank: int) -> Callable[[Call], bool]:
    return lambda call: call.inputs["x"].ndim == rank


class Upsample(IndexOp):
    name = "upsample_nearest"
    arguments = ("scales", "sizes")
    defaults: ClassVar = {"scales": None, "sizes": None}
    omissible: ClassVar = {"scales": "scales", "sizes": "sizes"}
    conventions: Mapping[str, Sequence[str]] = {
        "coordinates": sources.COORDINATES,
        "rounding": sources.ROUNDINGS,
        "scale": ("given", "recomputed"),
    }
    traits: ClassVar[Traits] = {
        "scales": lambda call: call.arguments["sizes"] is None,
        "sizes": lambda call: call.arguments["sizes"] is not None,
        **{f"rank_{rank}": _has_rank(rank) for rank in _RANKS},
        "leading_axes": lambda call: any(_resized(call)[:2]),
        "fractional": _is_fractional,
        **VALUE_TRAITS,
    }
    steps = (
        steps.step(_fewer_resized, _axes_clue),
        steps.step(
            _plainer_scales,
            lambda case: "only with a scale that is no whole number" * _is_fractional(case.call),
        ),
        steps.step(
            _smaller,
            lambda case: steps.length_clue(
                "cells along an axis", max(case.call.inputs["x"].shape), 64
            ),
        ),
        steps.step(_fewer_axes, lambda case: "only past rank 4" * (case.call.inputs["x"].ndim > 4)),
        *steps.VALUES,
    )
    hypotheses = (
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
        Hypothesis(
            "size", "the output's size is rounded to nearest, not down", _rounded_size(round)
        ),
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

    def validate(self, call: Call) -> None:
        x = input_of(call, _RANKS[0])
        if x.ndim not in _RANKS or not x.size:
            raise InvalidInput(f"x must have up to {_RANKS[-1]} axes, none empty; it is {x.shape}")
        if (call.arguments["scales"] is None) == (call.arguments["sizes"] is None):
            raise InvalidInput("give scales or sizes, and None for the other")
        name = "scales" if call.arguments["sizes"] is None else "sizes"
        values = call.arguments[name]
        if not isinstance(values, (tuple, list)) or len(values) != x.ndim:
            raise InvalidInput(
                f"{name} must be a tuple, of one for each of the {x.ndim} axes, not {values!r}"
            )
        for value in values:
            is_real = name == "scales" and isinstance(value, (float, np.floating))
            if not (is_real or is_integer(value)) or not 0 < float(value) <= MAX_SIDE:
                raise InvalidInput(
                    f"{name} must be above 0, up to the limit of {MAX_SIDE:,}: {values!r}"
                )
        sizes = sizes_of(call)
        if not all(sizes) or max(*sizes, *x.shape) > MAX_SIDE:
            raise InvalidInput(
                f"each side must be from 1 to the limit of {MAX_SIDE:,}: {x.shape} to {sizes}"
            )
        for side, size, scale in zip(
            x.shape, sizes, values if name == "scales" else (), strict=False
        ):
            narrow = np.float32(scale)
            if {math.floor(side * float(narrow)), math.floor(np.float32(side) * narrow)} != {size}:
                raise InvalidInput(f"the floor of {side} * {scale} depends on rounding; give sizes")
        check_size(math.prod(sizes) * 2 ** sum(_resized(call)))

    def outputs(self, call: Call) -> Sequence[Result]:
        return [Result("y", sizes_of(call), dtypes.name_of(call.inputs["x"].dtype))]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Resized:
        return Resized(call.inputs["x"], sources.along(call, conventions))

    def picture(
        self, call: Call, conventions: Mapping[str, str], check: str, index: Sequence[int] | None
    ) -> dict[str, Any] | None:
        """The cell that the wrong output copies, and the others near it that are copied."""
        if index is None:
            return None
        cells = [each.exact for each in sources.along(call, conventions)]
        cell = (
            [int(c[i]) for c, i in zip(cells, index, strict=True)] if check == "forward" else index
        )
        down, across = (
            np.unique(copied[np.abs(copied - at) < 16])
            for copied, at in zip([np.zeros(1), *cells][-2:], [0, *cell][-2:], strict=True)
        )
        return drawing(
            cell, check, (), [(i + 0.5, j + 0.5) for i in down for j in across], point="copied"
        )
