"""The calls that a RoI op defines."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.errors import InvalidInput

from ..scalars import is_integer, sides_of
from . import cost
from .layouts import Rois, bins_of, read_rois

if TYPE_CHECKING:
    from .op import RoiOp

#: The longest side and the farthest scaled coordinate. Up to here a sample's position in float32
#: is off by less than half a cell, which `AlignAxis.taps` relies on.
_MAX_COORDINATE = 2**17

#: The most samples of one RoI, and the most outputs, over all channels.
_MAX_SAMPLES = 2**27


def check(op: RoiOp, call: Call) -> None:
    x = call.inputs["x"]
    if not isinstance(x, np.ndarray) or x.ndim != 4 or dtypes.name_of(x.dtype) not in dtypes.FLOATS:
        raise InvalidInput("x must be a floating array of shape (N, C, H, W)")
    if 0 in x.shape:
        raise InvalidInput(f"x must have no empty axis, and its shape is {x.shape}")
    _check_arguments(call.arguments)
    height, width = bins_of(call.arguments)
    if op.position_sensitive and x.shape[1] % (height * width):
        raise InvalidInput(f"{x.shape[1]} channels are no multiple of {height}x{width} bins")
    rois = read_rois(call)
    dtype = dtypes.name_of(x.dtype)
    if rois.dtype not in (dtype, "float32" if dtype in dtypes.HALVES else None):
        raise InvalidInput(f"{rois.dtype} rois do not go with a {dtype} x")
    corners = np.array([rois.y, rois.x])
    if not np.isfinite(corners).all() or (corners[..., 0] > corners[..., 1]).any():
        raise InvalidInput("a box must be finite, with x1 <= x2 and y1 <= y2")
    _check_size(op, call, rois)
    # Only a maximum of whole cells stays defined with an infinity; nothing does with a NaN.
    used = x[list(set(rois.image.tolist()))]
    copies = op.takes_maximum and not op.interpolates
    if (np.isnan(used) if copies else ~np.isfinite(used)).any():
        what = "NaN" if copies else "NaN or an infinity"
        raise InvalidInput(f"{op.name} is not defined on an image that holds {what}")


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    size, scale = arguments["output_size"], arguments["spatial_scale"]
    sides = sides_of(size)
    if len(sides) != 2 or not all(is_integer(side) and side > 0 for side in sides):
        raise InvalidInput(f"output_size must be a positive integer or two, not {size!r}")
    is_real = is_integer(scale) or isinstance(scale, (float, np.floating))
    plain = scale.item() if isinstance(scale, np.generic) else scale
    if not is_real or not 0 < plain <= sys.float_info.max:
        raise InvalidInput(f"spatial_scale must be a positive number, not {scale!r}")
    ratio, aligned = arguments.get("sampling_ratio", 0), arguments.get("aligned", True)
    if not is_integer(ratio):
        raise InvalidInput(f"sampling_ratio must be an integer, not {ratio!r}")
    if not isinstance(aligned, (bool, np.bool_)):
        raise InvalidInput(f"aligned must be true or false, not {aligned!r}")


def _check_size(op: RoiOp, call: Call, rois: Rois) -> None:
    x, scale = call.inputs["x"], float(call.arguments["spatial_scale"])
    farthest = float(np.abs([rois.y, rois.x]).max(initial=0)) * scale
    if max(farthest, *x.shape[2:]) > _MAX_COORDINATE:
        raise InvalidInput(
            f"a side of x or a scaled coordinate is past the limit of {_MAX_COORDINATE:,}"
        )
    held = np.finfo(np.promote_types(np.float32, f"f{x.itemsize}"))
    if not float(held.smallest_normal) <= scale <= float(held.max):
        raise InvalidInput(f"the spatial_scale {scale} is past the limits of {held.dtype}")
    ratio = int(call.arguments.get("sampling_ratio", 0))
    height, width = bins_of(call.arguments)
    samples = outputs = op.outputs(call)[0].shape[1] * height * width
    for corners, bins in ((rois.y, height), (rois.x, width)):
        longest = int((corners[:, 1] - corners[:, 0]).max(initial=0) * scale)
        samples *= ratio if ratio > 0 else longest // bins + 1
    if max(samples, outputs * len(rois.image)) > _MAX_SAMPLES:
        raise InvalidInput(
            f"the outputs, or the samples of one RoI, are past the limit of {_MAX_SAMPLES:,}"
        )
    cost.check(call, rois, interpolates=op.interpolates, takes_maximum=op.takes_maximum)
