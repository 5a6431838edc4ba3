"""The declaration of a RoI op: arguments, results and conventions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.precision import Precision
from diffharness.spec.op import Hypothesis, Result

from . import hypotheses, picture, traits, validation
from .align import AlignAxis
from .axis import Axis
from .expectations import Reduction, RoiReference
from .layouts import LAYOUTS, Rois, bins_of, read_rois
from .maximum import Maximum
from .mean import Mean
from .pool import PoolAxis
from .sketch import enlarge, sibling
from .steps import STEPS
from .unscaled import UnscaledPoolAxis

_MAP_AXES = ("channel", "row", "column")


@dataclass(frozen=True)
class RoiOp:
    name: str
    interpolates: bool = False
    takes_maximum: bool = False
    position_sensitive: bool = False

    category = "RoI ops"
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
        validation.check(self, call)

    def features(self, call: Call) -> Collection[str]:
        rois = call.inputs["rois"]
        first = rois[0] if isinstance(rois, list) else rois
        return () if first.dtype == call.inputs["x"].dtype else ("float32_rois",)

    def outputs(self, call: Call) -> Sequence[Result]:
        x, rois = call.inputs["x"], call.inputs["rois"]
        height, width = bins_of(call.arguments)
        count = sum(map(len, rois)) if isinstance(rois, list) else len(rois)
        channels = x.shape[1] // (height * width if self.position_sensitive else 1)
        shape = count, channels, height, width
        return [Result("y", shape, dtypes.name_of(x.dtype), ("box", *_MAP_AXES))]

    def gradients(self, call: Call) -> Sequence[Result]:
        x = call.inputs["x"]
        return [Result("grad_x", x.shape, dtypes.name_of(x.dtype), ("image", *_MAP_AXES))]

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
