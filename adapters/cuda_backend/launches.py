"""What the launches of both files of kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diffharness.dtypes import INTEGERS, Array

#: Takes a kernel's name, the number of its outputs, and its arguments.
Launch = Callable[..., None]

#: The C++ name of each dtype.
TYPES = {
    **{"float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double"},
    **{name: f"{name}_t" for name in INTEGERS},
}


def words(array: Array) -> Array:
    """Its bits, for a kernel that only copies."""
    return array.view(f"uint{8 * array.itemsize}")


def unwritten(shape: Sequence[int], dtype: Any) -> Array:
    """Every bit is set (NaN, or -1), so that an element which no kernel writes shows."""
    array = np.empty(shape, dtype)
    words(array).fill(1 if array.dtype == bool else 256**array.itemsize - 1)
    return array
