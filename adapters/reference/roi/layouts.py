"""RoIs in each layout, read into one form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.errors import InvalidInput

from ..scalars import pair

#: The inputs of each layout.
LAYOUTS = {
    "batched": ("x", "rois"),
    "unbatched": ("x", "rois"),
    "indexed_xy": ("x", "rois", "indices"),
    "indexed_yx": ("x", "rois", "indices"),
    "per_image": ("x", "rois"),
    "counted": ("x", "rois", "counts"),
}


@dataclass(frozen=True)
class Rois:
    image: Array
    #: (R, 2) each: the low and the high corner along that axis, in float64.
    y: Array
    x: Array
    dtype: str


def read_rois(call: Call) -> Rois:
    images = len(call.inputs["x"])
    rois = call.inputs["rois"]
    image: Array
    if call.layout == "per_image":
        if not isinstance(rois, list) or len(rois) != images:
            raise InvalidInput(f"per_image rois must be a list of {images} arrays, one an image")
        if len({_boxes(part, 4).dtype for part in rois}) > 1:
            raise InvalidInput("per_image rois must all have one dtype")
        image = np.repeat(np.arange(images), [len(part) for part in rois])
        rois = np.concatenate(rois)
    elif call.layout == "batched":
        image, rois = dtypes.widen(_boxes(rois, 5)[:, 0]), rois[:, 1:]
    elif call.layout == "unbatched":
        if images != 1:
            raise InvalidInput(f"unbatched rois are for one image, and x has {images}")
        image = np.zeros(len(_boxes(rois, 4)))
    elif call.layout == "counted":
        counts = _integers(call, "counts", images)
        if ((counts < 0) | (counts > len(_boxes(rois, 4)))).any() or counts.sum() != len(rois):
            raise InvalidInput(f"counts {counts.tolist()} do not add up to {len(rois)} rois")
        image = np.repeat(np.arange(images), counts.astype(np.intp))
    else:
        image = _integers(call, "indices", len(_boxes(rois, 4)))
    if wrong := [n for n in image.tolist() if not (0 <= n < images and n % 1 == 0)]:
        raise InvalidInput(f"a RoI has the batch index {wrong[0]:g}; x has {images} images")
    corners = dtypes.widen(rois)
    first, second = corners[:, 0::2], corners[:, 1::2]
    y, x = (first, second) if call.layout == "indexed_yx" else (second, first)
    return Rois(image.astype(np.intp), y, x, dtypes.name_of(rois.dtype))


def bins_of(arguments: Mapping[str, Any]) -> tuple[int, int]:
    return pair(arguments["output_size"])


def _boxes(rois: Any, width: int) -> Array:
    if not isinstance(rois, np.ndarray) or rois.ndim != 2 or rois.shape[1] != width:
        found = rois.shape if isinstance(rois, np.ndarray) else f"a {type(rois).__name__}"
        raise InvalidInput(f"rois must have the shape (R, {width}) in this layout, not {found}")
    return rois


def _integers(call: Call, name: str, length: int) -> Array:
    array = call.inputs[name]
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu":
        raise InvalidInput(f"{name} must be an array of integers")
    if array.shape != (length,):
        raise InvalidInput(f"{name} must have the shape ({length},), not {array.shape}")
    return array
