"""One axis of the RoIs' geometry, and the tools that both geometries share.

Where rounding can flip a discrete choice, a RoI has more than one *option* along an axis. An
`Axis` holds the options of all RoIs, ordered by RoI and with the exact one first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from diffharness.dtypes import Array
from diffharness.precision import Precision


class Taps(NamedTuple):
    """The cells that samples read: arrays of shape (option, bin, sample, tap)."""

    cell: Array
    weight: Array
    #: How far a right implementation's weight can be from `weight`.
    slack: Array
    #: (option, bin, sample): false for padding.
    present: Array
    #: (option, bin, sample): present, and not off the map.
    valid: Array

    @property
    def copies(self) -> bool:
        """Whether a sample is a cell as it stands, with no arithmetic."""
        return bool(self.cell.shape[-1] == 1)


class Axis(Protocol):
    bins: int
    #: For each option: its RoI, and the most samples in one of its bins.
    roi: Array
    samples: Array
    #: The symptom and the cause of this geometry's imprecisions.
    imprecision: tuple[str, str]

    def taps(self, options: Array | slice) -> Taps: ...

    def extent(self) -> tuple[Array, Array]:
        """For each option, the cells [low, high) outside which it reads nothing."""

    def outline(self, option: int) -> tuple[Array, Array]:
        """The two ends of each bin, and the samples, where cell i reaches from i to i + 1."""

    def imprecisions(self) -> Iterator[Axis]:
        """This axis under each floating-point formula, in the same order for every axis; or
        nothing, if none of them can round."""

    def choices(self) -> bytes:
        """Equal for two imprecisions that made the same discrete choices."""


def in_doubt(ways: Array) -> bool:
    """Whether the lowest and the highest differ in some row of (exact, low, high)."""
    return bool(np.count_nonzero(ways[1] != ways[2]))


def branch(exact: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Every integer from `low` to `high` of each row, `exact` first: (row, integer)."""
    if not np.count_nonzero(low != high):
        return np.arange(len(low)), low.astype(np.intp)
    exact, low, high = (array.astype(np.intp) for array in (exact, low, high))
    counts = high - low + 1
    rows = np.repeat(np.arange(len(counts)), counts)
    turn = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    return rows, low[rows] + (exact[rows] - low[rows] + turn) % counts[rows]


def is_exact(corners: Array, scale: float, parts: Array | int, precision: Precision) -> Array:
    """Whether no order of scaling these corners, shifting them by a half and dividing their
    distance into `parts` (a power of two) rounds at all.

    Every intermediate is then a multiple of one grain and at most 4 * reach in size, so it fits
    the significand.
    """
    grain = np.minimum(_grain(corners).min(axis=-1) * _grain_of(scale), 0.5) / parts
    reach = np.abs(corners).max(axis=-1) * scale + 1
    exact: Array = 4 * reach <= grain * 2.0**precision.bits
    return exact


@functools.lru_cache(maxsize=64)
def _grain_of(scale: float) -> float:
    return float(_grain(np.array(scale)))


def _grain(values: Array) -> Array:
    """The largest power of two that divides each value; for zero, one too large to matter."""
    fraction, exponent = np.frexp(values)
    significand = np.ldexp(fraction, 53).astype(np.int64)
    grain = np.ldexp((significand & -significand).astype(np.float64), exponent - 53)
    return np.where(values == 0, 2.0**64, grain)
