"""Inputs of the index ops. They are only compared and copied, so any value of a dtype is fair."""

from __future__ import annotations

import math

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array
from diffharness.precision import Precision

KINDS = ("distinct", "ties", "constant", "negative", "close", "extremes", "lowest", "highest")
FLOAT_KINDS = ("zeros", "infinite", "below", "above", "nan")


def allows(kind: str, dtype: str) -> bool:
    if dtype == "bool":
        return kind == "distinct"
    if kind == "negative":
        return not dtype.startswith("uint")
    return kind not in FLOAT_KINDS or dtype in dtypes.FLOATS


def make(kind: str, shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Array:
    stored, size = dtypes.by_name(dtype), math.prod(shape)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if kind == "ties":
        return rng.integers(-1 + dtype.startswith("uint"), 3, shape).astype(stored)
    if kind == "constant":
        return np.full(shape, 3, stored)
    if kind == "close":
        return _close(shape, dtype, rng)
    if kind in ("extremes", "lowest", "highest"):
        ends = _ends(dtype)
        chances = {"lowest": [0.85, 0.15, 0, 0, 0, 0], "highest": [0, 0, 0, 0, 0.15, 0.85]}
        return ends[rng.choice(len(ends), shape, p=chances.get(kind))]
    if kind in ("zeros", "below", "above"):  # equal, or alike in a kernel that clamps
        top = Precision.of(dtype).largest
        pair = {"zeros": [-0.0, 0.0], "below": [-np.inf, -top], "above": [top, np.inf]}[kind]
        return rng.choice(pair, shape).astype(stored)
    values = _distinct(size, dtype, rng).reshape(shape)
    if kind == "negative":
        return np.where(values > 0, -values, values).astype(stored)
    chance = rng.random(shape)
    if kind == "infinite":  # in the last third, whole rows and windows of one sign or the other
        place = np.arange(size).reshape(shape) / max(size, 1)
        values[(chance < 0.05) | ((place > 2 / 3) & (place < 5 / 6))] = np.inf
        values[(chance > 0.8) | (place >= 5 / 6)] = -np.inf
    if kind == "nan":
        values[chance < 0.15] = np.nan
        values[chance > 0.8] = rng.choice([-np.inf, np.inf], shape)[chance > 0.8]
    return values


def upstream(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Array:
    return rng.standard_normal(shape).astype(dtypes.by_name(dtype))


def _distinct(size: int, dtype: str, rng: np.random.Generator) -> Array:
    """Never zero, and all different as far as the dtype has room."""
    stored = dtypes.by_name(dtype)
    if dtype in dtypes.INTEGERS:
        ranks = rng.permutation(size) % min(np.iinfo(stored).max, max(size, 1)) + 1
        return (ranks * (rng.choice([-1, 1], size) if stored.kind == "i" else 1)).astype(stored)
    if dtype not in dtypes.HALVES:
        return rng.standard_normal(size).astype(stored)
    # Consecutive bit patterns, around 1.
    one, reach = int(np.ones((), stored).view(np.uint16)), 2**11
    bits = one - reach + rng.permutation(max(size, 2 * reach))[:size] % (2 * reach)
    return (bits + rng.choice([0, 2**15], size)).astype(np.uint16).view(stored)


def _close(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Array:
    """Neighbours in the dtype, which any narrower one takes for the same."""
    stored = dtypes.by_name(dtype)
    bits = np.dtype(f"u{stored.itemsize}")
    middle = 1.5 if dtype in dtypes.FLOATS else np.iinfo(stored).max // 4 * 3
    return (np.full(shape, middle, stored).view(bits) + rng.integers(0, 16, shape, bits)).view(
        stored
    )


def _ends(dtype: str) -> Array:
    """The two lowest values, two near zero, and the two highest."""
    stored = dtypes.by_name(dtype)
    if dtype in dtypes.INTEGERS:
        low, high = np.iinfo(stored).min, np.iinfo(stored).max
        middle = (low + high) // 2  # for an unsigned type, where a signed one would wrap
        return np.array([low, low + 1, middle, middle + 1, high - 1, high], stored)
    precision = Precision.of(dtype)
    top, tiny = precision.largest, precision.smallest_normal
    below = top - 2 * float(precision.half_ulp(np.array(top)))
    return np.array([-top, -below, -tiny, tiny, below, top]).astype(stored)
