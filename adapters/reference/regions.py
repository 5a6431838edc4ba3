"""RoIs with their choices made, and their division into chunks that fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from diffharness.dtypes import Array

from .axis import Axis, Taps

T = TypeVar("T")

_CHUNK_ELEMENTS = 2**19

# With `UNDERFLOW`, the causes into which every bound is divided.
COORDINATES = "coordinates"
SUMMATION = "summation"

#: Roundings on the way of one term, besides the additions: the product of two weights and a value
#: (two), and a division for each axis and for a tie, each done as a reciprocal (two each).
TERM_ROUNDINGS = 8


@dataclass(frozen=True)
class Chunk:
    """Some regions of one image."""

    rows: Array
    image: int
    y: Taps
    x: Taps


@dataclass(frozen=True, eq=False)
class Regions:
    """Rows that each name an image and one option of each axis."""

    image: Array
    y: Axis
    x: Axis
    y_option: Array
    x_option: Array

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Array) -> Regions:
        return Regions(self.image[rows], self.y, self.x, self.y_option[rows], self.x_option[rows])

    def chunks(self, cost: Callable[[int, int], int]) -> Iterator[Chunk]:
        """`cost` gives the elements that one row needs, from its samples along y and along x."""
        tall = self.y.samples[self.y_option].tolist()
        wide = self.x.samples[self.x_option].tolist()
        images = self.image.tolist()
        rows: list[int] = []
        padded = (1, 1)
        for row in np.lexsort((wide, tall, images)).tolist():
            padded = (max(padded[0], tall[row]), max(padded[1], wide[row]))
            full = (len(rows) + 1) * cost(*padded) > _CHUNK_ELEMENTS
            if rows and (full or images[row] != images[rows[0]]):
                yield self._chunk(np.array(rows))
                rows, padded = [], (max(tall[row], 1), max(wide[row], 1))
            rows.append(row)
        if rows:
            yield self._chunk(np.array(rows))

    def _chunk(self, rows: Array) -> Chunk:
        y, x = self.y.taps(self.y_option[rows]), self.x.taps(self.x_option[rows])
        return Chunk(rows, int(self.image[rows[0]]), y, x)


class Prepared(Generic[T]):
    """What a reduction makes of each chunk. For a small call, the forward's serves the backward."""

    def __init__(self) -> None:
        self._kept: tuple[Regions, list[tuple[Chunk, T]]] | None = None

    def of(
        self, regions: Regions, cost: Callable[[int, int], int], prepare: Callable[[Chunk], T]
    ) -> Iterable[tuple[Chunk, T]]:
        if self._kept and self._kept[0] is regions:
            return self._kept[1]
        each = ((chunk, prepare(chunk)) for chunk in regions.chunks(cost))
        most = (int(axis.samples.max(initial=1)) for axis in (regions.y, regions.x))
        if self._kept or len(regions) * cost(*most) > _CHUNK_ELEMENTS:
            return each
        self._kept = regions, list(each)
        return self._kept[1]
