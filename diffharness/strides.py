"""Memory layouts: naming one, and keeping it when an array's values or shape change."""

from __future__ import annotations

import numpy as np

from . import codec
from .dtypes import Array

#: What lies between the elements of a sliced array, for a wrong stride to find.
GAP = 77


def _offset_of(array: Array) -> int:
    """In elements, from the start of its memory."""
    found = codec.base_bytes(array)
    return found[1] // array.itemsize if found else 0


def describe(array: Array) -> str:
    """The layout in a word; nothing for a contiguous array at the start of its memory."""
    if array.flags.c_contiguous:
        return "offset" if _offset_of(array) else ""
    if any(step == 0 and side > 1 for step, side in zip(array.strides, array.shape, strict=True)):
        return "broadcast"
    if array.swapaxes(-1, -2 % array.ndim).flags.c_contiguous:
        return "transposed"
    if array.ndim > 2 and np.moveaxis(array, 1, -1).flags.c_contiguous:
        return "channels-last"
    return "permuted" if array.transpose(_order(array)).flags.c_contiguous else "sliced"


def lay_out(array: Array, memory: str) -> Array:
    """The same values in another layout. "broadcast" and "expanded" repeat the first ones."""
    if not array.ndim and memory != "offset":
        return array
    if memory == "contiguous":
        return np.ascontiguousarray(array)
    if memory == "broadcast":  # the gradient of a plain sum: one value, with strides of 0
        return np.broadcast_to(array.ravel()[:1].copy(), array.shape)
    if memory == "expanded":
        return np.broadcast_to(array[:1].copy(), array.shape)
    if array.ndim == 1 and memory in ("channels_last", "transposed", "narrowed"):
        return array
    if memory == "channels_last":
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)
    if memory == "transposed":
        return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)
    if memory == "offset":  # contiguous, but not at the start of its memory, and so not aligned
        view = np.full(array.size + 1, GAP, array.dtype)[1:].reshape(array.shape)
    elif memory == "narrowed":  # as x[:, :C] is, or the gradient of a concatenation
        view = np.full((len(array), array.shape[1] + 2, *array.shape[2:]), GAP, array.dtype)[:, :-2]
    elif memory == "padded":  # as x[..., :n] is, or one part of a fused projection
        view = np.full((*array.shape[:-1], array.shape[-1] + 3), GAP, array.dtype)[..., :-3]
    else:
        assert memory == "sliced", memory
        shape = [*(side + 1 for side in array.shape[:-1]), 2 * array.shape[-1] + 1]
        view = np.full(shape, GAP, array.dtype)[*[slice(1, None)] * (array.ndim - 1), 1::2]
    view[...] = array
    return view


def like(values: Array, template: Array) -> Array:
    """The values, in the template's dtype, with its order of axes, its gaps and its offset."""
    with np.errstate(all="ignore"):
        values = np.array(values).astype(template.dtype, order="C")
    if not describe(template) or not values.size or min(template.strides) < 0:
        return values
    steps, span, old_span = [0] * values.ndim, 1, 1
    for axis in reversed(_order(template)):
        if old_step := template.strides[axis] // template.itemsize:
            steps[axis] = span + max(old_step - old_span, 0)
            span, old_span = steps[axis] * values.shape[axis], old_step * template.shape[axis]
    offset, size = _offset_of(template), template.itemsize
    base = np.full(offset + span, GAP, template.dtype)
    view: Array = np.ndarray(
        values.shape, base.dtype, base, offset * size, [s * size for s in steps]
    )
    view[...] = values
    return view


def as_contiguous(array: Array) -> Array | None:
    """What a kernel that ignores strides reads; None if that leaves the array's memory."""
    found = codec.base_bytes(array)
    if found is None or found[1] + array.nbytes > found[0].size:
        return None
    return found[0][found[1] : found[1] + array.nbytes].view(array.dtype).reshape(array.shape)


def _order(array: Array) -> list[int]:
    """The axes from outermost to innermost. Of two with one stride, the longer is the outer."""
    return sorted(range(array.ndim), key=lambda axis: (-array.strides[axis], -array.shape[axis]))
