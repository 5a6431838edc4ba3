"""The two reductions over a bin: a weighted mean and a maximum.

XLA's compile time grows with the number of kernels, so both axes are handled at once: a leading
dimension of 2 holds the value for the height and the value for the width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Grid(NamedTuple):
    """The RoIs and their bins. Everything is traced, so new values compile nothing."""

    #: (R,)
    image: Array
    #: (2, R, 1) each: y1 and x1, y2 and x2, scaled.
    first: Array
    last: Array
    #: (2, 1, 1) each: the sides of the map, without padding, and the output size.
    side: Array
    bins: Array
    #: (2, 1, B): the bins to compute along each axis.
    bin_index: Array
    #: 0 for adaptive.
    sampling_ratio: Array
    aligned: Array


def indices(count: int, axis: int, ndim: int) -> Array:
    """0 to `count` - 1 along one of `ndim` axes."""
    return lax.broadcasted_iota(jnp.int32, [count if i == axis else 1 for i in range(ndim)], axis)


def divide(numerator: Array, denominator: Array) -> Array:
    """Division. Without the barrier, XLA multiplies by the reciprocal of a broadcast value."""
    denominator = jnp.broadcast_to(denominator.astype(numerator.dtype), numerator.shape)
    barrier: Callable[[Array], Array] = lax.optimization_barrier
    return lax.div(numerator, barrier(denominator))


def mean(x: Array, image: Array, weights: Array, count: Array) -> Array:
    """(R, C, B, B): sums under `weights` (2, R, B, max(H, W)), over `count` (2, R, B)."""
    rows, columns = weights[0, ..., : x.shape[2]], weights[1, ..., : x.shape[3]]
    total = jnp.einsum(
        "rchw,rih,rjw->rcij", _take(x, image), rows, columns, precision=lax.Precision.HIGHEST
    )
    count = jnp.maximum(count, 1).astype(x.dtype)
    return divide(total, count[0, :, None, :, None] * count[1, :, None, None, :])


def channel_mean(x: Array, image: Array, weights: Array, count: Array) -> Array:
    """(R, C): like `mean`, but B is C, and each channel has its own single bin."""
    rows, columns = weights[0, ..., : x.shape[2]], weights[1, ..., : x.shape[3]]
    # Reducing every image and then picking one avoids a copy of the map for each RoI.
    lines = jnp.einsum("nchw,rcw->rnch", x, columns, precision=lax.Precision.HIGHEST)
    picked = jnp.where(image[:, None, None, None] == indices(len(x), 1, 4), lines, 0)
    total = (picked * rows[:, None]).sum((1, 3))
    count = jnp.maximum(count, 1).astype(x.dtype)
    return divide(total, count[0] * count[1])


Mean = Callable[[Array, Array, Array, Array], Array]


def maximum(x: Array, count: Array, sample: Callable[[Array, Array], Array]) -> Array:
    """(R, C, K): the largest `sample(x, ij)` over 0 <= ij < `count` (2, R, 1, K), or 0 if none.

    A loop with a traced trip count has no reverse mode, so it only finds the first winner, which
    is then sampled again.
    """
    total, stride = count[0] * count[1], jnp.maximum(count[1], 1)
    frozen = lax.stop_gradient(x)

    def at(x: Array, step: Array) -> Array:
        step = jnp.maximum(jnp.minimum(step, total - 1), 0)
        row = lax.div(step, stride)
        return sample(x, jnp.where(indices(2, 0, 4) == 0, row, step - row * stride))

    def search(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        best, winner = state
        value = at(frozen, step)
        return jnp.maximum(best, value), jnp.where((value > best) | jnp.isnan(value), step, winner)

    shape = (total.shape[0], x.shape[1], total.shape[2])
    start = jnp.full(shape, -jnp.inf, x.dtype), jnp.zeros(shape, jnp.int32)
    _, winner = lax.fori_loop(jnp.int32(0), total.max(), search, start)
    return jnp.where(total > 0, at(x, winner), 0)


def cells(x: Array, grid: Grid, row: Array, column: Array) -> Array:
    """x[image, :, row, column], for (R, C or 1, ...) indices. Past the map, its last cell."""
    _, channels, height, width = x.shape
    image = grid.image.reshape(-1, *[1] * (row.ndim - 1))
    plane = image * channels + indices(channels, 1, row.ndim)
    row, column = jnp.minimum(row, grid.side[0] - 1), jnp.minimum(column, grid.side[1] - 1)
    return _take(x.ravel(), (plane * height + row) * width + column)


def _take(x: Array, index: Array) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
