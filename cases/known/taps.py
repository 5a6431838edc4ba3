"""The windows of an undilated maximum pool, for the models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffharness import Call, registry, shapes
from diffharness.dtypes import Array


def pair(size: Any) -> tuple[int, int]:
    down, across = size if isinstance(size, (tuple, list)) else (size, size)
    return int(down), int(across)


class Windows:
    """Its arrays end in the axes (window y, window x, tap)."""

    def __init__(self, call: Call, conventions: Mapping[str, str]) -> None:
        self._shape = call.inputs["x"].shape
        counts = shapes.outputs(registry.op(call.op), call, conventions)[0].shape[2:]
        sizes = (pair(call.arguments[name]) for name in ("kernel_size", "stride", "padding"))
        down, across = (
            np.arange(count)[:, None] * stride - padding + np.arange(kernel)
            for count, kernel, stride, padding in zip(counts, *sizes, strict=True)
        )
        both = np.broadcast_arrays(down[:, None, :, None], across[None, :, None, :])
        rows, columns = (each.reshape(*counts, -1) for each in both)
        height, width = self._shape[2:]
        self.inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        self._cells = np.where(self.inside, rows * width + columns, 0)

    def read(self, x: Array, padding: float) -> Array:
        values = x.reshape(*self._shape[:2], -1)[..., self._cells]
        return np.where(self.inside, values, x.dtype.type(padding))

    def add(self, terms: Array, by_tap: bool = False) -> Array:
        """What they come to in each cell, added window after window or tap after tap."""
        order = np.flatnonzero(self.inside)
        if by_tap:
            order = order[np.argsort(order % self.inside.shape[-1], kind="stable")]
        planes = terms.reshape(-1, self.inside.size)
        total = np.zeros((self._shape[2] * self._shape[3], len(planes)), terms.dtype)
        np.add.at(total, self._cells.ravel()[order], planes.T[order])
        return total.T.reshape(self._shape)
