"""What the judge finds: a verdict, and the arrays that it rests on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..bounds import Comparison, Expectation
from ..dtypes import Array
from ..records import Verdict
from . import pattern

#: The most legal values that a summary names.
_NAMED_VALUES = 4


@dataclass(frozen=True)
class Evidence:
    """One result array against its expectation."""

    name: str
    got: Array
    comparison: Comparison
    expectation: Expectation | None = None
    axes: Sequence[str] = ()

    @functools.cached_property
    def wrong(self) -> Array:
        return self.comparison.ratio > 1

    @functools.cached_property
    def scale(self) -> float:
        expected = self.comparison.expected.astype(np.float64, copy=False)
        return float(np.abs(expected[np.isfinite(expected)]).max(initial=0))

    @property
    def relative_error(self) -> float | None:
        """The largest error of a wrong, finite element, over the scale; None if there is none."""
        errors = self.comparison.error[self.wrong & np.isfinite(self.got)]
        if not errors.size:
            return None
        return float(errors.max()) / self.scale if self.scale else np.inf


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    detail: str = ""
    #: The class of a finding: the last part of its key.
    symptom: str | None = None
    cause: str | None = None
    #: One for each result array, once their number, shapes and dtypes are right.
    evidence: Sequence[Evidence] = ()
    #: A traceback, or the last that a crashed worker printed.
    log: str = ""
    #: The one of `variants` in which alone the call failed.
    variant: str | None = None
    #: Where a shape or a dtype is wrong, or an input was changed: each such symptom, the results
    #: as they came, and the finding on their values if those are wrong too.
    form: Sequence[str] = ()
    results: Sequence[Array] = ()
    values: Judgement | None = None
    #: How many more elements those results have than they should.
    surplus: int = 0
    #: The places of the known races that were let pass, so that the call could go on.
    harmless: Sequence[str] = ()

    @property
    def failed(self) -> list[Evidence]:
        """The results that have wrong elements, whatever the symptom."""
        return [each for each in (self.values or self).evidence if not each.comparison.ok]

    @property
    def worst(self) -> float | None:
        return max((each.comparison.worst for each in self.evidence), default=None)

    @property
    def relative_error(self) -> float | None:
        errors = (each.relative_error for each in self.failed)
        return max((error for error in errors if error is not None), default=None)

    @property
    def misfit(self) -> float:
        """The sum of the errors of the wrong, finite elements."""
        errors = (e.comparison.error[e.wrong & np.isfinite(e.got)] for e in self.failed)
        with np.errstate(over="ignore"):
            return float(sum(each.sum() for each in errors))


def sensitivity(evidence: Sequence[Evidence]) -> str:
    """What a pass could have seen, where its expectations tell that, and their warnings."""
    least = {e.name: e.comparison.resolution for e in evidence if e.comparison.resolution}
    seen = ", ".join(f"{error:.2g} in {name}" for name, error in least.items() if error < 1)
    blind = ", ".join(name for name, error in least.items() if error >= 1)
    parts = [
        *([f"would have seen a relative error of {seen}"] if seen else []),
        *([f"could not tell the scale of {blind}"] if blind else []),
    ]
    warnings = (f"Warning: {e.comparison.warning}" for e in evidence if e.comparison.warning)
    return ". ".join([", and ".join(parts) or "passed", *warnings]).removesuffix("passed")


def worst_index(evidence: Evidence) -> tuple[int, ...]:
    """The element furthest over its bound; among equals, the one with the largest error."""
    comparison = evidence.comparison
    error = np.where(comparison.ratio == comparison.worst, comparison.error, -1)
    return tuple(map(int, np.unravel_index(error.argmax(), error.shape)))


def summary(evidence: Evidence) -> str:
    comparison, index = evidence.comparison, worst_index(evidence)
    got, expected = evidence.got[index], comparison.expected[index]
    digits = next((n for n in range(6, 17) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 17)

    def text(value: float) -> str:
        is_whole = not comparison.parts and abs(value) <= 2**64 and value == int(value)
        return str(int(value)) if is_whole else f"{value:.{digits}g}"

    wanted = f"{text(expected)} within {comparison.bound[index]:.2g}"
    if not comparison.parts and evidence.expectation:
        ranges = evidence.expectation.claims(index)[0].ranges
        words = [" to ".join(dict.fromkeys(map(text, ends))) for ends in ranges[:_NAMED_VALUES]]
        wanted = " or ".join(words + ["another tie"] * (len(ranges) > _NAMED_VALUES))
    worst = (
        comparison.note
        or f"{evidence.name}{list(index) or ''} is {text(got.item())}, expected {wanted}"
    )
    return f"{worst}; {spread(evidence)}"


def spread(evidence: Evidence) -> str:
    wrong = evidence.wrong
    where = pattern.describe(wrong, evidence.axes)
    return f"{wrong.sum():,} of {wrong.size:,} elements are wrong{where and f', {where}'}"
