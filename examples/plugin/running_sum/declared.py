"""The short way to add an op: its reference and the shapes of its inputs.

op.py and cases.py show the long way, for an op that needs bounds or conventions of its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import diffharness


@diffharness.op(framework="numpy", inputs={"x": "rows n"})
def running_mean(x: Any) -> Any:
    return np.cumsum(x, 1) / np.arange(1, x.shape[1] + 1, dtype=np.float32)
