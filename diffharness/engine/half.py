"""Judging a function that is meant to compute in its half type.

The op's reference derives its bounds from that type's roundoff. Those are wide, so the result is
also held against a constant factor, which roundings do not give.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Sequence

import numpy as np

from .. import dtypes
from ..bounds import Comparison, Expectation
from ..bounds.oracle import SWAMPED_GAIN
from ..dtypes import Array
from ..precision import Precision, Unbounded, half_arithmetic
from ..records import Verdict
from ..spec.case import Case
from ..spec.op import Reference
from ..workers.executor import Outcome, Returned
from .evidence import Evidence, Judgement, summary
from .judge import INCONSISTENT, Judge

HALF_ARITHMETIC = "half-arithmetic"

FACTOR = "factor"
FACTOR_CAUSE = "the result is off by a constant factor, which half arithmetic does not explain"

#: The roundings that all elements can share: a count and its reciprocal, along each of two axes.
#: Any other depends on the element's own terms, and so scatters.
_SHARED_ROUNDINGS = 4

#: A factor is shown if it is so many times the scatter that it leaves, over so many different
#: values. Independent errors line up that well less than once in 10**8 times: Student's t is 11.6.
_OVER_SCATTER = 3
_LEAST_VALUES = 16


def in_half(case: Case, allow: Collection[str]) -> bool:
    return HALF_ARITHMETIC in allow and case.dtype in dtypes.HALVES


class HalfJudge(Judge):
    @functools.cached_property
    def _strict(self) -> Judge:
        return Judge(self._op, self._case, self._conventions)

    @functools.cached_property
    def _reference(self) -> Reference:
        """An oracle is asked for before anything is weighed, and fixes its arithmetic then."""
        with half_arithmetic() if self._case.op else contextlib.nullcontext():
            return self._make_reference(self._case.call, self._conventions)

    def values(self, check: str, outcome: Returned, forward: Outcome | None) -> Judgement:
        strict = self._strict.values(check, outcome, forward)
        if strict.symptom not in ("value", "inf", INCONSISTENT):
            return strict
        return super().values(check, outcome, forward)

    def compare_values(
        self, check: str, arrays: Sequence[Array], imprecisions_up_to: float = 1
    ) -> Judgement:
        try:
            with half_arithmetic():
                judgement = super().compare_values(check, arrays, imprecisions_up_to)
        except Unbounded as error:
            judgement = self._strict.compare_values(check, arrays, 0)
            if judgement.symptom == "value" and not self._is_too_large(check, arrays):
                judgement = Judgement(Verdict.INCONCLUSIVE, str(error), evidence=judgement.evidence)
        if judgement.failed:
            # Errors that swamp a step can narrow the bounds after it, as a variance that is far too
            # large does. A result that is right without half arithmetic is right with it.
            strict = self._strict.compare_values(check, arrays, 0).evidence
            pairs = zip(judgement.evidence, strict, strict=False)
            best = [own if own.comparison.ok else other for own, other in pairs]
            if best and all(each.comparison.ok for each in best):
                judgement = Judgement(Verdict.PASS, evidence=best)
        for each in judgement.evidence if judgement.symptom is None else ():
            if scaled := self._scaled(each, each.got):
                evidence = [scaled if other is each else other for other in judgement.evidence]
                return Judgement(Verdict.MISMATCH, summary(scaled), FACTOR, FACTOR_CAUSE, evidence)
        return judgement

    def _is_too_large(self, check: str, arrays: Sequence[Array]) -> bool:
        """Whichever cells are read, no mean is above the largest, and no cell gets more than all
        of the gradient. Rounding can at most double what an addition adds."""
        if check == "forward":
            cells = np.abs(dtypes.widen(next(iter(self._case.call.inputs.values()))))
            most = cells[np.isfinite(cells)].max(initial=0)
        else:
            most = sum(np.abs(dtypes.widen(grad)).sum() for grad in self._case.grad_outputs or ())
        return any((np.abs(got[np.isfinite(got)]) > 2 * most).any() for got in arrays)

    def _expect(self, reference: Reference, check: str) -> Sequence[Expectation]:
        with half_arithmetic():
            return super()._expect(reference, check)

    def _why_blind(self, check: str, evidence: Sequence[Evidence]) -> str:
        sees_a_factor = any(self._scaled(each, each.got * SWAMPED_GAIN) for each in evidence)
        if sees_a_factor or not super()._why_blind(check, evidence):
            return ""
        return f"the bound of {self._case.dtype} arithmetic swamps the values"

    def _scaled(self, evidence: Evidence, got: Array) -> Evidence | None:
        """The evidence, if `got` is the right result times a factor."""
        right = evidence.comparison.expected
        usable = np.isfinite(right) & np.isfinite(got) & (right != 0)
        expected, found = right[usable].astype(np.float64), got[usable]
        if not evidence.comparison.parts or not _is_varied(expected):
            return None
        factor = float(expected @ found / (expected @ expected))
        # What lands where nothing is due was moved, not scaled.
        astray = np.linalg.norm(got[(right == 0) & np.isfinite(got)])
        scatter = np.hypot(np.linalg.norm(found - factor * expected), astray) / np.linalg.norm(
            expected
        )
        shared = _SHARED_ROUNDINGS * 2.0 ** -Precision.of(self._case.dtype).stored_bits
        limit = max(shared, _OVER_SCATTER * float(scatter))
        if abs(factor - 1) <= limit:
            return None
        size = np.where(usable, np.abs(right), 0)
        comparison = Comparison(
            right,
            error=np.abs(np.subtract(got, right, out=np.zeros(got.shape), where=usable)),
            ratio=usable * abs(factor - 1) / limit,
            parts={"a factor that rounding could give": limit * size},
            note=f"{evidence.name} is {factor:.3g} times the right result",
        )
        return Evidence(evidence.name, got, comparison, axes=evidence.axes)


def _is_varied(values: Array) -> bool:
    """Sums of like values round alike, and a few large ones would decide the fit alone."""
    if values.size < _LEAST_VALUES or values.std() < abs(values.mean()):
        return False
    squares = np.unique(np.abs(values)) ** 2
    return bool(squares.sum() ** 2 >= _LEAST_VALUES * (squares**2).sum())
