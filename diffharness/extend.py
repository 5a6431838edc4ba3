"""The names that a third party's op or case family needs. docs/extending.md has the manual."""

from .bounds import Bounded, Copied, Pointers
from .errors import InvalidInput
from .precision import Precision
from .spec.case import Case
from .spec.matrix import Axis, Family
from .spec.op import INDEX, Hypothesis, Op, Reference, Result, Step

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
