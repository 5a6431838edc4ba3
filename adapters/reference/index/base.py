"""What the index ops share: one input `x`, of any dtype."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from diffharness import Call, dtypes, strides
from diffharness.dtypes import Array
from diffharness.extend import Case, InvalidInput, Result

#: The most elements that a reference lays out: the outputs, times the candidates of each.
_MAX_CANDIDATES = 2**26

Traits = Mapping[str, Callable[[Call], bool]]


class IndexOp:
    category = "Index ops"
    #: Of `x` and of the results, where they have a meaning.
    axes: tuple[str, ...] = ()
    layouts: Mapping[str, Sequence[str]] = {"plain": ("x",)}
    output_names: Sequence[str] = ("y",)
    gradient_names: Sequence[str] = ("grad_x",)
    conventions: Mapping[str, Sequence[str]] = {}

    def features(self, call: Call) -> Collection[str]:
        return ()

    def gradients(self, call: Call) -> Sequence[Result]:
        x = call.inputs["x"]
        dtype = dtypes.name_of(x.dtype)
        return [Result(name, x.shape, dtype, self.axes) for name in self.gradient_names]

    def sibling(self, case: Case) -> Case:
        x = case.call.inputs["x"]
        return case.changed(x=strides.like(np.roll(np.flip(x), 1), x))


def input_of(call: Call, lowest_rank: int, highest_rank: int = 32) -> Array:
    x = call.inputs["x"]
    if not isinstance(x, np.ndarray) or not lowest_rank <= x.ndim <= highest_rank:
        ranks = lowest_rank if lowest_rank == highest_rank else f"at least {lowest_rank}"
        raise InvalidInput(f"x must be an array of rank {ranks}, and its shape is {np.shape(x)}")
    return x


def check_flags(call: Call, *names: str) -> None:
    for name in names:
        if not isinstance(call.arguments[name], (bool, np.bool_)):
            raise InvalidInput(f"{name} must be true or false, not {call.arguments[name]!r}")


def check_size(candidates: int) -> None:
    if candidates > _MAX_CANDIDATES:
        raise InvalidInput(f"the cells to choose among are past the limit of {_MAX_CANDIDATES:,}")


def _holds(test: Callable[[Array], Array]) -> Callable[[Call], bool]:
    def trait(call: Call) -> bool:
        x = call.inputs["x"]
        return dtypes.name_of(x.dtype) in dtypes.FLOATS and bool(test(x).any())

    return trait


VALUE_TRAITS: Traits = {"non_finite": _holds(lambda x: ~np.isfinite(x)), "nan": _holds(np.isnan)}


def drawing(
    cell: Sequence[int],
    check: str,
    boxes: Sequence[Sequence[float]] = (),
    points: Sequence[Sequence[float]] = (),
    **words: str,
) -> dict[str, Any]:
    """A picture of the plane of `x` that holds this cell, with the cell marked.

    In a forward check it is the one that the wrong element should have come from.
    """
    *plane, row, column = [0, *cell] if len(cell) == 1 else cell
    return {
        "input": "x",
        "plane": [int(each) for each in plane],
        "boxes": [[float(each) for each in box] for box in boxes],
        "bins": [],
        "words": {**words, **({"focus": "the right cell"} if check == "forward" else {})},
        "points": [[float(each) for each in point] for point in points],
        "focus": [int(row), int(column), int(row) + 1, int(column) + 1],
    }
