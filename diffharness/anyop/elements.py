"""Tests of a result whose every element has a reference value."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from .. import dtypes
from ..bounds import Comparison
from ..dtypes import Array
from ..engine.evidence import Evidence
from ..precision import Precision
from .directions import Projection, aligned, allowance, evened
from .estimate import SUM_LIMIT, Estimate, Response
from .probe import finite, norm
from .verdicts import Sighting

RUNNING_SUM = "half-arithmetic", "a long running sum that is kept in a half type"
_OVERFLOW = "half-arithmetic", "an intermediate that overflows float16, where the result would not"


def floating(name: str, got: Array, estimate: Estimate, **more: Array) -> list[Sighting]:
    """Each element against its bound, and all together for an error of scale."""
    comparison, value = estimate.compare(got, **more), finite(estimate.value)
    direction = aligned(estimate) * evened(np.ones(value.shape), estimate.bound)
    direction = direction * np.isfinite(got)  # an overflow is judged as an element
    parts = allowance(direction, estimate, random=False)
    gain = Projection("the reference", direction, float(np.sum(direction * value)), parts)

    evidence, total = Evidence(name, got, comparison), along(name, None, got, gain)
    each = Sighting(
        evidence, float((comparison.bound / np.abs(value))[value != 0].min(initial=math.inf))
    )
    if comparison.ok and total.evidence.comparison.ok:
        return [each, total]

    # Where the bounds of the rest are wide, any one wrong element fits some factor.
    lone = evidence.wrong.sum() == 1 and total.evidence.comparison.ok
    excuse, cause = None, None if lone else _scale_error(got, value, estimate.bound)
    if estimate.excess.any() and estimate.compare(got, excess=estimate.excess, **more).ok:
        factor = gain.of(got) / gain.expected if gain.expected else math.inf
        scatter = norm(finite(got - factor * value)) / math.sqrt(got.size)
        excuse = RUNNING_SUM if no_gain(gain, got, scatter * norm(direction)) else None
    elif estimate.dtype == "float16" and total.evidence.comparison.ok:
        large = np.abs(value) > math.sqrt(Precision.of("float16").largest)
        excuse = _OVERFLOW if (large & ~np.isfinite(got))[evidence.wrong].all() else None
    return [dataclasses.replace(seen, excuse=excuse, cause=cause) for seen in (each, total)]


def no_gain(gain: Projection, got: Array, scatter: float) -> bool:
    """Whether an error of scale is small, or no more than errors of this scatter come to."""
    return abs(gain.of(got) - gain.expected) < max(SUM_LIMIT * abs(gain.expected), 4 * scatter)


def along(
    name: str, number: int | None, got: Array, projection: Projection, cause: str | None = None
) -> Sighting:
    comparison = projection.compare(got, f"the sum of {name} along {projection.kind}")
    evidence = Evidence(name, np.array([projection.of(got)]), comparison)
    return Sighting(evidence, projection.resolution, (number, projection.direction), cause=cause)


def _scale_error(got: Array, expected: Array, bound: Array) -> str | None:
    """The factor between the two, if it is all that is wrong."""
    length = norm(expected)
    if not length or expected.size < 2 or not np.isfinite(got).all():
        return None
    factor = float(np.sum(got / length * (expected / length)))
    if (np.abs(got - factor * expected) <= max(abs(factor), 1) * bound).all():
        return describe_factor(factor)
    return None


def describe_factor(factor: float) -> str:
    digits = next((n for n in range(4, 17) if f"{factor:.{n - 1}g}" != "1"), 17)
    return f"every element is {factor:.{digits}g} times the right one" if factor else "all is zero"


def integer(name: str, got: Array, exact: Array, response: Response) -> Sighting:
    """Equal to the reference, unless rounding can change the reference's answer."""
    wide, spread = dtypes.widen(got), response.free
    change = wide - response.value
    within = (np.minimum(spread.least, 0) <= change) & (change <= np.maximum(spread.most, 0))
    unstable = spread.reach > 0
    wrong = np.asarray((got != exact) & ~(unstable & within))
    error = np.where(wrong, np.maximum(np.abs(change), 1), 0.0)
    comparison = Comparison(
        response.value, error, np.where(wrong, np.inf, 0), {"jumps": spread.reach}
    )
    # A few jiggles do not show every member of a tie.
    excuse = ("tie", "a tie that is broken another way") if unstable[wrong].all() else None
    resolution = math.inf if unstable.all() else 0.0
    return Sighting(Evidence(name, wide, comparison), resolution, excuse=excuse)


def exact(name: str, got: Array) -> Sighting:
    """For a result that is right by being empty, or constant."""
    zeros = np.zeros(got.shape)
    return Sighting(Evidence(name, got, Comparison(got, zeros, zeros, {})), 0.0)
