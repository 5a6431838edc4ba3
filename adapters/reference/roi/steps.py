"""How a failing RoI case is made simpler, and what it means when it cannot be."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array
from diffharness.spec.case import Case
from diffharness.spec.op import Step
from diffharness.triage.steps import simpler_upstream, simpler_values, subsets, values_clue

from .sketch import Sketch

#: A map up to this side is small enough to read, and no clue.
_SMALL = 4

#: Random small cases to try when cutting has stopped short.
_DRAWS = 24

_BINARY, _DECIMAL = 2.0 ** np.arange(8), 10.0 ** np.arange(5)

_AXES = ("rows", "columns")


def _step(
    simpler: Callable[[Sketch], Iterator[Sketch]],
    clue: Callable[[Sketch], str] = lambda s: "",
    leaps: bool = False,
) -> Step:
    return Step(
        lambda case: (each.build() for each in simpler(_sketch(case))),
        lambda case: clue(_sketch(case)),
        leaps,
    )


def _flaw(simpler: Callable[[Sketch], Iterator[Sketch]], clue: str) -> Step:
    """A step that has candidates just when the case has the peculiarity."""
    return _step(simpler, lambda s: clue if next(simpler(s), None) else "")


_last: list[Sketch] = []


def _sketch(case: Case) -> Sketch:
    """Every step asks for the same one in turn."""
    if not _last or _last[0].case is not case:
        _last[:] = [Sketch.of(case)]
    return _last[0]


def _fewer_rois(s: Sketch) -> Iterator[Sketch]:
    return map(s.rois, subsets(len(s.image)))


def _fewer_channels(s: Sketch) -> Iterator[Sketch]:
    return map(s.channels, subsets(s.x.shape[1]))


def _fewer_images(s: Sketch) -> Iterator[Sketch]:
    if len(s.x) > 1:
        for one in np.unique([*s.image, 0])[::-1][:3]:
            yield replace(s, x=s.x[one : one + 1], image=s.image * 0)
    unused = np.setdiff1d(np.arange(len(s.x)), s.image)
    for spared in [unused[:0], *(unused[kept] for kept in subsets(len(unused)))]:
        if 0 < len(kept := np.union1d(s.image, spared).astype(np.intp)) < len(s.x):
            yield replace(s, x=s.x[kept], image=np.searchsorted(kept, s.image))


def _images_clue(s: Sketch) -> str:
    if len(s.x) > 2 and s.image.max(initial=0) > 1:
        return f"only with a batch index above {s.image.max() - 1}"
    return "only with more than one image" if len(s.x) > 1 else ""


def _spans(count: int) -> Iterator[tuple[int, int]]:
    """Shorter runs of so many bins."""
    for kept in subsets(count):
        if kept[-1] - kept[0] + 1 == len(kept):
            yield kept[0], kept[-1] + 1


def _fewer_bins(axis: int, s: Sketch) -> Iterator[Sketch]:
    """With the box cut to them, so that they stay where they were, or else with the whole box."""
    for start, stop in _spans(s.bins[axis]):
        index = (slice(None),) * (2 + axis) + (slice(start, stop),)
        fewer = replace(s, grad=s.grad[index], x=s.x[index] if s.x.shape[2 + axis] > 1 else s.x)
        boxes = s.boxes.copy()
        boxes[:, axis] = boxes[:, axis, :1] + np.diff(boxes[:, axis]) * [start, stop] / s.bins[axis]
        yield from (replace(fewer, boxes=boxes), fewer)


def _smaller_map(axis: int, s: Sketch) -> Iterator[Sketch]:
    """The boxes keep their place on the cells that remain, or to the far edge, or shrink too."""
    side, along = s.sides[axis], s.cells[:, axis]
    windows = []
    if along.size:
        low, high = int(np.floor(along.min())), int(np.ceil(along.max()))
        windows = [(low - m, high + m + 1) for m in (0, 1)] + [(low - 1, side), (0, high + 2)]
    cuts = [side - _SMALL, *(side >> shift for shift in range(1, int(side).bit_length()))]
    windows += [window for cut in cuts if cut > 0 for window in ((0, side - cut), (cut, side))]
    for start, stop in dict.fromkeys((max(a, 0), min(b, side)) for a, b in windows):
        if 0 < stop - start < side:
            cropped = replace(s, x=np.take(s.x, range(start, stop), 4 + axis))
            cut = side - (stop - start)
            within = np.clip(along - start, 0, stop - start)
            pulled = np.where(along >= cut, along - cut, along)
            for moved in (along - start, np.sort(pulled), along * (stop - start) / side, within):
                cells = s.cells
                cells[:, axis] = moved
                yield cropped.at(cells)


def _map_clue(axis: int, s: Sketch) -> str:
    side = s.sides[axis]
    return f"only on a map of {side} {_AXES[axis]} or more" if side > _SMALL else ""


def _plain_scale(s: Sketch) -> Iterator[Sketch]:
    for scale in (1, 0.5, 2):
        if scale == s.scale:
            return
        yield s.given(spatial_scale=scale).at(s.cells)


def _fewer_samples(s: Sketch) -> Iterator[Sketch]:
    """In the same box, or in the part of it around one of its corner samples."""
    if (ratio := int(s.arguments.get("sampling_ratio", 1))) != 1:
        yield from (s.given(sampling_ratio=n) for n in range(1, min(ratio, 5) if ratio > 0 else 4))
    for corner in itertools.product((0, ratio - 1), repeat=2) if ratio > 1 else ():
        shares = (np.array(corner)[:, None] + [0, 1]) / ratio
        yield replace(s.given(sampling_ratio=1), boxes=s.boxes[..., :1] + np.diff(s.boxes) * shares)


def _samples_clue(s: Sketch) -> str:
    ratio = int(s.arguments.get("sampling_ratio", 1))
    if ratio > 0:
        return f"only with a sampling_ratio above {ratio - 1}" if ratio > 1 else ""
    return f"only with adaptive sampling (sampling_ratio={ratio})"


def _aligned(s: Sketch) -> Iterator[Sketch]:
    if not s.arguments.get("aligned", True):
        yield from (s.given(aligned=True).at(s.cells + shift) for shift in (0, 0.5))


def _same_rois(s: Sketch) -> Iterator[Sketch]:
    if len(s.image) > 2 and (s.boxes != s.boxes[0]).any():
        yield from (s.rois(np.full(len(s.image), row)) for row in (-1, 0))


def _effort(cells: Array) -> Array:
    """How hard each coordinate is to read: its binary places, then its size."""
    places = np.add.reduce(cells[..., None] * _BINARY % 1 != 0, -1)
    shifted = cells[..., None] * _DECIMAL
    decimals = np.add.reduce(np.abs(shifted - np.rint(shifted)) > 1e-5 * _DECIMAL, -1)
    return (places + decimals * (places == 8)) * 2.0**20 + np.abs(cells) + (cells < 0)


def _rounder_boxes(s: Sketch) -> Iterator[Sketch]:
    """In the caller's own numbers, which are the ones that are read."""
    boxes, effort = s.boxes, _effort(s.boxes)
    dtype = dtypes.by_name(s.rois_dtype)
    options = [np.rint(boxes * parts) / parts for parts in (1, 2, 4, 8, 10, 100)]
    options += [np.floor(boxes), np.ceil(boxes), boxes * 0, np.trunc(boxes / 2)]
    options += [
        boxes - np.sign(boxes) * 2**n
        for n in range(4, -1, -1)
        if 2**n <= np.abs(boxes).max(initial=0)
    ]
    is_few = 1 < len(boxes) <= 3 and (boxes != boxes[0]).any()
    rows = [slice(None), *(range(len(boxes)) if is_few else ())]
    wholes = [np.s_[:, :, :], np.s_[:, 0], np.s_[:, 1]]
    held = np.array(options).astype(dtype).astype(np.float64)
    is_harder, differs = ~(_effort(held) <= effort), held != boxes
    for part in [*wholes, *itertools.product(rows, (0, 1), (0, 1))]:
        chosen = (slice(None), *part)
        harder, other = (a[chosen].reshape(len(held), -1).any(1) for a in (is_harder, differs))
        for option in held[other & ~harder]:
            rounder = boxes.copy()
            rounder[part] = option[part]
            yield replace(s, boxes=rounder + 0.0)


def _inside(s: Sketch) -> Iterator[Sketch]:
    if (s.cells < 0).any() or (s.cells > s.sides[:, None]).any():
        low, high = s.cells[..., :1], s.cells[..., 1:] - s.sides[:, None]
        moved = s.cells - np.minimum(low, 0) - np.maximum(high, 0) * (low >= 0)
        yield from (s.at(np.clip(cells, 0, s.sides[:, None])) for cells in (s.cells, moved))


def _not_empty(s: Sketch) -> Iterator[Sketch]:
    flat = np.diff(s.boxes) == 0
    if flat.any() and "sampling_ratio" in s.arguments:  # for a pool op it is still one cell
        yield from (s.at(s.cells + flat * np.array(grown)) for grown in ([0, 1], [-1, 0]))


def _x_values(case: Case) -> Iterator[Case]:
    return (case.changed(x=x) for x in simpler_values(case.call.inputs["x"]))


def _rois_dtype(case: Case) -> Iterator[Case]:
    dtype, rois = case.call.inputs["x"].dtype, case.call.inputs["rois"]
    if _rois_dtype_clue(case):
        same = (
            [part.astype(dtype) for part in rois] if isinstance(rois, list) else rois.astype(dtype)
        )
        yield case.changed(rois=same)


def _rois_dtype_clue(case: Case) -> str:
    return "only with float32 RoIs" if _sketch(case).rois_dtype != case.dtype else ""


def _redrawn(s: Sketch) -> Iterator[Sketch]:
    """Cutting keeps to one path, which may end on a large case although a small one exists."""
    sides = np.minimum(s.sides, _SMALL)
    if len(s.image) > 1 or (sides != s.sides).any():
        rng = np.random.default_rng(0)
        one = replace(s.rois(np.arange(len(s.image))[-1:]), x=s.x[..., : sides[0], : sides[1]])
        for draw in range(_DRAWS):
            cells = np.sort(rng.uniform(-1.5, sides[:, None] + 1.5, (len(one.image), 2, 2)))
            x = rng.choice(s.x.ravel(), one.x.shape) if draw % 2 else rng.normal(size=one.x.shape)
            yield replace(one.at(np.rint(cells * 2) / 2 if draw % 3 else cells), x=x)


def _above(count: int, noun: str) -> str:
    if count < 2:
        return ""
    return f"only with more than one {noun}" if count == 2 else f"only above {count - 1} {noun}s"


def _bins_clue(axis: int, s: Sketch) -> str:
    return (clue := _above(s.bins[axis], "bin")) and f"{clue} along {'yx'[axis]}"


def _along(
    axis: int,
    simpler: Callable[[int, Sketch], Iterator[Sketch]],
    clue: Callable[[int, Sketch], str],
) -> Step:
    return _step(lambda s: simpler(axis, s), lambda s: clue(axis, s))


STEPS = [
    _step(_fewer_rois, lambda s: _above(len(s.image), "RoI")),
    _step(_same_rois),
    _step(_fewer_images, _images_clue),
    _step(_fewer_channels, lambda s: _above(s.x.shape[1], "channel")),
    Step(_rois_dtype, _rois_dtype_clue),
    _step(_plain_scale, lambda s: "only with a spatial_scale other than 1" * (s.scale != 1)),
    _flaw(_inside, "only with a box that reaches past the map"),
    *(_along(axis, _fewer_bins, _bins_clue) for axis in (0, 1)),
    _step(_fewer_samples, _samples_clue),
    _flaw(_aligned, "only with aligned=False"),
    *(_along(axis, _smaller_map, _map_clue) for axis in (0, 1)),
    _step(_rounder_boxes),
    _flaw(_not_empty, "only with a box of no width or no height"),
    Step(_x_values, lambda case: values_clue(case.call.inputs["x"])),
    Step(simpler_upstream),
    _step(_redrawn, leaps=True),
]
