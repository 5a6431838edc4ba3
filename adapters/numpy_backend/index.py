"""What the backend claims for the index ops, and the calls into their kernels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from diffharness import Call, Support, dtypes
from diffharness.dtypes import Array

from . import index_kernels as kernels

_NUMBERS = (*dtypes.FLOATS, *dtypes.INTEGERS)


def _offers(**choices: Sequence[str]) -> list[dict[str, str]]:
    return [dict(zip(choices, chosen)) for chosen in itertools.product(*choices.values())]


_ARG = Support(
    dtypes=_NUMBERS, features=("strides",), rejects=("axis_range", "float_axis", "empty_axis")
)
_TRIANGLE = Support(dtypes=dtypes.NAMES, features=("strides",), rejects=("vector", "float_k"))

SUPPORTS = {
    "max_pool2d": Support(
        dtypes=_NUMBERS,
        features=("strides",),
        rejects=("zero_kernel", "zero_stride", "float_size", "large_padding", "small_input"),
        offers=_offers(index_base=kernels.INDEX_BASES, last_window=kernels.LAST_WINDOWS),
    ),
    "argmax": _ARG,
    "argmin": _ARG,
    "upsample_nearest": Support(
        dtypes=dtypes.NAMES,
        features=("strides",),
        rejects=("both", "neither", "length", "zero_scale", "zero_size"),
        offers=_offers(coordinates=kernels.COORDINATES, rounding=kernels.ROUNDINGS),
    ),
    "tril": _TRIANGLE,
    "triu": _TRIANGLE,
}


def forward(call: Call) -> list[Array]:
    """Each kernel has its op's name, and its gradient's ends in `_backward`."""
    results = getattr(kernels, call.op)(**call.inputs, **call.arguments, **call.conventions)
    return list(results) if isinstance(results, tuple) else [results]


def backward(call: Call, grad_y: Array) -> Array:
    kernel = getattr(kernels, f"{call.op}_backward")
    return kernel(grad_y, **call.inputs, **call.arguments, **call.conventions)
