"""The kinds of RoI call that an implementation may say it does not support."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from diffharness import Call
from diffharness.dtypes import Array

from ..scalars import is_pair
from .layouts import read_rois


def of(arguments: Collection[str]) -> dict[str, Callable[[Call], bool]]:
    traits: dict[str, Callable[[Call], bool]] = {}
    if "aligned" in arguments:
        traits["aligned"] = lambda call: bool(call.arguments["aligned"])
        traits["unaligned"] = lambda call: not call.arguments["aligned"]
    if "sampling_ratio" in arguments:
        traits["adaptive"] = lambda call: bool(call.arguments["sampling_ratio"] <= 0)
        traits["fixed_ratio"] = lambda call: bool(call.arguments["sampling_ratio"] > 0)
    return traits | {
        "single_size": lambda call: not is_pair(call.arguments["output_size"]),
        "size_pair": lambda call: is_pair(call.arguments["output_size"]),
        "no_rois": lambda call: not len(_cells(call)),
        "empty_boxes": lambda call: bool((np.diff(_cells(call)) == 0).any()),
        "outside_boxes": _reaches_outside,
        "non_finite": lambda call: not np.isfinite(call.inputs["x"]).all(),
    }


def _cells(call: Call) -> Array:
    rois = read_rois(call)
    return np.stack([rois.y, rois.x], axis=1) * float(call.arguments["spatial_scale"])


def _reaches_outside(call: Call) -> bool:
    cells, sides = _cells(call), np.array(call.inputs["x"].shape[2:])
    return bool((cells < 0).any() or (cells > sides[:, None]).any())
