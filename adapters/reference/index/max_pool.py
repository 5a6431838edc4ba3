"""`max_pool2d`: the maximum of each window, and its index."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from diffharness import Call, dtypes
from diffharness.extend import INDEX, InvalidInput, Result

from ..scalars import is_integer, is_pair, pair, sides_of
from . import max_pool_triage, winners
from .base import (
    VALUE_TRAITS,
    IndexOp,
    Traits,
    check_flags,
    check_size,
    drawing,
    input_of,
)
from .windows import SIZES, Line, Pooled

_MAX_POINTS = 1024


class MaxPool(IndexOp):
    name = "max_pool2d"
    arguments = (*SIZES, "ceil_mode")
    defaults: ClassVar = {"padding": 0, "dilation": 1, "ceil_mode": False}
    omissible: ClassVar = {"padding": "padded", "dilation": "dilated", "ceil_mode": "ceil_mode"}
    output_names = ("y", "indices")
    index_names = ("indices",)
    axes = ("image", "channel", "row", "column")
    conventions: Mapping[str, Sequence[str]] = {
        "index_base": ("plane", "tensor", "window", "tensor_columns", "none"),
        "last_window": ("dropped", "kept"),
        "nan": winners.NAN_RULES,
    }
    traits: ClassVar[Traits] = {
        "dilated": lambda call: max(pair(call.arguments["dilation"])) > 1,
        "padded": lambda call: max(pair(call.arguments["padding"])) > 0,
        "ceil_mode": lambda call: bool(call.arguments["ceil_mode"]),
        "single_size": lambda call: not is_pair(call.arguments["kernel_size"]),
        "size_pair": lambda call: is_pair(call.arguments["kernel_size"]),
        "empty_windows": lambda call: (
            not all(line.inside.any(-1).all() for line in Line.both(call, {}))
        ),
        **VALUE_TRAITS,
    }
    steps = max_pool_triage.STEPS
    hypotheses = max_pool_triage.HYPOTHESES

    def validate(self, call: Call) -> None:
        x = input_of(call, 4, 4)
        if not x.size or x.dtype.kind == "b":
            raise InvalidInput(
                f"x must hold numbers and have no empty axis; it is {x.dtype}{x.shape}"
            )
        check_flags(call, "ceil_mode")
        for name in SIZES:
            given, least = call.arguments[name], int(name != "padding")
            sides = sides_of(given)
            if len(sides) != 2 or not all(is_integer(n) and least <= int(n) < 2**31 for n in sides):
                raise InvalidInput(f"{name} must be an integer from {least}, or two, not {given!r}")
        lines = Line.both(call, {"last_window": "kept"})
        if any(line.padding > line.kernel // 2 for line in lines):
            raise InvalidInput("the padding must be at most half of the kernel")
        if any(line.count < 1 for line in lines):
            raise InvalidInput(f"a window is larger than the padded map of {x.shape[2:]}")
        check_size(math.prod([*x.shape[:2], *(line.count * line.kernel for line in lines)]))

    def outputs(self, call: Call) -> Sequence[Result]:
        return self.outputs_under(call, call.conventions)

    def outputs_under(self, call: Call, conventions: Mapping[str, str]) -> Sequence[Result]:
        x = call.inputs["x"]
        shape = (*x.shape[:2], *(line.count for line in Line.both(call, conventions)))
        y = Result("y", shape, dtypes.name_of(x.dtype), self.axes)
        indices = Result("indices", shape, INDEX, self.axes)
        return [y] if conventions.get("index_base") == "none" else [y, indices]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Pooled:
        return Pooled(call, conventions)

    def picture(
        self, call: Call, conventions: Mapping[str, str], check: str, index: Sequence[int] | None
    ) -> dict[str, Any] | None:
        """The wrong element's window, or those that read the wrong cell, with their taps."""
        if index is None:
            return None
        lines, cell = Line.both(call, conventions), list(index)
        if check == "forward":
            down, across = (line.taps[[at]] for line, at in zip(lines, index[2:], strict=True))
            right = Pooled(call, {**conventions, "index_base": "plane"}).forward()[1]
            cell[2:] = divmod(max(int(right.value[tuple(index)]), 0), lines[1].side)
        else:
            down, across = (
                line.taps[(line.taps == at).any(-1)][:3]
                for line, at in zip(lines, index[2:], strict=True)
            )
        boxes = [(i[0], j[0], i[-1] + 1, j[-1] + 1) for i in down for j in across]
        points = [(i + 0.5, j + 0.5) for i in np.unique(down) for j in np.unique(across)]
        return drawing(cell, check, boxes, points[:_MAX_POINTS], box="window", point="taps")
