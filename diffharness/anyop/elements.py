"""Tests of a result whose every element has a reference value."""

from __future__ import annotations

import math

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..expect import Comparison
from ..expect.base import over
from ..judge import Evidence
from .directions import Projection, aligned, allowance, evened
from .estimate import SUM_LIMIT, Estimate, Response
from .probe import finite, norm
from .verdicts import Sighting


def floating(name: str, got: Array, estimate: Estimate, **more: Array) -> list[Sighting]:
    """Each element against its bound, and all together for an error of scale."""
    comparison, value = estimate.compare(got, **more), finite(estimate.value)
    direction = aligned(estimate) * evened(np.ones(value.shape), estimate.bound)
    direction = direction * np.isfinite(got)  # an overflow is judged as an element
    parts = allowance(direction, estimate, random=False)
    gain = Projection("the reference", direction, float(np.sum(direction * value)), parts)

    excuse = None
    if not comparison.ok and abs(gain.of(got) - gain.expected) < SUM_LIMIT * abs(gain.expected):
        if estimate.compare(got, excess=estimate.excess, **more).ok:
            excuse = "half-arithmetic", "a long running sum kept in a half type"
    resolution = float(over(comparison.bound, np.abs(value)).min(initial=math.inf))
    cause = None if comparison.ok else scale_error(got, value, estimate.bound)
    each = Sighting(Evidence(name, got, comparison), resolution, None, excuse, cause)
    return [each, along(name, None, got, gain, scale_error(got, value, estimate.bound))]


def along(
    name: str, number: int | None, got: Array, projection: Projection, cause: str | None = None
) -> Sighting:
    comparison = projection.compare(got, f"the sum of {name} along {projection.kind}")
    evidence = Evidence(name, np.array([projection.of(got)]), comparison)
    return Sighting(evidence, projection.resolution, (number, projection.direction), cause=cause)


def scale_error(got: Array, expected: Array, bound: Array) -> str | None:
    """The factor between the two, if it is all that is wrong."""
    length, got = norm(expected), finite(got)
    if not length or expected.size < 2:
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
