"""Zero padding to a few fixed shapes, so that small calls share their compiled programs."""

from __future__ import annotations

from collections.abc import Sequence
from operator import le
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from diffharness.dtypes import Array


class Extent(NamedTuple):
    images: int
    channels: int
    height: int
    width: int
    rois: int
    bins: int


def fit(extent: Extent, choices: Sequence[Extent]) -> Extent:
    """The first choice that holds `extent`. Else few channels and bins become a power of two."""
    for choice in choices:
        if all(map(le, extent, choice)):
            return choice
    return extent._replace(channels=_rounded_up(extent.channels), bins=_rounded_up(extent.bins))


def _rounded_up(count: int) -> int:
    return 1 << (count - 1).bit_length() if 4 < count <= 32 else count


def pad(array: Array, shape: Sequence[int], dtype: DTypeLike) -> Array:
    padded = np.zeros(shape, dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        crop(padded, array.shape)[...] = array
    return padded


def crop(array: Array, shape: Sequence[int]) -> Array:
    return array[tuple(map(slice, shape))]
