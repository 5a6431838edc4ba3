"""Diagnosis: a cause is named only if it explains every failing case of a finding, and
contradicts no case that passed.

Some symptoms name their cause. Wrong values are put to the hypotheses, then to the models of known
divergences, and last to the judge's own account.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from .. import dtypes, variants
from ..engine import half
from ..engine.backend import Backend
from ..engine.judge import INCONSISTENT, INCONSISTENT_CAUSE
from ..engine.loop import Judged
from ..records import Record, Verdict
from ..spec.case import Case
from ..spec.form import Form
from ..spec.op import Op
from . import by_model, by_precision, by_steps
from .by_hypothesis import ByHypothesis
from .diagnosis import Diagnosis
from .rerunner import OutOfTime, Rerunner

#: Symptoms that say what is wrong by themselves.
_WITHOUT_VALUES = ("changed-input", "dtype", "accepted", "figures")

_UNSTEADY = Diagnosis(
    "state",
    "the result depends on earlier calls or on chance: look for a buffer that is not cleared, "
    "a stale cache, unwritten memory or a race",
)
_OUTLIVED = Diagnosis(
    "shared-state",
    "calls share their state: a later one overwrites the result, or what the backward needs",
)
_ADJOINT = Diagnosis(
    "adjoint", "the backward is not the adjoint of its own forward, which is right on these inputs"
)
_MISSING = Diagnosis(
    "missing-backward",
    "the backward is missing or broken: the forward call returns, and every backward call raises",
    "give it one, or check the forward alone with backward=False",
)

#: The faults of a kernel that are their own causes. The message has the place.
_KERNEL_FAULTS = {
    "out-of-bounds": "a kernel reads or writes outside its memory",
    "race": "a data race: two threads use one address, with nothing to order them",
    "barrier": "not all of a kernel's threads reach a barrier",
    "misaligned": "a kernel makes a misaligned access",
    "uninitialised": "a kernel uses memory that was never written",
}


class Diagnoser:
    """For one op on one backend and device."""

    def __init__(
        self, op: Op, backend: Backend, device: str, build: Callable[[str], Case], seconds: float
    ) -> None:
        self._rerunner = Rerunner(op, backend, device, build, seconds)
        self._hypotheses = ByHypothesis(self._rerunner)
        #: The checks with wrong values in a wider dtype, whose fault a half type may only share.
        self._wrong_when_wide: set[str] = set()

    def remember(self, judged: Judged) -> None:
        self._rerunner.remember(judged)

    def run(self, records: Iterable[Record], unsteady: Collection[str]) -> dict[str, Diagnosis]:
        """The cause of each finding that is not known, where one can be named."""
        failing: dict[str, list[Record]] = defaultdict(list)
        cells: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in records:
            cells[record.dtype, record.check].append(record)
            if record.finding and not record.known:
                failing[record.finding].append(record)
        self._wrong_when_wide = {
            first.check
            for first, *_ in failing.values()
            if first.symptom == "value" and first.dtype not in dtypes.HALVES
        }
        diagnoses = dict.fromkeys(failing.keys() & unsteady, _UNSTEADY)
        unsteady = (
            () if isinstance(self._rerunner.op, Form) else unsteady
        )  # whose own cause says who
        for key in sorted(failing.keys() - unsteady, key=lambda key: _clearest(failing[key][0])):
            first = failing[key][0]
            try:
                if diagnosis := self._diagnose(failing[key], cells[first.dtype, first.check]):
                    diagnoses[key] = diagnosis
            except OutOfTime:
                break
        return diagnoses

    def _by_steps(self, failing: Sequence[Record]) -> Diagnosis | None:
        """An experiment is costly, so one generated case stands for its family."""
        some = {record.axes.get("family"): record for record in reversed(failing)}
        first, *others = failing if "own" in some else reversed(some.values())
        with np.errstate(all="ignore"):
            found = [by_steps.find(self._rerunner, first)]
            for record in others if found[0] else ():
                found.append(by_steps.find(self._rerunner, record))
        # Lost precision has kinds, which not every case tells apart.
        named = sorted(filter(None, found), key=lambda each: ":" not in each.name)
        if len(named) == len(found) and len({each.name.split(":")[0] for each in named}) == 1:
            return named[0]
        return self._by_imprecision(first, []) if first.verdict == Verdict.IMPRECISE else None

    def _diagnose(self, failing: Sequence[Record], cell: Sequence[Record]) -> Diagnosis | None:
        first = failing[0]
        passing = [record for record in cell if record.verdict == Verdict.PASS]
        if first.verdict == Verdict.CRASH and first.symptom in _KERNEL_FAULTS:
            return Diagnosis(f"fault:{first.symptom}", _KERNEL_FAULTS[first.symptom])
        when = variants.WHEN.get((variants.INTERLEAVED, first.check))
        if when and all(f"{when}: " in record.detail for record in failing):
            return _OUTLIVED
        if isinstance(self._rerunner.op, Form) and first.verdict != Verdict.CRASH:
            if first.verdict != Verdict.ERROR or passing:
                return self._by_steps(failing)
        if first.verdict == Verdict.ERROR:
            returned = any(r.verdict in (Verdict.PASS, Verdict.MISMATCH) for r in cell)
            is_missing = first.check == "backward" and not returned
            return _MISSING if is_missing and self._forward_is_right(first) else None
        if first.symptom == INCONSISTENT:
            return Diagnosis("adjoint:choice", INCONSISTENT_CAUSE)
        if first.symptom == half.FACTOR:
            return Diagnosis("factor", half.FACTOR_CAUSE)
        if first.verdict == Verdict.CRASH or first.symptom in _WITHOUT_VALUES:
            return None
        with np.errstate(all="ignore"):
            diagnosis = self._by_values(failing, passing)
            if diagnosis is None and first.verdict == Verdict.IMPRECISE:
                return self._by_imprecision(first, cell)
            is_backward = first.check == "backward" and first.verdict == Verdict.MISMATCH
            if not is_backward or not all(map(self._forward_is_right, failing)):
                return diagnosis
        if diagnosis is None:
            return _ADJOINT
        if diagnosis.name in ("zeros", "strides", "precision") or diagnosis.name.startswith("like"):
            return diagnosis
        cause = (
            f"the backward is not the adjoint of its own forward. In it alone, {diagnosis.cause}"
        )
        return Diagnosis(f"adjoint:{diagnosis.name}", cause)

    def _by_values(self, failing: Sequence[Record], passing: Sequence[Record]) -> Diagnosis | None:
        if hypothesis := self._hypotheses.find(failing, passing):
            return Diagnosis(hypothesis.name, hypothesis.cause, hypothesis.remedy)
        is_alone = failing[0].check not in self._wrong_when_wide
        in_half = is_alone and by_precision.is_half_arithmetic(self._rerunner, failing)
        remedy = f'if that is meant, say allow="{half.HALF_ARITHMETIC}"' if in_half else ""
        if entry := by_model.find(self._rerunner, failing, passing):
            is_own = entry.backend == self._rerunner.backend.adapter
            whose = "" if is_own else f"as in {entry.backend}, "
            return Diagnosis(f"like:{entry.name}", whose + entry.cause, remedy)
        if in_half:
            cause = (
                f"half arithmetic: the errors are those of computing in {failing[0].dtype}, "
                "where float32 and one final rounding are expected"
            )
            return Diagnosis("precision", cause, remedy)
        return None

    def _by_imprecision(self, first: Record, cell: Sequence[Record]) -> Diagnosis | None:
        """The judge's own explanation, unless a fault beside it may have caused the same values."""
        if any(record.fails(strict=False) for record in cell):
            return None
        judgement = self._rerunner.judge(self._rerunner.see(first), first.check)
        if judgement is None or judgement.cause is None:
            return None
        return Diagnosis(f"imprecise:{first.symptom}", judgement.cause)

    def _forward_is_right(self, record: Record) -> bool:
        seen = self._rerunner.see(replace(record, check="forward"))
        judgement = self._rerunner.judge(seen, "forward")
        return judgement is not None and judgement.verdict == Verdict.PASS


def _clearest(record: Record) -> tuple[bool, bool, bool, str | None]:
    """A wrong shape says the most, then plain wrong values in a wide dtype, so they go first."""
    return (
        record.symptom != "shape",
        record.symptom != "value",
        record.dtype in dtypes.HALVES,
        record.finding,
    )
