"""A backend for the op: NumPy's `add.accumulate`."""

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
        return {"cpu": {"running_sum": Support(dtypes=["float32", "float64"], layouts=["plain"])}}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        return [running_sum(call.inputs["x"], call.arguments["reverse"])]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        return [running_sum(grad_outputs[0], not call.arguments["reverse"])]


def running_sum(x: Array, reverse: bool) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    return np.add.accumulate(x[:, order], axis=1)[:, order]
