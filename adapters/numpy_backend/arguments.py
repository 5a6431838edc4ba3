"""The arguments of a RoI op, checked and brought to its working precision."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffharness import Call
from diffharness.dtypes import Array

LAYOUTS = ("batched", "unbatched", "indexed_xy", "indexed_yx", "per_image", "counted")


@dataclass(frozen=True)
class Arguments:
    #: In the working precision, which is float32 for the half types.
    x: Array
    dtype: np.dtype[Any]
    images: list[int]
    #: Scaled, as x1, y1, x2, y2.
    boxes: Array
    bins: tuple[int, int]
    sampling_ratio: int
    aligned: bool


def parse(call: Call) -> Arguments:
    x, arguments = call.inputs["x"], call.arguments
    working: Any = np.float64 if x.dtype == np.float64 else np.float32
    size = arguments["output_size"]
    height, width = map(operator.index, size if isinstance(size, (tuple, list)) else (size, size))
    if height < 1 or width < 1:
        raise ValueError(f"output_size must be positive, not {size}")
    if call.op.startswith("ps_") and x.shape[1] % (height * width):
        raise ValueError(f"{x.shape[1]} channels are no multiple of {height}x{width} bins")
    images, boxes = _rois(call)
    if boxes.shape[1] != 4:
        raise ValueError(f"a box has 4 coordinates, not {boxes.shape[1]}")
    if call.layout == "indexed_yx":
        boxes = boxes[:, [1, 0, 3, 2]]
    if not all(0 <= image < len(x) for image in images):
        raise IndexError(f"a batch index is out of range for {len(x)} images")
    return Arguments(
        x.astype(working, copy=False),
        x.dtype,
        images,
        boxes.astype(working) * working(arguments["spatial_scale"]),
        (height, width),
        operator.index(arguments.get("sampling_ratio", 0)),
        arguments.get("aligned", True),
    )


def _rois(call: Call) -> tuple[list[int], Array]:
    rois = call.inputs["rois"]
    if call.layout == "batched":
        return [int(image) for image in rois[:, 0]], rois[:, 1:]
    if call.layout == "unbatched":
        return [0] * len(rois), rois
    if call.layout == "per_image":
        return [image for image, boxes in enumerate(rois) for _ in boxes], np.concatenate(rois)
    if call.layout == "counted":
        return [image for image, n in enumerate(call.inputs["counts"]) for _ in range(n)], rois
    return call.inputs["indices"].tolist(), rois
