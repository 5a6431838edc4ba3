"""The forward check: results against a reference that is run as precisely as it can be."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..engine.evidence import Judgement
from ..records import Verdict
from . import elements
from .estimate import LIBRARY, Estimate, survey_forward
from .function import is_float
from .oracle import Oracle
from .probe import coarsest, finite, roundoff
from .verdicts import ReferenceFault, Ruling, Sighting, mismatch, rule


def _output_names(count: int) -> list[str]:
    return ["y"] if count == 1 else [f"y{number}" for number in range(count)]


class Forward:
    """What the outputs must be. `outputs` are the function's own, and give only the dtypes."""

    def __init__(self, oracle: Oracle, outputs: Sequence[Array], rng: np.random.Generator) -> None:
        self.oracle, self.names = oracle, _output_names(len(outputs))
        self.survey = survey_forward(oracle.probe, oracle.dtype == "float64", rng)
        self._estimates: dict[int, Estimate] = {
            number: self.survey.responses[number].estimate(coarsest(y.dtype.name, oracle.dtype))
            for number, y in enumerate(outputs)
            if is_float(y)
        }

    @property
    def remark(self) -> str:
        """Says so if the reference is what limits the check."""
        if self.oracle.dtype == "float64":
            return ""
        return f" (the values it is held against are computed in {self.oracle.dtype})"

    def noise(self, number: int) -> Array:
        """The error of one of the oracle's own evaluations, for a sum over many of them."""
        response, estimate = self.survey.responses[number], self._estimates[number]
        share = roundoff(self.oracle.dtype) / roundoff(coarsest(response.working, estimate.dtype))
        roundings = LIBRARY / 2 + response.growth
        if self.oracle.dtype in dtypes.HALVES:
            # Its arithmetic is float32, and one rounding has a third of the level as its usual
            # size: this is six times that. Anything more shows in the stencil's roughness.
            roundings = 2.0
        noise = share * (roundings * estimate.level + estimate.parts["cancellation"])
        # A zero that no input reaches is not rounded.
        unreached = (response.value == 0) & (response.free.reach == 0) & (response.cancelled == 0)
        return np.where(unreached, 0.0, noise)

    def judge(self, outputs: Sequence[Array]) -> Ruling:
        sightings = {
            name: self._sight(number, name, got)
            for number, (name, got) in enumerate(zip(self.names, outputs, strict=True))
        }
        values = [each for each in self.oracle.probe.values if each.size]
        if values and all(np.isnan(each).all() for each in values):
            reason = "the reference gives only NaN, as does the function"
            return Ruling(Judgement(Verdict.INCONCLUSIVE, reason))
        return rule(sightings, self.remark)

    def admits(self, outputs: Sequence[Array]) -> bool:
        try:
            return self.judge(outputs).judgement.verdict != Verdict.MISMATCH
        except ReferenceFault:
            return False

    def _sight(self, number: int, name: str, result: Array) -> list[Sighting]:
        response, got = self.survey.responses[number], dtypes.widen(result)
        if not got.size:
            return [elements.exact(name, got)]
        if number not in self._estimates:
            return [elements.integer(name, result, self.oracle.probe.results[number], response)]
        ReferenceFault.refuse_nan(name, np.isnan(response.value) & ~np.isnan(got))
        sightings = elements.floating(name, got, self._estimates[number])
        # Zeros and infinities that no input reaches are the point of the case.
        constant = not (finite(response.value).any() or response.free.reach.any())
        if constant and not np.isnan(got).all():
            sightings.append(elements.exact(name, got))
        return sightings


def check_shapes(expected: Sequence[Array], outputs: Sequence[Array]) -> None:
    remedy = "Their shapes differ: see which of the two is the intended one."
    if len(expected) != len(outputs):
        detail = f"returns {len(expected)} result(s), and the function {len(outputs)}"
        raise ReferenceFault("shape", detail, remedy)
    for name, want, got in zip(_output_names(len(outputs)), expected, outputs, strict=True):
        if want.shape != got.shape:
            detail = f"gives {name} the shape {want.shape}, and the function {got.shape}"
            raise ReferenceFault("shape", detail, remedy)


def wrong_dtype(
    outputs: Sequence[Array], inputs: Sequence[Array], expected: Sequence[Array]
) -> Ruling | None:
    """A float has the type of an input, or the one to which the reference narrows it.

    Integers may have any width, since frameworks differ in that.
    """
    given = {array.dtype.name for array in inputs if is_float(array)}
    if given >= set(dtypes.HALVES):
        given.add("float32")  # what the two promote to
    for name, got, want in zip(_output_names(len(outputs)), outputs, expected, strict=True):
        cause = None
        if is_float(want):
            narrowed = {want.dtype.name} if want.itemsize < 8 else set()
            allowed = given | narrowed if given else set(dtypes.FLOATS)
            cause = (
                "a cast that is missing. If this dtype is meant, cast the reference's result too."
            )
        else:
            allowed = {"bool"} if want.dtype == bool else set(dtypes.INTEGERS)
        if got.dtype.name not in allowed:
            wanted = "an integer" if "int8" in allowed else " or ".join(sorted(allowed))
            detail = f"{name} has the dtype {got.dtype.name}, expected {wanted}"
            return mismatch(detail, "dtype", cause if got.itemsize < 8 else None)
    return None
