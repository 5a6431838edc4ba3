"""RoI align with a `jax.custom_vjp`. Shapes are static, so it takes a fixed sampling ratio."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_einsum = functools.partial(jnp.einsum, precision="highest")  # or a GPU would use fewer bits


def roi_align(
    x: Array,
    rois: Array,
    output_size: Any,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Array:
    bins = output_size if isinstance(output_size, tuple) else (output_size, output_size)
    boxes = rois[:, 1:] * float(spatial_scale)
    down, across = (
        _weights(boxes[:, start::2], int(count), side, int(sampling_ratio), aligned)
        for start, count, side in zip((1, 0), bins, x.shape[2:], strict=True)
    )
    return _separable(x, rois[:, 0].astype(int), down, across)


@jax.custom_vjp
def _separable(x: Array, image: Array, down: Array, across: Array) -> Array:
    return _einsum("rph,rchw,rqw->rcpq", down, x[image], across)


def _forward(*inputs: Array) -> tuple[Array, tuple[Array, ...]]:
    return _separable(*inputs), inputs


def _backward(inputs: tuple[Array, ...], grad_y: Array) -> tuple[Array, None, None, None]:
    x, image, down, across = inputs
    spread = _einsum("rph,rcpq,rqw->rchw", down, grad_y, across)
    return jnp.zeros_like(x).at[image].add(spread), None, None, None


_separable.defvjp(_forward, _backward)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _weights(ends: Array, bins: int, side: int, ratio: int, aligned: bool) -> Array:
    """(RoI, bin, cell): the weight of each cell along one axis in the mean of each bin."""
    low, high = ends[:, :1, None], ends[:, 1:, None]
    step = jnp.maximum(high - low, 1 - aligned) / (bins * ratio)
    index = jnp.arange(bins * ratio, dtype=ends.dtype).reshape(bins, ratio)
    position = low - 0.5 * aligned + (index + 0.5) * step
    valid = (position >= -1) & (position <= side)
    distance = position.clip(0, side - 1)[..., None] - jnp.arange(side)
    return (jnp.maximum(1 - abs(distance), 0) * valid[..., None]).mean(axis=2)
