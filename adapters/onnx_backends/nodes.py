"""A call of a catalogue op as an ONNX node, after the operators' schemas (`onnx.defs`)."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from diffharness import Call, Support, dtypes
from diffharness.dtypes import Array
from diffharness.errors import Unsupported

from ..arguments import pair
from .proto import Node

#: The operator of each op, and the oldest opset in which it has all that the op can ask for.
OPERATORS = {
    "roi_align": ("RoiAlign", 16),
    "roi_max_align": ("RoiAlign", 16),
    "roi_pool": ("MaxRoiPool", 16),
    "max_pool2d": ("MaxPool", 16),
    "argmax": ("ArgMax", 16),
    "argmin": ("ArgMin", 16),
    "upsample_nearest": ("Resize", 19),
    "tril": ("Trilu", 16),
    "triu": ("Trilu", 16),
}
_BFLOAT16_OPSET = 22

#: What the schemas allow.
DTYPES = {
    **dict.fromkeys(("RoiAlign", "MaxRoiPool"), dtypes.FLOATS),
    "MaxPool": (*dtypes.FLOATS, "int8", "uint8"),
    **dict.fromkeys(("ArgMax", "ArgMin"), (*dtypes.FLOATS, *dtypes.INTEGERS)),
    **dict.fromkeys(("Resize", "Trilu"), dtypes.NAMES),
}

LAYOUTS = {"roi_align": "indexed_xy", "roi_max_align": "indexed_xy", "roi_pool": "batched"}

# MaxPool: "indices are in [0, N x C x D1 x ... x Dn)", and "sliding windows that would start in the
# right padded region are ignored". The others are the defaults of the attributes.
CONVENTIONS: Mapping[str, Mapping[str, str]] = {
    "max_pool2d": {"index_base": "tensor", "last_window": "dropped"},
    "argmax": {"default_axis": "0"},
    "argmin": {"default_axis": "0"},
    "upsample_nearest": {"coordinates": "half_pixel", "rounding": "round_prefer_floor"},
}

COORDINATES = (
    *("asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"),
)
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
STORAGE_ORDERS = ("tensor", "tensor_columns")

OFFERS = {
    "max_pool2d": [{"index_base": "tensor_columns"}],
    "upsample_nearest": [
        {"coordinates": coordinates, "rounding": rounding}
        for coordinates, rounding in itertools.product(COORDINATES, _ROUNDINGS)
    ],
}


def support(op: str, types: Collection[str], rejects: Collection[str], nan: str | None) -> Support:
    """Of a backend that takes every node. ONNX's text says nothing of NaN, so each has its own."""
    return Support(
        dtypes=types,
        layouts=[LAYOUTS[op]] if op in LAYOUTS else (),
        features=("strides",),
        conventions={**CONVENTIONS.get(op, {}), **({"nan": nan} if nan else {})},
        offers=OFFERS.get(op, ()),
        backward=False,
        rejects=rejects,
    )


def node_of(call: Call) -> Node:
    """Raises `Unsupported` for a call that ONNX cannot express."""
    op, x, arguments = call.op, call.inputs["x"], call.arguments
    op_type, opset = OPERATORS[op]
    chosen = {**CONVENTIONS.get(op, {}), **call.conventions}
    inputs: dict[str, Array | None] = {"x": x}
    outputs = {"y": x.dtype.name}
    attributes: dict[str, Any] = {}
    if op_type == "RoiAlign":
        inputs |= {"rois": call.inputs["rois"], "indices": call.inputs["indices"].astype(np.int64)}
        height, width = pair(arguments["output_size"])
        attributes = {
            "mode": "avg" if op == "roi_align" else "max",
            "output_height": height,
            "output_width": width,
            "spatial_scale": _scale(call),
            "sampling_ratio": max(arguments["sampling_ratio"], 0),  # ONNX's word for adaptive
            "coordinate_transformation_mode": (
                "half_pixel" if arguments["aligned"] else "output_half_pixel"
            ),
        }
    elif op_type == "MaxRoiPool":
        inputs["rois"] = call.inputs["rois"]
        attributes = {"pooled_shape": pair(arguments["output_size"]), "spatial_scale": _scale(call)}
    elif op_type == "MaxPool":
        outputs["indices"] = "int64"
        attributes = {
            "kernel_shape": pair(arguments["kernel_size"]),
            "strides": pair(arguments["stride"]),
            "pads": pair(arguments["padding"]) * 2,
            "dilations": pair(arguments["dilation"]),
            "ceil_mode": int(arguments["ceil_mode"]),
            "storage_order": int(chosen["index_base"] == STORAGE_ORDERS[1]),
        }
    elif op_type == "Resize":
        scales, sizes = arguments["scales"], arguments["sizes"]
        inputs["roi"] = None
        inputs["scales"] = None if scales is None else np.array(scales, np.float32)
        inputs["sizes"] = None if sizes is None else np.array(sizes, np.int64)
        attributes = {
            "mode": "nearest",
            "coordinate_transformation_mode": chosen["coordinates"],
            "nearest_mode": chosen["rounding"],
        }
    elif op_type == "Trilu":
        k = arguments["k"]
        inputs["k"] = np.array(k, None if isinstance(k, (float, np.floating)) else np.int64)
        attributes = {"upper": int(op == "triu")}
    else:
        outputs = {"indices": "int64"}
        attributes = {name: int(arguments[name]) for name in ("keepdims", "select_last_index")}
        if arguments["axis"] is not None:
            attributes["axis"] = arguments["axis"]
    opset = _BFLOAT16_OPSET if x.dtype.name == "bfloat16" else opset
    types = {name: (dtype, None) for name, dtype in outputs.items()}
    return Node(op_type, opset, inputs, types, attributes)


def _scale(call: Call) -> float:
    """Beside a narrower input, rounding it to float32 is part of right arithmetic."""
    scale = float(call.arguments["spatial_scale"])
    if call.inputs["x"].dtype == np.float64 and float(np.float32(scale)) != scale:
        raise Unsupported("no spatial_scale finer than ONNX's float32 attribute")
    return scale
