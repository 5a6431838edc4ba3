"""The names that a third party's op or case family needs. docs/extending.md has the manual."""

from .case import Case
from .errors import InvalidInput
from .expect import Bounded
from .matrix import Axis, Family
from .op import Hypothesis, Op, Reference, Result, Step
from .precision import Precision

__all__ = [
    "Axis",
    "Bounded",
    "Case",
    "Family",
    "Hypothesis",
    "InvalidInput",
    "Op",
    "Precision",
    "Reference",
    "Result",
    "Step",
]
