"""The course of one check of one function at one point."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..judging.judge import Judgement
from ..records import FAILURES, Verdict
from ..variants import TRACKED, WHEN
from ..workers.executor import Raised
from . import backward, elements, kinks, layouts, oracle, verdicts
from .backward import AgainstDifferences, AgainstGradient, Gradient
from .differences import Differences
from .estimate import Survey, survey_backward
from .forward import Forward, check_shapes, wrong_dtype
from .function import Map, Subject, as_dtype, is_float, observe, raised
from .probe import Operand, Probe, coarsest
from .rounding import Judge, reviewed
from .verdicts import ReferenceFault, Ruling

#: The memory layout of the arrays that the author gave.
AS_GIVEN = "given"


@dataclass(frozen=True)
class Trial:
    """One call, and the ruling on it."""

    check: str
    memory: str
    subject: Subject
    #: The inputs, and for a backward check the upstream gradients after them.
    arrays: Sequence[Array]
    ruling: Ruling
    #: Whether the expected values are differences.
    numeric: bool = False
    #: 2 if the subject is the backward pass of the author's function.
    order: int = 1

    @property
    def detail(self) -> str:
        detail = self.ruling.judgement.detail
        if self.order == 2:
            return f"double backward, where the upstream gradients follow the inputs: {detail}"
        return detail


class Examination:
    def __init__(self, subject: Subject, inputs: Sequence[Array], seed: int) -> None:
        self._subject, self._inputs = subject, list(inputs)
        # A stream of its own: the author may have drawn the inputs from this very seed.
        self._rng = np.random.default_rng([seed, 0x616E79])
        self._numeric = True

    def against(self, reference: Subject) -> Iterator[Trial]:
        """Forward and backward against a reference, in every layout that the framework has."""
        outputs = self.outputs()
        if isinstance(outputs, Ruling):
            yield self.trial("forward", outputs)
            return
        try:
            forward = self._consult(reference, outputs)
            expected = forward.oracle.probe.results
            if malformed := wrong_dtype(outputs, self._inputs, expected):
                yield self.trial("forward", malformed)
                return
            judge_values = reviewed(forward.judge, self._subject.forward, self._inputs)
            first = self.trial("forward", judge_values(outputs))
        except ReferenceFault as fault:
            yield self.trial("forward", fault.ruling)
            return

        def judge(results: Sequence[Array]) -> Ruling:
            if unlike := backward.malformed(results, outputs, forward.names):
                return unlike
            return judge_values(results)

        yield first
        yield from self._in_other_layouts(first, self._subject.forward, judge)
        if not (self._subject.wrt and any(map(is_float, outputs))):
            return
        if not self._subject.differentiates:
            reason = "NumPy cannot differentiate a function: give backward="
            yield self.trial("backward", Ruling(Judgement(Verdict.UNSUPPORTED, reason)))
            return
        if wrong := self._differentiated(outputs, judge):
            yield wrong
        upstream = self.random_upstream(outputs)
        first, judge_gradients = self._backward(forward, outputs, upstream, reference)
        yield first
        if judge_gradients is not None:
            yield from self._in_other_layouts(first, self._subject.backward, judge_gradients)

    def against_itself(self, outputs: Sequence[Array], upstream: Sequence[Array]) -> Trial:
        """The gradient against differences of the function's own forward pass."""
        for widened in oracle.widenings(self._inputs):
            native = all(a.dtype == b.dtype for a, b in zip(widened, self._inputs, strict=True))
            try:
                probe = oracle.probe_of(self._subject.forward, widened, self._inputs, outputs)
            except Exception as error:  # it may well have only the dtype under test
                if native:
                    return self.trial("forward", verdicts.error(raised(error)))
                continue
            if [y.shape for y in probe.results] != [y.shape for y in outputs]:
                continue
            forward = Forward(oracle.consult(probe, self._rng), outputs, self._rng)
            # In another dtype it may be another function, as one with an epsilon of the dtype is.
            if native or forward.admits(outputs):
                wrong = self._differentiated(outputs, forward.judge)
                return wrong or self._backward(forward, outputs, upstream, None)[0]
        detail = "two calls with the same inputs returned different shapes"
        return self.trial("forward", verdicts.mismatch(detail, "shape"))

    def outputs(self) -> Sequence[Array] | Ruling:
        return self._call(self._subject.forward, self._inputs)

    def random_upstream(self, outputs: Sequence[Array]) -> list[Array]:
        draws = ((self._rng.standard_normal(y.shape), y) for y in outputs if is_float(y))
        return [np.asarray(draw).astype(y.dtype) for draw, y in draws]

    def trial(self, check: str, ruling: Ruling, upstream: Sequence[Array] = ()) -> Trial:
        numeric = check == "backward" and self._numeric
        return Trial(check, AS_GIVEN, self._subject, [*self._inputs, *upstream], ruling, numeric)

    def _differentiated(
        self, outputs: Sequence[Array], judge: Callable[[Sequence[Array]], Ruling]
    ) -> Trial | None:
        """A failure of the forward pass under differentiation, where other code may run."""
        if self._subject.own_backward is not None:
            return None
        results = self._call(self._subject.tracked, self._inputs)
        if isinstance(results, Ruling):  # the backward check shows that
            return None
        if [(y.shape, y.tobytes()) for y in results] == [(y.shape, y.tobytes()) for y in outputs]:
            return None
        names = [f"y{number}" for number in range(len(outputs))]
        ruling = backward.malformed(results, outputs, names) or judge(results)
        if ruling.judgement.verdict not in FAILURES:
            return None
        detail = f"{WHEN[TRACKED, 'forward']}: {ruling.judgement.detail}"
        ruling = replace(ruling, judgement=replace(ruling.judgement, detail=detail))
        return replace(self.trial("forward", ruling), memory="differentiated")

    def _call(self, call: Map, arrays: Sequence[Array]) -> Sequence[Array] | Ruling:
        names = [f"x{position}" for position in self._subject.positions]
        names += [f"grad_outputs[{number}]" for number in range(len(arrays) - len(names))]
        outcome = observe(call, arrays, names)
        if isinstance(outcome, Raised):
            return verdicts.error(outcome)
        if outcome.changed:
            detail = f"the call changed its input {outcome.changed[0]}"
            return verdicts.mismatch(detail, "changed-input", "an operation in place")
        if not outcome.results:
            return verdicts.mismatch("the call returned no array", "shape")
        return outcome.results

    def _consult(self, reference: Subject, outputs: Sequence[Array]) -> Forward:
        errors = []
        for widened in oracle.widenings(self._inputs):
            try:
                probe = oracle.probe_of(reference.forward, widened, self._inputs, outputs)
            except Exception as error:
                errors.append(raised(error))
                continue
            check_shapes(probe.results, outputs)
            return Forward(oracle.consult(probe, self._rng), outputs, self._rng)
        raise ReferenceFault.raising(errors[0])

    def _in_other_layouts(self, first: Trial, call: Map, judge: Judge) -> Iterator[Trial]:
        failed = first.ruling.judgement.verdict in FAILURES
        if failed or "strides" not in self._subject.framework.features:
            return
        for memory, arrays in layouts.others(first.arrays):
            results = self._call(call, arrays)
            try:
                ruling = results if isinstance(results, Ruling) else judge(results)
            except ReferenceFault as fault:
                ruling = verdicts.mismatch(fault.ruling.judgement.detail, "value")
            judgement = ruling.judgement
            if judgement.verdict == Verdict.ERROR:  # the author never claimed this layout
                judgement = Judgement(Verdict.UNSUPPORTED, f"{memory} arrays: {judgement.detail}")
            elif judgement.verdict == Verdict.MISMATCH:
                cause = f"strides are mishandled: the same values pass as given, but not {memory}"
                judgement = dataclasses.replace(judgement, cause=cause)
            ruling = dataclasses.replace(ruling, judgement=judgement)
            yield dataclasses.replace(first, memory=memory, arrays=arrays, ruling=ruling)

    def _backward(
        self,
        forward: Forward,
        outputs: Sequence[Array],
        upstream: Sequence[Array],
        reference: Subject | None,
    ) -> tuple[Trial, Judge | None]:
        subject, inputs, probe = self._subject, self._inputs, forward.oracle.probe
        floats = [number for number, y in enumerate(outputs) if is_float(y)]
        # An output that is not finite has no slope.
        usable = [np.isfinite(outputs[n]) & np.isfinite(probe.values[n]) for n in floats]
        upstream = [
            grad if where.all() else np.where(where, grad, np.zeros_like(grad))
            for grad, where in zip(upstream, usable, strict=True)
        ]
        if any(grad.size for grad in upstream) and not any(grad.any() for grad in upstream):
            reason = "no finite output has an upstream gradient, so zeros would pass"
            nothing = Ruling(Judgement(Verdict.INCONCLUSIVE, reason))
            return self.trial("backward", nothing, upstream), None
        names = [f"gx{subject.positions[index]}" for index in subject.wrt]
        varied = [inputs[index] for index in subject.wrt]
        results = self._call(subject.backward, [*inputs, *upstream])
        if isinstance(results, Ruling):
            return self.trial("backward", results, upstream), None
        if malformed := backward.malformed(results, varied, names):
            return self.trial("backward", malformed, upstream), None
        try:
            own = self._survey(subject, inputs, upstream, forward)
        except Exception as error:  # on a second call with the same values
            return self.trial("backward", verdicts.error(raised(error)), upstream), None

        for name, response in zip(names, own.responses, strict=True):
            if not response.is_steady:
                detail = f"{name} changes by {response.unsteadiness:.2g} between two equal calls"
                cause = "chance or state: a buffer that is not cleared, unwritten memory or a race"
                unsteady = verdicts.mismatch(detail, "unsteady", cause)
                return self.trial("backward", unsteady, upstream), None

        defined = all(where.all() for where in usable)
        defined = defined and all(np.isfinite(x).all() for x in inputs if is_float(x))
        gradients = [
            Gradient(
                name,
                index,
                subject.positions[index],
                probe.operands[index],
                inputs[index].dtype.name,
                response,
                forward.survey.straight,
                defined,
            )
            for name, index, response in zip(names, subject.wrt, own.responses, strict=True)
        ]
        weights = dict(zip(floats, upstream, strict=True))
        judges = self._gradient_judges(gradients, forward, weights, reference)

        def judge_values(results: Sequence[Array]) -> Ruling:
            if malformed := backward.malformed(results, varied, names):
                return malformed
            sightings = {}
            for gradient, each, result in zip(gradients, judges, results, strict=True):
                got = dtypes.widen(result)
                tests = each.sight(got) if got.size else []
                if got.size and all(test.evidence.comparison.ok or test.excuse for test in tests):
                    tests += kinks.sight(gradient, forward.oracle, weights, got)
                sightings[gradient.name] = tests or [elements.exact(gradient.name, got)]
            return verdicts.rule(sightings, forward.remark)

        reaches = [response.tied.reach for response in own.responses]
        judge = reviewed(judge_values, subject.backward, [*inputs, *upstream], reaches)
        try:
            return self.trial("backward", judge(results), upstream), judge
        except ReferenceFault as fault:
            return self.trial("backward", fault.ruling, upstream), None

    def _gradient_judges(
        self,
        gradients: Sequence[Gradient],
        forward: Forward,
        upstream: dict[int, Array],
        reference: Subject | None,
    ) -> Sequence[AgainstGradient | AgainstDifferences]:
        probe, dtype = forward.oracle.probe, forward.oracle.dtype
        if reference is not None and reference.differentiates:
            wide = [as_dtype(grad, probe.results[n].dtype.name) for n, grad in upstream.items()]
            try:
                survey = self._survey(
                    reference, probe.arrays, wide, forward, list(upstream.values())
                )
            except Exception:  # the framework has no gradient for it: differences will do
                pass
            else:
                self._numeric = False
                pairs = zip(gradients, survey.responses, strict=True)
                return [AgainstGradient(each, theirs, dtype, self._rng) for each, theirs in pairs]
        weights = {number: dtypes.widen(grad) for number, grad in upstream.items()}
        differences = Differences(forward.oracle, weights, {n: forward.noise(n) for n in weights})
        return [AgainstDifferences(each, differences, self._rng) for each in gradients]

    def _survey(
        self,
        subject: Subject,
        inputs: Sequence[Array],
        upstream: Sequence[Array],
        forward: Forward,
        stands_for: Sequence[Array] | None = None,
    ) -> Survey:
        """How a backward pass responds to the rounding of its inputs and upstream gradients."""
        operands = dict(forward.oracle.probe.operands)
        for index, grad in enumerate(stands_for or upstream, len(inputs)):
            operands[index] = Operand.of(grad, coarsest(grad.dtype.name, forward.oracle.dtype))
        probe = Probe(subject.backward, [*inputs, *upstream], operands)
        oracle.hold_refused(probe, list(forward.oracle.probe.operands))
        is_reference = subject is not self._subject
        return survey_backward(
            probe, len(inputs), forward.survey, self._rng, is_reference=is_reference
        )
