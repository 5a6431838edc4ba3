"""The backward check: what the gradients must be, given what the forward check has measured."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..dtypes import Array
from . import elements, kinks, oracle, verdicts
from .differences import Differences
from .estimate import Survey, survey_backward
from .forward import Forward
from .function import Subject, as_dtype, is_float, raised
from .gradient import AgainstDifferences, AgainstGradient, Gradient
from .probe import Operand, Probe, coarsest
from .rounding import Judge, reviewed
from .verdicts import Ruling


class Backward:
    def __init__(
        self,
        subject: Subject,
        inputs: Sequence[Array],
        forward: Forward,
        outputs: Sequence[Array],
        upstream: Sequence[Array],
        rng: np.random.Generator,
    ) -> None:
        self._subject, self._inputs, self._forward, self._rng = subject, inputs, forward, rng
        self._names = [f"gx{subject.positions[index]}" for index in subject.wrt]
        floats = [number for number, y in enumerate(outputs) if is_float(y)]
        # An output that is not finite has no slope.
        values = forward.oracle.probe.values
        usable = [np.isfinite(outputs[n]) & np.isfinite(values[n]) for n in floats]
        self.upstream = [
            grad if where.all() else np.where(where, grad, np.zeros_like(grad))
            for grad, where in zip(upstream, usable, strict=True)
        ]
        #: The upstream gradients, by the number of their output.
        self._weights = dict(zip(floats, self.upstream, strict=True))
        finite_inputs = (np.isfinite(x) for x in inputs if is_float(x))
        self._is_defined = all(where.all() for where in [*usable, *finite_inputs])
        #: Whether the expected values are differences, for want of the reference's own gradient.
        self.is_numeric = True

    @property
    def is_blind(self) -> bool:
        return any(g.size for g in self.upstream) and not any(g.any() for g in self.upstream)

    def malformed(self, results: Sequence[Array]) -> Ruling | None:
        varied = [self._inputs[index] for index in self._subject.wrt]
        return verdicts.malformed(results, varied, self._names)

    def judge(self, reference: Subject | None) -> Judge | Ruling:
        """The judge of the gradients, or the ruling on a backward pass that cannot be measured."""
        try:
            own = self._survey(self._subject, self._inputs, self.upstream)
        except Exception as error:  # on a second call with the same values
            return verdicts.error(raised(error))
        for name, response in zip(self._names, own.responses, strict=True):
            if not response.is_steady:
                detail = f"{name} changes by {response.unsteadiness:.2g} between two equal calls"
                cause = "chance or state: a buffer that is not cleared, unwritten memory or a race"
                return verdicts.mismatch(detail, "unsteady", cause)
        gradients = self._gradients(own)
        tests = self._against_reference(gradients, reference) or self._against_differences(
            gradients
        )
        reaches = [response.tied.reach for response in own.responses]
        rule = functools.partial(self._rule, gradients, tests)
        return reviewed(rule, self._subject.backward, [*self._inputs, *self.upstream], reaches)

    def _rule(
        self,
        gradients: Sequence[Gradient],
        tests: Sequence[AgainstGradient | AgainstDifferences],
        results: Sequence[Array],
    ) -> Ruling:
        if malformed := self.malformed(results):
            return malformed
        sightings = {}
        for gradient, test, result in zip(gradients, tests, results, strict=True):
            got = dtypes.widen(result)
            seen = test.sight(got) if got.size else []
            if got.size and all(each.evidence.comparison.ok or each.excuse for each in seen):
                seen += kinks.sight(gradient, self._forward.oracle, self._weights, got)
            sightings[gradient.name] = seen or [elements.exact(gradient.name, got)]
        return verdicts.rule(sightings, self._forward.remark)

    def _gradients(self, own: Survey) -> list[Gradient]:
        subject, forward = self._subject, self._forward
        return [
            Gradient(
                name=name,
                index=index,
                number=subject.positions[index],
                operand=forward.oracle.probe.operands[index],
                dtype=self._inputs[index].dtype.name,
                own=response,
                smooth=forward.survey.straight,
                defined=self._is_defined,
            )
            for name, index, response in zip(self._names, subject.wrt, own.responses, strict=True)
        ]

    def _against_reference(
        self, gradients: Sequence[Gradient], reference: Subject | None
    ) -> Sequence[AgainstGradient]:
        if reference is None or not reference.differentiates:
            return []
        probe, dtype = self._forward.oracle.probe, self._forward.oracle.dtype
        wide = [as_dtype(grad, probe.results[n].dtype.name) for n, grad in self._weights.items()]
        try:
            survey = self._survey(reference, probe.arrays, wide)
        except Exception:  # the framework has no gradient for it: differences will do
            return []
        self.is_numeric = False
        pairs = zip(gradients, survey.responses, strict=True)
        return [AgainstGradient(each, theirs, dtype, self._rng) for each, theirs in pairs]

    def _against_differences(self, gradients: Sequence[Gradient]) -> Sequence[AgainstDifferences]:
        forward = self._forward
        weights = {number: dtypes.widen(grad) for number, grad in self._weights.items()}
        differences = Differences(forward.oracle, weights, {n: forward.noise(n) for n in weights})
        return [AgainstDifferences(each, differences, self._rng) for each in gradients]

    def _survey(
        self, subject: Subject, inputs: Sequence[Array], upstream: Sequence[Array]
    ) -> Survey:
        """How a backward pass responds to the rounding of its inputs and upstream gradients.

        The reference gets wider arrays, which stand for those under test and their rounding.
        """
        forward = self._forward
        operands = dict(forward.oracle.probe.operands)
        for index, grad in enumerate(self.upstream, len(inputs)):
            operands[index] = Operand.of(grad, coarsest(grad.dtype.name, forward.oracle.dtype))
        probe = Probe(subject.backward, [*inputs, *upstream], operands)
        oracle.hold_refused(probe, list(forward.oracle.probe.operands))
        is_reference = subject is not self._subject
        return survey_backward(
            probe, len(inputs), forward.survey, self._rng, is_reference=is_reference
        )
