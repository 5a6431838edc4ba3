"""The windows of a `max_pool2d` call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.spec import shapes


class Windows:
    """Its arrays end in the axes (window y, window x, tap).

    `keeps_last` says, for both axes or for each, whether `ceil_mode` keeps a window that starts
    past the map.
    """

    def __init__(self, call: Call, keeps_last: bool | Array) -> None:
        self._x = x = call.inputs["x"]
        self._by_columns = call.conventions.get("index_base") == "tensor_columns"
        self.kernel, self.stride, self.padding, self.dilation = (
            np.broadcast_to(np.array(call.arguments[name], np.int64), 2)
            for name in ("kernel_size", "stride", "padding", "dilation")
        )
        height, width = sides = np.array(x.shape[2:])
        room = sides + 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        moves = -(-room // self.stride) if call.arguments["ceil_mode"] else room // self.stride
        counts = moves + (keeps_last | (moves * self.stride - self.padding < sides))
        self.shape = tuple(counts.tolist())
        self.starts = [np.arange(counts[a]) * self.stride[a] - self.padding[a] for a in (0, 1)]
        down, across = np.indices(self.kernel.tolist()).reshape(2, -1) * self.dilation[:, None]
        self.rows = rows = self.starts[0][:, None, None] + down
        self.columns = columns = self.starts[1][None, :, None] + across
        self.inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        #: In the plane. For a tap outside the map, the nearest.
        self._cells = rows.clip(0, height - 1) * width + columns.clip(0, width - 1)
        #: Where each plane of x starts, with the axes of the output.
        self.planes = np.arange(0, x.size, height * width).reshape(*x.shape[:2], 1, 1)

    @classmethod
    def as_asked(cls, call: Call) -> Windows:
        return cls(call, keeps_last=call.conventions.get("last_window") == "kept")

    def fit(self, grad: Array) -> Array:
        """An upstream gradient as the backend gets it, since a case has none for a kept window."""
        return shapes.resized(grad, (*grad.shape[:2], *self.shape))

    def read(self, x: Array, padding: Any = None) -> Array:
        """A tap outside the map reads the padding, or without one the nearest cell."""
        values = x.reshape(*x.shape[:2], -1)[..., self._cells]
        return values if padding is None else np.where(self.inside, values, padding)

    def taps(self) -> Iterator[tuple[Array, Array]]:
        """Tap by tap, every window's flat cell of x and its value; off the map, -1 and -inf."""
        values = np.append(dtypes.widen(self._x), -np.inf)
        for tap in range(self.inside.shape[-1]):
            cell = np.where(self.inside[..., tap], self.planes + self._cells[..., tap], -1)
            yield cell, values[cell]

    def search(self, x: Array, start: Any, unset: int) -> tuple[Array, Array]:
        """Each maximum and its first index in the plane; `start` and `unset` if no cell is more."""
        values = self.read(x)
        values = np.where(self.inside & (values > start), values, start)
        y, index = values.max(-1), self._cells[*np.indices(self.shape), values.argmax(-1)]
        return y, np.where(y > start, index, unset)

    def onnx_index(self, row: Array, column: Array) -> Array:
        """In the plane, by the `storage_order` that the call asks for."""
        height, width = self._x.shape[2:]
        return column * height + row if self._by_columns else row * width + column

    def add(self, terms: Array, by_tap: bool = False) -> Array:
        """What they come to in each cell, added window after window or tap after tap."""
        order = np.flatnonzero(self.inside)
        if by_tap:
            order = order[np.argsort(order % self.inside.shape[-1], kind="stable")]
        planes = terms.reshape(-1, self.inside.size)
        total = np.zeros((self._x[0, 0].size, len(planes)), terms.dtype)
        np.add.at(total, self._cells.ravel()[order], planes.T[order])
        return total.T.reshape(self._x.shape)
