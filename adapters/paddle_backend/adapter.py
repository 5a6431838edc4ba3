"""Makes a call on tensors that have the strides of its arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional
from paddle.vision import ops

from diffharness import Call, Support, codec, dtypes
from diffharness.dtypes import Array
from diffharness.errors import DeviceFault, Unsupported

from .support import SUPPORTS

_Tensor = Any


class PaddleAdapter:
    def __init__(self) -> None:
        paddle.set_device("cpu")

    def versions(self) -> Mapping[str, str]:
        return {"paddlepaddle": paddle.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        return {"cpu": SUPPORTS}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        with _tensors() as tensor:
            inputs = map(tensor, call.inputs.values())
            return [_to_numpy(result) for result in _apply(call, *inputs)]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        with _tensors() as tensor:
            inputs = {name: tensor(array) for name, array in call.inputs.items()}
            inputs["x"].stop_gradient = False
            y, *indices = _apply(call, *inputs.values())
            grad_y = tensor(grad_outputs[0])
            if indices and (_to_numpy(indices[0])[0, 0] < 0).any():
                return [_guarded_backward(call, inputs["x"], grad_y)]
            return [_to_numpy(paddle.grad([y], [inputs["x"]], [grad_y])[0])]


def _guarded_backward(call: Call, x: _Tensor, grad_y: _Tensor) -> Array:
    """The gradient of a maximum pool, from a batch with a guard image in front.

    The kernel adds at whatever index the forward gave. At -1 in the first plane it would corrupt
    the worker's heap, and some later case would get the blame.
    """
    x = paddle.concat([paddle.zeros_like(x[:1]), x]).detach()
    x.stop_gradient = False
    y = _apply(call, x)[0]
    # The guard's own windows without a cell add 0 before the array, which changes no number.
    grad_x = _to_numpy(paddle.grad([y[1:]], [x], [grad_y])[0])
    if grad_x[0].any():
        message = "max_pool2d_with_index_grad writes before the start of the gradient"
        raise DeviceFault(message, kind="out-of-bounds", fatal=False)
    return grad_x[1:]


def _apply(call: Call, x: _Tensor, *boxes: _Tensor) -> Sequence[_Tensor]:
    op, given = call.op, call.arguments
    if op in ("roi_align", "roi_pool"):
        return [getattr(ops, op)(x, *boxes, **given)]
    if op == "ps_roi_pool":
        try:
            return [ops.psroi_pool(x, *boxes, **given)]
        except ValueError as error:
            if "Expected output_channels > 1" in str(error):
                raise Unsupported("no single output channel") from error
            raise
    if op == "max_pool2d":
        taken = {name: value for name, value in given.items() if name != "dilation"}
        return functional.max_pool2d(x, return_mask=True, **taken)
    if op in ("argmax", "argmin"):
        return [getattr(paddle, op)(x, axis=given["axis"], keepdim=given["keepdims"])]
    if op == "upsample_nearest":
        sizes, scales = (each and each[2:] for each in (given["sizes"], given["scales"]))
        recompute = bool(scales) and call.conventions.get("scale") == "recomputed"
        return [functional.interpolate(x, sizes, scales, recompute_scale_factor=recompute)]
    return [getattr(paddle, op)(x, given["k"])]


@contextlib.contextmanager
def _tensors() -> Iterator[Callable[[Array], _Tensor]]:
    """Makes tensors with their arrays' strides and offsets.

    On leaving, Paddle's copies are written back, so that a changed input shows.
    """
    copies: list[tuple[Array, _Tensor]] = []

    def tensor(array: Array) -> _Tensor:
        found = codec.base_bytes(array)
        assert found is not None, "arrays from the codec know their base"
        if array.size == 0 or (array.flags.c_contiguous and not found[1]):
            copies.append((array, _from_numpy(array)))
            return copies[-1][1]
        base = found[0].view(array.dtype)
        copies.append((base, _from_numpy(base)))
        strides = [stride // array.itemsize for stride in array.strides]
        # The offset is in bytes.
        return paddle.as_strided(copies[-1][1], array.shape, strides, found[1])

    yield tensor
    for array, copy in copies:
        array[...] = _to_numpy(copy)


def _from_numpy(array: Array) -> _Tensor:
    """Paddle exchanges bfloat16 with NumPy as its bits, in uint16."""
    return paddle.to_tensor(array.view(np.uint16) if array.dtype.name == "bfloat16" else array)


def _to_numpy(tensor: _Tensor) -> Array:
    array = tensor.numpy()
    return array.view(dtypes.by_name("bfloat16")) if tensor.dtype == paddle.bfloat16 else array
