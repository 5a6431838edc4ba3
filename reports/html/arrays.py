"""A dump's arrays as a page draws them.

An array of any rank is a stack of planes over its last two axes. A result has a map of the whole,
which says where the wrong elements lie, and its figures in windows: all if they fit, and else the
worst and a spread of the wrong ones.
"""

from __future__ import annotations

import math
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diffharness.dtypes import Array

from ..dumps import Layout
from . import figures
from .archive import Stored

#: The rows and columns of a window: of a result, of an input, and of one that has a picture.
_RESULT_SIDE, _INPUT_SIDE, _PICTURE_SIDE = 8, 16, 64
#: What a window costs besides its figures, in elements.
_FRAME = 4
#: The most bins of a map along one axis.
_BINS = 64
MOST_ARRAYS = 16

_PARTS = ("got", "expected", "bound", "ratio")

#: A range for each axis.
_Window = list[range]


class Arrays:
    """An open `.npz` file of a dump."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        self._results = [name.removesuffix("_got") for name in names if name.endswith("_got")]
        parts = {f"{name}_{part}" for name in self._results for part in _PARTS}
        self._inputs = [name for name in names if name not in parts]

    @property
    def left_out(self) -> int:
        return sum(len(names[MOST_ARRAYS:]) for names in (self._results, self._inputs))

    def results(
        self, worst: tuple[str, tuple[int, ...]] | None, layout: Mapping[str, Layout], room: int
    ) -> list[dict[str, Any]]:
        """The wrong ones come first, and share the `room`, which counts elements."""
        first, index = worst or (None, None)
        results = [_Result(self._archive, name) for name in self._results]
        results.sort(key=lambda each: (each.name != first, not each.wrong))
        share = room // max(1, sum(each.wrong > 0 for each in results))
        return [
            each.drawn(
                index if each.name == first else None,
                layout.get(each.name, Layout()),
                share if each.wrong else 0,
            )
            for each in results[:MOST_ARRAYS]
        ]

    def inputs(self, picture: dict[str, Any] | None) -> list[dict[str, Any]]:
        """The plane that the picture is drawn on, or else a corner of each input."""
        if picture is None:
            inputs = (Stored(self._archive, name) for name in self._inputs[:MOST_ARRAYS])
            return [
                _input(each, [0] * len(each.shape), _INPUT_SIDE)
                for each in inputs
                if each.size and each.is_real
            ]
        y0, x0, y1, x1 = picture["focus"] or next(iter(picture["boxes"]), [0, 0, 0, 0])
        array = Stored(self._archive, picture["input"])
        centre = [*picture["plane"], int((y0 + y1) / 2), int((x0 + x1) / 2)]
        centre = centre[len(centre) - len(array.shape) :]
        return [_input(array, centre, _PICTURE_SIDE)] if array.size else []


class _Result:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name = name
        self._parts = [Stored(archive, f"{name}_{part}") for part in _PARTS]
        if len({part.shape for part in self._parts}) > 1:
            raise ValueError(f"the arrays of {name} differ in shape")
        ratio = self._parts[-1]
        self._shape = ratio.shape
        self._mask, self._worst = ratio.over(1)
        self.wrong = int(np.count_nonzero(self._mask))

    def drawn(self, worst: tuple[int, ...] | None, layout: Layout, room: int) -> dict[str, Any]:
        shape = self._shape
        # Older dumps name no axes.
        numbered = [f"axis {number}" for number in range(len(shape))]
        drawn = {
            **{"name": self.name, "shape": shape, "wrong": self.wrong, "pattern": layout.pattern},
            "axes": layout.axes if len(layout.axes) == len(shape) else numbered,
        }
        if not self._mask.size:
            return {**drawn, "windows": []}
        worst = worst or self._worst
        windows, tiles = _windows(self._mask, worst, room)
        parts = zip(windows, *(part.windows(windows) for part in self._parts), strict=True)
        return drawn | {
            "tiles": tiles,
            "windows": [_figures(*each, worst=worst) for each in parts],
            "maps": _maps(self._mask) if tiles > 1 and self.wrong else [],
        }


def _windows(wrong: Array, worst: Sequence[int], room: int) -> tuple[list[_Window], int]:
    """Some tiles of the array, and how many it has. The worst comes first, then wrong ones, then
    any, each kind evenly spread."""
    if not wrong.ndim:
        return [[]], 1
    steps, tiles = _sides(wrong.shape, _RESULT_SIDE), wrong
    for axis, step in enumerate(steps):
        if step > 1:
            tiles = np.logical_or.reduceat(tiles, range(0, wrong.shape[axis], step), axis)
    most = max(1, room // (math.prod(steps) + _FRAME))

    def spread(count: int) -> Array:
        return np.linspace(0, count - 1, min(count, most), dtype=int)

    def window(tile: int) -> _Window:
        """One at an edge reaches back, so that it has neighbours to show."""
        corner = np.multiply(np.unravel_index(tile, tiles.shape), steps)
        starts = np.minimum(corner, np.subtract(wrong.shape, steps)).tolist()
        return [range(start, start + step) for start, step in zip(starts, steps, strict=True)]

    hit = np.flatnonzero(tiles)
    first = np.ravel_multi_index(tuple(np.floor_divide(worst, steps)), tiles.shape)
    # Where one must go to make room for the worst, it is not the last, which is often an edge.
    ranked = [first, *np.roll(hit[spread(hit.size)], 1), *spread(tiles.size)]
    first, *others = list(dict.fromkeys(ranked))[:most]
    return [window(tile) for tile in (first, *sorted(others))], tiles.size


def _maps(wrong: Array) -> list[dict[str, Any]]:
    """A strip for each leading axis, and the last two together, each over all the other axes."""
    axes = [axis for axis, side in enumerate(wrong.shape) if side > 1]
    lead = [axis for axis in axes if axis < wrong.ndim - 2]
    return [_map(wrong, own) for own in [*([axis] for axis in lead), axes[len(lead) :]] if own]


def _map(wrong: Array, axes: Sequence[int]) -> dict[str, Any]:
    """Each bin is a digit: none of its elements is wrong, under half, half or more, or all."""
    steps = [-(-wrong.shape[axis] // _BINS) for axis in axes]
    others = tuple(axis for axis in range(wrong.ndim) if axis not in axes)
    counts = wrong.sum(others, np.int32)
    sizes = np.array(wrong.size // counts.size)
    for number, step in enumerate(steps):
        starts = np.arange(0, counts.shape[number], step)
        sizes = np.multiply.outer(sizes, np.diff(starts, append=counts.shape[number]))
        counts = np.add.reduceat(counts, starts, number, np.int32)
    levels = np.select([counts == sizes, 2 * counts >= sizes, counts > 0], [3, 2, 1])
    return {"axes": axes, "steps": steps, "levels": "".join(map(str, levels.ravel().tolist()))}


def _figures(window: _Window, *parts: Array, worst: Sequence[int]) -> dict[str, Any]:
    got, expected, bound, ratio = (part.tolist() for part in parts)
    at = int(parts[-1].argmax())
    if window and all(index in span for index, span in zip(worst, window, strict=True)):
        within = [index - span.start for index, span in zip(worst, window, strict=True)]
        at = int(np.ravel_multi_index(within, [len(span) for span in window]))
    return {
        **_place(window),
        "worst": at,
        "got": ",".join(map(figures.against, got, bound)),
        "expected": ",".join(map(figures.against, expected, bound)),
        "bound": ",".join(f"{value:.3g}" for value in bound),
        "ratio": ",".join(map(figures.ratio, ratio)),
    }


def _input(array: Stored, centre: Sequence[int], most: int) -> dict[str, Any]:
    window = []
    for middle, side, length in zip(centre, _sides(array.shape, most), array.shape, strict=True):
        start = max(0, min(middle - side // 2, length - side))
        window.append(range(start, start + side))
    values = ",".join(map(figures.exact, array.windows([window])[0]))
    return {"name": array.name, "shape": array.shape, **_place(window), "values": values}


def _sides(shape: Sequence[int], most: int) -> list[int]:
    """Of a window, which lies in one plane."""
    return [*(1 for _ in shape[:-2]), *(min(side, most) for side in shape[-2:])]


def _place(window: _Window) -> dict[str, Any]:
    rows, columns = [range(1), range(1), *window][-2:]
    return {
        "lead": [span.start for span in window[:-2]],
        **{"top": rows.start, "left": columns.start, "rows": len(rows), "columns": len(columns)},
    }
