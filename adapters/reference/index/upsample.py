"""`upsample_nearest`: `x` resized along any of its axes, each output a copy of one cell."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from diffharness import Call, dtypes
from diffharness.extend import InvalidInput, Result

from ..scalars import is_integer
from . import sources, upsample_triage
from .base import VALUE_TRAITS, IndexOp, Traits, check_size, drawing, input_of
from .sources import Resized, sizes_of

#: Up to here a coordinate in float32 is off by less than half a cell, so it has two cells at most.
_MAX_SIDE = 2**18

_RANKS = range(1, 6)


def _has_rank(rank: int) -> Callable[[Call], bool]:
    return lambda call: call.inputs["x"].ndim == rank


class Upsample(IndexOp):
    name = "upsample_nearest"
    arguments = ("scales", "sizes")
    defaults: ClassVar = {"scales": None, "sizes": None}
    omissible: ClassVar = {"scales": "scales", "sizes": "sizes"}
    conventions = sources.CONVENTIONS
    traits: ClassVar[Traits] = {
        "scales": lambda call: call.arguments["sizes"] is None,
        "sizes": lambda call: call.arguments["sizes"] is not None,
        **{f"rank_{rank}": _has_rank(rank) for rank in _RANKS},
        "leading_axes": lambda call: any(sources.resized_axes(call)[:2]),
        "fractional": sources.is_fractional,
        **VALUE_TRAITS,
    }
    steps = upsample_triage.STEPS
    hypotheses = upsample_triage.HYPOTHESES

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
            if not (is_real or is_integer(value)) or not 0 < float(value) <= _MAX_SIDE:
                raise InvalidInput(
                    f"{name} must be above 0, up to the limit of {_MAX_SIDE:,}: {values!r}"
                )
        sizes = sizes_of(call)
        if not all(sizes) or max(*sizes, *x.shape) > _MAX_SIDE:
            raise InvalidInput(
                f"each side must be from 1 to the limit of {_MAX_SIDE:,}: {x.shape} to {sizes}"
            )
        for side, size, scale in zip(
            x.shape, sizes, values if name == "scales" else (), strict=False
        ):
            narrow = np.float32(scale)
            if {math.floor(side * float(narrow)), math.floor(np.float32(side) * narrow)} != {size}:
                raise InvalidInput(f"the floor of {side} * {scale} depends on rounding; give sizes")
        check_size(math.prod(sizes) * 2 ** sum(sources.resized_axes(call)))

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
