"""What was seen of each result, and the verdict that it adds up to."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..dtypes import Array
from ..engine.evidence import Evidence, Judgement, worst_index
from ..engine.judge import SWAMPED_GAIN
from ..records import Verdict
from ..workers.executor import Raised


@dataclass(frozen=True)
class Sighting:
    """One test of one result."""

    evidence: Evidence
    #: The smallest error of scale that the test shows: 0 if it is exact, infinite if blind.
    resolution: float = math.inf
    #: For a test along a direction: the number of its input, if any, and the direction.
    direction: tuple[int | None, Array] | None = None
    #: The symptom and cause that make a failure `imprecise` and not a `mismatch`.
    excuse: tuple[str, str] | None = None
    #: What a failure points to.
    cause: str | None = None


@dataclass(frozen=True)
class Ruling:
    judgement: Judgement
    #: The largest error over its bound in any test, shown or not.
    worst: float | None = None
    #: Whether the fault is the reference's.
    against_reference: bool = False
    #: The failed directions, by the number of their input.
    directions: Mapping[int, Array] = field(default_factory=dict)


def mismatch(detail: str, symptom: str, cause: str | None = None) -> Ruling:
    return Ruling(Judgement(Verdict.MISMATCH, detail, symptom, cause))


def malformed(
    results: Sequence[Array], templates: Sequence[Array], names: Sequence[str]
) -> Ruling | None:
    """Refuses results that differ from the templates in number, shape or dtype."""
    if len(results) != len(templates):
        return mismatch(f"expected {', '.join(names)}; got {len(results)} result(s)", "shape")
    for name, got, like in zip(names, results, templates, strict=True):
        if got.shape != like.shape:
            return mismatch(f"{name} has the shape {got.shape}, expected {like.shape}", "shape")
        if got.dtype != like.dtype:
            return mismatch(f"{name} has the dtype {got.dtype}, expected {like.dtype}", "dtype")
    return None


def error(outcome: Raised) -> Ruling:
    if outcome.exception == "Unsupported":
        return Ruling(Judgement(Verdict.UNSUPPORTED, outcome.message or "raised Unsupported"))
    detail = f"{outcome.exception}: {outcome.message}"
    return Ruling(Judgement(Verdict.ERROR, detail, outcome.exception, log=outcome.traceback))


class ReferenceFault(Exception):
    """The reference cannot judge this call."""

    def __init__(self, symptom: str, detail: str, remedy: str, log: str = "") -> None:
        super().__init__(detail)
        verdict = Verdict.MISMATCH if symptom == "shape" else Verdict.ERROR
        detail, cause = f"the reference {detail}", f"the reference is at fault. {remedy}"
        if symptom == "shape":  # nothing tells which of two shapes is meant
            cause = f"either the reference is at fault or the function under test is. {remedy}"
        judgement = Judgement(verdict, detail, f"reference-{symptom}", cause, log=log)
        self.ruling = Ruling(judgement, against_reference=True)

    @staticmethod
    def raising(outcome: Raised) -> ReferenceFault:
        detail = f"raised {outcome.exception}: {outcome.message}"
        remedy = "It was tried in float64, in float32 and on the inputs as they are."
        return ReferenceFault("raised", detail, remedy, outcome.traceback)

    @staticmethod
    def refuse_nan(name: str, unexplained: Array) -> None:
        if unexplained.any():
            detail = (
                f"gives NaN in {unexplained.sum():,} of {unexplained.size:,} elements of {name}, "
                f"first at {np.argwhere(unexplained)[0].tolist()}, where the function does not"
            )
            raise ReferenceFault("nan", detail, "Look for an overflow or a 0/0 in it.")


def rule(sightings: Mapping[str, Sequence[Sighting]], remark: str = "") -> Ruling:
    """The verdict on all the results of one call, from the tests of each."""
    every = [each for tests in sightings.values() for each in tests]
    worst = max((each.evidence.comparison.worst for each in every), default=None)
    if failed := [each for each in every if not each.evidence.comparison.ok]:
        return _failure([each for each in failed if not each.excuse] or failed, worst)
    evidence = [each.evidence for each in every]
    finest = {
        name: min((each.resolution for each in tests), default=math.inf)
        for name, tests in sightings.items()
    }
    blind = [name for name, resolution in finest.items() if resolution >= 1 - SWAMPED_GAIN]
    seen = [resolution for name, resolution in finest.items() if name not in blind]
    if blind and not seen:
        reason = "zeros would pass" if min(finest.values()) >= 1 else "the bound swamps the values"
        return Ruling(Judgement(Verdict.INCONCLUSIVE, reason + remark, evidence=evidence), worst)
    resolution = max(seen, default=0.0)
    detail = f"would have seen a relative error of {resolution:.2g}" if resolution else "is exact"
    detail += f", but nothing in {', '.join(blind)}" if blind else ""
    return Ruling(Judgement(Verdict.PASS, detail + remark, evidence=evidence), worst)


def _failure(failed: Sequence[Sighting], worst: float | None) -> Ruling:
    """Shows one test of each result: of its elements if that failed, and else the worst."""
    ranked = sorted(failed, key=lambda s: (s.direction is not None, -s.evidence.comparison.worst))
    shown: dict[str, Sighting] = {}
    for each in ranked:
        shown.setdefault(each.evidence.name, each)
    first, evidence = ranked[0], [each.evidence for each in shown.values()]
    wrong = np.concatenate([each.got[each.wrong] for each in evidence])
    verdict, cause = Verdict.MISMATCH, next((each.cause for each in ranked if each.cause), None)
    symptom = "nan" if np.isnan(wrong).any() else "inf" if np.isinf(wrong).any() else "value"
    if first.excuse:
        verdict, (symptom, cause) = Verdict.IMPRECISE, first.excuse
    pairs = (each.direction for each in shown.values() if each.direction)
    directions = {number: direction for number, direction in pairs if number is not None}
    judgement = Judgement(verdict, _summary(first), symptom, cause, evidence)
    return Ruling(judgement, worst, directions=directions)


def _summary(sighting: Sighting) -> str:
    evidence = sighting.evidence
    comparison, index = evidence.comparison, worst_index(evidence)
    got, expected = evidence.got[index], comparison.expected[index]
    digits = next((n for n in range(6, 17) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 17)
    values = f"is {got:.{digits}g}, expected {expected:.{digits}g}"
    values += f" within {comparison.bound[index]:.2g}"
    if sighting.direction is not None:
        return f"{comparison.note} {values}"
    count = f"{evidence.wrong.sum():,} of {evidence.wrong.size:,} elements are wrong"
    return f"{evidence.name}{list(index)} {values}; {count}"
