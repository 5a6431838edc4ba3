"""RoIs with their choices made, and their division into chunks that fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from diffharness.dtypes import Array

from .axis import Axis, Taps

_T = TypeVar("_T")

#: The elements that one row needs, from its samples along y and along x.
_Cost = Callable[[int, int], int]

ALL = slice(None)

_CHUNK_ELEMENTS = 2**19
_KEPT_ELEMENTS = 2**20

#: Up to so many elements, the calls of NumPy take the time and not their arithmetic.
SMALL_CALL = 2**18


class Chunk(NamedTuple):
    """Some regions: all of a small call, or else some of one image."""

    rows: Array | slice
    #: The image of each.
    image: Array
    y: Taps
    x: Taps


@dataclass(eq=False)
class Regions:
    """Rows that each name an image and one option of each axis."""

    image: Array
    y: Axis
    x: Axis
    #: `ALL` where no RoI has a second option.
    y_option: Array | slice
    x_option: Array | slice

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Array) -> Regions:
        y, x = (rows if isinstance(o, slice) else o[rows] for o in (self.y_option, self.x_option))
        return Regions(self.image[rows], self.y, self.x, y, x)

    def chunks(self, cost: _Cost) -> Iterator[Chunk]:
        """Rows of one size pad least, and those that lie close together read the fewest cells."""
        tall = self.y.samples[self.y_option].tolist()
        wide = self.x.samples[self.x_option].tolist()
        images = self.image.tolist()
        top = self.y.extent()[0][self.y_option]
        rows: list[int] = []
        padded = (1, 1)
        for row in np.lexsort((top, wide, tall, images)).tolist():
            padded = (max(padded[0], tall[row]), max(padded[1], wide[row]))
            full = (len(rows) + 1) * cost(*padded) > _CHUNK_ELEMENTS
            if rows and (full or images[row] != images[rows[0]]):
                yield self._chunk(np.array(rows))
                rows, padded = [], (max(tall[row], 1), max(wide[row], 1))
            rows.append(row)
        if rows:
            yield self._chunk(np.array(rows))

    def whole(self, rows: Array | slice = ALL) -> Chunk:
        return Chunk(rows, self.image, self.y.taps(self.y_option), self.x.taps(self.x_option))

    def _chunk(self, rows: Array) -> Chunk:
        return self[rows].whole(rows)


class Prepared(Generic[_T]):
    """What a reduction makes of each chunk. If it is small, the forward's serves the backward."""

    def __init__(self, images: int, mixes: bool = True) -> None:
        """`mixes` is whether one chunk may have regions of several images."""
        self._images, self._mixes = images, mixes
        self._kept: tuple[Regions, list[tuple[Chunk, _T]]] | None = None

    def of(
        self,
        regions: Regions,
        cost: _Cost,
        prepare: Callable[[Chunk], _T],
        kept: _Cost | None = None,
    ) -> Iterable[tuple[Chunk, _T]]:
        """`kept` is the size of what `prepare` returns, if that is less than `cost`."""
        if self._kept and self._kept[0] is regions:
            return self._kept[1]
        most = [max([1, *axis.samples.tolist()]) for axis in (regions.y, regions.x)]
        elements = len(regions) * cost(*most)
        is_small = self._mixes and 0 < elements * self._images <= SMALL_CALL
        chunks = [regions.whole()] if is_small else regions.chunks(cost)
        each = ((chunk, prepare(chunk)) for chunk in chunks)
        if self._kept or (len(regions) * kept(*most) if kept else elements) > _KEPT_ELEMENTS:
            return each
        self._kept = regions, list(each)
        return self._kept[1]
