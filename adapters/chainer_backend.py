"""The `chainer` backend: `chainer.functions` on NumPy arrays.

Files that the comments name are in `chainer/functions/`.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import chainer
import numpy as np
from chainer import functions

from diffharness import Call, Support, Unsupported
from diffharness.dtypes import Array

#: The align ops visit each sample of each channel in a Python loop, at about 20 microseconds each.
_MAX_SAMPLES = 300_000

_FLOATS = ("float16", "float32", "float64")

_ROI_FUNCTIONS = {
    "roi_align": functions.roi_average_align_2d,
    "roi_max_align": functions.roi_max_align_2d,
    "roi_pool": functions.roi_max_pooling_2d,
    "roi_average_pool": functions.roi_average_pooling_2d,
}


class ChainerAdapter:
    def versions(self) -> Mapping[str, str]:
        return {"chainer": chainer.__version__, "numpy": np.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        # It does not check the batch index: -1 is the last image.
        roi = Support(
            _FLOATS, ["indexed_yx"], ["strides"], rejects=("roi_width", "float_size", "zero_size")
        )
        align = replace(roi, dtypes=["float32"], unsupported=["aligned"])
        # pooling/roi_{max,average}_pooling_2d.py: Python's round(), and a height of ymax - ymin.
        cells = {"box_end": "exclusive", "rounding": "half_even"}
        # pooling/roi_max_pooling_2d.py fills its output with -inf since 7.0, and with 0 before.
        empty_bin = "-inf" if int(chainer.__version__.partition(".")[0]) >= 7 else "0"
        extremum = Support(
            _FLOATS,
            features=["strides"],
            # math/minmax.py calls NumPy's, and says "None or int are required" of the axis.
            conventions={"default_axis": "all", "ties": "ordered", "nan": "wins"},
            backward=False,
            rejects=("axis_range", "float_axis", "empty_axis"),
            unsupported=("keepdims", "last_index", "numpy_scalars"),
        )
        ops = {
            "roi_align": align,
            # pooling/roi_max_align_2d.py starts at -inf, and passes over a sample outside the map.
            "roi_max_align": replace(
                align, conventions={"empty_bin": "-inf", "invalid_samples": "skip"}
            ),
            "roi_pool": replace(roi, conventions={**cells, "empty_bin": empty_bin}),
            "roi_average_pool": replace(roi, conventions=cells),
            "max_pool2d": Support(
                _FLOATS,
                features=["strides"],
                # pooling/max_pooling_nd.py takes NumPy's max and argmax over each window's taps.
                # ../utils/conv.py, get_conv_outsize: cover_all rounds up and drops no window.
                conventions={"index_base": "window", "last_window": "kept", "nan": "wins"},
                rejects=("zero_kernel", "zero_stride", "float_size", "small_input"),
                unsupported=["dilated"],
            ),
            "argmax": extremum,
            "argmin": extremum,
            "upsample_nearest": Support(
                _FLOATS,
                features=["strides"],
                # array/resize_images.py: floor(index * (side / size)).
                conventions={"coordinates": "asymmetric", "rounding": "floor"},
                unsupported=("rank_1", "rank_2", "leading_axes"),
            ),
        }
        return {"cpu": ops}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        y, *indices = _apply(call, chainer.Variable(call.inputs["x"]))
        return [y.array, *indices]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        x = chainer.Variable(call.inputs["x"])
        y = _apply(call, x)[0]
        y.grad = grad_outputs[0]
        y.backward()
        return [x.grad]


def _apply(call: Call, x: Any) -> Sequence[Any]:
    given = call.arguments
    if call.op in _ROI_FUNCTIONS:
        return [_roi(call, x)]
    if call.op == "max_pool2d":
        window = given["kernel_size"], given["stride"], given["padding"]
        return functions.max_pooling_2d(x, *window, given["ceil_mode"], return_indices=True)
    if call.op != "upsample_nearest":
        return [getattr(functions, call.op)(x, given["axis"])]
    return [_resize(x, given["sizes"]) if given["scales"] is None else _unpool(x, given["scales"])]


def _roi(call: Call, x: Any) -> Any:
    rois, given = call.inputs["rois"], call.arguments
    arguments = [given["output_size"], given["spatial_scale"]]
    if "sampling_ratio" in given:
        arguments.append(given["sampling_ratio"] if given["sampling_ratio"] > 0 else None)
        if _samples(x.shape[1], rois, *arguments) > _MAX_SAMPLES:
            raise Unsupported(f"over {_MAX_SAMPLES:,} samples, too slow in Chainer's Python loops")
    return _ROI_FUNCTIONS[call.op](x, rois, call.inputs["indices"], *arguments)


def _samples(channels: int, rois: Array, size: Any, scale: Any, ratio: Any) -> float:
    bins = np.maximum(np.broadcast_to(np.array(size, np.float64), 2), 1)
    lengths = (rois[:, 2:4].astype(np.float64) - rois[:, :2]) * float(scale)
    per_bin = np.ceil(np.maximum(lengths, 1) / bins) if ratio is None else int(ratio)
    return channels * np.broadcast_to(per_bin * bins, lengths.shape).prod(axis=1).sum()


def _unpool(x: Any, scales: Sequence[Any]) -> Any:
    """Unpooling with a stride of the kernel's size is Chainer's enlargement by whole factors."""
    factors = tuple(int(scale) for scale in scales[2:])
    if factors != tuple(scales[2:]):
        raise Unsupported("no fractional scales")
    unpool = functions.unpooling_2d if x.ndim == 4 else functions.unpooling_nd
    return unpool(x, factors, cover_all=False)


def _resize(x: Any, sizes: Sequence[Any]) -> Any:
    if "mode" not in inspect.signature(functions.resize_images).parameters:
        raise Unsupported("no sizes")
    if x.ndim != 4 or x.dtype != np.float32:
        raise Unsupported("no sizes but for float32 of rank 4")
    if not hasattr(np, "float"):
        raise Unsupported("no sizes with NumPy 1.24 or later, which Chainer does not support")
    return functions.resize_images(x, sizes[2:], mode="nearest")
