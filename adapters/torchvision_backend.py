"""The `torchvision` backend: `torchvision.ops`, differentiated by autograd."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torchvision

from diffharness import Call, Support, codec
from diffharness.dtypes import Array

_OPS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")


class TorchvisionAdapter:
    def versions(self) -> Mapping[str, str]:
        return {"torchvision": torchvision.__version__, "torch": torch.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        support = Support(
            dtypes=("float16", "float32", "float64"),
            layouts=("batched", "per_image"),
            features=("strides",),
            # It checks neither the batch index nor for a size of 0.
            rejects=("roi_width", "float_size", "channels"),
        )
        devices = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)
        return {device: dict.fromkeys(_OPS, support) for device in devices}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        with _Tensors(device) as tensor:
            return [_to_numpy(_apply(call, tensor(call.inputs["x"]), tensor))]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        with _Tensors(device) as tensor:
            x = tensor(call.inputs["x"]).requires_grad_()
            grads = torch.autograd.grad(_apply(call, x, tensor), x, tensor(grad_outputs[0]))
            return [_to_numpy(grad) for grad in grads]


def _apply(call: Call, x: torch.Tensor, tensor: _Tensors) -> Any:
    rois = call.inputs["rois"]
    boxes = [tensor(part) for part in rois] if isinstance(rois, list) else tensor(rois)
    return getattr(torchvision.ops, call.op)(x, boxes, **call.arguments)


class _Tensors:
    """Makes tensors with their arrays' strides and offsets, on any device.

    On leaving, device memory is copied back, so that a changed input shows there too.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __enter__(self) -> _Tensors:
        return self

    def __exit__(self, *exception: object) -> None:
        for host, device in self._copies:
            host.copy_(device)

    def __call__(self, array: Array) -> torch.Tensor:
        dtype = getattr(torch, array.dtype.name)
        if array.size == 0:
            return torch.empty(array.shape, dtype=dtype, device=self._device)
        found = codec.base_bytes(array)
        assert found is not None, "arrays from the codec know their base"
        host = torch.from_numpy(found[0])
        memory = host.to(self._device)
        if memory is not host:
            self._copies.append((host, memory))
        strides = [stride // array.itemsize for stride in array.strides]
        offset = found[1] // array.itemsize
        return memory.view(dtype).as_strided(array.shape, strides, offset).detach()


def _to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.numpy(force=True)
