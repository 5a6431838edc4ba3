"""The boxes and bins of a RoI call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from diffharness import Call
from diffharness.dtypes import Array


def corners(call: Call, real: Any) -> Iterator[tuple[int, Array]]:
    """The image of each RoI, and its unscaled corners by (axis, end), from any xy layout."""
    rois = call.inputs["rois"]
    if call.layout == "per_image":
        images, rois = np.repeat(np.arange(len(rois)), list(map(len, rois))), np.concatenate(rois)
    elif call.layout == "counted":
        images = np.repeat(np.arange(len(call.inputs["x"])), call.inputs["counts"])
    elif call.layout == "unbatched":
        images = np.zeros(len(rois), int)
    else:
        images = call.inputs.get("indices", rois[:, 0])
    for image, box in zip(images, rois[:, -4:].astype(real), strict=True):
        yield int(image), box.reshape(2, 2).T[::-1]


def bins(call: Call) -> tuple[int, int]:
    size = call.arguments["output_size"]
    down, across = size if isinstance(size, tuple | list) else (size, size)
    return int(down), int(across)


def channels(call: Call) -> Array:
    """The input channel of each output channel and bin."""
    shape = bins(call) if call.op.startswith("ps_") else (1, 1)
    return np.arange(call.inputs["x"].shape[1]).reshape(-1, *shape)


def rounded(values: Array) -> Array:
    """As C's `round`: halves go away from zero."""
    values = np.asarray(values, np.float64)
    return np.trunc(values) + np.trunc(2 * (values - np.trunc(values)))


def cells(edges: Array, side: int, start: int = 0) -> tuple[Array, Array]:
    """The cells between one edge and the next, by (bin, cell), and which of them are in the bin.

    The edges count from `start`.
    """
    edges = edges.astype(np.float64)
    first = np.clip(start + np.floor(edges[:-1]), 0, side).astype(np.intp)[:, None]
    stop = np.clip(start + np.ceil(edges[1:]), 0, side).astype(np.intp)[:, None]
    cell = first + np.arange((stop - first).max(initial=1))
    return np.minimum(cell, max(side - 1, 0)), cell < stop
