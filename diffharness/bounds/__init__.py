"""Expectations: what the reference says about one array, in a form that can judge it.

A value and a bound is the plain kind (`Bounded`). It is not always enough: it would accept any sum
over tied cells (`TiedSums`). What is only selected has no bound (`Copied`, `Pointers`).

The `oracle` makes these for any function. It takes the function's `programs` through a `simulation`
of their `rounding` in some `arithmetic`, and gives a `simulated` expectation for each result, with
its `sums` and its other legal `choices`. `differences` check a gradient.
"""

from .base import Claim, Comparison, Expectation
from .bounded import DIFFERENCES, FINAL_ROUNDING, UNDERFLOW, Bounded
from .exact import Copied, Pointers
from .ties import TiedSums, connected

__all__ = [
    "DIFFERENCES",
    "FINAL_ROUNDING",
    "UNDERFLOW",
    "Bounded",
    "Claim",
    "Comparison",
    "Copied",
    "Expectation",
    "Pointers",
    "TiedSums",
    "connected",
]
