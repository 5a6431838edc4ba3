"""What the models of the ONNX backends' index ops share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from diffharness import Call
from diffharness.case import Case
from diffharness.dtypes import Array

Simulated = Sequence[tuple[Array, Array]] | None

#: For a case in which the flaw leaves nothing to compare: a wrong shape, an exception or a crash.
NO_ARRAYS: Simulated = []


@dataclass(frozen=True)
class FlawModel:
    ops: Collection[str]
    function: Callable[[Case, str, Collection[str]], Simulated]
    flaws: Mapping[str, str]

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> Simulated:
        if case.call.op not in self.ops or check == "rejects":
            return None
        with np.errstate(all="ignore"):
            return self.function(case, check, flaws)


def exactly(*arrays: Array) -> Simulated:
    return [(array, np.zeros(array.shape)) for array in arrays]


def summed(cells: Array, terms: Array, shape: Sequence[int]) -> tuple[Array, Array]:
    """The terms added to these flat cells, and how far their order in float32 can move that."""
    total, count, mass = (
        np.bincount(cells.ravel(), each.ravel(), int(np.prod(shape))).reshape(shape)
        for each in (terms, terms != 0, np.abs(terms))
    )
    return total, np.maximum(count - 1, 0) * float(np.finfo(np.float32).eps) * mass


class Windows:
    """Those of a `max_pool2d` call. Arrays are by output row, output column and tap."""

    def __init__(self, call: Call, keeps_last: bool) -> None:
        self.kernel, self.stride, self.padding, self.dilation = (
            np.broadcast_to(np.array(call.arguments[name], np.int64), 2)
            for name in ("kernel_size", "stride", "padding", "dilation")
        )
        self._sides = sides = np.array(call.inputs["x"].shape[2:])
        room = sides + 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        moves = -(-room // self.stride) if call.arguments["ceil_mode"] else room // self.stride
        counts = moves + (keeps_last | (moves * self.stride - self.padding < sides))
        self.shape = tuple(counts.tolist())
        self.starts = [np.arange(counts[a]) * self.stride[a] - self.padding[a] for a in (0, 1)]
        down, across = np.indices(self.kernel.tolist()).reshape(2, -1) * self.dilation[:, None]
        self.rows, self.columns = np.broadcast_arrays(
            self.starts[0][:, None, None] + down, self.starts[1][:, None] + across
        )
        self.inside = (np.minimum(self.rows, self.columns) >= 0) & (self.rows < sides[0])
        self.inside &= self.columns < sides[1]

    def values(self, x: Array) -> Array:
        """A tap outside the map reads the nearest cell."""
        height, width = self._sides
        return x[..., self.rows.clip(0, height - 1), self.columns.clip(0, width - 1)]

    def cells(self, taps: Array) -> tuple[Array, Array]:
        """The row and the column of one tap of each window."""
        place = (*np.indices(self.shape), taps)
        return self.rows[place], self.columns[place]
