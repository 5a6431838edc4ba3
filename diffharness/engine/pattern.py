"""Where the wrong elements of an array lie, in words: "all in the last column"."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..dtypes import Array

#: The names of axes that are nouns. Along any other there are indices.
_NOUNS = {"box": "boxes"} | {n: f"{n}s" for n in ("image", "channel", "row", "column", "element")}
_EVERY = {2: "second", 3: "third", 4: "fourth", 8: "eighth", 16: "16th", 32: "32nd", 64: "64th"}


def axis_names(rank: int, given: Sequence[str] = ()) -> list[str]:
    if len(given) == rank:
        return list(given)
    last = ["element"] if rank == 1 else ["row", "column"]
    return [*(f"axis {number}" for number in range(rank - 2)), *last]


def describe(wrong: Array, axes: Sequence[str] = ()) -> str:
    """A phrase that holds for every wrong element, or none. One element has no pattern."""
    if np.count_nonzero(wrong) < 2:
        return ""
    names, places, rest = axis_names(wrong.ndim, axes), [], wrong
    for name in names:
        places.append(_along(_hits(rest), name))
        if rest.ndim == 2 and (shape := _shape(rest, *names[-2:])):
            places[-1] = shape
            break
        rest = np.logical_or.reduce(rest)
    return f"all {', '.join(filter(None, places))}" if any(places) else ""


def _hits(wrong: Array) -> Array:
    """For each index of the first axis, whether it has a wrong element."""
    return np.logical_or.reduce(wrong.reshape(len(wrong), -1), axis=1)


def _shape(plane: Array, row: str, column: str) -> str:
    """What neither axis tells alone: whole rows with whole columns, or a triangle."""
    if min(plane.shape) < 3:
        return ""
    rows, columns = ~_hits(~plane), ~_hits(~plane.T)
    bands = _along(rows, row), _along(columns, column)
    if all(bands) and np.array_equal(plane, rows[:, None] | columns):
        return " or ".join(bands)
    below, upto = (np.tri(len(rows), len(columns), k, bool) for k in (-1, 0))
    sides = {"on": upto ^ below, "below": below, "above": ~upto}
    sides |= {"on or below": upto, "on or above": ~below}
    fits = (side for side, cells in sides.items() if np.array_equal(plane, cells))
    return next((f"{side} the diagonal" for side in fits), "")


def _along(hit: Array, name: str) -> str:
    if hit.all() or not hit.any():
        return ""
    at, end = np.flatnonzero(hit), len(hit) - 1
    first, last = at[0], at[-1]
    one, many, axis = (name, _NOUNS[name], "") if name in _NOUNS else ("index", "indices", name)
    step = at[1] - first if len(at) > 2 else 0
    if first == last:
        words = f"the last {one}" if last == end else f"{one} {first}"
    elif step in _EVERY and np.array_equal(at, np.arange(first % step, end + 1, step)):
        words = f"every {_EVERY[step]} {one}" + (f" from {first}" if first else "")
    elif len(at) == 2:
        words = f"{many} {first} and {last}"
    elif last - first < min(end, 2 * len(at)):
        words = f"{many} {first} and up" if last == end else f"{many} {first} to {last}"
    else:
        return ""
    return f"in {words} along {axis}" if axis else f"in {words}"
