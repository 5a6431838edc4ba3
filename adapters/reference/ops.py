"""The declaration of a RoI op: arguments, valid inputs, results and conventions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.errors import InvalidInput
from diffharness.op import Hypothesis, Result
from diffharness.precision import Precision

from . import cost, hypotheses, picture, traits
from .align import AlignAxis
from .axis import Axis
from .layouts import LAYOUTS, Rois, bins_of, read_rois
from .maximum import Maximum
from .mean import Mean
from .pool import PoolAxis
from .reference import Reduction, RoiReference
from .steps import STEPS, enlarge, sibling
from .unscaled import UnscaledPoolAxis

#: The longest side and the farthest scaled coordinate. Up to here a sample's position in float32
#: is off by less than half a cell, which `AlignAxis.taps` relies on.
MAX_COORDINATE = 2**17

#: The most samples of one RoI, and the most outputs, over all channels.
MAX_SAMPLES = 2**27


@dataclass(frozen=True)
class RoiOp:
    name: str
    interpolates: bool = False
    takes_maximum: bool = False
    position_sensitive: bool = False

    output_names = ("y",)
    gradient_names = ("grad_x",)

    steps = tuple(STEPS)
    sibling = staticmethod(sibling)
    enlarge = staticmethod(enlarge)

    @property
    def layouts(self) -> Mapping[str, Sequence[str]]:
        return LAYOUTS

    @property
    def arguments(self) -> Sequence[str]:
        names = ["output_size", "spatial_scale"]
        if self.interpolates:
            names.append("sampling_ratio")
        if self.interpolates and not self.position_sensitive:
            names.append("aligned")
        return names

    @property
    def conventions(self) -> Mapping[str, Sequence[str]]:
        choices = {}
        if not self.interpolates:
            ends = ("inclusive", "exclusive")
            choices["box_end"] = ends[::-1] if self.position_sensitive else ends
            choices["rounding"] = ("half_away", "half_even")
        if self.position_sensitive and not self.interpolates:
            choices["corners"] = ("scaled", "unscaled")
        if self.takes_maximum:
            choices["empty_bin"] = ("0", "-inf")
        if self.takes_maximum and self.interpolates:
            choices["invalid_samples"] = ("zero", "skip")
        return choices

    def validate(self, call: Call) -> None:
        x = call.inputs["x"]
        if not isinstance(x, np.ndarray) or x.ndim != 4 or not _is_float(x):
            raise InvalidInput("x must be a floating array of shape (N, C, H, W)")
        if 0 in x.shape:
            raise InvalidInput(f"x must have no empty axis, and its shape is {x.shape}")
        self._validate_arguments(call.arguments)
        height, width = bins_of(call.arguments)
        if self.position_sensitive and x.shape[1] % (height * width):
            raise InvalidInput(f"{x.shape[1]} channels are no multiple of {height}x{width} bins")
        rois = read_rois(call)
        dtype = dtypes.name_of(x.dtype)
        if rois.dtype not in (dtype, "float32" if dtype in dtypes.HALVES else None):
            raise InvalidInput(f"{rois.dtype} rois do not go with a {dtype} x")
        corners = np.array([rois.y, rois.x])
        if not np.isfinite(corners).all() or (corners[..., 0] > corners[..., 1]).any():
            raise InvalidInput("a box must be finite, with x1 <= x2 and y1 <= y2")
        self._validate_size(call, rois)
        # Only a maximum of whole cells stays defined with an infinity; nothing does with a NaN.
        used = x[list(set(rois.image.tolist()))]
        copies = self.takes_maximum and not self.interpolates
        if (np.isnan(used) if copies else ~np.isfinite(used)).any():
            what = "NaN" if copies else "NaN or an infinity"
            raise InvalidInput(f"{self.name} is not defined on an image that holds {what}")

    def features(self, call: Call) -> Collection[str]:
        rois = call.inputs["rois"]
        first = rois[0] if isinstance(rois, list) else rois
        return () if first.dtype == call.inputs["x"].dtype else ("float32_rois",)

    def outputs(self, call: Call) -> Sequence[Result]:
        x, rois = call.inputs["x"], call.inputs["rois"]
        height, width = bins_of(call.arguments)
        count = sum(map(len, rois)) if isinstance(rois, list) else len(rois)
        channels = x.shape[1] // (height * width if self.position_sensitive else 1)
        return [Result("y", (count, channels, height, width), dtypes.name_of(x.dtype))]

    def gradients(self, call: Call) -> Sequence[Result]:
        x = call.inputs["x"]
        return [Result("grad_x", x.shape, dtypes.name_of(x.dtype))]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> RoiReference:
        x, rois = call.inputs["x"], read_rois(call)
        precision = Precision.of(dtypes.name_of(x.dtype))
        reduction: Reduction
        if self.takes_maximum:
            reduction = Maximum(dtypes.widen(x), precision, conventions)
        else:
            reduction = Mean(x, precision, self.position_sensitive)
        return RoiReference(reduction, rois.image, *self._axes(call, rois, conventions))

    @property
    def traits(self) -> Mapping[str, Callable[[Call], bool]]:
        return traits.of(self.arguments)

    @property
    def hypotheses(self) -> Sequence[Hypothesis]:
        return hypotheses.of(self.name, self.arguments)

    def picture(
        self, call: Call, conventions: Mapping[str, str], check: str, index: Sequence[int] | None
    ) -> dict[str, Any]:
        rois = read_rois(call)
        return picture.draw(call, rois, self._axes(call, rois, conventions), check, index)

    def _axes(self, call: Call, rois: Rois, conventions: Mapping[str, str]) -> tuple[Axis, Axis]:
        x, arguments = call.inputs["x"], call.arguments
        precision, scale = Precision.of(dtypes.name_of(x.dtype)), float(arguments["spatial_scale"])

        def axis(corners: Array, side: int, bins: int) -> Axis:
            if not self.interpolates:
                kind = UnscaledPoolAxis if conventions.get("corners") == "unscaled" else PoolAxis
                return kind(corners, scale, side, bins, precision, conventions)
            ratio, aligned = int(arguments["sampling_ratio"]), arguments.get("aligned", True)
            return AlignAxis(corners, scale, side, bins, precision, ratio, bool(aligned))

        height, width = bins_of(arguments)
        return axis(rois.y, x.shape[2], height), axis(rois.x, x.shape[3], width)

    def _validate_arguments(self, arguments: Mapping[str, Any]) -> None:
        size, scale = arguments["output_size"], arguments["spatial_scale"]
        sides = size if isinstance(size, (tuple, list)) else (size, size)
        if len(sides) != 2 or not all(_is_integer(side) and side > 0 for side in sides):
            raise InvalidInput(f"output_size must be a positive integer or two, not {size!r}")
        is_real = _is_integer(scale) or isinstance(scale, (float, np.floating))
        plain = scale.item() if isinstance(scale, np.generic) else scale
        if not is_real or not 0 < plain <= sys.float_info.max:
            raise InvalidInput(f"spatial_scale must be a positive number, not {scale!r}")
        ratio, aligned = arguments.get("sampling_ratio", 0), arguments.get("aligned", True)
        if not _is_integer(ratio):
            raise InvalidInput(f"sampling_ratio must be an integer, not {ratio!r}")
        if not isinstance(aligned, (bool, np.bool_)):
            raise InvalidInput(f"aligned must be true or false, not {aligned!r}")

    def _validate_size(self, call: Call, rois: Rois) -> None:
        x, scale = call.inputs["x"], float(call.arguments["spatial_scale"])
        farthest = float(np.abs([rois.y, rois.x]).max(initial=0)) * scale
        if max(farthest, *x.shape[2:]) > MAX_COORDINATE:
            raise InvalidInput(
                f"a side of x or a scaled coordinate is past the limit of {MAX_COORDINATE:,}"
            )
        limits = np.finfo(np.promote_types(np.float32, f"f{x.itemsize}"))
        if not float(limits.smallest_normal) <= scale <= float(limits.max):
            raise InvalidInput(f"the spatial_scale {scale} is past the limits of {limits.dtype}")
        ratio = int(call.arguments.get("sampling_ratio", 0))
        height, width = bins_of(call.arguments)
        samples = outputs = self.outputs(call)[0].shape[1] * height * width
        for corners, bins in ((rois.y, height), (rois.x, width)):
            longest = int((corners[:, 1] - corners[:, 0]).max(initial=0) * scale)
            samples *= ratio if ratio > 0 else longest // bins + 1
        if max(samples, outputs * len(rois.image)) > MAX_SAMPLES:
            raise InvalidInput(
                f"the outputs, or the samples of one RoI, are past the limit of {MAX_SAMPLES:,}"
            )
        cost.check(self, call, rois)


def _is_float(array: Array) -> bool:
    return dtypes.name_of(array.dtype) in dtypes.FLOATS


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)
