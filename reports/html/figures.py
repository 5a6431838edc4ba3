"""Numbers as text, in which they travel to the page, since JSON refuses NaN and infinity."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def exact(value: Any) -> str:
    """The fewest digits that name the value in its own dtype."""
    return str(int(value)) if isinstance(value, np.bool_) else str(value).removesuffix(".0")


def against(value: float, bound: float) -> str:
    """Down to a tenth of the bound, so that two values further apart than it never read alike."""
    if isinstance(value, int):
        return str(int(value))
    if not (math.isfinite(value) and value and 0 < bound < math.inf):
        return exact(value)
    digits = math.ceil(math.log10(abs(value)) - math.log10(bound)) + 2
    return exact(float(f"{value:.{min(17, max(6, digits))}g}"))


def ratio(value: float) -> str:
    """An error over its bound. Only 1 reads as 1."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next((text for text in texts if text != "1"), "1")
