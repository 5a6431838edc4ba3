"""Values for feature maps and upstream gradients, in float64, before rounding to a dtype."""

from __future__ import annotations

import numpy as np

from diffharness.dtypes import Array

KINDS = ("normal", "negative", "constant", "ties", "ramp", "large", "tiny")

# Powers of two. Large values overflow a sum kept in float16, or any float64 that passes through
# float32, yet leave room for 2**20 terms in the promised arithmetic. Tiny ones are lost beside an
# epsilon, yet mostly normal.
_LARGE = {"float16": 14, "bfloat16": 100, "float32": 100, "float64": 900}
_TINY = {"float16": -8, "bfloat16": -100, "float32": -100, "float64": -900}


def feature_map(kind: str, shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Array:
    _, channels, height, width = shape
    alternate = np.where(np.arange(channels) % 2, -1.0, 1.0)[:, None, None]
    if kind == "negative":
        return -0.125 - np.abs(rng.standard_normal(shape))
    if kind == "constant":  # in each plane
        levels = rng.uniform(0.5, 2, (*shape[:2], 1, 1))
        levels[:, 0] = 1
        return levels * np.ones(shape)
    if kind == "ties":
        return rng.integers(-1, 3, shape).astype(np.float64)
    if kind == "ramp":  # up and down, so that one cell too many shows at either end of a bin
        return alternate * np.add.outer(np.arange(height), np.arange(width)) * np.ones(shape)
    if kind == "large":
        return alternate * np.ldexp(rng.uniform(1, 2, shape), _LARGE[dtype])
    values = rng.standard_normal(shape)
    if kind == "tiny":
        return np.ldexp(values, _TINY[dtype])
    if kind == "infinite":
        chance = rng.random(shape)
        values[chance < 0.03] = np.inf
        values[chance > np.where(alternate > 0, 0.9, 0.2)] = -np.inf
    return values


def upstream(kind: str, shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Array:
    exponent = {"large": _LARGE[dtype] // 2, "tiny": _TINY[dtype] // 2}.get(kind, 0)
    return np.ldexp(rng.standard_normal(shape), exponent)
