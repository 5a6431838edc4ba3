"""Finds the hypothesis that explains a finding. Most fall at the first case."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .. import dtypes
from ..engine.evidence import Judgement
from ..errors import InvalidInput
from ..precision import Precision
from ..records import Record, Verdict
from ..spec.case import Case, arrays_of
from ..spec.op import Hypothesis
from . import hypotheses
from .rerunner import Observed, Rerunner

#: A factor is fitted to the worst of so many failing cases.
_SURVEYED = 40


#: How many passes are tried before the failures of another family.
_EARLY = 6


class ByHypothesis:
    def __init__(self, rerunner: Rerunner) -> None:
        self._rerunner = rerunner
        #: What was named for another finding needs no proof of its own in values that say little.
        self._named: list[Hypothesis] = []

    def find(self, failing: Sequence[Record], passing: Sequence[Record]) -> Hypothesis | None:
        first = max(failing[:_SURVEYED], key=lambda record: record.worst or 0)
        seen, op = self._rerunner.see(first), self._rerunner.op
        judgement = self._rerunner.judge(seen, first.check)
        evidence = judgement.evidence if judgement else ()
        conventions = self._rerunner.conventions
        candidates = hypotheses.candidates(op, seen.case, first.check, conventions, evidence)
        if first.symptom == "value" and len(failing) > len(passing):
            candidates = itertools.chain(candidates, hypotheses.loosest(seen.case))
        if first.verdict == Verdict.IMPRECISE:
            # The judge has an exact account. Only a fault named beside it can be a better one.
            candidates = iter(())
        for hypothesis in itertools.chain(list(self._named), candidates):
            if self._explains(hypothesis, failing, passing):
                if hypothesis not in self._named and hypothesis.name != "precision":
                    self._named.append(hypothesis)
                return hypothesis
        return None

    def _explains(
        self, hypothesis: Hypothesis, failing: Sequence[Record], passing: Sequence[Record]
    ) -> bool:
        predicted = False
        # A failure of the large cases alone is slow to judge, so a few small passes go before it.
        is_large = bool(passing) and failing[0].axes.get("family") != passing[0].axes.get("family")
        early = list(itertools.islice(_spread(passing), _EARLY if is_large else 0))
        for record in itertools.chain(early, _spread(failing), _spread(passing)):
            seen = self._rerunner.see(record)
            try:
                if (case := hypothesis.rewrite(seen.case)) is None:
                    continue
                if _changes_nothing(hypothesis, seen, case, record.check):
                    if record.finding:
                        return False
                    continue
                judgement = self._rerunner.judge(
                    Observed(case, seen.results), record.check, hypothesis
                )
            except InvalidInput:
                return False
            if judgement is None or not self._agrees(hypothesis, judgement, record):
                return False
            predicted |= record.finding is not None
        return predicted or hypothesis in self._named

    def _agrees(self, hypothesis: Hypothesis, judgement: Judgement, record: Record) -> bool:
        is_named = hypothesis in self._named
        if judgement.verdict == Verdict.IMPRECISE and judgement.symptom != record.symptom:
            return True
        for each in (evidence.comparison for evidence in judgement.evidence):
            near = (each.ratio <= hypothesis.slack) | (is_named & np.isnan(each.expected))
            # A copied value has no bound, but such a fault rounds it.
            if hypothesis.slack > 1 and record.dtype in dtypes.FLOATS:
                rounding = Precision.of(record.dtype).half_ulp(np.abs(each.expected))
                near |= each.error <= hypothesis.slack * rounding
            if not near.all():
                return False
        return True


def _changes_nothing(hypothesis: Hypothesis, seen: Observed, case: Case, check: str) -> bool:
    """Then the case's own verdict is the hypothesis's."""
    old, new = seen.case, case
    before, after = old.call.arguments, new.call.arguments
    return (
        not hypothesis.conventions
        and hypothesis.reference is None
        and hypothesis.slack == 1
        and (old.call.op, old.dtype) == (new.call.op, new.dtype)
        and before.keys() == after.keys()
        # Not by ==, which broadcasts a NumPy scalar over a pair and rounds a float to its type.
        and all(np.array_equal(before[name], after[name]) for name in before)
        and all(hypothesis.restore(got, check) is got for got in seen.results or ())
        and all(
            one.dtype == other.dtype and np.array_equal(one, other)
            for one, other in zip(arrays_of(old), arrays_of(new), strict=True)
        )
    )


def _spread(records: Sequence[Record]) -> Iterator[Record]:
    """All of them, in an order that reaches unlike cases early."""
    stride = 16
    return (record for start in range(stride) for record in records[start::stride])
