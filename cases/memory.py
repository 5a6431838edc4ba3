"""The same values in other memory layouts."""

from __future__ import annotations

import numpy as np

from diffharness.dtypes import Array
from diffharness.strides import GAP


def lay_out(array: Array, memory: str) -> Array:
    if memory == "contiguous":
        return np.ascontiguousarray(array)
    if memory == "channels_last":
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)
    if memory == "transposed":
        if array.ndim == 1:
            return array
        return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)
    if memory == "broadcast":  # the gradient of a plain sum: one value, with strides of 0
        return np.broadcast_to(array.ravel()[:1].copy(), array.shape)
    if memory == "offset":  # contiguous, but not at the start of its memory, and so not aligned
        view = np.full(array.size + 1, GAP, array.dtype)[1:].reshape(array.shape)
    elif memory == "narrowed":  # as x[:, :C] is, or the gradient of a concatenation
        if array.ndim == 1:
            return array
        view = np.full((len(array), array.shape[1] + 2, *array.shape[2:]), GAP, array.dtype)[:, :-2]
    else:
        assert memory == "sliced", memory
        shape = [*(side + 1 for side in array.shape[:-1]), 2 * array.shape[-1] + 1]
        view = np.full(shape, GAP, array.dtype)[*[slice(1, None)] * (array.ndim - 1), 1::2]
    view[...] = array
    return view
