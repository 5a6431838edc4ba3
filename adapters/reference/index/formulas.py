"""The ways in which a resize may compute its source coordinates in floating point."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from diffharness.dtypes import Array

_KINDS: tuple[Any, ...] = (np.float32, np.float64)


def coordinates(side: int, size: int, scale: Fraction, convention: str) -> Iterator[Array]:
    """Each is right on paper."""
    if size == 1 and convention in ("align_corners", "pytorch_half_pixel"):
        return
    if convention == "align_corners":
        steps = [(float(side - 1), float(size - 1))] if side > 1 else []
    else:
        steps = [(1.0, float(scale)), (float(side), float(side * scale))]
    half = 0.0 if convention in ("asymmetric", "align_corners") else 0.5
    for (cells, outputs), kind, ratio_kind in itertools.product(steps, _KINDS, _KINDS):
        offsets = [kind(0)]
        if convention == "half_pixel_symmetric":
            wanted = kind(ratio_kind(float(scale))) * kind(side)
            offsets = [
                kind(side / 2) * (1 - kind(size) / wanted),
                kind(float(side - size / scale) / 2),
            ]
        for line in _lines(size, half, cells, outputs, kind, ratio_kind):
            yield from (line + offset for offset in dict.fromkeys(offsets))


def _lines(
    size: int, half: float, cells: float, outputs: float, kind: Any, ratio_kind: Any
) -> Iterator[Array]:
    """(i + half) * cells / outputs - half, in `kind`, with ratios that may be of another type."""
    i, shift = np.arange(size, dtype=kind), kind(half)
    at, over, under = i + shift, ratio_kind(cells), ratio_kind(outputs)
    for step in dict.fromkeys(map(kind, (over / under, 1 / (under / over), over * (1 / under)))):
        yield at * step - shift
        yield (at.astype(np.float64) * step - half).astype(kind)  # fused
        yield i * step + (shift * step - shift)
        yield np.cumsum(np.where(i == 0, shift * step - shift, step), dtype=kind)
    over, under, scale = kind(over), kind(under), kind(under / over)
    yield from (at / scale - shift, at * over / under - shift, at * over * (1 / under) - shift)
    yield from (at / under * over - shift, at * (1 / under) * over - shift)
    yield (2 * at / under - 1 + 1) * over / 2 - shift  # by way of [-1, 1], as in grid_sample
