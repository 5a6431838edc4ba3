"""The `onnx-export` backend: any torch op through `torch.onnx.export`, then ONNX Runtime."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any
from unittest import mock

import torch
import torchvision
from torch.onnx._internal.exporter._registration import ONNXRegistry

from diffharness import Call, Support, Unsupported
from diffharness.dtypes import Array
from diffharness.framework import Function

from ..torch_ops import TorchOps, causes, decline_missing_kernel, headline
from ..torchvision_backend.catalogue import FUNCTIONS

_ERRORS_ONLY = 3
_KEPT_MODELS = 32

#: Each export makes the same table of translations, which takes two thirds of its time.
_translations = staticmethod(functools.cache(ONNXRegistry.from_torchlib))

#: How ONNX Runtime says that it has no kernel for a node, and that ONNX's operator lacks a type.
_LACKING = re.compile(
    r"Could not find an implementation for (?P<node>\w+)"
    r"|Type '(?P<type>[^']+)' of input parameter \S+ of operator \((?P<operator>\w+)\).* is invalid"
)


class OnnxExportAdapter:
    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # a repro script has no worker
        import onnxruntime
        import onnxscript  # noqa: F401 (torch would miss it only at the first call)

        onnxruntime.disable_telemetry_events()
        self._runtime = onnxruntime
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = 1
        self._options.log_severity_level = _ERRORS_ONLY
        self._ops = TorchOps(FUNCTIONS)
        self._models: dict[str, bytes] = {}

    def versions(self) -> Mapping[str, str]:
        return {
            "onnxscript": metadata.version("onnxscript"),  # which has the translations
            "torch": torch.__version__,
            "torchvision": torchvision.__version__,
            "onnxruntime": self._runtime.__version__,
        }

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        # A model knows nothing of strides or of a scalar's type, and the runtime has no bfloat16.
        dtypes = ("float16", "float32", "float64")
        support = Support(dtypes, backward=False, unsupported=("numpy_scalars",))
        return {"cpu": dict.fromkeys(self._ops.names(), support)}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        key = repr([call.op, call.arguments, [(x.shape, x.dtype) for x in call.inputs.values()]])
        return self._ops.forward(functools.partial(self._run, key), call, device)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        raise Unsupported("no backward")

    def _run(self, key: str, function: Function, *inputs: torch.Tensor) -> list[torch.Tensor]:
        arrays = {f"input_{place}": each.numpy() for place, each in enumerate(inputs)}
        model = self._models.get(key) or _export(function, inputs, list(arrays))
        self._models = dict([*self._models.items(), (key, model)][-_KEPT_MODELS:])
        try:
            session = self._runtime.InferenceSession(model, self._options, ["CPUExecutionProvider"])
        except Exception as error:
            if not (found := _LACKING.search(str(error))):
                raise
            if found["node"]:
                raise Unsupported(f"ONNX Runtime has no {found['node']} of this type") from error
            if found["type"] in ("tensor(double)", "tensor(float16)"):
                raise Unsupported(f"ONNX's {found['operator']} takes no {found['type']}") from error
            raise
        feeds = {each.name: arrays[each.name] for each in session.get_inputs()}
        if any("bfloat16" in each.type for each in session.get_outputs()):
            raise Unsupported("ONNX Runtime's Python interface returns no bfloat16")
        results = session.run(None, feeds)
        parts = (part for each in results for part in (each if isinstance(each, list) else [each]))
        return [torch.from_numpy(each) for each in parts]


class _Module(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)


def _export(function: Function, inputs: Sequence[torch.Tensor], names: Sequence[str]) -> bytes:
    try:
        with mock.patch.object(ONNXRegistry, "from_torchlib", _translations):
            module = _Module(function).eval()
            program = torch.onnx.export(
                module, tuple(inputs), input_names=names, dynamo=True, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        first = causes(error)[-1]
        decline_missing_kernel(first, inputs)
        if type(error).__name__ == "TorchExportError":
            raise Unsupported(f"it is not one graph: {headline(first)}") from error
        if type(first).__name__ == "DispatchError" or isinstance(first, NotImplementedError):
            raise Unsupported(f"no translation: {headline(first).partition('. ')[0]}") from error
        raise RuntimeError(
            f"the export raises {type(first).__name__}: {headline(first)}"
        ) from error
    assert program is not None
    return program.model_proto.SerializeToString()
