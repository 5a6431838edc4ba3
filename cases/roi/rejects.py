"""Invalid calls: a valid one with one thing broken."""

from __future__ import annotations

import dataclasses

import numpy as np

from diffharness.case import Case
from diffharness.matrix import Row

from .build import Scene, build

#: Each fault, and the kind under which an adapter says that it raises.
FAULTS = {
    "six_columns": "roi_width",
    "four_columns": "roi_width",  # with several images, so the batch column is missing
    "fractional_size": "float_size",
    "numpy_float_size": "float_size",
    "zero_height": "zero_size",
    "zero_width": "zero_size",
    "index_past_end": "batch_index",
    "negative_index": "batch_index",
    "extra_channel": "channels",
}

_SIZES = {
    "fractional_size": (2.5, 2),
    "numpy_float_size": (np.float32(2.5), 2),
    "zero_height": (0, 2),
    "zero_width": (2, 0),
}


def make(op: str, row: Row, rng: np.random.Generator) -> Case:
    case, fault = build(op, Scene(3, 2, (9, 13), 6, (2, 2)), row, rng), row["fault"]
    x, rois = case.call.inputs["x"], case.call.inputs["rois"]
    arguments = dict(case.call.arguments)
    if fault in _SIZES:
        arguments["output_size"] = _SIZES[fault]
    elif fault == "six_columns":
        rois = np.concatenate([rois, rois[:, -1:]], axis=1)
    elif fault == "four_columns":
        rois = rois[:, 1:].copy()
    elif fault == "extra_channel":
        x = np.concatenate([x, x[:, :1]], axis=1)
    else:
        rois[-1, 0] = len(x) if fault == "index_past_end" else -1
    call = dataclasses.replace(case.call, inputs={"x": x, "rois": rois}, arguments=arguments)
    return Case("", call, case.dtype, invalid=FAULTS[fault])
