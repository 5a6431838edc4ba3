"""The `onnx` backend: the reference evaluator, ONNX's own operators in Python."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from diffharness import Call, Support
from diffharness.dtypes import Array
from diffharness.errors import Unsupported

from . import nodes, proto

_OPS = [op for op in nodes.OPERATORS if op != "roi_pool"]  # it has no MaxRoiPool

# It has few checks of its own. These are the kinds of input on which it always raises.
_REJECTS = {
    **dict.fromkeys(("roi_align", "roi_max_align"), ("float_size", "zero_size")),
    "max_pool2d": ("zero_kernel", "zero_stride", "float_size", "small_input"),
    **dict.fromkeys(("argmax", "argmin"), ("axis_range", "float_axis", "empty_axis")),
    "upsample_nearest": ("neither", "length"),
}

# op_argmax.py calls NumPy's argmax, in which a NaN wins; in op_max_pool.py it is kept only as a
# window's first cell, and _op_common_pool.py drops it.
_NAN = {"max_pool2d": "either"}

#: RoiAlign and MaxPool are loops in Python, at about 10 microseconds a step.
_MAX_STEPS = 2**18


class EvaluatorAdapter:
    def versions(self) -> Mapping[str, str]:
        return {"onnx": onnx.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        return {"cpu": {op: _support(op) for op in _OPS}}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        node = nodes.node_of(call)
        if _steps(node) > _MAX_STEPS:
            raise Unsupported(
                f"no call of over {_MAX_STEPS:,} steps in the evaluator's Python loops"
            )
        model = onnx.ModelProto.FromString(proto.model(node))
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, node.feeds)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        raise Unsupported("no backward")


def _support(op: str) -> Support:
    types = nodes.DTYPES[nodes.OPERATORS[op][0]]
    return nodes.support(op, types, _REJECTS.get(op, ()), _NAN.get(op))


def _steps(node: proto.Node) -> float:
    """About as many as the innermost loop takes."""
    x, attributes = node.feeds["x"], node.attributes
    if node.op_type == "MaxPool":
        taps = math.prod(map(float, attributes["kernel_shape"]))
        windows = x.size / max(math.prod(map(float, attributes["strides"])), 1)
        return windows * (taps / 8 + 4)
    if node.op_type != "RoiAlign":
        return 0
    boxes, ratio = node.feeds["rois"].astype(np.float64), float(attributes["sampling_ratio"])
    bins = np.array([attributes["output_width"], attributes["output_height"]], np.float64)
    sides = (boxes[:, 2:4] - boxes[:, :2]) * attributes["spatial_scale"]
    samples = np.full(sides.shape, ratio * bins) if ratio else sides + bins
    return float(samples.prod(axis=1).sum()) * (x.shape[1] + 2)
