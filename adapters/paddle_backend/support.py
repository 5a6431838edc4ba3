"""What Paddle's CPU kernels take, and their conventions.

Paths in comments are in Paddle's repository, under paddle/phi/kernels.
"""

from __future__ import annotations

from dataclasses import replace

from diffharness import Support, dtypes

# The dtypes are those for which a CPU kernel is registered.
_WIDE = ("float32", "float64")

_ROI = Support(
    _WIDE,
    layouts=("counted",),
    features=("strides",),
    rejects=("roi_width", "float_size", "zero_size"),
)
_ARG = Support(
    (*_WIDE, "int16", "int32", "int64", "uint8"),
    features=("strides",),
    # cpu/arg_min_max_kernel.cc takes Eigen's argmax, whose comparisons a NaN never wins.
    conventions={"nan": "skipped"},
    backward=False,
    rejects=("axis_range",),
    unsupported=("last_index",),
)
_TRIANGLE = Support(
    (*_WIDE, "float16", "int32", "int64", "bool"),
    features=("strides",),
    rejects=("vector", "float_k"),
    unsupported=("huge_k",),
)

SUPPORTS = {
    "roi_align": _ROI,
    "roi_pool": _ROI,
    # cpu/psroi_pool_kernel.cc: from round(x1) * scale to (round(x2) + 1) * scale.
    "ps_roi_pool": replace(
        _ROI,
        conventions={"corners": "unscaled", "box_end": "inclusive"},
        rejects=(*_ROI.rejects, "channels"),
    ),
    "max_pool2d": Support(
        _WIDE,
        features=("strides",),
        # funcs/pooling.h, MaxPoolOutputSize: a plain ceiling.
        conventions={"last_window": "kept", "nan": "skipped"},
        rejects=("zero_stride", "float_size", "small_input"),
        unsupported=("dilated", "numpy_scalars"),  # "Invalid padding"
    ),
    "argmax": _ARG,
    "argmin": _ARG,
    "upsample_nearest": Support(
        (*dtypes.FLOATS, "int32", "int64", "uint8"),
        features=("strides",),
        offers=[{"scale": "recomputed"}],
        rejects=("both", "neither", "length", "zero_scale", "zero_size"),
        unsupported=("rank_1", "rank_2", "rank_3", "leading_axes"),
    ),
    "tril": _TRIANGLE,
    "triu": _TRIANGLE,
}
