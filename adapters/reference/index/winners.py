"""Which of some values is the largest, under each way of comparing them that is right."""

from __future__ import annotations

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array
from diffharness.precision import Precision

#: A NaN beats every number, loses to every number, or does one or the other.
NAN_RULES = ("wins", "skipped", "either")


def comparable(x: Array) -> Array:
    """In a dtype that NumPy compares quickly."""
    return x.astype(np.float32) if dtypes.name_of(x.dtype) in dtypes.HALVES else x


def winners(
    values: Array, present: Array | bool, dtype: str, nan: str, smallest: bool = False
) -> list[Array]:
    """Masks of the tied winners along the last axis, the plain one first.

    A row in which a mask is empty has no value that can win.
    """
    if dtype not in dtypes.FLOATS:
        return [_extremes(values, present, smallest)]
    is_nan = np.isnan(values) & present
    has_nan = is_nan.any(-1, keepdims=True)
    numbers = present & ~is_nan if has_nan.any() else present
    masks = [_extremes(values, numbers, smallest)]
    # Where denormals are read as zero, they tie.
    tiny = Precision.of(dtype).smallest_normal
    if (denormal := (values != 0) & (values < tiny) & (values > -tiny)).any():
        masks.append(_extremes(np.where(denormal, 0, values), numbers, smallest))
    if nan == "skipped" or not has_nan.any():
        return masks
    return [np.where(has_nan, is_nan, mask) for mask in masks] + masks * (nan == "either")


def _extremes(values: Array, present: Array | bool, smallest: bool) -> Array:
    lowest, highest = ends(values.dtype)
    if smallest:
        return (values == values.min(-1, keepdims=True, initial=highest, where=present)) & present
    return (values == values.max(-1, keepdims=True, initial=lowest, where=present)) & present


def ends(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        return limits.min, limits.max
    return -np.inf, np.inf


def first(mask: Array) -> Array:
    return np.asarray(mask.argmax(-1))


def last(mask: Array) -> Array:
    return np.asarray(mask.shape[-1] - 1 - mask[..., ::-1].argmax(-1))
