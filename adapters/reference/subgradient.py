"""The gradients that a maximum can have, given the candidates of each bin."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diffharness.bounds import UNDERFLOW, Bounded, Expectation, TiedSums, connected
from diffharness.dtypes import Array
from diffharness.precision import Precision

from .bounds import COORDINATES, SUMMATION, TERM_ROUNDINGS


@dataclass(frozen=True)
class Links:
    """One entry for each cell that a candidate reads; bins and cells are flat indices."""

    bin: Array
    cell: Array
    weight: Array
    slack: Array
    #: Whether the candidate is the first largest in the reference's own arithmetic.
    exact: Array

    @staticmethod
    def join(parts: Sequence[Links]) -> Links:
        none = np.zeros(0, np.intp)
        names = [field.name for field in dataclasses.fields(Links)]
        return Links(*(np.concatenate([none, *(getattr(p, n) for p in parts)]) for n in names))


@dataclass(frozen=True)
class Routes:
    links: Links
    #: For each bin: how many candidates it has, and whether one of them reads no cell.
    candidates: Array
    may_vanish: Array


def expectation(
    routes: Routes, grad: Array, shape: tuple[int, ...], precision: Precision, empty: bool
) -> Expectation:
    links, size = routes.links, int(np.prod(shape))

    def per_cell(cells: Array, values: Array) -> Array:
        return np.bincount(cells, values, size).astype(np.float64, copy=False).reshape(shape)

    # Over all mixes of a bin's candidates, a cell's weight lies between the least and the most
    # that one of them gives it, and the least is 0 unless all of them read it.
    order = np.lexsort((links.cell, links.bin))
    new = np.diff(links.bin[order], prepend=-1) | np.diff(links.cell[order], prepend=-1)
    starts = np.flatnonzero(new)
    bin_, cell = links.bin[order[starts]], links.cell[order[starts]]
    readers = np.diff(starts, append=len(order))
    most = np.maximum.reduceat(links.weight[order], starts)
    least = np.minimum.reduceat(links.weight[order], starts) * (readers == routes.candidates[bin_])
    slack = np.maximum.reduceat(links.slack[order], starts)

    share = grad[bin_]
    terms = per_cell(cell, readers)
    roundings = np.where(terms > 0, terms + TERM_ROUNDINGS, 0)
    parts = {
        COORDINATES: per_cell(cell, np.abs(share) * slack),
        SUMMATION: precision.growth(roundings) * per_cell(cell, np.abs(share) * (most + slack)),
        UNDERFLOW: per_cell(cell, precision.flushable(share) * (most + slack))
        + 3 * roundings * precision.underflow,
    }
    value = per_cell(links.cell, grad[links.bin] * links.weight * links.exact)
    tied = routes.candidates[bin_] > 1
    if not tied.any():
        return Bounded(value, parts, precision, empty)

    ends = np.sort([share * least, share * most], axis=0)
    each = Bounded(
        value, parts, precision, empty, (per_cell(cell, ends[0]), per_cell(cell, ends[1]))
    )

    # A sample's weights add up to 1, so a bin's cells receive its whole gradient between them.
    group = connected(bin_[tied], cell[tied])
    cells, first_of_cell = np.unique(cell[tied], return_index=True)
    bins, first_of_bin = np.unique(bin_[tied], return_index=True)
    untied = per_cell(cell, share * most * ~tied).flat[cells]
    settled = np.bincount(group[first_of_cell], untied)
    ends = np.sort([grad[bins], grad[bins] * ~routes.may_vanish[bins]], axis=0)
    low, high = (settled + np.bincount(group[first_of_bin], end) for end in ends)
    return TiedSums(each, cells, group[first_of_cell], low, high)
