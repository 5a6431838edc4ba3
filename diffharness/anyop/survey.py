"""Measurements of how a function responds to rounding. Each takes a fixed number of calls."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from .probe import Probe, finite, norm, roundoff, signs, typical

#: A jiggle moves an element by this many roundoffs, give or take half. That is at least one
#: place of its dtype, and further than the rounding of an intermediate would move it.
JIGGLE = 3.0

#: Jiggles of each kind. Each is made with both signs, so that both sides of a kink are seen.
PAIRS = 4


class Spread:
    """How the elements of one result moved under jiggles."""

    def __init__(self, value: Array) -> None:
        shape = value.shape
        # Squares are taken in this unit, where they neither overflow nor vanish.
        self._unit = np.maximum(np.abs(finite(value)), typical(value) or 1.0)
        #: The least and the most that was added to each.
        self.least, self.most = np.full(shape, np.inf), np.full(shape, -np.inf)
        #: Those that a jiggle left undefined.
        self.edge = np.zeros(shape, bool)
        self._squares, self._count = np.zeros(shape), np.zeros(shape)

    def add(self, change: Array) -> None:
        defined = np.isfinite(change)
        change = np.where(defined, change, 0.0)
        self.least, self.most = np.minimum(self.least, change), np.maximum(self.most, change)
        self.edge = self.edge | ~defined
        self._squares += np.square(np.minimum(np.abs(change) / self._unit, 1e150))
        self._count += defined

    @functools.cached_property
    def reach(self) -> Array:
        return np.maximum(self.most, -self.least)

    @property
    def sensitivity(self) -> Array:
        """The root mean square effect of an error of one roundoff in every input."""
        return self._unit * np.sqrt(self._squares / np.maximum(self._count, 1)) / JIGGLE


@dataclass(frozen=True)
class Jiggles:
    #: For each result, under all jiggles.
    free: Sequence[Spread]
    #: Under those that keep equal elements equal, and so break no tie.
    tied: Sequence[Spread]
    #: Whether opposite jiggles had opposite effects everywhere: no kink is within rounding.
    straight: bool


def jiggle(probe: Probe, rng: np.random.Generator, upstream: Collection[int] = ()) -> Jiggles:
    """Moves every floating argument by a few roundoffs. An upstream gradient has no ties."""
    free, tied = ([Spread(value) for value in probe.values] for _ in range(2))
    # In float64 a jiggle is no larger than the function's own rounding, and shows no bend.
    straight = all(operand.dtype != "float64" for operand in probe.operands.values())
    for keep_ties in (False, True) * PAIRS:
        steps = _jiggle(probe, rng, upstream, keep_ties)
        there = probe.changes(steps)
        back = probe.changes({index: -step for index, step in steps.items()})
        for number, pair in enumerate(zip(there, back, strict=True)):
            for change in pair:
                free[number].add(change)
                if keep_ties:
                    tied[number].add(change)
            straight = straight and _opposite(*pair, probe.values[number])
    return Jiggles(free, tied, straight)


def _jiggle(
    probe: Probe, rng: np.random.Generator, upstream: Collection[int], keep_ties: bool
) -> dict[int, Array]:
    steps = {}
    for index, operand in probe.operands.items():
        if index in upstream:
            draws = signs(rng, operand.values.shape) * (operand.values != 0)
        else:
            draws = operand.tied_signs(rng) if keep_ties else signs(rng, operand.values.shape)
        if not operand.values.any():  # zeros have no rounding, and move only to show a kink
            draws = draws * 2.0**-12
        steps[index] = JIGGLE * roundoff(operand.dtype) * operand.unit * draws
    return steps


def steps_only(
    probe: Probe, jiggles: Jiggles, rng: np.random.Generator, upstream: Collection[int]
) -> list[bool]:
    """For each result, whether it moves by jumps: a far larger jiggle does no more to it."""
    drawn = _jiggle(probe, rng, upstream, keep_ties=False)
    steps = {index: 16 * step for index, step in drawn.items() if index not in upstream}
    pairs = zip(probe.changes(steps), jiggles.free, strict=True)
    return [norm(finite(change)) < 2 * norm(spread.reach) for change, spread in pairs]


def _opposite(there: Array, back: Array, value: Array) -> bool:
    slack = 2.0**-14 * (np.abs(there) + typical(there)) + 2.0**-47 * np.abs(value)
    return bool((np.abs(there + back) <= slack).all())


def count_terms(probe: Probe, indices: Collection[int], rng: np.random.Generator) -> list[float]:
    """For each result, about how many elements of these arguments reach one of its elements.

    If n of N elements reach each, changing k of them changes a share of about n * k / N.
    """
    sizes = {index: probe.operands[index].values.size for index in indices}
    total, counts = sum(sizes.values()), [1.0] * len(probe.values)
    for power in (0, 0.2, 0.4, 0.6, 0.8) if total else ():
        chosen = np.zeros(total)
        picks = math.ceil(total**power)
        chosen[rng.choice(total, picks, replace=False, shuffle=False)] = 1
        pieces = np.split(chosen, np.cumsum(list(sizes.values()))[:-1])
        steps = {}
        for index, piece in zip(sizes, pieces, strict=True):
            values = probe.operands[index].values
            steps[index] = -values * piece.reshape(values.shape) / 2  # inward, to stay in a domain
        for number, change in enumerate(probe.changes(steps)):
            share = np.count_nonzero(finite(change)) / max(change.size, 1)
            counts[number] = max(counts[number], share * total / picks)
    return counts


def tails(probe: Probe, indices: Collection[int]) -> list[Array]:
    """For an element far down a tail, its size nearer the origin; 0 for the others.

    There `1 + erf(x)` and `1 - tanh(x)**2` are differences of numbers of that size, which no
    jiggle of the input shows. A tail falls off faster than a low power of the input does.
    """
    peaks = [np.zeros(value.shape) for value in probe.values]
    steep = [np.zeros(value.shape, bool) for value in probe.values]
    for scale in (1 / 2, 1 / 8, 1 / 64):
        steps = {index: (scale - 1) * probe.operands[index].values for index in indices}
        for number, result in enumerate(probe.after(steps) or ()):
            size = np.abs(finite(result))
            peaks[number] = np.maximum(peaks[number], size)
            steep[number] = steep[number] | (size * scale**2.5 > np.abs(probe.values[number]))
    return [peak * chosen for peak, chosen in zip(peaks, steep, strict=True)]


def own_noise(probe: Probe, rng: np.random.Generator) -> list[float]:
    """The usual rounding error of each result of a float64 function.

    Along a ray this short the function is a straight line, and second differences are noise.
    """
    ray = {
        i: 2.0**-34 * each.unit * signs(rng, each.values.shape)
        for i, each in probe.operands.items()
    }
    points = [probe.changes({i: n * step for i, step in ray.items()}) for n in (1, 2, 3, 5, 8)]
    least = 2.0**-36 * max((each.size for each in probe.operands.values()), default=0.0)
    noises = []
    for a, b, c, d, e in zip(*points, strict=True):
        bends = np.stack([a - 2 * b + c, a - 2 * c + d, b - 2 * d + e])
        # A ray across a jump bends as far as it moves, and further than noise could.
        bends = np.where(np.abs(bends) < np.maximum(np.abs(e - a) / 16, least), bends, 0.0)
        noises.append(
            min(typical(bends), norm(bends) / math.sqrt(max(bends.size, 1))) / math.sqrt(6)
        )
    return noises
