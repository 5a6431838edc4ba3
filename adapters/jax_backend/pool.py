"""The ops that reduce the whole cells of each bin."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from .bins import Grid, Mean, cells, indices, maximum

#: Corners saturate here, so that a length fits in int32.
_REACH = 2**30 - 64


def average(mean: Mean, x: Array, grid: Grid, *, inclusive: bool) -> Array:
    low, high = _edges(grid, inclusive=inclusive)
    cell = indices(max(x.shape[2:]), 3, 4)
    inside = (low[..., None] <= cell) & (cell < high[..., None])
    return mean(x, grid.image, inside.astype(x.dtype), high - low)


def largest(x: Array, grid: Grid) -> Array:
    low, high = (edge[:, :, None] for edge in _edges(grid, inclusive=True))
    return maximum(x, high - low, lambda x, offset: cells(x, grid, *(low + offset)))


def _edges(grid: Grid, *, inclusive: bool) -> tuple[Array, Array]:
    """The half-open range of cells of each bin, clipped to the map, both (2, R, B)."""
    start, end = (
        jnp.clip(lax.round(corner), -_REACH, _REACH).astype(jnp.int32)
        for corner in (grid.first, grid.last)
    )
    length, bins, p = jnp.maximum(end - start + int(inclusive), 1), grid.bins, grid.bin_index
    # Split, because p * length could overflow.
    whole = lax.div(length, bins)
    rest = length - whole * bins
    low = start + p * whole + lax.div(p * rest, bins)
    high = start + (p + 1) * whole + lax.div((p + 1) * rest + bins - 1, bins)
    return jnp.clip(low, 0, grid.side), jnp.clip(high, 0, grid.side)
