"""The launches of the kernels in `roi_ops.cu`."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

from diffharness import Call, Support
from diffharness.dtypes import FLOATS, HALVES, Array

from .. import checks
from .launches import TYPES, Launch, unwritten

SOURCE = Path(__file__).parent / "roi_ops.cu"

#: The last template arguments of each op's kernels: its geometry, and whether it takes a maximum.
_OPS = {
    "roi_align": "Align, false",
    "roi_max_align": "Align, true",
    "ps_roi_align": "Align, false",
    "roi_pool": "Pool, true",
    "roi_average_pool": "Pool, false",
    "ps_roi_pool": "Pool, false",
}

_FIELDS = (
    *("rois", "roi_columns", "channels", "out_channels", "height", "width", "bins_y", "bins_x"),
    *("position_sensitive", "sampling_ratio", "aligned", "inclusive_end"),
)
_PROBLEM = np.dtype([("scale", np.float64), *((name, np.int32) for name in _FIELDS)], align=True)


def _kernel(direction: str, op: str, dtype: str, rois_dtype: str) -> str:
    return f"roi_{direction}<{TYPES[dtype]}, {TYPES[rois_dtype]}, {_OPS[op]}>"


KERNELS = sorted(
    {
        *(
            _kernel(direction, op, dtype, rois_dtype)
            for direction, op, dtype in itertools.product(("forward", "backward"), _OPS, FLOATS)
            for rois_dtype in ([dtype, "float32"] if dtype in HALVES else [dtype])
        ),
        *(f"convert<{TYPES[dtype]}>" for dtype in HALVES),
        *("clear<float>", "clear<double>"),
    }
)

SUPPORTS = dict.fromkeys(
    _OPS,
    Support(
        dtypes=FLOATS,
        layouts=("batched", "unbatched"),
        features=("float32_rois",),
        rejects=("roi_width", "float_size", "zero_size", "batch_index", "channels"),
    ),
)


def forward(call: Call, launch: Launch) -> list[Array]:
    x, (problem, shape) = call.inputs["x"], _problem(call)
    y = unwritten(shape, x.dtype)
    launch(_name("forward", call), y.size, problem, x, call.inputs["rois"], y)
    return [y]


def add_gradient(call: Call, grad_y: Array, sums: Array, launch: Launch) -> None:
    arguments = (_problem(call)[0], call.inputs["x"], call.inputs["rois"], grad_y, sums)
    launch(_name("backward", call), grad_y.size, *arguments)


def _name(direction: str, call: Call) -> str:
    return _kernel(direction, call.op, call.inputs["x"].dtype.name, call.inputs["rois"].dtype.name)


def _problem(call: Call) -> tuple[Array, tuple[int, ...]]:
    """`Problem` in roi_ops.cu, and the shape of the output."""
    x, rois, arguments = call.inputs["x"], call.inputs["rois"], call.arguments
    checks.arrays(x, rois)
    bins, by_position = checks.output_size(arguments["output_size"]), call.op.startswith("ps_")
    channels = checks.groups(x.shape[1], bins) if by_position else x.shape[1]
    values = (
        checks.real("spatial_scale", arguments["spatial_scale"]),
        *(*rois.shape, x.shape[1], channels, *x.shape[2:], *bins, by_position),
        checks.integer("sampling_ratio", arguments.get("sampling_ratio", 0)),
        arguments.get("aligned", True),
        call.op != "ps_roi_pool",
    )
    return np.array([values], _PROBLEM), (len(rois), channels, *bins)
