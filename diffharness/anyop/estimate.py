"""From measurements to bounds. They are estimates: `docs/bounds.md` gives the argument for each."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..bounds import UNDERFLOW, Bounded, Comparison
from ..dtypes import Array
from ..precision import Precision
from . import survey
from .probe import Probe, coarsest, finite, quantile, roundoff, typical
from .survey import Spread

#: Roundings of intermediates to the dtype, each as bad as one of the inputs or of the result.
_INTERMEDIATES = 6.0

#: Roundoffs of the arithmetic for library functions, which are good to a few places, not to half.
LIBRARY = 32.0

#: A running sum of n random terms is off by 0.3 * sqrt(n) sensitivities in the root mean square,
#: and by under 0.25 * sqrt(n) roundoffs of its value if they have one sign. This is six times that.
_SUMMATION = 2.0

#: A sum that has lost more of its value than this is not right, however long it is.
SUM_LIMIT = 1 / 24

#: A change under a jiggle of more than this share of an element's size is a jump.
JUMP = 1 / 16


@dataclass(frozen=True)
class Estimate:
    """One floating result, and how far a right implementation can be from it."""

    value: Array
    dtype: str
    #: The effect of one rounding on each element.
    level: Array
    #: The bound of each element, by cause.
    parts: Mapping[str, Array]
    #: The error that many elements may have in common, as from one rounded denominator.
    shared: Array
    #: What a running sum in the dtype could lose beyond `SUM_LIMIT`.
    excess: Array

    @functools.cached_property
    def bound(self) -> Array:
        return sum(self.parts.values(), np.zeros(self.value.shape))

    def compare(self, got: Array, **more: Array) -> Comparison:
        """A NaN is right where one is expected."""
        agreed = np.isnan(got) & np.isnan(self.value)
        value, precision = np.where(agreed, 0.0, self.value), Precision.of(self.dtype)
        found = Bounded(value, {**self.parts, **more}, precision).compare(np.where(agreed, 0, got))
        return Comparison(self.value, found.error, found.ratio, found.parts)


@dataclass(frozen=True)
class Response:
    """All that was measured on one result."""

    value: Array
    free: Spread
    tied: Spread
    #: The size of the intermediates that may have cancelled in each element.
    cancelled: Array
    #: The error of its longest sum, in units of that of a sum of one term.
    growth: float
    #: The coarsest dtype among the inputs.
    working: str
    #: The function's own rounding error, if it was measured in float64.
    noise: float = 0.0
    #: How much a second call with the same values changed it, where it did.
    unsteadiness: float = 0.0
    #: Whether jiggles move it by jumps, as they do the gradient of a tie.
    stepped: bool = False

    @property
    def is_steady(self) -> bool:
        """Whether another order of summation explains the change from call to call.

        Jiggles would take a larger one for sensitivity, and allow for it.
        """
        size = max(typical(self.value), typical(self.cancelled))
        rounding = 16 * (_INTERMEDIATES + self.growth) * roundoff(self.working) * size
        # Where all cancels, the result is no measure of the rounding; a jiggle then does more.
        return self.unsteadiness <= max(rounding, typical(self.free.reach) / 16)

    def estimate(self, dtype: str, *, tied: bool = False, smooth: bool = False) -> Estimate:
        """The bound for a result stored as `dtype`.

        With `tied`, it leaves out the breaking of ties. With `smooth` the function is known to
        have no kink nearby, so a rare jump of this result is a fault and earns no allowance.
        """
        spread, working = self.tied if tied else self.free, coarsest(self.working, dtype)
        u, coarse, precision = roundoff(dtype), roundoff(working), Precision.of(dtype)
        usual = typical(self.value)
        size = np.maximum(np.abs(finite(self.value)), usual)
        sensitivity, reach = spread.sensitivity, spread.reach
        jumps = reach > JUMP * size
        if smooth and jumps.sum() <= max(1, jumps.size // 100) < jumps.size:
            sensitivity, reach = sensitivity * ~jumps, reach * ~jumps
        # No element is held to less than the usual one: its intermediates may be as large.
        floor = math.hypot(u * usual, _usual_sensitivity(sensitivity, jumps))
        level = np.maximum(np.hypot(u * finite(self.value), sensitivity), floor)
        level = level + u * precision.smallest_normal

        arithmetic = 2.0 ** -Precision.of(working).bits
        library = np.maximum(level * (arithmetic / coarse), 2.0**-precision.bits * size)
        summation = _SUMMATION * (self.growth - 1)
        # Where a sum cancels, its value is no measure of what it may lose, and its terms are.
        allowed = np.minimum(summation * level, SUM_LIMIT * np.maximum(size, level / coarse / 3))
        cancellation = (_INTERMEDIATES * coarse + LIBRARY * arithmetic) / 2 * self.cancelled
        # Noise that the above does not explain is cancellation inside the function itself.
        noise = self.noise * coarse / roundoff("float64")
        if noise > (_INTERMEDIATES + self.growth) * max(floor, coarse * usual):
            cancellation = cancellation + 8 * noise
        parts = {
            "intermediates": _INTERMEDIATES * level + LIBRARY * library,
            "summation": allowed,
            "cancellation": cancellation,
            UNDERFLOW: np.full(size.shape, (_INTERMEDIATES + summation) * precision.underflow),
        }
        # What is shared is rounded once: a denominator, a mean, a logarithm that is subtracted.
        common = _INTERMEDIATES / 2 + min(0.75 * summation, SUM_LIMIT / 2 / coarse)
        shared = common * u * np.abs(finite(self.value)) + 2 * sensitivity
        shared = shared + LIBRARY / 2 * library + cancellation
        parts["jumps"] = np.maximum(1.25 * reach - sum(parts.values()), 0.0)
        return Estimate(self.value, dtype, level, parts, shared, summation * level - allowed)


def _usual_sensitivity(sensitivity: Array, jumps: Array) -> float:
    """The median over the elements that move smoothly, unless hardly any do."""
    moved = sensitivity > 0
    smooth = moved & ~jumps
    if smooth.sum() * 20 < moved.sum() and moved.sum() * 2 > moved.size:
        return quantile(sensitivity[moved], 0.5)  # all is cancellation
    return quantile(sensitivity[smooth], 0.5)


@dataclass(frozen=True)
class Survey:
    responses: Sequence[Response]
    #: Whether no kink is within rounding of the inputs.
    straight: bool
    #: Whether the function was run in float64.
    in_float64: bool = False

    @property
    def growth(self) -> float:
        return max((each.growth for each in self.responses), default=1.0)


def survey_forward(probe: Probe, in_float64: bool, rng: np.random.Generator) -> Survey:
    operands = probe.operands
    noises = survey.own_noise(probe, rng) if in_float64 else [0.0] * len(probe.values)
    growths = [_growth(probe, n) for n in survey.count_terms(probe, operands, rng)]
    # What cancels in a tail is a constant near 1, times an input at the most.
    limit = max([1.0, *(operand.size for operand in operands.values())])
    jiggles = survey.jiggle(probe, rng)
    cancelled = [np.minimum(tail, limit) for tail in survey.tails(probe, operands)]
    measured = zip(probe.values, jiggles.free, jiggles.tied, cancelled, growths, strict=True)
    responses = [
        Response(*each, _working(probe), noise=noise)
        for each, noise in zip(measured, noises, strict=True)
    ]
    return Survey(responses, jiggles.straight, in_float64)


def survey_backward(
    probe: Probe, count: int, forward: Survey, rng: np.random.Generator, *, is_reference: bool
) -> Survey:
    """Of a function of `count` inputs and then the upstream gradients."""
    inputs = [index for index in probe.operands if index < count]
    upstream = [index for index in probe.operands if index >= count]
    # A backward pass repeats the sums of the forward one, or uses their results.
    terms = survey.count_terms(probe, upstream, rng)
    growths = [max(_growth(probe, n), forward.growth) for n in terms]
    jiggles = survey.jiggle(probe, rng, upstream)
    survey.add_offset_kinks(probe, jiggles, rng, inputs)

    # What cancels in a tail is the upstream gradient, or what it comes to nearer the origin.
    limit = max(typical(probe.operands[index].values) for index in upstream)
    nothing = 2.0**-44 * limit * min(1.0, *(probe.operands[index].size for index in inputs))
    cancelled = []
    for tail, value in zip(survey.tails(probe, inputs), probe.values, strict=True):
        size = np.minimum(tail, np.clip(tail / 16, limit, 64 * limit))
        # So it does where the output depends on an input in two ways that cancel. Only a
        # reference can say so: zeros from the function under test may be its fault.
        vanishes = is_reference and bool((np.abs(value) <= nothing).all())
        cancelled.append(np.maximum(size, 4 * limit * vanishes))

    measured = zip(probe.values, jiggles.free, jiggles.tied, cancelled, growths, strict=True)
    stepped = survey.steps_only(probe, jiggles, rng, upstream)
    # The terms of a gradient may cancel at every input nearby, as in a batch norm of two samples.
    noises = (
        survey.own_noise(probe, rng)
        if is_reference and forward.in_float64
        else [0.0] * len(stepped)
    )
    responses = [
        Response(*each, _working(probe), noise, typical(change), flag)
        for each, noise, change, flag in zip(
            measured, noises, probe.changes({}), stepped, strict=True
        )
    ]
    return Survey(responses, jiggles.straight)


def _working(probe: Probe) -> str:
    return coarsest("float64", *(operand.dtype for operand in probe.operands.values()))


def _growth(probe: Probe, terms: float) -> float:
    """Roundings of random terms add up as sqrt(n); those of equal terms all go the same way."""
    large = [each for each in probe.operands.values() if each.values.size >= terms / 2]
    if not large:
        return math.sqrt(terms)
    # The count is a rough mean. Under a root that does no harm, but here it must not be too low.
    most = min(4 * terms, max(each.values.size for each in large))
    return max(math.sqrt(terms), most / 4 / max(each.group_sizes.size for each in large))
