"""The launches of the kernels in `index_ops.cu`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from diffharness import Call, Support
from diffharness.dtypes import FLOATS, INTEGERS, NAMES, Array

from .. import checks
from .launches import TYPES, Launch, unwritten, words

SOURCE = Path(__file__).parent / "index_ops.cu"

_WORDS = ("uint8", "uint16", "uint32", "uint64")

KERNELS = [
    f"{kernel}<{TYPES[dtype]}>"
    for kernels, names in (
        (("max_pool", "arg_extreme"), TYPES),
        (("max_pool_backward", "upsample_backward"), FLOATS),
        (("upsample", "triangle"), _WORDS),
    )
    for kernel in kernels
    for dtype in names
]

_WINDOWS = np.dtype([(name, np.int64) for name in checks.Windows._fields])
_RESIZE = np.dtype(
    [(name, np.int64) for name in ("side", "size")]
    + [(name, np.float64) for name in ("shift", "numerator", "denominator")]
)

_POSITION = Support(dtypes=TYPES, rejects=("axis_range", "float_axis", "empty_axis"))
_TRIANGLE = Support(dtypes=NAMES, rejects=("vector", "float_k"))
SUPPORTS = {
    "max_pool2d": Support(
        dtypes=TYPES,
        rejects=("zero_kernel", "zero_stride", "float_size", "large_padding", "small_input"),
    ),
    "argmax": _POSITION,
    "argmin": _POSITION,
    "upsample_nearest": Support(
        dtypes=NAMES,
        rejects=("both", "neither", "length", "zero_scale", "zero_size"),
        offers=[{"coordinates": "half_pixel", "rounding": "round_prefer_ceil"}],
    ),
    "tril": _TRIANGLE,
    "triu": _TRIANGLE,
}


def forward(call: Call, launch: Launch) -> list[Array]:
    x = call.inputs["x"]
    if call.op == "max_pool2d":
        return _max_pool(x, _windows(call), launch)
    if call.op == "upsample_nearest":
        return [_upsample(x, _resize(call), launch)]
    if call.op in ("tril", "triu"):
        return [triangle(call, x, launch)]
    return [_arg_extreme(x, call.op == "argmax", launch, **call.arguments)]


def add_gradient(call: Call, grad_y: Array, sums: Array, launch: Launch) -> None:
    x, count = call.inputs["x"], grad_y.size
    if call.op == "max_pool2d":
        _launch(launch, "max_pool_backward", x, count, _windows(call), x, grad_y, sums)
    else:
        axes = _resize(call)
        _launch(launch, "upsample_backward", x, count, np.int32(x.ndim), axes, grad_y, sums)


def triangle(call: Call, x: Array, launch: Launch) -> Array:
    k = checks.integer("k", call.arguments["k"])
    if x.ndim < 2:
        raise ValueError(f"x must be a matrix or a batch of them, not {x.shape}")
    y, bits = unwritten(x.shape, x.dtype), words(x)
    scalars = (*map(np.int64, (*x.shape[-2:], k)), np.bool_(call.op == "triu"))
    _launch(launch, "triangle", bits, y.size, *scalars, bits, words(y))
    return y


def _max_pool(x: Array, axes: Array, launch: Launch) -> list[Array]:
    shape = (*x.shape[:2], *axes["size"])
    y, indices = unwritten(shape, x.dtype), unwritten(shape, np.int64)
    lowest = x.dtype.type(np.iinfo(x.dtype).min if x.dtype.name in INTEGERS else -np.inf)
    _launch(launch, "max_pool", x, y.size, axes, lowest, x, y, indices)
    return [y, indices]


def _arg_extreme(
    x: Array, largest: bool, launch: Launch, axis: object, keepdims: bool, select_last_index: bool
) -> Array:
    first, stop = 0, x.ndim
    if axis is not None:
        if not -x.ndim <= (first := checks.integer("axis", axis)) < x.ndim:
            raise ValueError(f"axis must be one of the {x.ndim} that x has, not {axis}")
        first %= x.ndim
        stop = first + 1
    length, inner = math.prod(x.shape[first:stop]), math.prod(x.shape[stop:])
    if not length:
        raise ValueError(f"the axis must not be empty, as it is in {x.shape}")
    kept = [1] * (stop - first) if keepdims else []
    indices = unwritten([*x.shape[:first], *kept, *x.shape[stop:]], np.int64)
    scalars = (np.int64(length), np.int64(inner), np.bool_(largest), np.bool_(select_last_index))
    _launch(launch, "arg_extreme", x, indices.size, *scalars, x, indices)
    return indices


def _upsample(x: Array, axes: Array, launch: Launch) -> Array:
    y, bits = unwritten(axes["size"].tolist(), x.dtype), words(x)
    _launch(launch, "upsample", bits, y.size, np.int32(x.ndim), axes, bits, words(y))
    return y


def _windows(call: Call) -> Array:
    return np.array(list(checks.windows(call.inputs["x"].shape, **call.arguments)), _WINDOWS)


def _resize(call: Call) -> Array:
    x, scales = call.inputs["x"], call.arguments["scales"]
    shift = 0.5 if call.conventions.get("coordinates") == "half_pixel" else 0
    sides = enumerate(zip(x.shape, checks.resized(x.shape, **call.arguments), strict=True))
    axes = [
        (side, size, shift, *((side, size) if scales is None else (1, float(scales[axis]))))
        for axis, (side, size) in sides
    ]
    return np.array(axes, _RESIZE)


def _launch(launch: Launch, kernel: str, typed: Array, count: int, *arguments: Any) -> None:
    """Every kernel has one type argument, and takes the number of its outputs first."""
    launch(f"{kernel}<{TYPES[typed.dtype.name]}>", count, np.int64(count), *arguments)
