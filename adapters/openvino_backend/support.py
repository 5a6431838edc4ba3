"""What OpenVINO's CPU plugin takes, and its conventions."""

from __future__ import annotations

import itertools
from dataclasses import replace

from diffharness import Support

# The page "CPU Device" lists what the plugin computes in: no 64-bit type, and no uint32. It narrows
# those, so they are not claimed.
_FLOATS = ("float16", "bfloat16", "float32")
_NUMBERS = (*_FLOATS, "int8", "uint8", "int16", "uint16", "int32")

_ALIGN = Support(
    _FLOATS,
    layouts=("indexed_xy",),
    backward=False,
    rejects=("roi_width", "float_size"),
)
_POOL = replace(_ALIGN, layouts=("batched",), rejects=("roi_width", "float_size", "zero_size"))
_ARG = Support(
    _NUMBERS,
    conventions={"nan": "either"},  # TopK-11 leaves the order of a NaN to the implementation
    backward=False,
    rejects=("axis_range", "float_axis"),
    unsupported=("default_axis", "last_index"),
)

# Interpolate-11: coordinate_transformation_mode and nearest_mode, each with its default first.
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_MODES = [
    {"coordinates": coordinates, "rounding": rounding}
    for coordinates, rounding in itertools.product(_COORDINATES, _ROUNDINGS)
]

SUPPORTS = {
    "roi_align": _ALIGN,
    "roi_max_align": _ALIGN,
    "roi_pool": _POOL,
    # nodes/psroi_pooling.cpp in the CPU plugin: from round(x1) * scale to round(x2 + 1) * scale.
    "ps_roi_pool": replace(
        _POOL,
        conventions={"corners": "unscaled", "box_end": "inclusive"},
        rejects=("roi_width", "channels"),
        unsupported=("size_pair",),  # PSROIPooling-1 has one group_size
    ),
    # MaxPool-14: `axis` is 0 by default, and `rounding_type` is ceil or ceil_torch.
    "max_pool2d": Support(
        _NUMBERS,
        conventions={"index_base": "tensor", "last_window": "kept", "nan": "skipped"},
        offers=[{"index_base": "plane"}, {"last_window": "dropped"}],
        backward=False,
        rejects=("zero_kernel", "zero_stride", "float_size", "small_input"),
    ),
    "argmax": _ARG,
    "argmin": _ARG,
    "upsample_nearest": Support(
        (*_FLOATS, "int8", "uint8", "int32"),
        # Its page says output / input, but nodes/interpolate.cpp divides by the given scale.
        conventions=_MODES[0],
        offers=_MODES[1:],
        backward=False,
        rejects=("length",),
    ),
}
