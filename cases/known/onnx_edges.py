"""A model of ONNX Runtime's ArgMax, ArgMin and Trilu at the ends of their ranges."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from diffharness.case import Case

from .onnx_common import NO_ARRAYS, FlawModel, Simulated, exactly

_LARGEST = 2**63 - 1


def _runtime(case: Case, check: str, flaws: Collection[str]) -> Simulated:
    op, x, arguments = case.call.op, case.call.inputs["x"], case.call.arguments
    if op in ("argmax", "argmin"):
        is_met = not x.size and (arguments["axis"] or 0) < 0
        return NO_ARRAYS if is_met and "empty-negative-axis" in flaws else None
    k, (height, width) = int(arguments["k"]), x.shape[-2:]
    if op == "triu" and 1 - k > _LARGEST:
        return NO_ARRAYS if "first-row-wraps" in flaws else None
    sums = [width - k if op == "tril" else row + k for row in range(height)]
    kept = np.array([each > _LARGEST for each in sums], bool)[:, None]
    return exactly(np.where(kept, x, 0)) if kept.any() and "k-wraps" in flaws else None


RUNTIME = FlawModel(
    ["argmax", "argmin", "tril", "triu"],
    _runtime,
    {
        "empty-negative-axis": "a negative axis of an empty input is not reduced",
        "k-wraps": "a row is left as it is where its limit overflows",
        "first-row-wraps": "the first row to clear is 1 - k, which overflows",
    },
)
