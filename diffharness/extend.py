"""The names that a third party's op or case family needs. docs/extending.md has the manual."""

from .case import Case
from .errors import InvalidInput
from .expect import Bounded, Copied, Pointers
from .matrix import Axis, Family
from .op import INDEX, Hypothesis, Op, Reference, Result, Step
from .precision import Precision

__all__ = [
    "INDEX",
    "Axis",
    "Bounded",
    "Case",
    "Copied",
    "Family",
    "Hypothesis",
    "InvalidInput",
    "Op",
    "Pointers",
    "Precision",
    "Reference",
    "Result",
    "Step",
]
