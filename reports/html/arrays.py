"""Arrays cut down to the planes and windows that a page draws.

An array of any rank is a stack of planes over its last two axes. Figures travel as text, which JSON
would otherwise refuse for NaN and infinity.
"""

from __future__ import annotations

import math
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diffharness.dtypes import Array, exact, widen

#: The most rows and columns drawn of a result, and of an input.
_RESULT_SIDE, _INPUT_SIDE = 24, 64
#: Small planes are added, the worst first, up to either limit.
_MOST_ELEMENTS, _MOST_PLANES = 600, 24
_MOST_ARRAYS = 4
_MAX_ARRAY_BYTES = 2**26

_PARTS = ("got", "expected", "bound", "ratio")


class Arrays:
    """An open `.npz` file of a dump."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = [name.removesuffix(".npy") for name in archive.namelist()]
        self._results = [name.removesuffix("_got") for name in self._names if name.endswith("_got")]

    def results(self, worst: tuple[str, tuple[int, ...]] | None) -> list[dict[str, Any]]:
        """The one with the worst element comes first."""
        first, index = worst or (None, None)
        names = sorted(self._results, key=lambda name: name != first)[:_MOST_ARRAYS]
        return [self._result(name, index if name == first else None) for name in names]

    def inputs(self, picture: dict[str, Any] | None) -> list[dict[str, Any]]:
        """The plane that the picture is drawn on, or else the first plane of each input."""
        if picture is not None:
            y0, x0, y1, x1 = picture["focus"] or next(iter(picture["boxes"]), [0, 0, 0, 0])
            centre = int((y0 + y1) / 2), int((x0 + x1) / 2)
            return self._input(picture["input"], picture["plane"], centre)
        parts = {f"{name}_{part}" for name in self._results for part in _PARTS}
        names = [name for name in self._names if name not in parts][:_MOST_ARRAYS]
        return [drawn for name in names for drawn in self._input(name, None, (0, 0))]

    def _input(
        self, name: str, lead: Sequence[int] | None, centre: tuple[int, int]
    ) -> list[dict[str, Any]]:
        array = self._load(name)
        if not array.size:
            return []
        lead = [0] * (array.ndim - 2) if lead is None else lead
        plane = np.atleast_2d(array[tuple(lead)])
        rows, columns = _window(plane.shape, centre, _INPUT_SIDE)
        values = _figures(plane[rows, columns], _exact)
        return [
            {"name": name, "shape": array.shape, **_place(lead, rows, columns), "values": values}
        ]

    def _result(self, name: str, index: tuple[int, ...] | None) -> dict[str, Any]:
        got, expected, bound = (exact(self._load(f"{name}_{part}")) for part in _PARTS[:3])
        ratio = widen(self._load(f"{name}_ratio"))
        if not got.shape == expected.shape == bound.shape == ratio.shape:
            raise ValueError(f"the arrays of {name} differ in shape")
        summary = {"name": name, "shape": got.shape, "wrong": int((ratio > 1).sum())}
        if not got.size:
            return {**summary, "planes": []}
        stack = (-1, *np.atleast_2d(got).shape[-2:])
        parts = dict(zip(_PARTS, (got, expected, bound, ratio), strict=True))
        parts = {part: array.reshape(stack) for part, array in parts.items()}
        flat = np.ravel_multi_index(index, got.shape) if index else ratio.argmax()
        worst = tuple(map(int, np.unravel_index(flat, parts["got"].shape)))
        area = math.prod(min(side, _RESULT_SIDE) for side in stack[1:])
        ranked = np.argsort(-parts["ratio"].max(axis=(1, 2)), kind="stable")[:_MOST_PLANES].tolist()
        chosen = list(dict.fromkeys([worst[0], *ranked]))
        planes = [
            _plane(
                {part: array[number] for part, array in parts.items()},
                [int(i) for i in np.unravel_index(number, got.shape[:-2])] if got.ndim > 2 else [],
                worst[1:] if number == worst[0] else None,
            )
            for number in chosen[: min(_MOST_PLANES, max(1, _MOST_ELEMENTS // area))]
        ]
        return {**summary, "planes": planes}

    def _load(self, name: str) -> Array:
        member = self._archive.getinfo(f"{name}.npy")
        if member.file_size > _MAX_ARRAY_BYTES:
            raise ValueError(f"{name} is past the {_MAX_ARRAY_BYTES >> 20} MiB that a report reads")
        with self._archive.open(member) as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} does not hold real numbers")
        return array


def _plane(parts: dict[str, Array], lead: list[int], worst: Sequence[int] | None) -> dict[str, Any]:
    ratio = parts["ratio"]
    row, column = worst or map(int, np.unravel_index(ratio.argmax(), ratio.shape))
    rows, columns = _window(ratio.shape, (row, column), _RESULT_SIDE)
    got, expected, bound, ratio = (parts[part][rows, columns] for part in _PARTS)
    return {
        **_place(lead, rows, columns),
        "worst": [row - rows.start, column - columns.start],
        "got": ",".join(map(_against, got.flat, bound.flat)),
        "expected": ",".join(map(_against, expected.flat, bound.flat)),
        "bound": _figures(bound, "{:.3g}".format),
        "ratio": _figures(ratio, _ratio),
    }


def _window(shape: Sequence[int], centre: tuple[int, int], side: int) -> tuple[slice, slice]:
    def around(middle: int, length: int) -> slice:
        start = max(0, min(middle - side // 2, length - side))
        return slice(start, min(length, start + side))

    rows, columns = map(around, centre, shape)
    return rows, columns


def _place(lead: Sequence[int], rows: slice, columns: slice) -> dict[str, Any]:
    height, width = rows.stop - rows.start, columns.stop - columns.start
    return {
        "lead": lead,
        "top": rows.start,
        "left": columns.start,
        "rows": height,
        "columns": width,
    }


def _figures(array: Array, write: Callable[[Any], str]) -> str:
    return ",".join(map(write, array.flat))


def _exact(value: Any) -> str:
    """The fewest digits that name the value in its own dtype."""
    return str(int(value)) if isinstance(value, np.bool_) else str(value).removesuffix(".0")


def _against(value: float, bound: float) -> str:
    """Down to a tenth of the bound, so that two values further apart than it never read alike."""
    if isinstance(value, np.integer):
        return str(value)
    if not (math.isfinite(value) and value and 0 < bound < math.inf):
        return _exact(float(value))
    digits = math.ceil(math.log10(abs(value)) - math.log10(bound)) + 2
    return _exact(float(f"{value:.{min(17, max(6, digits))}g}"))


def _ratio(value: float) -> str:
    """One that is over 1 never reads as 1."""
    text = f"{value:.3g}"
    return repr(float(value)) if value > 1 and text == "1" else text
