"""The same values in other memory layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..dtypes import Array
from ..strides import GAP


def others(arrays: Sequence[Array]) -> Iterator[tuple[str, list[Array]]]:
    """All the arrays in each layout that differs from theirs, by name."""
    seen = [[array.strides for array in arrays]]
    for name, lay_out in _LAYOUTS.items():
        laid = [lay_out(array) if array.size > 1 else array for array in arrays]
        if (steps := [array.strides for array in laid]) not in seen:
            seen.append(steps)
            yield name, laid


def _transposed(array: Array) -> Array:
    return array.swapaxes(-1, -2).copy().swapaxes(-1, -2) if array.ndim > 1 else array.copy()


def _channels_last(array: Array) -> Array:
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array.copy()


def _sliced(array: Array) -> Array:
    view = np.full((*array.shape[:-1], 2 * array.shape[-1] + 1), GAP).astype(array.dtype)[..., 1::2]
    view[...] = array
    return view


_LAYOUTS = {
    "contiguous": lambda array: array.copy(),
    "transposed": _transposed,
    "channels_last": _channels_last,
    "sliced": _sliced,
}
