"""Measurements of how a function responds to rounding. Each takes a fixed number of calls."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import HALVES, Array
from .probe import Probe, finite, norm, roundoff, signs, typical

#: A jiggle moves an element by this many roundoffs, give or take half. That is at least one
#: place of its dtype, and further than the rounding of an intermediate would move it.
JIGGLE = 3.0

#: Jiggles of each kind. Each is made with both signs, so that both sides of a kink are seen.
_PAIRS = 4

#: Roundoffs of an input's usual size by which a shifted and scaled element can be off: three
#: roundings, of a number up to three times that size.
_OFFSET = 9.0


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

    def add_jump(self, change: Array) -> None:
        """A change that is within reach, and says nothing of the usual one."""
        self.least, self.most = np.minimum(self.least, change), np.maximum(self.most, change)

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
    for keep_ties in (False, True) * _PAIRS:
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
        # Zeros have no rounding, and move only to show a kink. In a half type a whole jiggle would
        # carry a row of padding past the epsilon of a norm.
        if not operand.values.any():
            draws = draws * 2.0**-12
        elif operand.dtype in HALVES:
            draws = np.where(operand.values == 0, draws * 2.0**-6, draws)
        steps[index] = JIGGLE * roundoff(operand.dtype) * operand.unit * draws
    return steps


def add_offset_kinks(
    probe: Probe, jiggles: Jiggles, rng: np.random.Generator, inputs: Collection[int]
) -> None:
    """Adds the jumps that a small element can reach once an offset is added to it.

    A coordinate such as `(x + 1) * width / 2` is rounded as the larger elements of `x` are. Only
    in a half type is that coarse enough to put an element on the other side of a kink.
    """
    steps = {}
    for index in inputs:
        operand = probe.operands[index]
        if operand.dtype in HALVES:
            sizes, full = np.abs(operand.values), _OFFSET * roundoff(operand.dtype) * operand.size
            # The offset absorbs the smallest, which so reach a kink at 0. If there are many, they
            # are the point of the input, and keep their side.
            absorbed = (sizes > 0) & (sizes < full / 2)
            absorbed = absorbed & (absorbed.sum() <= max(2, sizes.size / 16))
            length = np.where(absorbed, full, np.minimum(full, sizes / 2))
            steps[index] = np.copysign(length, operand.unit) * np.sign(operand.tied_signs(rng))
    if not steps:
        return
    reaches = [np.maximum(spread.most, -spread.least) for spread in jiggles.free]
    reaches = [np.maximum(reach, typical(reach)) for reach in reaches]
    for sign in (1, -1):
        half, whole = (
            probe.changes({index: share * step for index, step in steps.items()})
            for share in (sign / 2, sign)
        )
        for number, (near, far) in enumerate(zip(half, whole, strict=True)):
            # A smooth change is shared between the two halves of the step, and a jump is not.
            first, second = np.abs(near), np.abs(far - near)
            least = np.maximum(8 * np.minimum(first, second), 2 * reaches[number])
            jumped = np.maximum(first, second) > least
            for spread in (jiggles.free[number], jiggles.tied[number]):
                spread.add_jump(np.where(jumped, finite(far), spread.most))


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
    """For an element down a tail, the size of what may have cancelled in it; 0 for the others.

    There `1 + erf(x)` and `1 - tanh(x)**2` are differences of numbers of about the size that they
    have nearer the origin, which no jiggle of the input shows. Far down, a tail falls off faster
    than a low power of the input does. Before that, it has lost half of a plateau at the origin:
    `y * (1 - y)` of a sigmoid is off by 1.5 roundoffs of 1, or three of twice its plateau.
    """
    nearest: list[list[Array]] = [[] for _ in probe.values]
    peaks = [np.zeros(value.shape) for value in probe.values]
    steep = [np.zeros(value.shape, bool) for value in probe.values]
    for scale in (1 / 2, 1 / 8, 1 / 64):
        steps = {index: (scale - 1) * probe.operands[index].values for index in indices}
        for number, result in enumerate(probe.after(steps) or ()):
            size = np.abs(finite(result))
            nearest[number] = [*nearest[number][-1:], size]
            peaks[number] = np.maximum(peaks[number], size)
            steep[number] = steep[number] | (size * scale**2.5 > np.abs(probe.values[number]))
    cancelled = []
    for value, peak, far, sizes in zip(probe.values, peaks, steep, nearest, strict=True):
        plateau = np.zeros(value.shape)
        if len(sizes) == 2:
            plateau = np.where(np.abs(sizes[0] - sizes[1]) < sizes[1] / 8, sizes[1], 0.0)
        cancelled.append(np.where(far, 16 * peak, 2 * plateau * (np.abs(value) < plateau / 2)))
    return cancelled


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
