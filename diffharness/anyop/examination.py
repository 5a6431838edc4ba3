"""The course of one check of one function at one point."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..dtypes import Array
from ..engine.evidence import Judgement
from ..records import FAILURES, Verdict
from ..variants import TRACKED, WHEN
from ..workers.executor import Raised
from . import memory, oracle, verdicts
from .backward import Backward
from .forward import Forward, check_shapes, wrong_dtype
from .function import Map, Subject, is_float, observe, raised
from .rounding import Judge, reviewed
from .trial import AS_GIVEN, Trial
from .verdicts import ReferenceFault, Ruling


class Examination:
    def __init__(self, subject: Subject, inputs: Sequence[Array], seed: int) -> None:
        self._subject, self._inputs = subject, list(inputs)
        # A stream of its own: the author may have drawn the inputs from this very seed.
        self._rng = np.random.default_rng([seed, 0x616E79])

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
            first = self.trial("forward", judge_values(outputs, AS_GIVEN))
        except ReferenceFault as fault:
            yield self.trial("forward", fault.ruling)
            return

        def judge(results: Sequence[Array], layout: str = AS_GIVEN) -> Ruling:
            if unlike := verdicts.malformed(results, outputs, forward.names):
                return unlike
            return judge_values(results, layout)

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
        return Trial(check, AS_GIVEN, self._subject, [*self._inputs, *upstream], ruling)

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
        ruling = verdicts.malformed(results, outputs, names) or judge(results)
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
        for layout, arrays in memory.others(first.arrays):
            results = self._call(call, arrays)
            try:
                ruling = results if isinstance(results, Ruling) else judge(results, layout)
            except ReferenceFault as fault:
                ruling = verdicts.mismatch(fault.ruling.judgement.detail, "value")
            judgement = ruling.judgement
            if judgement.verdict == Verdict.ERROR:  # the author never claimed this layout
                judgement = Judgement(Verdict.UNSUPPORTED, f"{layout} arrays: {judgement.detail}")
            elif judgement.verdict == Verdict.MISMATCH:
                cause = f"strides are mishandled: the same values pass as given, but not {layout}"
                judgement = replace(judgement, cause=cause)
            ruling = replace(ruling, judgement=judgement)
            yield replace(first, memory=layout, arrays=arrays, ruling=ruling)

    def _backward(
        self,
        forward: Forward,
        outputs: Sequence[Array],
        upstream: Sequence[Array],
        reference: Subject | None,
    ) -> tuple[Trial, Judge | None]:
        """The trial, and unless it ended early, the judge for the same call in other layouts."""
        backward = Backward(self._subject, self._inputs, forward, outputs, upstream, self._rng)

        def trial(ruling: Ruling) -> Trial:
            return replace(
                self.trial("backward", ruling, backward.upstream), numeric=backward.is_numeric
            )

        if backward.is_blind:
            reason = "no finite output has an upstream gradient, so zeros would pass"
            return trial(Ruling(Judgement(Verdict.INCONCLUSIVE, reason))), None
        results = self._call(self._subject.backward, [*self._inputs, *backward.upstream])
        if isinstance(results, Ruling):
            return trial(results), None
        judge = backward.malformed(results) or backward.judge(reference)
        if isinstance(judge, Ruling):
            return trial(judge), None
        try:
            return trial(judge(results, AS_GIVEN)), judge
        except ReferenceFault as fault:
            return trial(fault.ruling), None
