"""The change of the weighted outputs along a step, by differences, and the error of that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from .oracle import Oracle
from .probe import finite, norm, roundoff

#: The longer and the shorter step, over the usual size of an input's elements. The longer one
#: balances rounding against curvature. The shorter one crosses fewer kinks.
_STEPS = {
    "float64": (2.0**-19, 2.0**-26),
    "float32": (2.0**-8, 2.0**-12),
    "float16": (2.0**-3, 2.0**-5),
    "bfloat16": (2.0**-2, 2.0**-3),
}


@dataclass(frozen=True)
class Slope:
    """The reference's value for the sum of the gradient times `step`."""

    step: Array
    value: float
    #: Its error, by cause.
    parts: Mapping[str, float]


class Differences:
    def __init__(
        self, oracle: Oracle, upstream: Mapping[int, Array], noise: Mapping[int, Array]
    ) -> None:
        """`noise` is the error of one evaluation. Both are by the number of the output."""
        self._oracle, self._upstream = oracle, upstream
        # Each output's roundings are independent, and the stencil's weights have a norm near 1.
        self._rounding = norm(np.array([norm(upstream[n] * noise[n]) for n in upstream]))

    def lengths(self, index: int) -> Sequence[Array]:
        """The long and the short step for each element of an input. None reaches past zero."""
        operand = self._oracle.probe.operands[index]
        sizes, lengths = np.abs(operand.unit), []
        for step in _STEPS[self._oracle.dtype]:
            limit = min(1 / 4, 4 * roundoff(self._oracle.dtype) ** 0.25) * sizes
            length = np.minimum(step * np.maximum(sizes, operand.size), limit)
            lengths.append(length * operand.movable)
        return lengths

    def along(self, index: int, step: Array) -> Slope | None:
        """The five-point stencil, or None if it leaves the domain or is too coarse to tell."""
        probe = self._oracle.probe
        points = [probe.moved(index, multiple * step) for multiple in (1, -1, 2, -2)]
        results = [probe.at({index: point}) for point in points]
        if any(result is None for result in results):
            return None
        total = curved = kinked = 0.0
        rough, lengths = [], []
        for number, weight in self._upstream.items():
            centre = probe.values[number]
            a, b, c, d = (
                np.where(weight == 0, 0.0, weight * (result[number] - centre))
                for result in results
                if result is not None
            )
            # Third and fourth differences. A kink or a jump anywhere within the stencil makes
            # their sizes, so weighted, at least the error that it causes.
            third, fourth = 0.75 * ((c - d) - 2 * (a - b)), 0.25 * ((c + d) - 4 * (a + b))
            total += float((8 * (a - b) - (c - d)).sum()) / 12
            curved, kinked = curved + float(third.sum()), kinked + float(fourth.sum())
            rough.append(np.ravel(np.abs(third) + np.abs(fourth)))
            lengths.append(norm(a - b) / 2)
        errors = np.concatenate(rough)
        if not np.isfinite(total) or not np.isfinite(errors).all():
            return None
        # A function that turns within the step is not resolved by it, and nor is its roughness.
        if norm(errors) > max(norm(np.array(lengths)) / 2, 2 * self._rounding):
            return None
        # Errors of one sign show in the signed sums; the others add up as a random walk.
        roughness = min(float(errors.sum()), 4 * norm(errors) + abs(curved) + abs(kinked))
        # The same stencil on the points gives the step as it was really rounded.
        a, b, c, d = (finite(dtypes.widen(point)) for point in points)
        parts = {"kinks and curvature": 1.25 * roughness, "rounding of differences": self._rounding}
        return Slope((8 * (a - b) - (c - d)) / 12, total, parts)
