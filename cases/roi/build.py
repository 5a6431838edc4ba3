"""From a row of axis values and a scene to a concrete case."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.precision import Precision
from diffharness.spec.case import Case
from diffharness.spec.matrix import Row
from diffharness.strides import lay_out

from .. import data
from . import geometry

#: Layouts in which the RoIs of an image stand together.
GROUPED = ("unbatched", "per_image", "counted")

#: The value of every axis that a family leaves out.
PLAIN = {
    "rois_dtype": "same",
    "layout": "batched",
    "geometry": "inside",
    "data": "normal",
    "x_memory": "contiguous",
    "rois_memory": "contiguous",
    "grad_memory": "contiguous",
    "int_type": "int",
    "scale_type": "float",
    "scale": "1",
    "ratio": "adaptive",
    "aligned": "true",
}


@dataclass(frozen=True)
class Scene:
    images: int
    #: Of the output: a position-sensitive op gets this many for each bin.
    channels: int
    sides: tuple[int, int]
    rois: int
    output_size: int | tuple[int, int]
    #: Places the boxes, for a family without a geometry axis.
    place: Callable[[geometry.Frame, np.random.Generator], Array] | None = None


def interpolates(op: str) -> bool:
    return op.endswith("align")


def takes_aligned(op: str) -> bool:
    return interpolates(op) and not op.startswith("ps_")


def build(op: str, scene: Scene, row: Row, rng: np.random.Generator) -> Case:
    row = {**PLAIN, **row}
    dtype = row["dtype"]
    rois_dtype = dtypes.by_name(dtype if row["rois_dtype"] == "same" else row["rois_dtype"])
    if row["layout"] == "unbatched":
        scene = dataclasses.replace(scene, images=1)
    size = scene.output_size
    bins = (size, size) if isinstance(size, int) else size
    arguments = _arguments(op, size, row)

    frame = geometry.Frame(
        scene.sides,
        bins,
        scene.rois,
        ratio=int(arguments["sampling_ratio"]) if interpolates(op) else None,
        aligned=row["aligned"] == "true",
        epsilon=2.0 ** (1 - Precision.of(rois_dtype.name).stored_bits),
    )
    cells = scene.place(frame, rng) if scene.place else geometry.boxes(row["geometry"], frame, rng)
    corners = np.sort(cells, axis=-1) / float(arguments["spatial_scale"])
    image = _images(scene.images, len(cells), row, rois_dtype, rng)

    channels = scene.channels * (bins[0] * bins[1] if op.startswith("ps_") else 1)
    x = data.feature_map(row["data"], (scene.images, channels, *scene.sides), dtype, rng)
    if row["data"] == "nan_elsewhere":
        x[~np.isin(np.arange(scene.images), image)] = np.nan
    grad = data.upstream(row["data"], (len(cells), scene.channels, *bins), dtype, rng)
    inputs = {
        "x": lay_out(x.astype(dtypes.by_name(dtype)), row["x_memory"]),
        **_pack(corners.astype(rois_dtype), image, scene.images, row),
    }
    grad = lay_out(grad.astype(dtypes.by_name(dtype)), row["grad_memory"])
    return Case("", Call(op, inputs, arguments, row["layout"]), dtype, [grad])


def _scalar_type(name: str) -> Any:
    return {"int": int, "float": float}.get(name) or dtypes.by_name(name).type


def _arguments(op: str, size: int | tuple[int, int], row: Row) -> dict[str, Any]:
    integer, real = _scalar_type(row["int_type"]), _scalar_type(row["scale_type"])
    arguments = {
        "output_size": integer(size) if isinstance(size, int) else tuple(map(integer, size)),
        "spatial_scale": real(float(row["scale"])),
    }
    if interpolates(op):
        arguments["sampling_ratio"] = integer(
            -1 if row["ratio"] == "adaptive" else int(row["ratio"])
        )
    if takes_aligned(op):
        arguments["aligned"] = row["aligned"] == "true"
    return arguments


def _images(
    images: int, count: int, row: Row, rois_dtype: np.dtype[Any], rng: np.random.Generator
) -> Array:
    """The image of each RoI. The last is always among them, and others may have none."""
    image = rng.integers(row["data"] == "nan_elsewhere", images, count)
    image[:1] = images - 1
    if row["geometry"] == "overlapping":
        image[:] = images - 1
    if row["layout"] == "batched":  # the index must survive the RoIs' dtype
        held = np.arange(images)[np.arange(images).astype(rois_dtype) == np.arange(images)]
        image = held[np.searchsorted(held, image, "right") - 1]
    if row["geometry"] == "unsorted":
        image[1:3] = images - 2, images - 1
        return image
    return np.sort(image)


def _pack(corners: Array, image: Array, images: int, row: Row) -> dict[str, Any]:
    layout, memory = row["layout"], row["rois_memory"]
    axes = corners if layout == "indexed_yx" else corners[:, ::-1]
    boxes = axes.swapaxes(1, 2).reshape(-1, 4)
    if layout == "per_image":
        return {"rois": [lay_out(boxes[image == each], memory) for each in range(images)]}
    inputs = {"rois": boxes}
    if layout == "batched":
        inputs["rois"] = np.concatenate([image.astype(boxes.dtype)[:, None], boxes], axis=1)
    elif layout == "counted":
        inputs["counts"] = np.bincount(image, minlength=images).astype(np.int32)
    elif layout != "unbatched":
        inputs["indices"] = image.astype(np.int32)
    return {name: lay_out(array, memory) for name, array in inputs.items()}
