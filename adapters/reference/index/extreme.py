"""`argmax` and `argmin`: the index of the first extreme along an axis, or of the last."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.extend import INDEX, Case, Hypothesis, InvalidInput, Pointers, Result

from ..scalars import is_integer
from . import faults, steps, winners
from .base import VALUE_TRAITS, IndexOp, Traits, check_flags, drawing, input_of

_DEFAULT_AXES = {"all": None, "0": 0, "last": -1}


@dataclass(frozen=True)
class Search:
    """The reference."""

    call: Call
    conventions: Mapping[str, str]

    def forward(self) -> Sequence[Pointers]:
        call, x = self.call, self.call.inputs["x"]
        rows, shape = winners.comparable(x), _shape(call, self.conventions)
        axis = _axis(call, self.conventions)
        rows = rows.reshape(-1) if axis is None else np.moveaxis(rows, axis, -1)
        rows = rows.reshape(*shape, rows.shape[-1])
        dtype, nan = dtypes.name_of(x.dtype), self.conventions["nan"]
        masks = winners.winners(rows, True, dtype, nan, smallest=call.op == "argmin")
        pick = winners.last if call.arguments["select_last_index"] else winners.first
        right = np.zeros(rows.shape, bool)
        for mask in masks:
            if self.conventions["ties"] == "any":
                right |= mask
            else:
                np.put_along_axis(right, pick(mask)[..., None], True, -1)
            if not (has_winner := mask.any(-1, keepdims=True)).all():
                right |= ~has_winner
        if nan == "either" and dtype in dtypes.FLOATS:
            right |= np.isnan(rows)
        # With nothing but ties, an index of 0 is the point of the case.
        return [Pointers(pick(masks[0]), right, empty=bool(masks[0].all()))]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Pointers]:
        return []


def _axis(call: Call, conventions: Mapping[str, str]) -> int | None:
    axis = call.arguments["axis"]
    axis = _DEFAULT_AXES[conventions.get("default_axis", "all")] if axis is None else int(axis)
    return None if axis is None else axis % call.inputs["x"].ndim


def _shape(call: Call, conventions: Mapping[str, str]) -> tuple[int, ...]:
    axis, sides = _axis(call, conventions), enumerate(call.inputs["x"].shape)
    if call.arguments["keepdims"]:
        return tuple(1 if axis in (None, each) else side for each, side in sides)
    return tuple(side for each, side in sides if axis not in (None, each))


def _smaller(searched: bool, case: Case) -> Iterator[steps.Change]:
    x, axis = case.call.inputs["x"], _axis(case.call, {})
    for each in range(x.ndim):
        if (axis in (None, each)) == searched:
            yield from ({"x": cut} for cut in steps.cuts(x, each))


def _fewer_axes(case: Case) -> Iterator[steps.Change]:
    x, given, axis = case.call.inputs["x"], case.call.arguments["axis"], _axis(case.call, {})
    for each in (each for each in range(x.ndim) if x.shape[each] == 1 and each != axis):
        if axis is None:
            yield {"x": x.squeeze(each)}
        else:
            moved = int(given) + (each > axis if given < 0 else -(each < axis))
            yield {"x": x.squeeze(each), "axis": type(given)(moved)}


def _plain_axis(case: Case) -> Iterator[steps.Change]:
    if _axis_clue(case):
        axis = _axis(case.call, {})
        yield (
            {"x": case.call.inputs["x"].reshape(-1), "axis": 0} if axis is None else {"axis": axis}
        )


def _axis_clue(case: Case) -> str:
    axis = case.call.arguments["axis"]
    return (
        "only with the default axis"
        if axis is None
        else "only with a negative axis" * int(axis < 0)
    )


def _length_clue(case: Case) -> str:
    x, axis = case.call.inputs["x"], _axis(case.call, {})
    return steps.length_clue("elements along the axis", x.size if axis is None else x.shape[axis])


def _with(name: str, cause: str, **values: Any) -> Hypothesis:
    return Hypothesis(name, cause, lambda case: case.changed(**values))


def _compared(cause: str, change: Callable[[Array], Array]) -> Hypothesis:
    return Hypothesis("compared", cause, lambda case: case.changed(x=change(case.call.inputs["x"])))


def _opposite(case: Case) -> Case:
    other = "argmin" if case.call.op == "argmax" else "argmax"
    return replace(case, call=replace(case.call, op=other))


def _from_zero(call: Call, x: Array) -> Array:
    return (np.maximum if call.op == "argmax" else np.minimum)(x, x.dtype.type(0))


def _as_other_sign(x: Array) -> Array:
    other = {"i": "u", "u": "i"}.get(x.dtype.kind)
    return x.view(f"{other}{x.itemsize}") if other else x


class Extreme(IndexOp):
    arguments = ("axis", "keepdims", "select_last_index")
    defaults: ClassVar = {"axis": None, "keepdims": False, "select_last_index": False}
    omissible: ClassVar = {"keepdims": "keepdims", "select_last_index": "last_index"}
    output_names = index_names = ("indices",)
    gradient_names = ()
    conventions: Mapping[str, Sequence[str]] = {
        "default_axis": tuple(_DEFAULT_AXES),
        "ties": ("ordered", "any"),
        "nan": winners.NAN_RULES,
    }
    traits: ClassVar[Traits] = {
        "default_axis": lambda call: call.arguments["axis"] is None,
        "negative_axis": lambda call: bool((call.arguments["axis"] or 0) < 0),
        "last_index": lambda call: bool(call.arguments["select_last_index"]),
        "keepdims": lambda call: bool(call.arguments["keepdims"]),
        "dropped_axis": lambda call: not call.arguments["keepdims"],
        "empty": lambda call: not call.inputs["x"].size,
        **VALUE_TRAITS,
    }
    steps = (
        steps.step(functools.partial(_smaller, False)),
        steps.step(_fewer_axes),
        steps.step(_plain_axis, _axis_clue),
        steps.setting("keepdims", False, "only with keepdims"),
        steps.setting("select_last_index", False, "only with select_last_index"),
        steps.step(functools.partial(_smaller, True), _length_clue),
        *steps.VALUES,
    )
    hypotheses = (
        _with(
            "ties",
            "select_last_index is ignored: the first tie always wins",
            select_last_index=False,
        ),
        _with(
            "ties",
            "the last tie always wins, also without select_last_index",
            select_last_index=True,
        ),
        _with("keepdims", "keepdims is ignored: the axis is always dropped", keepdims=False),
        _with("keepdims", "keepdims is ignored: the axis is always kept", keepdims=True),
        _with("axis", "the axis is ignored: it always searches the last", axis=-1),
        _with("axis", "the axis is ignored: it always searches the first", axis=0),
        Hypothesis("opposite", "it finds the opposite extreme", _opposite),
        Hypothesis(
            "from-zero",
            "the search starts from 0, not from the first element",
            lambda case: case.changed(x=_from_zero(case.call, case.call.inputs["x"])),
        ),
        _compared("it compares magnitudes", np.abs),
        _compared("signed and unsigned integers are confused", _as_other_sign),
        *(
            _compared(f"values are compared as {name}", functools.partial(faults.narrowed, name))
            for name in ("float64", "float32", "float16", "int32")
        ),
        *faults.narrow_indices(),
    )

    def __init__(self, name: str) -> None:
        self.name = name

    def validate(self, call: Call) -> None:
        x, axis = input_of(call, 1), call.arguments["axis"]
        check_flags(call, "keepdims", "select_last_index")
        if x.dtype.kind == "b":
            raise InvalidInput("x must hold numbers")
        if axis is not None and not (is_integer(axis) and -x.ndim <= int(axis) < x.ndim):
            raise InvalidInput(f"axis must be None or from {-x.ndim} to {x.ndim - 1}, not {axis!r}")
        if not (x.size if axis is None else x.shape[axis]):
            raise InvalidInput("there is no element to choose")

    def outputs(self, call: Call) -> Sequence[Result]:
        return self.outputs_under(call, call.conventions)

    def outputs_under(self, call: Call, conventions: Mapping[str, str]) -> Sequence[Result]:
        return [Result("indices", _shape(call, conventions), INDEX)]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Search:
        return Search(call, conventions)

    def picture(
        self, call: Call, conventions: Mapping[str, str], check: str, index: Sequence[int] | None
    ) -> dict[str, Any] | None:
        """The right cell, and the line that is searched where it lies in that plane."""
        if index is None:
            return None
        x, axis = call.inputs["x"], _axis(call, conventions)
        found = int(Search(call, conventions).forward()[0].value[tuple(index)])
        if axis is None:
            return drawing([int(each) for each in np.unravel_index(found, x.shape)], check)
        cell = [*index[:axis], found, *index[axis + bool(call.arguments["keepdims"]) :]]
        (row, column), (rows, columns) = [0, *cell][-2:], (1, *x.shape)[-2:]
        lines = {1: [(row, 0, row + 1, columns)], 2: [(0, column, rows, column + 1)]}
        return drawing(cell, check, lines.get(x.ndim - axis, ()), box="searched")
