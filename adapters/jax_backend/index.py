"""The index ops: JAX's own where it has them, compiled for the call's own shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from diffharness import Call, Support
from diffharness.dtypes import FLOATS, INTEGERS, NAMES, Array

from .. import checks
from .programs import Programs

_NUMBERS = (*FLOATS, *INTEGERS)
_POSITION = Support(dtypes=_NUMBERS, rejects=("axis_range", "float_axis", "empty_axis"))
_TRIANGLE = Support(dtypes=NAMES, rejects=("vector", "float_k"))
SUPPORTS = {
    "max_pool2d": Support(
        dtypes=_NUMBERS,
        rejects=("zero_kernel", "zero_stride", "float_size", "large_padding", "small_input"),
    ),
    "argmax": _POSITION,
    "argmin": _POSITION,
    "upsample_nearest": Support(
        dtypes=NAMES,
        # `jax.image.resize` takes a shape, so a scale only gives the size.
        conventions={
            "coordinates": "half_pixel",
            "rounding": "round_prefer_ceil",
            "scale": "recomputed",
        },
        rejects=("both", "neither", "length", "zero_scale", "zero_size"),
    ),
    "tril": _TRIANGLE,
    "triu": _TRIANGLE,
}


def run(programs: Programs, call: Call, grad_y: Array | None) -> list[Array]:
    """The op's outputs, or the gradient of x if `grad_y` is given."""
    x, k = call.inputs["x"], call.arguments.get("k", 0)
    with jax.enable_x64(x.itemsize == 8 or not -(2**31) <= k < 2**31):
        if call.op in ("tril", "triu"):
            results = _triangle(partial(getattr(jnp, call.op), k=k), x, grad_y)
        else:
            constants = _constants(call)
            key = (call.op, grad_y is None, *constants, *map(type, constants))
            results = programs.run(key, partial(_compiled, call.op, constants), x, grad_y)
        return [np.array(result) for result in results]


def _triangle(
    function: Callable[[Any], jax.Array], x: Array, grad_y: Array | None
) -> Sequence[jax.Array]:
    """Step by step, so that every k shares the programs of its shape. `jit` compiles for each k."""
    with jax.disable_jit():
        return [function(x)] if grad_y is None else jax.vjp(function, x)[1](grad_y)


def _constants(call: Call) -> Sequence[Hashable]:
    """What a program is compiled for. Calls that spell the same sizes differently share one."""
    shape, arguments = call.inputs["x"].shape, call.arguments
    if call.op == "max_pool2d":
        return checks.windows(shape, **arguments)
    if call.op == "upsample_nearest":
        return checks.resized(shape, **arguments)
    return [arguments[name] for name in ("axis", "keepdims", "select_last_index")]


def _compiled(
    op: str, constants: Sequence[Hashable], x: jax.Array, grad_y: jax.Array | None
) -> Sequence[jax.Array]:
    if grad_y is None:
        return _OPS[op](x, *constants)
    return jax.vjp(lambda x: _OPS[op](x, *constants)[0], x)[1](grad_y)


def _max_pool2d(x: jax.Array, *axes: checks.Windows) -> list[jax.Array]:
    window: dict[str, Any] = {
        "window_dimensions": (1, 1, *(axis.kernel for axis in axes)),
        "window_strides": (1, 1, *(axis.stride for axis in axes)),
        "window_dilation": (1, 1, *(axis.dilation for axis in axes)),
        "padding": ((0, 0), (0, 0), *((axis.padding, _far_padding(axis)) for axis in axes)),
    }
    lowest = np.array(np.iinfo(x.dtype).min if x.dtype.name in INTEGERS else -np.inf, x.dtype)
    cells = jnp.broadcast_to(jnp.arange(math.prod(x.shape[2:])).reshape(x.shape[2:]), x.shape)
    start = (lowest, np.array(-1, cells.dtype))
    _, indices = lax.reduce_window((lax.stop_gradient(x), cells), start, _first_maximum, **window)

    def pool(x: jax.Array) -> jax.Array:
        return lax.reduce_window(x, lowest, lax.max, **window)

    if all(axis.dilation == 1 for axis in axes):
        return [pool(x), indices]
    return [_with_gradient(pool, x, indices), indices]


def _far_padding(axis: checks.Windows) -> int:
    """As far as the last window reaches, which under `ceil_mode` is past the padding."""
    reach = (axis.size - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
    return max(reach - axis.padding - axis.side, 0)


def _first_maximum(a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
    """Of two (value, cell) pairs. A NaN beats any number, and any cell beats padding's -1."""
    (value_a, cell_a), (value_b, cell_b) = a, b
    nan_a, nan_b = jnp.isnan(value_a), jnp.isnan(value_b)
    tied = (value_a == value_b) | (nan_a & nan_b)
    earlier = (cell_b < 0) | ((cell_a >= 0) & (cell_a < cell_b))
    wins = jnp.where(tied, earlier, (value_a > value_b) | nan_a)
    return jnp.where(wins, value_a, value_b), jnp.where(wins, cell_a, cell_b)


def _with_gradient(
    pool: Callable[[jax.Array], jax.Array], x: jax.Array, indices: jax.Array
) -> jax.Array:
    """JAX refuses to differentiate a dilated window, so the gradient goes by the indices."""
    images, channels, *plane = shape = x.shape

    def backward(indices: jax.Array, grad_y: jax.Array) -> tuple[jax.Array, None]:
        work = jnp.promote_types(grad_y.dtype, np.float32)
        image, channel = np.indices((images, channels, 1, 1))[:2]
        sums = jnp.zeros((images, channels, math.prod(plane)), work)
        sums = sums.at[image, channel, indices].add(
            grad_y.astype(work), mode="drop", wrap_negative_indices=False
        )
        return sums.reshape(shape).astype(grad_y.dtype), None

    function: Any = jax.custom_vjp(lambda x, indices: pool(x))
    function.defvjp(lambda x, indices: (pool(x), indices), backward)
    return function(x, indices)


def _position(
    find: Callable[..., jax.Array], x: jax.Array, axis: Any, keepdims: bool, select_last_index: bool
) -> list[jax.Array]:
    if not select_last_index:
        return [find(x, axis, keepdims=keepdims)]
    from_end = find(jnp.flip(x, axis), axis, keepdims=keepdims)
    return [(x.size if axis is None else x.shape[axis]) - 1 - from_end]


_OPS: dict[str, Callable[..., list[jax.Array]]] = {
    "max_pool2d": _max_pool2d,
    "argmax": partial(_position, jnp.argmax),
    "argmin": partial(_position, jnp.argmin),
    "upsample_nearest": lambda x, *shape: [jax.image.resize(x, shape, "nearest")],
}
