"""Expectations: what the reference says about one array, in a form that can judge it.

A value and a bound is the plain kind (`Bounded`). It is not always enough: an interval would
accept a value between two legal answers (`AnyOf`, `Choices`) and any sum over tied cells
(`TiedSums`). What is only selected has no bound (`Copied`, `Pointers`).
"""

from .alternatives import AnyOf, Choices
from .base import Claim, Comparison, Expectation
from .bounded import FINAL_ROUNDING, UNDERFLOW, Bounded
from .exact import Copied, Pointers
from .ties import TiedSums, connected

__all__ = [
    "FINAL_ROUNDING",
    "UNDERFLOW",
    "AnyOf",
    "Bounded",
    "Choices",
    "Claim",
    "Comparison",
    "Copied",
    "Expectation",
    "Pointers",
    "TiedSums",
    "connected",
]
