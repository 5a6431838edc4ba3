"""The boxes, bins and sample points of a call, for a report to draw on the feature map."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from diffharness import Call

from .axis import Axis
from .layouts import Rois

_MAX_BOXES = 12
_MAX_MARKS = 1024


def draw(
    call: Call, rois: Rois, axes: tuple[Axis, Axis], check: str, index: Sequence[int] | None
) -> dict[str, Any]:
    """The plane that the wrong element reads or lies in. Rectangles are [y0, x0, y1, x1] and
    points [y, x], where cell (i, j) reaches from (i, j) to (i + 1, j + 1)."""
    height, width = (axis.bins for axis in axes)
    image, channel = int(rois.image[0]) if len(rois.image) else 0, 0
    chosen = cell = None
    if index and check == "forward":
        chosen, image, channel = index[0], int(rois.image[index[0]]), index[1]
        if call.op.startswith("ps_"):
            channel = (channel * height + index[2]) * width + index[3]
    elif index:
        image, channel, cell = index[0], index[1], [index[2], index[3], index[2] + 1, index[3] + 1]
    rows = np.flatnonzero(rois.image == image)[:_MAX_BOXES].tolist() if chosen is None else [chosen]
    drawn: dict[str, Any] = {"boxes": [], "bins": [], "points": [], "focus": cell}
    for row in rows:
        (y, down), (x, across) = (a.outline(int(np.searchsorted(a.roi, row))) for a in axes)
        drawn["boxes"].append(_rectangle([y[0, 0], y[-1, 1]], [x[0, 0], x[-1, 1]]))
        if len(drawn["bins"]) + height * width <= _MAX_MARKS:
            drawn["bins"] += [_rectangle(*pair) for pair in itertools.product(y, x)]
        if len(drawn["points"]) + len(down) * len(across) <= _MAX_MARKS:
            drawn["points"] += [[float(i), float(j)] for i, j in itertools.product(down, across)]
        if index and chosen is not None:
            drawn["focus"] = _rectangle(y[index[2]], x[index[3]])
    return {"input": "x", "plane": [image, channel], **drawn}


def _rectangle(y: Any, x: Any) -> list[float]:
    return [float(y[0]), float(x[0]), float(y[1]), float(x[1])]
