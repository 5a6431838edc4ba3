"""From the outcome of a call to a verdict."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import dtypes, variants
from ..adapter import Call
from ..bounds import Bounded, Copied, Expectation
from ..bounds.oracle import SWAMPED_GAIN
from ..bounds.summation import largest
from ..dtypes import Array
from ..errors import Unsupported
from ..precision import Precision
from ..records import Verdict
from ..spec import shapes
from ..spec.case import Case
from ..spec.op import INDEX, Imprecision, Op, Reference, Result
from ..workers.executor import Crashed, Outcome, Raised, Returned
from .evidence import Evidence, Judgement, sensitivity, summary

#: The symptom of a backward that would be right, had its forward picked other cells.
INCONSISTENT = "inconsistent"
INCONSISTENT_CAUSE = "the forward and the backward pick different cells where the rounding is close"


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
        judgement = self._verdict(check, outcome, forward)
        if judgement.verdict in (Verdict.MISMATCH, Verdict.ERROR) and hasattr(self._op, "excuse"):
            if reason := self._op.excuse(self._case, check, outcome):
                return Judgement(Verdict.INCONCLUSIVE, reason)
        return judgement

    def _verdict(self, check: str, outcome: Outcome, forward: Outcome | None) -> Judgement:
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
            when = variants.WHEN[variants.INTERLEAVED, check]
            variant = variants.INTERLEAVED if outcome.message.startswith(when) else None
            return Judgement(
                Verdict.ERROR, detail, outcome.exception, log=outcome.traceback, variant=variant
            )

        if not (form := _form(outcome, self.results(check))):
            return self.values(check, outcome, forward)
        # A known divergence of the form must not hide wrong values.
        values = self.values(check, outcome, forward)
        is_wrong = values.verdict == Verdict.MISMATCH
        return Judgement(
            Verdict.MISMATCH,
            "; ".join([*form.values(), *([values.detail] if is_wrong else [])]),
            next(iter(form)),
            form=list(form),
            results=[dtypes.exact(result) for result in outcome.results],
            values=values if is_wrong else None,
            surplus=sum(got.size for got in outcome.results)
            - sum(math.prod(result.shape) for result in self.results(check)),
        )

    def values(self, check: str, outcome: Returned, forward: Outcome | None) -> Judgement:
        """Judges the values alone, of the call and of its variants."""
        outputs = outcome if check == "forward" else forward
        if self._case.op and isinstance(outputs, Returned) and hasattr(self._reference, "follow"):
            if self._reference.follow(outputs.results):
                self._expected.clear()
        judgement = self.compare_values(check, self._arrays(check, outcome.results))
        if check == "backward" and isinstance(forward, Returned):
            judgement = self._against_forward(judgement, forward) or judgement
        if judgement.verdict != Verdict.PASS:
            return judgement
        evidence = judgement.evidence
        for name, results in outcome.variants.items():
            variant, wanted = Returned(results, ()), self.results(check)
            is_alike = _form(variant, wanted).keys() <= _form(outcome, wanted).keys()
            other = self.values(check, variant, None) if is_alike else self(check, variant)
            if other.symptom:
                detail = f"{variants.when(name, check)}: {other.detail}"
                return replace(other, detail=detail, variant=name)
        if disagreement := self._against_figures(check, evidence):
            return disagreement
        if reason := outcome.doubt or self._why_blind(check, evidence):
            return Judgement(Verdict.INCONCLUSIVE, reason, evidence=evidence)
        return replace(judgement, detail=sensitivity(evidence))

    def results(self, check: str) -> Sequence[Result]:
        call = self._case.call
        if check == "forward":
            return shapes.outputs(self._op, call, self._conventions)
        return self._op.gradients(call)

    def compare_values(
        self, check: str, arrays: Sequence[Array], imprecisions_up_to: float = 1
    ) -> Judgement:
        """Judges the values alone, given in the right shapes and as `dtypes.exact` gives them.

        Imprecisions are costly to try. They are, if at most that share of the elements is wrong.
        """
        evidence = [
            Evidence(result.name, got, expectation.compare(got), expectation, result.axes)
            for result, got, expectation in zip(
                self.results(check), arrays, self._expectations(check), strict=True
            )
        ]
        if all(each.comparison.ok for each in evidence):
            return Judgement(Verdict.PASS, evidence=evidence)
        share = max(each.wrong.mean() for each in evidence if each.wrong.size)
        return self._explain(check, evidence, share <= imprecisions_up_to)

    @functools.cached_property
    def _reference(self) -> Reference:
        return self._make_reference(self._case.call, self._conventions)

    @functools.cached_property
    def _imprecisions(self) -> list[Imprecision]:
        return list(getattr(self._reference, "imprecisions", tuple)())

    def _expectations(self, check: str) -> Sequence[Expectation]:
        if check not in self._expected:
            self._expected[check] = self._expect(self._reference, check)
        return self._expected[check]

    def _arrays(self, check: str, results: Sequence[Array]) -> list[Array]:
        arrays, wanted = [dtypes.exact(result) for result in results], self.results(check)
        if [array.shape for array in arrays] == [result.shape for result in wanted]:
            return arrays
        pairs = zip(itertools.chain(arrays, itertools.repeat(None)), self._expectations(check))  # noqa: B905
        return [_fitted(got, expectation.value) for got, expectation in pairs]

    def _expect(self, reference: Reference, check: str) -> Sequence[Expectation]:
        if check == "forward":
            return reference.forward()
        assert self._case.grad_outputs is not None
        return reference.backward(self._case.grad_outputs)

    def _explain(
        self, check: str, evidence: Sequence[Evidence], may_be_imprecise: bool
    ) -> Judgement:
        failed = [each for each in evidence if not each.comparison.ok]
        if all(each.comparison.undecided for each in failed):
            return Judgement(Verdict.INCONCLUSIVE, failed[0].comparison.undecided)
        detail = summary(max(failed, key=lambda each: each.comparison.worst))
        wrong = np.concatenate([each.got[each.wrong] for each in failed])
        # No rounded edge makes a NaN, though it may copy one.
        is_plausible = not np.isnan(wrong).any() or not failed[0].comparison.parts
        for imprecision in self._imprecisions if may_be_imprecise else ():
            if not (is_plausible or imprecision.admits_nan):
                continue
            pairs = zip(self._expect(imprecision.reference, check), evidence, strict=True)
            if all(expectation.compare(each.got).ok for expectation, each in pairs):
                return Judgement(
                    Verdict.IMPRECISE, detail, imprecision.symptom, imprecision.cause, evidence
                )
        if not np.isfinite(wrong).all():
            symptom = "nan" if np.isnan(wrong).any() else "inf"
            return Judgement(Verdict.MISMATCH, detail, symptom, evidence=evidence)
        return Judgement(Verdict.MISMATCH, detail, "value", evidence=evidence)

    def _against_forward(self, judgement: Judgement, forward: Returned) -> Judgement | None:
        """Whichever cell a forward picks where it has a choice, its backward must follow."""
        is_legal = judgement.verdict in (Verdict.PASS, Verdict.IMPRECISE)
        following = getattr(self._reference, "following", None)
        if not is_legal or not following or "shape" in _form(forward, self.results("forward")):
            return None
        follower = following([dtypes.exact(result) for result in forward.results])
        if follower is self._reference:
            return None
        evidence = [
            Evidence(each.name, each.got, expectation.compare(each.got), expectation, each.axes)
            for each, expectation in zip(
                judgement.evidence, self._expect(follower, "backward"), strict=True
            )
        ]
        for each in evidence:
            if each.comparison.ok:
                continue
            # A forward that is wrong itself says nothing of its choices.
            if self.values("forward", forward, None).verdict != Verdict.MISMATCH:
                detail = f"by the cells that the forward picked, {summary(each)}"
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
            against = Evidence(each.name, each.got, direct.compare(each.got), direct, each.axes)
            if not against.comparison.ok:
                cause = "the published figures: the reference agrees with the backend"
                return Judgement(Verdict.MISMATCH, summary(against), "figures", cause, [against])
        return None

    def _why_blind(self, check: str, evidence: Sequence[Evidence]) -> str:
        """Why a pass would show nothing, if so."""
        # Where a broadcast upstream gradient makes the result vanish, a wrong stride still shows.
        if self._case.op and self._case.axes.get("memory") == "broadcast":
            return ""
        if check not in self._blindness:
            self._blindness[check] = self._find_blindness(check)
        return self._blindness[check] or _far_off(evidence)

    def _find_blindness(self, check: str) -> str:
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


def _far_off(evidence: Sequence[Evidence]) -> str:
    """A bound may swamp some elements and not the rest. Then only a result that is near passes."""
    floats = [each for each in evidence if each.got.dtype.kind == "f"]
    top = max((largest(each.comparison.expected) for each in floats), default=0)
    for each in floats if top else ():
        if each.comparison.error.max(initial=0) > (1 - SWAMPED_GAIN) * top:
            return f"{each.name} is far off where the bound swamps the values"
    return ""


def _form(outcome: Returned, results: Sequence[Result]) -> dict[str, str]:
    """What is wrong apart from the values, by symptom."""
    faults = {}
    if outcome.changed:
        faults["changed-input"] = f"the call changed its input {outcome.changed[0]}"
    if len(outcome.results) != len(results):
        names = " and ".join(result.name for result in results)
        detail = f"expected {len(results)} result(s), {names}; got {len(outcome.results)}"
        return faults | {"shape": detail}
    for got, result in zip(outcome.results, results, strict=True):
        if got.shape != result.shape:
            detail = f"{result.name} has the shape {got.shape}, expected {result.shape}"
            faults.setdefault("shape", detail)
        found = dtypes.name_of(got.dtype)
        if result.may_widen and found in dtypes.FLOATS and result.dtype in dtypes.FLOATS:
            found = result.dtype if got.itemsize > dtypes.by_name(result.dtype).itemsize else found
        if found not in (dtypes.INTEGERS if result.dtype == INDEX else [result.dtype]):
            wanted = "an integer type" if result.dtype == INDEX else result.dtype
            faults.setdefault("dtype", f"{result.name} has the dtype {found}, expected {wanted}")
    return faults


def _fitted(got: Array | None, right: Array) -> Array:
    """A result in the right shape. Where it has no element, the right one stands in."""
    if got is None:
        return right
    if got.size == right.size:
        return got.reshape(right.shape)
    if got.ndim != right.ndim:
        return _fitted(got.ravel(), right.ravel()).reshape(right.shape)
    shared = tuple(slice(min(sides)) for sides in zip(got.shape, right.shape, strict=True))
    fitted = right.astype(np.result_type(got, right))
    fitted[shared] = got[shared]
    return fitted
