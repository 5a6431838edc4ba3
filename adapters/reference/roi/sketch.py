"""A RoI case in one form for all layouts, in which it is easy to change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diffharness import dtypes, strides
from diffharness.dtypes import Array
from diffharness.spec.case import Case

from .layouts import bins_of, read_rois


@dataclass(frozen=True)
class Sketch:
    case: Case
    #: (image, channel, 1 or the bins along y, 1 or the bins along x, y, x), in float64.
    x: Array
    image: Array
    #: (RoI, y or x, low or high), unscaled.
    boxes: Array
    #: (RoI, channel, bin y, bin x). Its shape counts even if the case has no backward.
    grad: Array
    arguments: Mapping[str, Any]

    @staticmethod
    def of(case: Case) -> Sketch:
        call = case.call
        x, rois, bins = call.inputs["x"], read_rois(call), bins_of(call.arguments)
        parts = bins if call.op.startswith("ps_") else (1, 1)
        planes = dtypes.widen(x).reshape(len(x), -1, *parts, *x.shape[2:])
        shape = (len(rois.image), planes.shape[1], *bins)
        grad = dtypes.widen(case.grad_outputs[0]) if case.grad_outputs else np.ones(shape)
        return Sketch(case, planes, rois.image, np.stack([rois.y, rois.x], 1), grad, call.arguments)

    @property
    def scale(self) -> float:
        return float(self.arguments["spatial_scale"])

    @property
    def rois_dtype(self) -> str:
        rois = self.case.call.inputs["rois"]
        return str((rois[0] if isinstance(rois, list) else rois).dtype.name)

    @property
    def sides(self) -> Array:
        return np.array(self.x.shape[-2:])

    @property
    def bins(self) -> Array:
        return np.array(self.grad.shape[2:])

    @property
    def cells(self) -> Array:
        """The boxes on the map."""
        return self.boxes * self.scale

    def at(self, cells: Array) -> Sketch:
        return replace(self, boxes=cells / self.scale)

    def given(self, **arguments: Any) -> Sketch:
        """With other arguments, of the types that they had where those hold them."""
        typed = {name: _typed(value, self.arguments[name]) for name, value in arguments.items()}
        return replace(self, arguments={**self.arguments, **typed})

    def rois(self, rows: Array) -> Sketch:
        return replace(self, image=self.image[rows], boxes=self.boxes[rows], grad=self.grad[rows])

    def channels(self, kept: Array) -> Sketch:
        return replace(self, x=self.x[:, kept], grad=self.grad[:, kept])

    def build(self, *, exact: bool = False) -> Case:
        """In the case's layout, dtypes and strides; or if `exact`, with boxes as they are here."""
        call, image = self.case.call, self.image
        old, grads = call.inputs, self.case.grad_outputs
        boxes = (self.boxes if call.layout == "indexed_yx" else self.boxes[:, ::-1]).swapaxes(1, 2)
        rois = boxes.reshape(-1, 4)

        def like(values: Array, template: Array) -> Array:
            return values if exact else strides.like(values, template)

        new: dict[str, Any] = {}
        if call.layout == "per_image":
            template = max(old["rois"], key=len)
            new["rois"] = [like(rois[image == each], template) for each in range(len(self.x))]
        else:
            rois = np.column_stack([image, rois]) if call.layout == "batched" else rois
            new["rois"] = like(rois, old["rois"])
        if "indices" in old:
            new["indices"] = strides.like(image, old["indices"])
        if "counts" in old:
            new["counts"] = strides.like(np.bincount(image, minlength=len(self.x)), old["counts"])
        height, width = map(int, self.bins)
        size = self.arguments["output_size"]
        is_one = height == width and not isinstance(size, (tuple, list))
        arguments = self.given(output_size=height if is_one else (height, width)).arguments
        return self.case.changed(
            x=strides.like(self.x.reshape(len(self.x), -1, *self.sides), old["x"]),
            grad_outputs=grads and [strides.like(self.grad, grads[0])],
            **new,
            **arguments,
        )


def sibling(case: Case) -> Case:
    s = Sketch.of(case)
    return replace(s.at(s.cells / 2 + [0, 1]), x=np.flip(s.x, (-2, -1)) / 2 + 1).build()


def enlarge(case: Case, count: int) -> Case:
    s = Sketch.of(case)
    channels, rois = s.x.shape[1], len(s.image)
    s = s.channels(np.arange(channels + count) % channels)
    s = s.rois(np.minimum(np.arange(rois + count), rois - 1)) if rois else s
    return replace(s, x=np.pad(s.x, [(0, 0)] * 5 + [(0, count)], "wrap")).build()


def _typed(value: Any, old: Any) -> Any:
    first = old[0] if isinstance(old, (tuple, list)) else old
    if isinstance(value, tuple):
        return (list if isinstance(old, list) else tuple)(_typed(each, first) for each in value)
    if isinstance(first, np.integer):
        fits = (
            value == int(value) and np.iinfo(first.dtype).min <= value <= np.iinfo(first.dtype).max
        )
        return type(first)(value) if fits else value
    return (
        type(first)(value)
        if isinstance(first, float | np.generic) or value == int(value)
        else value
    )
