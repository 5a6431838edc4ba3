"""The gradient of a maximum with ties: any split is right, if the shares add up."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from .base import Claim, Comparison, Index, over
from .bounded import Bounded


@dataclass(frozen=True)
class TiedSums:
    """Each cell within its own range, and each group of tied cells with the right sum."""

    each: Bounded
    #: Flat indices of the tied cells, and the group of each.
    cells: Array
    groups: Array
    #: The lowest and highest exact sum of each group.
    low: Array
    high: Array

    @property
    def value(self) -> Array:
        return self.each.value

    @property
    def empty(self) -> bool:
        return self.each.empty

    def compare(self, got: Array) -> Comparison:
        each = self.each.compare(got)
        with np.errstate(invalid="ignore", over="ignore"):
            total = self._sum(got)
            error = np.abs(total - np.clip(total, self.low, self.high))
        # The sum of an overflowed or NaN cell says nothing more than the cell did.
        error[~np.isfinite(total)] = 0.0
        # Both sums of a group are themselves rounded, once for each cell, in float64.
        adding = np.bincount(self.groups) * np.finfo(np.float64).eps
        bound = self._sum(each.bound) + adding * self._sum(np.abs(each.expected))
        group_ratio = over(error, bound)
        worse = group_ratio[self.groups] > each.ratio.flat[self.cells]
        cells, groups = self.cells[worse], self.groups[worse]
        ratios, errors, expected = each.ratio.copy(), each.error.copy(), each.expected.copy()
        ratios.flat[cells] = group_ratio[groups]
        errors.flat[cells] = error[groups]
        note = ""
        if group_ratio.max() > max(each.worst, 1):
            failing = cells[group_ratio[groups] > 1]
            expected.flat[failing] = self.value.flat[failing]
            worst = int(group_ratio.argmax())
            low, high = self.low[worst], self.high[worst]
            wanted = f"{low:.9g}" if low == high else f"between {low:.9g} and {high:.9g}"
            note = (
                f"{(self.groups == worst).sum()} tied cells may share their gradient in any way, "
                f"but it sums to {total[worst]:.9g} and must be {wanted}, within {bound[worst]:.3g}"
            )
        return dataclasses.replace(each, expected=expected, error=errors, ratio=ratios, note=note)

    def admits(self, got: Array) -> bool:
        return self.each.admits(got) and self.compare(got).ok

    def claims(self, index: Index) -> Sequence[Claim]:
        shape = self.value.shape
        claims = list(self.each.claims(index))
        for group in self.groups[self.cells == np.ravel_multi_index(index, shape)]:
            flat = self.cells[self.groups == group]
            # A cell's bound is largest at an end of its range.
            ends = self.each.span or (self.value,)
            slack = sum(
                self.each.compare(end).bound.flat[flat].sum()
                + len(flat) * np.finfo(np.float64).eps * np.abs(end.flat[flat]).sum()
                for end in ends
            )
            slack += len(flat) * self.each.precision.smallest_normal
            cells = [tuple(map(int, np.unravel_index(cell, shape))) for cell in flat]
            low, high = self.low[group] - slack, self.high[group] + slack
            claims.append(Claim(cells, [(float(low), float(high))]))
        return claims

    def with_ties(self, chosen: Array) -> Array:
        """A mask of cells, and all that share a sum with one of them."""
        touched = np.isin(self.groups, self.groups[chosen.flat[self.cells]])
        wider = chosen.copy()
        wider.flat[self.cells[touched]] = True
        return wider

    def _sum(self, array: Array) -> Array:
        return np.bincount(self.groups, array.flat[self.cells], len(self.low))


def connected(ties: Array, cells: Array) -> Array:
    """A group number for each (tie, cell) link, shared by ties that have a cell in common."""
    _, ties = np.unique(ties, return_inverse=True)
    _, cells = np.unique(cells, return_inverse=True)
    label = np.arange(cells.max() + 1)
    while True:
        lowest = np.full(ties.max() + 1, len(label))
        np.minimum.at(lowest, ties, label[cells])
        merged = label.copy()
        np.minimum.at(merged, label[cells], lowest[ties])
        while ((jumped := merged[merged]) != merged).any():
            merged = jumped
        if (merged == label).all():
            return np.unique(label[cells], return_inverse=True)[1]
        label = merged
