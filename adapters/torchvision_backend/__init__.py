"""The `torchvision` backend: `torchvision.ops`, and torch's own in `index`, under autograd."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import torch
import torchvision

from diffharness import Call, Support
from diffharness.dtypes import Array
from diffharness.framework import Function

from ..bindings import Bound, require
from ..frameworks.with_torch import Torch
from . import catalogue, index

_OPS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
_TORCH = Torch()


class _Catalogue(Bound):
    def function(self, call: Call) -> Function:
        function = super().function(call)

        def call_or_decline(*inputs: torch.Tensor) -> object:
            try:
                return function(*inputs)
            except NotImplementedError as error:
                require("not implemented for" not in str(error), f"no {inputs[0].dtype}")
                raise

        return call_or_decline


_BOUND = _Catalogue(_TORCH, catalogue.FUNCTIONS)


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
        return {
            device: {**dict.fromkeys(_OPS, support), **index.supports(device), **_BOUND.supports()}
            for device in _TORCH.devices()
            if device != "cuda-host"  # its CUDA kernels come compiled
        }

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        if call.op in _BOUND.functions:
            return _BOUND.forward(call, device)
        return _TORCH.call(_function(call), list(call.inputs.values()), device)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        if call.op in _BOUND.functions:
            return _BOUND.backward(call, grad_outputs, device)
        inputs = list(call.inputs.values())
        if call.op == "max_pool2d" and device == "cpu":
            guarded = functools.partial(index.guarded_max_pool2d_backward, **call.arguments)
            return _TORCH.call(guarded, [*inputs, *grad_outputs], device)
        return _TORCH.pull_back(_function(call), inputs, [0], grad_outputs, device)

    def functions(self) -> Mapping[str, Mapping[str, str]]:
        return {op: {"framework": "torch", "forward": f"torchvision.ops:{op}"} for op in _OPS}


def _function(call: Call) -> Function:
    if call.op not in _OPS:
        return functools.partial(getattr(index, call.op), **call.arguments, **call.conventions)
    return functools.partial(getattr(torchvision.ops, call.op), **call.arguments)
