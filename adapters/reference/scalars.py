"""The scalar arguments of a call, which may be of Python's types or of NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def is_pair(size: Any) -> bool:
    """A size is one value for both axes, or one for each."""
    return isinstance(size, (tuple, list))


def sides_of(size: Any) -> Any:
    return size if is_pair(size) else (size, size)


def pair(size: Any) -> tuple[int, int]:
    down, across = sides_of(size)
    return int(down), int(across)
