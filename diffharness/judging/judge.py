"""From the outcome of a call to a verdict."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import dtypes, shapes, variants
from ..adapter import Call
from ..case import Case
from ..dtypes import Array
from ..errors import Unsupported
from ..expect import FINAL_ROUNDING, UNDERFLOW, Bounded, Comparison, Copied, Expectation
from ..op import INDEX, Lapse, Op, Reference, Result
from ..precision import Precision
from ..records import Verdict
from ..workers.executor import Crashed, Outcome, Raised, Returned

HALF_ARITHMETIC = "half-arithmetic"

#: Half arithmetic explains no error above this share of the result's scale.
HALF_ARITHMETIC_LIMIT = 0.1

#: A case that would pass a result this much of the right one is swamped by its bound.
SWAMPED_GAIN = 0.75

#: The symptom of a backward that would be right, had its forward picked other cells.
INCONSISTENT = "inconsistent"
INCONSISTENT_CAUSE = "the forward and the backward pick different cells where the rounding is close"

#: The most legal values that a summary names.
_NAMED_VALUES = 4


@dataclass(frozen=True)
class Evidence:
    """One result array against its expectation."""

    name: str
    got: Array
    comparison: Comparison
    expectation: Expectation | None = None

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

    @property
    def worst(self) -> float | None:
        return max((each.comparison.worst for each in self.evidence), default=None)

    @property
    def relative_error(self) -> float | None:
        errors = (each.relative_error for each in self.evidence)
        return max((error for error in errors if error is not None), default=None)

    @property
    def misfit(self) -> float:
        """The sum of the errors of the wrong, finite elements."""
        errors = (e.comparison.error[e.wrong & np.isfinite(e.got)] for e in self.evidence)
        with np.errstate(over="ignore"):
            return float(sum(each.sum() for each in errors))


class Judge:
    """Judges one case under one set of conventions, computing the reference once for all."""

    def __init__(
        self,
        op: Op,
        case: Case,
        conventions: Mapping[str, str],
        reference: Callable[[Call, Mapping[str, str]], Reference] | None = None,
    ) -> None:
        self._op, self._case = op, shapes.fitted(op, case, conventions)
        self._conventions = {**conventions, **case.call.conventions}
        self._make_reference = reference or op.reference
        self._expected: dict[str, Sequence[Expectation]] = {}
        self._blindness: dict[str, str] = {}

    def __call__(self, check: str, outcome: Outcome, forward: Outcome | None = None) -> Judgement:
        """`forward` is the outcome of the call that came before a backward one."""
        if isinstance(outcome, Crashed):
            return Judgement(Verdict.CRASH, outcome.message, outcome.cause, log=outcome.log)
        if isinstance(outcome, Raised) and outcome.exception == Unsupported.__name__:
            return Judgement(Verdict.UNSUPPORTED, outcome.message or "raised Unsupported")
        if check == "rejects":
            if isinstance(outcome, Raised):
                return Judgement(Verdict.PASS, f"raised {outcome.exception}")
            detail = f"returned a result for invalid input ({self._case.invalid})"
            return Judgement(Verdict.MISMATCH, detail, "accepted")
        if isinstance(outcome, Raised):
            detail = f"{outcome.exception}: {outcome.message}"
            return Judgement(Verdict.ERROR, detail, outcome.exception, log=outcome.traceback)

        if malformed := _malformed(outcome, self.results(check)):
            return malformed
        judgement = self.weigh(check, [dtypes.exact(result) for result in outcome.results])
        if check == "backward" and isinstance(forward, Returned):
            judgement = self._against_forward(judgement, forward) or judgement
        if judgement.verdict != Verdict.PASS:
            return judgement
        evidence = judgement.evidence
        for name, results in outcome.variants.items():
            if (other := self(check, Returned(results, ()))).symptom:
                detail = f"{variants.WHEN[name, check]}: {other.detail}"
                return replace(other, detail=detail, variant=name)
        if disagreement := self._against_figures(check, evidence):
            return disagreement
        if check not in self._blindness:
            self._blindness[check] = self._find_blindness(check)
        if reason := self._blindness[check]:
            return Judgement(Verdict.INCONCLUSIVE, reason, evidence=evidence)
        return judgement

    def results(self, check: str) -> Sequence[Result]:
        call = self._case.call
        if check == "forward":
            return shapes.outputs(self._op, call, self._conventions)
        return self._op.gradients(call)

    def weigh(self, check: str, arrays: Sequence[Array], lapses_up_to: float = 1) -> Judgement:
        """Judges the values alone, given in the right shapes and as `dtypes.exact` gives them.

        Lapses are costly to try. They are, if at most that share of the elements is wrong.
        """
        evidence = [
            Evidence(result.name, got, expectation.compare(got), expectation)
            for result, got, expectation in zip(
                self.results(check), arrays, self._expectations(check), strict=True
            )
        ]
        if all(each.comparison.ok for each in evidence):
            return Judgement(Verdict.PASS, evidence=evidence)
        share = max(each.wrong.mean() for each in evidence if each.wrong.size)
        return self._explain(check, evidence, share <= lapses_up_to)

    @functools.cached_property
    def _reference(self) -> Reference:
        return self._make_reference(self._case.call, self._conventions)

    @functools.cached_property
    def _lapses(self) -> list[Lapse]:
        return list(getattr(self._reference, "lapses", tuple)())

    def _expectations(self, check: str) -> Sequence[Expectation]:
        if check not in self._expected:
            self._expected[check] = self._expect(self._reference, check)
        return self._expected[check]

    def _expect(self, reference: Reference, check: str) -> Sequence[Expectation]:
        if check == "forward":
            return reference.forward()
        assert self._case.grad_outputs is not None
        return reference.backward(self._case.grad_outputs)

    def _explain(self, check: str, evidence: Sequence[Evidence], may_lapse: bool) -> Judgement:
        failed = [each for each in evidence if not each.comparison.ok]
        if all(each.comparison.undecided for each in failed):
            return Judgement(Verdict.INCONCLUSIVE, failed[0].comparison.undecided)
        detail = _summary(max(failed, key=lambda each: each.comparison.worst))
        wrong = np.concatenate([each.got[each.wrong] for each in failed])
        # No rounded edge makes a NaN, though it may copy one.
        is_plausible = not np.isnan(wrong).any() or not failed[0].comparison.parts
        for lapse in self._lapses if may_lapse and is_plausible else ():
            pairs = zip(self._expect(lapse.reference, check), evidence, strict=True)
            if all(expectation.compare(each.got).ok for expectation, each in pairs):
                return Judgement(Verdict.IMPRECISE, detail, lapse.symptom, lapse.cause, evidence)
        if not np.isfinite(wrong).all():
            symptom = "nan" if np.isnan(wrong).any() else "inf"
            return Judgement(Verdict.MISMATCH, detail, symptom, evidence=evidence)
        dtype = self._case.dtype
        if dtype in dtypes.HALVES and all(_within_half(each, dtype) for each in failed):
            cause = f"arithmetic in {dtype}, where float32 and one final rounding are expected"
            return Judgement(Verdict.IMPRECISE, detail, HALF_ARITHMETIC, cause, evidence)
        return Judgement(Verdict.MISMATCH, detail, "value", evidence=evidence)

    def _against_forward(self, judgement: Judgement, forward: Returned) -> Judgement | None:
        """Whichever cell a forward picks where it has a choice, its backward must follow."""
        is_legal = judgement.verdict == Verdict.PASS or (
            judgement.verdict == Verdict.IMPRECISE and judgement.symptom != HALF_ARITHMETIC
        )
        following = getattr(self._reference, "following", None)
        if not is_legal or not following or _malformed(forward, self.results("forward")):
            return None
        follower = following([dtypes.exact(result) for result in forward.results])
        if follower is self._reference:
            return None
        evidence = [
            Evidence(each.name, each.got, expectation.compare(each.got), expectation)
            for each, expectation in zip(
                judgement.evidence, self._expect(follower, "backward"), strict=True
            )
        ]
        for each in evidence:
            # A forward that is wrong itself says nothing of its choices.
            if not each.comparison.ok and self("forward", forward).verdict != Verdict.MISMATCH:
                detail = f"by the cells that the forward picked, {_summary(each)}"
                return Judgement(
                    Verdict.MISMATCH, detail, INCONSISTENT, INCONSISTENT_CAUSE, evidence
                )
        return None

    def _against_figures(self, check: str, evidence: Sequence[Evidence]) -> Judgement | None:
        """The result is right, so published figures must be near it, or another legal answer."""
        figures = self._case.figures
        for each, expectation in zip(evidence, self._expectations(check), strict=True):
            if figures is None or each.name not in figures.arrays:
                continue
            published = dtypes.exact(figures.arrays[each.name])
            legal = expectation.compare(published)
            if legal.ok or (legal.error <= legal.bound + figures.printed[check]).all():
                continue
            parts = {
                "printed digits": np.full(published.shape, figures.printed[check]),
                "arithmetic": 2 * each.comparison.bound,
            }
            stored = self._case.dtype if each.comparison.parts else "float64"
            direct: Expectation = Bounded(published, parts, Precision.of(stored))
            if published.dtype.kind != "f":
                direct = Copied([published], published.dtype.name)
            against = Evidence(each.name, each.got, direct.compare(each.got), direct)
            if not against.comparison.ok:
                cause = "the published figures: the reference agrees with the backend"
                return Judgement(Verdict.MISMATCH, _summary(against), "figures", cause, [against])
        return None

    def _find_blindness(self, check: str) -> str:
        """Why a pass would show nothing, if so."""
        expectations = [each for each in self._expectations(check) if not each.empty]
        if not expectations:
            return ""
        if all(each.admits(np.zeros(each.value.shape)) for each in expectations):
            return "zeros would pass"
        # A copy has no bound, though an infinity is any multiple of itself.
        if all(
            not isinstance(e, Copied) and e.admits(e.value * SWAMPED_GAIN) for e in expectations
        ):
            return "the bound swamps the values"
        return ""


def _malformed(outcome: Returned, results: Sequence[Result]) -> Judgement | None:
    if outcome.changed:
        detail = f"the call changed its input {outcome.changed[0]}"
        return Judgement(Verdict.MISMATCH, detail, "changed-input")
    if len(outcome.results) != len(results):
        names = " and ".join(result.name for result in results)
        detail = f"expected {len(results)} result(s), {names}; got {len(outcome.results)}"
        return Judgement(Verdict.MISMATCH, detail, "shape")
    for got, result in zip(outcome.results, results, strict=True):
        if got.shape != result.shape:
            detail = f"{result.name} has the shape {got.shape}, expected {result.shape}"
            return Judgement(Verdict.MISMATCH, detail, "shape")
        found = dtypes.name_of(got.dtype)
        if found not in (dtypes.INTEGERS if result.dtype == INDEX else [result.dtype]):
            wanted = "an integer type" if result.dtype == INDEX else result.dtype
            detail = f"{result.name} has the dtype {found}, expected {wanted}"
            return Judgement(Verdict.MISMATCH, detail, "dtype")
    return None


def _within_half(evidence: Evidence, dtype: str) -> bool:
    """Whether arithmetic in the half type could cause the errors.

    To first order a bound is proportional to the roundoff. Its largest element is taken, since
    coarser coordinates also reach cells that right ones do not.
    """
    precision, comparison = Precision.of(dtype), evidence.comparison
    if not comparison.parts:  # there is no arithmetic
        return False
    fixed = comparison.parts[FINAL_ROUNDING] + comparison.parts.get(UNDERFLOW, 0)
    coarser = 2.0 ** (precision.bits - precision.stored_bits)
    explained = (comparison.bound - fixed).max() * coarser + fixed.max()
    error = comparison.error[evidence.wrong].max()
    return bool(error <= explained and error < HALF_ARITHMETIC_LIMIT * evidence.scale)


def worst_index(evidence: Evidence) -> tuple[int, ...]:
    """The element furthest over its bound; among equals, the one with the largest error."""
    comparison = evidence.comparison
    error = np.where(comparison.ratio == comparison.worst, comparison.error, -1)
    return tuple(map(int, np.unravel_index(error.argmax(), error.shape)))


def _summary(evidence: Evidence) -> str:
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
    return f"{worst}; {evidence.wrong.sum():,} of {evidence.wrong.size:,} elements are wrong"
