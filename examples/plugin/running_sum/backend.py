"""A backend for both ops: NumPy's `add.accumulate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffharness import Call, Support

Array = NDArray[Any]


class Accumulate:
    def versions(self) -> Mapping[str, str]:
        return {"numpy": np.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        summing = Support(dtypes=["float32", "float64"], layouts=["plain"])
        return {
            "cpu": {"running_sum": summing, "running_mean": Support(["float32"], backward=False)}
        }

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        x = call.inputs["x"]
        if call.op == "running_mean":
            return [running_sum(x, False) / np.arange(1, x.shape[1] + 1, dtype=x.dtype)]
        return [running_sum(x, call.arguments["reverse"])]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        return [running_sum(grad_outputs[0], not call.arguments["reverse"])]


def running_sum(x: Array, reverse: bool) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    return np.add.accumulate(x[:, order], axis=1)[:, order]
