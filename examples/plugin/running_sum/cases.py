"""The op's cases. A family may just as well add cases to a built-in op."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from diffharness import Call
from diffharness.extend import Axis, Case, Family

_AXES = [
    Axis("dtype", ["float32", "float64"]),
    Axis("length", ["5", "1", "1000"], shown=True),
    Axis("reverse", ["false", "true"]),
]


def families(op: str, tier: str) -> list[Family]:
    if op != "running_sum":
        return []
    return [Family(op, "rows", _AXES, _make, interactions=[["dtype", "length", "reverse"]])]


def _make(row: Mapping[str, str], rng: np.random.Generator) -> Case:
    x, grad_y = (rng.standard_normal((3, int(row["length"]))).astype(row["dtype"]) for _ in "xy")
    call = Call("running_sum", {"x": x}, {"reverse": row["reverse"] == "true"}, "plain")
    return Case("", call, row["dtype"], [grad_y])
