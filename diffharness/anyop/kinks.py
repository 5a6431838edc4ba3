"""The gradient at a round input, where a kink may be met exactly."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from .. import dtypes
from ..bounds import Bounded
from ..dtypes import Array
from ..engine.evidence import Evidence
from ..precision import Precision
from .gradient import Gradient
from .oracle import Oracle
from .probe import finite
from .verdicts import Sighting

#: Elements whose slopes are measured, at two calls each.
_SUSPECTS = 4

#: Over the size of the element. Curvature and float64's rounding both leave seven digits of it.
_STEP = 2.0**-26


def sight(
    gradient: Gradient, oracle: Oracle, upstream: Mapping[int, Array], got: Array
) -> list[Sighting]:
    rough = gradient.on_kinks(got)
    if oracle.dtype != "float64":
        return [rough]
    # A smooth function can peak within a jiggle, as a norm with an epsilon does at zero.
    ratio = np.ravel(rough.evidence.comparison.ratio)
    wrong = np.flatnonzero(ratio > 1)
    for place in wrong[np.argsort(-ratio[wrong])[:_SUSPECTS]].tolist():
        slopes, _ = _one_sided(gradient, oracle, upstream, place)
        slack = max(map(abs, slopes)) / 8 + float(gradient.free.bound.min())
        if not min(slopes) - slack <= got.flat[place] <= max(slopes) + slack:
            return [rough]
    return _beyond_slopes(gradient, oracle, upstream, got)


def _beyond_slopes(
    gradient: Gradient, oracle: Oracle, upstream: Mapping[int, Array], got: Array
) -> list[Sighting]:
    """Finds an element that is unlike its own neighbours and not between its one-sided slopes.

    Its jump under a jiggle gave it a wide bound, so no other test can see it.
    """
    own, free, values = gradient.own, gradient.free, gradient.operand.values
    low, high = (finite(own.value) + each for each in (own.free.least, own.free.most))
    slack = (high - low) / 4 + np.maximum(np.abs(low), np.abs(high)) / 16
    slack = slack + free.parts["cancellation"] + float(free.bound.min())
    judged = (values * 4 == np.rint(values * 4)) & gradient.operand.movable & ~own.free.edge
    beyond = np.ravel(finite(np.maximum(low - got, got - high) - slack) * judged)
    suspects = np.flatnonzero(beyond > 0)
    for place in suspects[np.argsort(-beyond[suspects])[:_SUSPECTS]].tolist():
        slopes, elementwise = _one_sided(gradient, oracle, upstream, place)
        # Where several kinks meet, the chain rule gives sums that lie between no two slopes.
        if not (elementwise and all(map(math.isfinite, slopes))):
            continue
        ends = [*slopes, np.ravel(low)[place], np.ravel(high)[place]]
        if max(ends) - min(ends) > max(map(abs, ends)) / 4:
            ends.append(0.0)  # on a kink: `relu(x) - a * relu(-x)` has it in every framework
        here = np.arange(got.size).reshape(got.shape) == place
        span = np.where(here, min(ends), finite(got)), np.where(here, max(ends), finite(got))
        centre = np.where(here, sum(slopes) / 2, finite(got))
        legal = Bounded(
            centre, {"gradients nearby": slack}, Precision.of(gradient.dtype), span=span
        )
        if not (comparison := legal.compare(finite(got))).ok:
            cause = "the gradient at a round input is not between the slopes on its two sides"
            return [Sighting(Evidence(gradient.name, got, comparison), cause=cause)]
    return []


def _one_sided(
    gradient: Gradient, oracle: Oracle, upstream: Mapping[int, Array], place: int
) -> tuple[list[float], bool]:
    """An element's two slopes, and whether it moves no output but the one in its own place."""
    probe, unit = oracle.probe, gradient.operand.unit
    slopes, elementwise = [], [grad.shape for grad in upstream.values()] == [unit.shape]
    for length in (sign * _STEP * float(unit.flat[place]) for sign in (1, -1)):
        step = np.zeros(unit.shape)
        step.flat[place] = length
        changes, total = probe.changes({gradient.index: step}), 0.0
        for number, grad in upstream.items():
            total += float(np.where(grad == 0, 0.0, dtypes.widen(grad) * changes[number]).sum())
            elementwise = elementwise and not finite(np.delete(changes[number], place)).any()
        slopes.append(total / length)
    return slopes, elementwise
