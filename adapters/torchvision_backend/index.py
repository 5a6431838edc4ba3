"""torch's own index ops, under the catalogue's names and signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from diffharness import Support
from diffharness.dtypes import FLOATS
from diffharness.errors import DeviceFault

#: torch has few kernels for uint16, uint32 and uint64, and none of these.
_NUMBERS = (*FLOATS, "uint8", "int8", "int16", "int32", "int64")

_MODES = {
    ("asymmetric", "floor"): "nearest",
    ("half_pixel", "round_prefer_ceil"): "nearest-exact",
}


def supports(device: str) -> dict[str, Support]:
    position = Support(
        dtypes=_NUMBERS,
        features=("strides",),
        rejects=("axis_range", "float_axis", "empty_axis"),
        unsupported=("last_index",),
    )
    triangle = Support(
        dtypes=(*_NUMBERS, "bool"), features=("strides",), rejects=("vector", "float_k")
    )
    return {
        "max_pool2d": Support(
            dtypes=_NUMBERS if device == "cpu" else FLOATS,
            features=("strides",),
            rejects=("zero_kernel", "zero_stride", "float_size", "large_padding", "small_input"),
        ),
        "argmax": position,
        "argmin": position,
        "upsample_nearest": Support(
            dtypes=(*FLOATS, "uint8"),
            features=("strides",),
            rejects=("both", "neither", "length", "zero_scale", "zero_size"),
            unsupported=("rank_1", "rank_2", "leading_axes"),
            offers=[{"coordinates": each[0], "rounding": each[1]} for each in _MODES],
        ),
        "tril": triangle,
        "triu": triangle,
    }


def max_pool2d(
    x: Tensor, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    return functional.max_pool2d(
        x, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode, return_indices=True
    )


def guarded_max_pool2d_backward(x: Tensor, grad_y: Tensor, **arguments: Any) -> Tensor:
    """The gradient; if an index is past its plane, from a buffer with a guard zone behind it.

    The CPU kernel adds at whatever index the forward gave. Under autograd, one past the last plane
    would corrupt the worker's heap, and some later case would get the blame.
    """
    y, indices = max_pool2d(x.requires_grad_(), **arguments)
    if (farthest := int(indices.max())) < x.shape[2] * x.shape[3]:
        return torch.autograd.grad(y, x, grad_y)[0]
    memory = x.new_zeros(x.numel() + farthest)
    grad_x, guard = memory[: x.numel()].view(x.shape), memory[x.numel() :]
    # In any other layout, the kernel would work on a copy that has no guard zone.
    grad_y, x, indices = (
        each.detach().clone(memory_format=torch.contiguous_format) for each in (grad_y, x, indices)
    )
    sizes = [arguments[name] for name in ("kernel_size", "stride", "padding", "dilation")]
    torch.ops.aten.max_pool2d_with_indices_backward(
        grad_y, x, *sizes, arguments["ceil_mode"], indices, grad_input=grad_x
    )
    if guard.any():
        message = "max_pool2d_with_indices_backward writes past the end of grad_input"
        raise DeviceFault(message, kind="out-of-bounds", fatal=False)
    return grad_x


def argmax(x: Tensor, axis: Any, keepdims: bool, select_last_index: bool) -> Tensor:
    return torch.argmax(x, axis, keepdims)


def argmin(x: Tensor, axis: Any, keepdims: bool, select_last_index: bool) -> Tensor:
    return torch.argmin(x, axis, keepdims)


def upsample_nearest(
    x: Tensor,
    scales: Sequence[Any] | None,
    sizes: Sequence[Any] | None,
    coordinates: str = "asymmetric",
    rounding: str = "floor",
) -> Tensor:
    """torch takes no entries for the batch and the channels, which it never resizes."""
    size, scale_factor = (None if each is None else each[2:] for each in (sizes, scales))
    return functional.interpolate(x, size, scale_factor, _MODES[coordinates, rounding])


def tril(x: Tensor, k: Any) -> Tensor:
    return torch.tril(x, k)


def triu(x: Tensor, k: Any) -> Tensor:
    return torch.triu(x, k)
