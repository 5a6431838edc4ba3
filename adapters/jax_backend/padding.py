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
    """The first choice that holds `extent`, or else `extent` itself."""
    return next((choice for choice in choices if all(map(le, extent, choice))), extent)


def pad(array: Array, shape: Sequence[int], dtype: DTypeLike) -> Array:
    padded = np.zeros(shape, dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        crop(padded, array.shape)[...] = array
    return padded


def crop(array: Array, shape: Sequence[int]) -> Array:
    return array[tuple(map(slice, shape))]
