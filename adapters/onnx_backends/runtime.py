"""The `onnxruntime` backend: one-node models on ONNX Runtime's CPU provider."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from diffharness import Call, Support, dtypes
from diffharness.dtypes import Array
from diffharness.errors import Unsupported

from . import catalogue, nodes, proto

_REJECTS = {
    "roi_align": ("roi_width", "float_size", "batch_index"),
    "roi_max_align": ("roi_width", "float_size", "batch_index"),
    "roi_pool": ("roi_width", "float_size", "zero_size", "batch_index"),
    "max_pool2d": ("zero_kernel", "zero_stride", "float_size", "large_padding", "small_input"),
    **dict.fromkeys(("argmax", "argmin"), ("axis_range", "float_axis", "empty_axis")),
    "upsample_nearest": ("both", "neither", "length", "zero_scale", "zero_size"),
    **dict.fromkeys(("tril", "triu"), ("vector", "float_k")),
}
#: The oldest release in which a check was seen. Before, it read out of bounds or divided by 0.
_CHECKED_SINCE = {("RoiAlign", "batch_index"): (1, 24, 4), ("MaxPool", "zero_stride"): (1, 28)}

# The RoI ops have the default conventions (roi_pool.cc, roialign.cc). Whether a NaN wins
# depends on its place and on the release.
_NAN = dict.fromkeys(("max_pool2d", "argmax", "argmin"), "either")

_ERRORS_ONLY = 3


class OnnxRuntimeAdapter:
    def __init__(self) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a repro script has no worker
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._runtime = onnxruntime
        self._kernels: dict[str, list[Any]] = {}
        for kernel in onnxruntime.capi._pybind_state.get_all_opkernel_def():
            self._kernels.setdefault(kernel.op_name, []).append(kernel)
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = 1
        self._options.log_severity_level = _ERRORS_ONLY

    def versions(self) -> Mapping[str, str]:
        return {"onnxruntime": self._runtime.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        supports = {op: self._support(op) for op in nodes.OPERATORS}
        for op, binding in catalogue.BINDINGS.items():
            # Without a kernel, it is a function of other nodes.
            names = self._dtypes(binding.op_type, catalogue.OPSET) or ["float32"]
            names = ["float32"] if op == "celu" else names  # ONNX defines it for no other
            supports[op] = Support(names, features=("strides",), backward=False)
        return {"cpu": supports}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        node = (catalogue if call.op in catalogue.BINDINGS else nodes).node_of(call)
        return self._session(node).run(None, node.feeds)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        raise Unsupported("no backward")

    def _session(self, node: proto.Node) -> Any:
        model = proto.model(node)
        return self._runtime.InferenceSession(model, self._options, ["CPUExecutionProvider"])

    def _support(self, op: str) -> Support:
        op_type = nodes.OPERATORS[op][0]
        release = tuple(map(int, re.findall(r"\d+", self._runtime.__version__)[:3]))
        rejects = [
            each for each in _REJECTS[op] if release >= _CHECKED_SINCE.get((op_type, each), ())
        ]
        return nodes.support(op, self._dtypes(*nodes.OPERATORS[op]), rejects, _NAN.get(op))

    def _dtypes(self, op_type: str, opset: int) -> list[str]:
        """Those of this release's kernels. float16 runs on the float32 one, between casts."""
        found = {
            name[len("tensor(") : -1]
            for kernel in self._kernels.get(op_type, ())
            if kernel.domain == ""
            and kernel.provider == "CPUExecutionProvider"
            and kernel.version_range[0] <= opset <= kernel.version_range[1]
            for name in kernel.type_constraints.get("T1") or kernel.type_constraints["T"]
        }
        names = {{"float": "float32", "double": "float64"}.get(name, name) for name in found}
        names |= {"float16"} if names else set()
        # Its Python interface takes no bfloat16 array.
        return [name for name in dtypes.NAMES if name in names - {"bfloat16"}]
