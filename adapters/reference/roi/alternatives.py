"""Results with several legal answers, and nothing legal between them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from diffharness.bounds import Bounded, Claim, Comparison, Expectation, TiedSums
from diffharness.bounds.base import Index
from diffharness.dtypes import Array

#: The most combinations that `Choices` tries one by one.
_MAX_COMBINATIONS = 256


@dataclass(frozen=True)
class AnyOf:
    """Row `r` of the result has the alternatives `rows[starts[r]:starts[r + 1]]`.

    Each element may follow any of them; the first is the exact answer.
    """

    rows: Bounded
    starts: Array

    @property
    def value(self) -> Array:
        return self.rows.value[self.starts[:-1]]

    @property
    def empty(self) -> bool:
        return self.rows.empty

    def compare(self, got: Array) -> Comparison:
        counts = np.diff(self.starts)
        if counts.max(initial=1) == 1:
            return self.rows.compare(got)
        each = self.rows.compare(np.repeat(got, counts, axis=0))
        best = np.empty(got.shape, np.intp)
        best.T[...] = self.starts[:-1]
        for row in np.flatnonzero(counts > 1):
            start, stop = self.starts[row : row + 2]
            ratio = each.ratio[start:stop]
            nearest = np.lexsort((each.error[start:stop], np.where(ratio <= 1, ratio, 2)), axis=0)
            best[row] += nearest[0]
        size = math.prod(got.shape[1:])
        flat = best * size + np.arange(size).reshape(got.shape[1:])

        def pick(array: Array) -> Array:
            return array.take(flat)

        parts = {name: pick(part) for name, part in each.parts.items()}
        return Comparison(pick(each.expected), pick(each.error), pick(each.ratio), parts)

    def admits(self, got: Array) -> bool:
        counts = np.diff(self.starts)
        fits = self.rows.compare(np.repeat(got, counts, axis=0)).ratio <= 1
        return bool(np.logical_or.reduceat(fits, self.starts[:-1]).all())

    def claims(self, index: Index) -> Sequence[Claim]:
        rows = range(self.starts[index[0]], self.starts[index[0] + 1])
        return [_either(index, (self.rows.claims((row, *index[1:]))[0] for row in rows))]


@dataclass(frozen=True)
class Choices:
    """A sum whose terms each have a few alternatives: right if some combination admits it.

    The search changes one choice at a time while that helps, which almost always finds the
    combination of a right result. Only a full search proves a result wrong where choices reach.
    """

    #: The expectation for one alternative of each term. All zeros is the exact answer.
    build: Callable[[Sequence[int]], Expectation]
    counts: Sequence[int]
    #: The elements that a choice can affect.
    reach: Array

    @functools.cached_property
    def _exact(self) -> Expectation:
        return self.build([0] * len(self.counts))

    @functools.cached_property
    def _affected(self) -> Array:
        """A choice that changes a sum over tied cells changes the verdict on each of them."""
        exact = self._exact
        return exact.with_ties(self.reach) if isinstance(exact, TiedSums) else self.reach

    @property
    def value(self) -> Array:
        return self._exact.value

    @property
    def empty(self) -> bool:
        return self._exact.empty

    def compare(self, got: Array) -> Comparison:
        best = self._descend(got)
        if best.ok or (best.ratio[~self._affected] > 1).any():
            return best
        combinations = math.prod(self.counts)
        if combinations > _MAX_COMBINATIONS:
            reason = "too many combinations of legal roundings to try them all"
            return dataclasses.replace(best, undecided=reason)
        for choice in itertools.product(*map(range, self.counts)):
            best = min(best, self.build(choice).compare(got), key=_misfit)
            if best.ok:
                break
        return best

    def admits(self, got: Array) -> bool:
        """Under the exact choices; the others matter only to `compare`."""
        return self._exact.admits(got)

    def claims(self, index: Index) -> Sequence[Claim]:
        if not self._affected[index]:
            return self._exact.claims(index)
        if math.prod(self.counts) > _MAX_COMBINATIONS:
            return [Claim([index], [(-math.inf, math.inf)])]
        choices = itertools.product(*map(range, self.counts))
        return [_either(index, (self.build(choice).claims(index)[0] for choice in choices))]

    def _descend(self, got: Array) -> Comparison:
        choice, best = [0] * len(self.counts), self._exact.compare(got)
        options = [(term, n) for term, count in enumerate(self.counts) for n in range(count)]
        improved = True
        while improved:
            improved = False
            for term, option in options:
                if not (best.ratio[self._affected] > 1).any():
                    return best
                if option != choice[term]:
                    trial = [*choice[:term], option, *choice[term + 1 :]]
                    comparison = self.build(trial).compare(got)
                    if _misfit(comparison) < _misfit(best):
                        choice, best, improved = trial, comparison, True
        return best


def _either(index: Index, claims: Iterable[Claim]) -> Claim:
    return Claim([index], list(dict.fromkeys(ends for claim in claims for ends in claim.ranges)))


def _misfit(comparison: Comparison) -> tuple[int, float]:
    wrong = comparison.ratio > 1
    error = comparison.error[wrong]
    finite = np.isfinite(error)
    with np.errstate(over="ignore"):
        return int(not comparison.ok) + int((~finite).sum()), float(error[finite].sum())
