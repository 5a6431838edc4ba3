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
