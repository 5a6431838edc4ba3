"""The ops that interpolate a grid of samples in each bin."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from .bins import Grid, Mean, cells, divide, indices, maximum


def average(mean: Mean, x: Array, grid: Grid) -> Array:
    start, length, samples = _spans(grid)
    shape = (2, len(grid.image), grid.bin_index.shape[2], max(x.shape[2:]))
    bin_indices = tuple(indices(shape[axis], axis, 4) for axis in range(3))

    def add(sample: Array, weights: Array) -> Array:
        position, valid = _locate(
            start, length, samples, grid.side, grid.bins, grid.bin_index, sample
        )
        position, valid = position[..., None], (valid & (sample < samples))[..., None]
        cell = position.astype(jnp.int32) + indices(2, 3, 4)
        weight = jnp.where(valid, _tent(position, cell), 0)
        return weights.at[(*bin_indices, cell)].add(
            weight, mode="drop", wrap_negative_indices=False
        )

    weights = lax.fori_loop(jnp.int32(0), samples.max(), add, jnp.zeros(shape, x.dtype))
    return mean(x, grid.image, weights, samples)


def largest(x: Array, grid: Grid) -> Array:
    spans = [a[:, :, None] for a in (*_spans(grid), grid.side, grid.bins, grid.bin_index)]
    start, length, samples, side, bins, index = spans

    def interpolate(x: Array, sample: Array) -> Array:
        position, valid = _locate(start, length, samples, side, bins, index, sample)
        top, left = position[..., None]
        corner = indices(4, 3, 4)
        row, column = top.astype(jnp.int32) + (corner >> 1), left.astype(jnp.int32) + (corner & 1)
        value = (_tent(top, row) * _tent(left, column) * cells(x, grid, row, column)).sum(-1)
        return jnp.where(valid[0] & valid[1], value, 0)

    return maximum(x, jnp.broadcast_to(samples, (*samples.shape[:3], index.shape[3])), interpolate)


def _spans(grid: Grid) -> tuple[Array, Array, Array]:
    """Each box's start, length and samples a bin, all (2, R, 1)."""
    aligned = grid.aligned.astype(grid.first.dtype)
    start, end = (corner - 0.5 * aligned for corner in (grid.first, grid.last))
    length = jnp.maximum(end - start, 1 - aligned)
    # ceil(length / bins) is ceil(ceil(length) / bins), which integers give exactly.
    adaptive = lax.div(jnp.ceil(length).astype(jnp.int32) + grid.bins - 1, grid.bins)
    return start, length, jnp.where(grid.sampling_ratio > 0, grid.sampling_ratio, adaptive)


def _locate(
    start: Array,
    length: Array,
    samples: Array,
    side: Array,
    bins: Array,
    index: Array,
    sample: Array,
) -> tuple[Array, Array]:
    """A sample's coordinate, clamped to the map, and whether the sample is valid."""
    numerator = (2 * (index * samples + sample) + 1) * length
    denominator = 2 * bins * jnp.maximum(samples, 1)
    # Validity is decided without a division, which a GPU does not round correctly.
    valid = ((-1 - start) * denominator <= numerator) & (numerator <= (side - start) * denominator)
    return jnp.clip(start + divide(numerator, denominator), 0, side - 1), valid


def _tent(position: Array, cell: Array) -> Array:
    """The weight of one of the two cells around `position`; `1 - abs(...)` would round more."""
    return jnp.minimum(position - (cell - 1), (cell + 1) - position)
