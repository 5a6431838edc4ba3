"""Invalid calls: a valid one with one thing broken."""

from __future__ import annotations

import dataclasses

import numpy as np

from diffharness.dtypes import Array
from diffharness.spec.case import Case
from diffharness.spec.matrix import Row

from .build import GROUPED, Scene, build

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


def allows(row: Row) -> bool:
    if FAULTS[row["fault"]] == "batch_index":
        return row["layout"] not in GROUPED
    return row["fault"] != "four_columns" or row["layout"] == "batched"


def make(op: str, row: Row, rng: np.random.Generator) -> Case:
    case, fault = build(op, Scene(3, 2, (9, 13), 6, (2, 2)), row, rng), row["fault"]
    inputs, arguments = dict(case.call.inputs), dict(case.call.arguments)
    x, rois = inputs["x"], inputs["rois"]
    if fault in _SIZES:
        arguments["output_size"] = _SIZES[fault]
    elif fault == "six_columns":
        inputs["rois"] = list(map(_widen, rois)) if isinstance(rois, list) else _widen(rois)
    elif fault == "four_columns":
        inputs["rois"] = rois[:, 1:].copy()
    elif fault == "extra_channel":
        inputs["x"] = np.concatenate([x, x[:, :1]], axis=1)
    else:
        indices = inputs["indices"] if "indices" in inputs else rois[:, 0]
        indices[-1] = len(x) if fault == "index_past_end" else -1
    call = dataclasses.replace(case.call, inputs=inputs, arguments=arguments)
    return Case("", call, case.dtype, invalid=FAULTS[fault])


def _widen(rois: Array) -> Array:
    return np.pad(rois, [(0, 0), (0, 6 - rois.shape[1])])
