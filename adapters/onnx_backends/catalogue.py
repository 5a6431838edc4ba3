"""The catalogue's ops as single ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from diffharness import Call
from diffharness.errors import Unsupported

from . import proto

OPSET = 21

_PADS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Binding(NamedTuple):
    op_type: str
    #: Of the op's arguments: the node's attributes, and under "then" its further inputs.
    options: Callable[..., Mapping[str, Any]] = dict
    #: The op's inputs in the node's order, where that is another.
    order: tuple[int, ...] = ()


def _whole(*values: Any) -> Any:
    return np.array(values, np.int64)


def _reduction(op_type: str) -> Binding:
    return Binding(op_type, lambda dim: {"keepdims": 0, "then": [_whole(dim)]})


def _convolution(n: int) -> Binding:
    def options(stride: int, padding: int, dilation: int, groups: int) -> Mapping[str, Any]:
        steps = {"strides": [stride] * n, "pads": [padding] * 2 * n, "dilations": [dilation] * n}
        return {**steps, "group": groups}

    return Binding("Conv", options)


def _average_pool(n: int) -> Binding:
    def options(kernel_size: int, stride: int, padding: int, **flags: bool) -> Mapping[str, Any]:
        window = {"kernel_shape": [kernel_size] * n, "strides": [stride] * n}
        return {**window, "pads": [padding] * 2 * n, **flags}

    return Binding("AveragePool", options)


def _resize(size: Any, mode: str, align_corners: bool, antialias: bool) -> Mapping[str, Any]:
    return {
        "mode": mode[2:],
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
        "cubic_coeff_a": -0.5 if antialias else -0.75,
        **{"antialias": antialias, "exclude_outside": antialias, "axes": [2, 3]},
        "then": [None, None, _whole(*size)],
    }


def _epsilon(eps: float, **more: Any) -> Mapping[str, Any]:
    return {"epsilon": eps, **more}


BINDINGS = {
    **{
        name.lower(): Binding(name)
        for name in """Exp Log Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf
        Pow MatMul Relu Selu Sigmoid Softplus Softsign Mish HardSwish""".split()
    },
    "maximum": Binding("Max"),
    "fmod": Binding("Mod", lambda: {"fmod": 1}),
    "leaky_relu": Binding("LeakyRelu", lambda negative_slope: {"alpha": negative_slope}),
    "elu": Binding("Elu"),
    "celu": Binding("Celu"),
    "gelu": Binding("Gelu"),
    "hardsigmoid": Binding("HardSigmoid", lambda: {"alpha": 1 / 6}),
    "softshrink": Binding("Shrink", lambda lambd: {"lambd": lambd, "bias": lambd}),
    "softmax": Binding("Softmax", lambda dim: {"axis": dim}),
    "log_softmax": Binding("LogSoftmax", lambda dim: {"axis": dim}),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "prod": Binding("ReduceProd", lambda: {"keepdims": 0, "then": [_whole(1)]}),
    "cumsum": Binding("CumSum", lambda: {"then": [np.array(1)]}),
    "topk": Binding("TopK", lambda k: {"then": [_whole(k)]}),
    "linear": Binding("Gemm", lambda: {"transB": 1}),
    "conv1d": _convolution(1),
    "conv2d": _convolution(2),
    "conv_transpose2d": Binding(
        "ConvTranspose", lambda stride, padding: {"strides": [stride] * 2, "pads": [padding] * 4}
    ),
    "avg_pool1d": _average_pool(1),
    "avg_pool2d": _average_pool(2),
    "layer_norm": Binding("LayerNormalization", _epsilon),
    "instance_norm": Binding("InstanceNormalization", _epsilon),
    "interpolate": Binding("Resize", _resize),
    "grid_sample": Binding("GridSample"),
    "embedding": Binding("Gather", order=(1, 0)),
    "index_select": Binding("Gather"),
    "gather": Binding("GatherElements", lambda: {"axis": 1}),
    "scatter_add": Binding("ScatterElements", lambda: {"axis": 1, "reduction": "add"}),
    "pad": Binding(
        "Pad", lambda pad, mode: {"mode": _PADS[mode], "then": [_whole(0, 0, pad[0], 0, 0, pad[1])]}
    ),
}


def node_of(call: Call) -> proto.Node:
    binding, arrays = BINDINGS[call.op], list(call.inputs.values())
    options = dict(binding.options(**call.arguments))
    arrays = [arrays[place] for place in binding.order or range(len(arrays))]
    dtype = arrays[0].dtype.name
    if dtype == "float64" and any(
        isinstance(v, float) and v != np.float32(v).item() for v in options.values()
    ):
        raise Unsupported("an attribute is a float32")
    inputs = {f"x{place}": x for place, x in enumerate([*arrays, *options.pop("then", ())])}
    outputs = {"y": (dtype, None), **({"places": ("int64", None)} if call.op == "topk" else {})}
    return proto.Node(binding.op_type, OPSET, inputs, outputs, options)
