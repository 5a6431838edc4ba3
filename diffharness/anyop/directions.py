"""Sums of a result's elements along a direction: where small errors of many elements add up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..bounds import Comparison
from ..bounds.base import over
from ..dtypes import Array
from .estimate import Estimate
from .probe import Operand, finite, norm, quantile, typical


@dataclass(frozen=True)
class Projection:
    """What the sum of a result times a direction must come to."""

    #: How the direction was chosen, in words that follow "along".
    kind: str
    direction: Array
    expected: float
    parts: Mapping[str, float] = field(default_factory=dict)

    @property
    def bound(self) -> float:
        return sum(self.parts.values())

    @property
    def resolution(self) -> float:
        """The smallest error of scale that it shows."""
        return self.bound / abs(self.expected) if self.expected else math.inf

    def of(self, got: Array) -> float:
        return float(np.sum(finite(got) * self.direction))

    def ratio(self, got: Array) -> float:
        return float(over(np.array(abs(self.of(got) - self.expected)), np.array(self.bound)))

    def compare(self, got: Array, note: str) -> Comparison:
        error = np.array([abs(self.of(got) - self.expected)])
        parts = {name: np.array([part]) for name, part in self.parts.items()}
        ratio = np.array([self.ratio(got)])
        return Comparison(np.array([self.expected]), error, ratio, parts, note)


def allowance(direction: Array, estimate: Estimate, *, random: bool) -> dict[str, float]:
    """The error that a right result can have along a direction.

    An element's bound is some six times its usual error, and independent errors add in squares.
    Random signs make any errors independent. Otherwise shared ones add up in full.
    """
    parts = {"independent rounding": norm(direction * estimate.bound)}
    if not random:
        shared = np.maximum(estimate.shared, estimate.bound / 16)
        parts["shared rounding"] = float(np.sum(np.abs(direction) * shared))
    return parts


def evened(lengths: Array, bound: Array) -> Array:
    """Shortens the steps of elements with wide bounds, so that a few do not hide the others."""
    if not lengths.any():
        return lengths
    usual = 2 * float(bound.min()) * typical(lengths)
    return np.minimum(lengths, usual / bound) if usual else lengths * (bound == bound.min())


def aligned(estimate: Estimate, power: float = 3) -> Array:
    """Along the result itself, which shows an error of scale best.

    Elements that may be all rounding error are left out: along itself, noise looks like a gain.
    """
    value = finite(estimate.value)
    clear = np.abs(value) > 1.5 * estimate.bound
    # With a high power, those that stand highest above their bounds count most. With a low one
    # all count, which averages out the rounding of coarse differences.
    height = np.where(clear, np.abs(value) / estimate.bound, 0.0)
    return np.sign(value) * np.minimum(height / (quantile(height[clear], 0.9) or 1.0), 1) ** power


def among_ties(
    operand: Operand, free: Estimate, tied: Estimate, lengths: Array, rng: np.random.Generator
) -> Array:
    """A step that moves tied elements together. All valid subgradients agree along it."""
    groups, count = operand.groups.ravel(), operand.group_sizes.size
    broken = np.ravel(free.bound > 4 * tied.bound)
    chosen = (np.bincount(groups, broken, count) > 0) & (operand.group_sizes > 1)
    if not chosen.any():
        return np.zeros(operand.values.shape)
    shortest = np.full(count, np.inf)
    np.minimum.at(shortest, groups, np.ravel(evened(lengths, tied.bound)))
    step = np.where(chosen, shortest, 0.0)[operand.groups]
    return step * np.sign(operand.unit) * operand.tied_signs(rng) / 1.5
