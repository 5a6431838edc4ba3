"""The `caffe2` backend: one operator at a time, in a workspace that is cleared for each call.

Files that the comments name are in `caffe2/operators/` of PyTorch's source.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any

import numpy as np
from caffe2.proto import caffe2_legacy_pb2
from caffe2.python import core, workspace

from diffharness import Call, Support, Unsupported
from diffharness.dtypes import Array

from .arguments import pair

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class _Operator:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ("y",)
    #: Whether it has a second kernel, for channels that are last in memory.
    has_nhwc: bool = False


class Caffe2Adapter:
    def versions(self) -> Mapping[str, str]:
        # Caffe2 is released as a part of torch, and has no version of its own.
        return {"caffe2": metadata.version("torch"), "numpy": np.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        extremum = Support(
            ("float32", "float64", "int32", "int64"),
            features=["strides"],
            # arg_ops.h: the axis defaults to -1. arg_ops.cc: the first element stays until another
            # compares greater, so a NaN wins in the first place and in no other.
            conventions={"default_axis": "last", "ties": "ordered", "nan": "either"},
            backward=False,
            rejects=("axis_range", "float_axis"),
            unsupported=["last_index"],
        )
        ops = {
            # roi_align_op.h checks neither the batch index nor, in a release build, the size.
            "roi_align": Support(
                ["float32"],
                ("batched", "unbatched"),
                ["strides"],
                rejects=("roi_width", "float_size"),
            ),
            # roi_pool_op.cc: C's round(), a height of end - start + 1, and 0 for an empty bin.
            # roi_pool_op.h: the gradient is CAFFE_NOT_IMPLEMENTED on the CPU.
            "roi_pool": Support(
                ["float32"],
                ["batched"],
                ["strides"],
                {"box_end": "inclusive", "rounding": "half_away", "empty_bin": "0"},
                backward=False,
                rejects=("roi_width", "float_size", "zero_size", "batch_index"),
            ),
            "max_pool2d": Support(
                ["float32"],
                features=["strides"],
                # Only the GPU's MaxPoolWithIndex has indices. pool_op.cc takes Eigen's maximum,
                # which is undefined on NaN. conv_pool_op_base.h: see CAFFE_LEGACY_POOLING.
                conventions={"index_base": "none", "last_window": "dropped", "nan": "either"},
                rejects=("zero_kernel", "float_size", "small_input"),
                unsupported=["dilated"],
            ),
            "argmax": extremum,
            "argmin": extremum,
            "upsample_nearest": Support(
                ["float32"],
                features=["strides"],
                # resize_op.cc: (int)(index / scale).
                conventions={"coordinates": "asymmetric", "rounding": "floor", "scale": "given"},
                rejects=["zero_scale"],
                unsupported=("sizes", "rank_1", "rank_2", "rank_3", "leading_axes"),
            ),
        }
        if not hasattr(np, "asscalar"):  # it reads them so, and NumPy 1.23 came after it
            for op, support in ops.items():
                ops[op] = replace(support, unsupported=[*support.unsupported, "numpy_scalars"])
        return {"cpu": ops}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        return [_run(call, None)]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        return [_run(call, grad_outputs[0])]


def _run(call: Call, grad: Array | None) -> Array:
    operator, x = _operator(call, grad is not None), call.inputs["x"]
    blobs = {**call.inputs, **({} if grad is None else {"grad_y": grad})}
    arguments = dict(operator.arguments)
    nhwc = operator.has_nhwc and _is_channels_last(x)
    if nhwc:
        arguments["order"] = "NHWC"
    workspace.ResetWorkspace()
    for name, array in blobs.items():
        workspace.FeedBlob(name, array.transpose(_TO_NHWC) if nhwc and name != "rois" else array)
    definition = core.CreateOperator(operator.name, [*call.inputs], operator.outputs, **arguments)

    def evaluate(definitions: Sequence[Any], blob: str) -> Array:
        if not workspace.RunOperatorsOnce(definitions):
            raise RuntimeError(f"{operator.name} failed")
        result = workspace.FetchBlob(blob)
        return result.transpose(_TO_NCHW) if nhwc else result

    y = evaluate([definition], "y")
    if grad is None:
        return y
    if y.shape != grad.shape:  # a finding of the forward; Caffe2 would read past the gradient's end
        raise Unsupported("no gradient for an output of the wrong shape")
    gradients, (grad_x, *_) = core.GradientRegistry.GetGradientForOp(definition, ["grad_y"])
    return evaluate(gradients, grad_x)


def _is_channels_last(x: Array) -> bool:
    return x.ndim == 4 and not x.flags.c_contiguous and x.transpose(_TO_NHWC).flags.c_contiguous


def _operator(call: Call, differentiated: bool) -> _Operator:
    given, rank = call.arguments, call.inputs["x"].ndim
    if call.op == "upsample_nearest":
        return _resize(given["scales"])
    if call.op == "max_pool2d":
        return _max_pool(given)
    if call.op in ("argmax", "argmin"):
        axis = given["axis"]
        if axis is not None and -rank <= axis < -1:
            raise Unsupported("no negative axis but -1")
        arguments = {"keepdims": given["keepdims"], **({} if axis is None else {"axis": axis})}
        return _Operator("ArgMax" if call.op == "argmax" else "ArgMin", arguments)
    height, width = pair(given["output_size"])
    arguments = {"pooled_h": height, "pooled_w": width, "spatial_scale": given["spatial_scale"]}
    if call.op == "roi_pool":
        return _Operator("RoIPool", arguments, ("y", "argmaxes"))
    arguments.update(sampling_ratio=given["sampling_ratio"], aligned=given["aligned"])
    # roi_align_gradient_op.h has no `order`.
    return _Operator("RoIAlign", arguments, has_nhwc=not differentiated)


def _max_pool(given: Mapping[str, Any]) -> _Operator:
    names = ("kernel_h", "kernel_w", "stride_h", "stride_w", "pad_t", "pad_l", "pad_b", "pad_r")
    sizes = (pair(given[name]) for name in ("kernel_size", "stride", "padding", "padding"))
    arguments = dict(zip(names, itertools.chain(*sizes)))
    if given["ceil_mode"]:
        arguments["legacy_pad"] = caffe2_legacy_pb2.CAFFE_LEGACY_POOLING
    return _Operator("MaxPool", arguments, has_nhwc=True)


def _resize(scales: Sequence[Any]) -> _Operator:
    arguments = {"height_scale": scales[-2], "width_scale": scales[-1]}
    if len(scales) == 4:
        return _Operator("ResizeNearest", arguments, has_nhwc=True)
    # resize_3d_op.cc says that it has no others.
    if tuple(scales[2:]) not in ((1, 2, 2), (2, 2, 2)):
        raise Unsupported("no scales at rank 5 but 1 or 2, 2, 2")
    return _Operator("ResizeNearest3D", {**arguments, "temporal_scale": scales[2]})
