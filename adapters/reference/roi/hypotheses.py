"""The mistakes that RoI ops are known for, each as the case that such an op really computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from diffharness.dtypes import Array
from diffharness.errors import InvalidInput
from diffharness.spec.case import Case
from diffharness.spec.op import Hypothesis

from .sketch import Sketch

#: The most cells under one rewritten box, times its channels.
_MAX_AREA = 2**22

_OTHER_REDUCTION = {
    "roi_align": "roi_max_align",
    "roi_max_align": "roi_align",
    "roi_pool": "roi_average_pool",
    "roi_average_pool": "roi_pool",
}


def of(op: str, arguments: Collection[str]) -> list[Hypothesis]:
    own = _align(arguments) if "sampling_ratio" in arguments else _pool()
    return [*own, *_boxes(), *_axes(op), *_reduction(op)]


def _as(name: str, cause: str, change: Callable[[Sketch], Sketch], **more: Any) -> Hypothesis:
    def rewrite(case: Case) -> Case:
        s = change(Sketch.of(case))
        # A reversed box has no defined result; the nearest is an empty one.
        s = replace(s, boxes=np.maximum(s.boxes, s.boxes[..., :1]))
        if np.diff(s.cells).prod(axis=1).max(initial=0) * s.x[0, ..., 0, 0].size > _MAX_AREA:
            raise InvalidInput("too large to try")
        return s.build(exact=True)

    return Hypothesis(name, cause, rewrite, **more)


def _shifted(by: Callable[[Sketch], Any]) -> Callable[[Sketch], Sketch]:
    return lambda s: s.at(s.cells + by(s))


def _align(arguments: Collection[str]) -> Iterator[Hypothesis]:
    def aligned(s: Sketch) -> bool:
        return bool(s.arguments.get("aligned", True))

    def fixed(value: bool) -> Hypothesis:
        how = "always applied" if value else "never applied"
        return _as(
            "half-pixel",
            f"the half-pixel shift is {how}: it computes aligned={value} whatever it is given",
            lambda s: s.given(aligned=value),
            remedy=f"if that is meant, say unsupported={['unaligned' if value else 'aligned']}",
        )

    def ratio(count: int) -> Iterator[Hypothesis]:
        what = f"a fixed {count}" if count else "adaptive"
        yield _as(
            "sampling-ratio",
            f"sampling_ratio is ignored: the number of samples is always {what}",
            lambda s: s.given(sampling_ratio=count),
            remedy="" if count else "if that is meant, say unsupported=['fixed_ratio']",
        )
        if count:
            yield _as(
                "sampling-ratio",
                f"adaptive sampling is missing: a sampling_ratio of 0 or less is taken as {count}",
                lambda s: s if s.arguments["sampling_ratio"] > 0 else s.given(sampling_ratio=count),
                remedy="if that is meant, say unsupported=['adaptive']",
            )

    if "aligned" in arguments:
        yield from map(fixed, (False, True))
        cause = "aligned is inverted: the half-pixel shift is applied when it is false"
        yield _as("half-pixel", cause, lambda s: s.given(aligned=not aligned(s)))
    else:
        cause = "the half-pixel shift is missing, and boxes are grown to one cell, as if unaligned"
        grown = _shifted(lambda s: 0.5 + np.maximum(1 - np.diff(s.cells), 0) * [0, 1])
        yield _as("half-pixel", cause, grown)
    for cause, by in (
        ("is missing", lambda s: 0.5 * aligned(s)),
        ("is applied to unaligned boxes too", lambda s: -0.5 * (not aligned(s))),
        ("has the wrong sign", lambda s: 1.0 * aligned(s)),
        ("is applied twice", lambda s: -0.5 * aligned(s)),
        ("is applied before spatial_scale, not after", lambda s: (1 - s.scale) / 2 * aligned(s)),
    ):
        yield _as("half-pixel", f"the half-pixel shift {cause}", _shifted(by))
    for shift, way in ((0.5, "down and right"), (-0.5, "up and left")):
        cause = f"every sample is half a pixel too far {way}: a half-pixel shift is wrong"
        yield _as("half-pixel", cause, _shifted(lambda s, shift=shift: shift))  # type: ignore[misc]
    for cause, by in (
        ("one cell is added", lambda s: np.array([0, 1])),
        ("one pixel is added before spatial_scale", lambda s: np.array([0, s.scale])),
    ):
        yield _as("box-end", f"the box end is taken as inclusive: {cause}", _shifted(by))
    yield _as(
        "minimum-size",
        "aligned boxes are grown to a minimum size of one cell, as only unaligned ones should be",
        _shifted(lambda s: np.maximum(1 - np.diff(s.cells), 0) * [0, 1]),
    )
    for count in (0, 1, 2):
        yield from ratio(count)
    for how, rounded in (("rounded", lambda c: np.floor(c + 0.5)), ("truncated", np.trunc)):
        yield _cornered(f"the scaled corners are {how} to whole cells", rounded)


def _pool() -> Iterator[Hypothesis]:
    roundings: dict[str, Callable[[Array], Array]] = {
        "truncated": np.trunc,
        "rounded down": np.floor,
        "rounded up": np.ceil,
        "rounded by floor(c + 0.5), which is wrong for negative halves": lambda c: np.floor(
            c + 0.5
        ),
        "rounded by int(c + 0.5), which is wrong below zero": lambda c: np.trunc(c + 0.5),
        "rounded outwards": lambda c: np.where([True, False], np.floor(c), np.ceil(c)),
    }
    for how, rounded in roundings.items():
        yield _cornered(f"another rounding: the scaled corners are {how}", rounded)


def _cornered(cause: str, rounded: Callable[[Array], Array]) -> Hypothesis:
    def change(s: Sketch) -> Sketch:
        # In the arithmetic of the case, where a product such as 5 * 0.6 may be a whole number.
        kind: Any = np.float64 if s.case.dtype == "float64" else np.float32
        cells = rounded((s.boxes.astype(kind) * kind(s.scale)).astype(np.float64))
        return s.given(spatial_scale=1).at(cells)

    return _as("rounding", cause, change)


def _moved(step: int, fold: Callable[[Array, int], Array], s: Sketch) -> Sketch:
    return replace(s, image=fold(s.image + step, len(s.x)))


def _boxes() -> Iterator[Hypothesis]:
    yield _as(
        "batch-index",
        "the batch index is ignored: every RoI reads the first image",
        lambda s: replace(s, image=s.image * 0),
    )
    yield _as(
        "batch-index",
        "the RoIs are taken to be sorted by their batch index",
        lambda s: replace(s, image=np.sort(s.image)),
    )
    for step in (-1, 1):
        for how, fold in (("wraps", np.mod), ("stops", lambda i, n: np.clip(i, 0, n - 1))):
            yield _as(
                "batch-index",
                f"the batch index is off by {step:+}, and {how} at the end of the batch",
                functools.partial(_moved, step, fold),
            )
    yield _as(
        "xy-order",
        "x and y are swapped: a box is read in the other order of xy and yx",
        lambda s: replace(s, boxes=s.boxes[:, ::-1]),
    )
    yield _as(
        "xywh",
        "a box is read as corner, width and height, not as two corners",
        lambda s: replace(s, boxes=np.cumsum(s.boxes, axis=-1)),
    )
    yield _as("scale", "spatial_scale is ignored", lambda s: s.given(spatial_scale=1))
    yield _as(
        "scale",
        "the boxes are divided by spatial_scale, not multiplied",
        lambda s: s.given(spatial_scale=1).at(s.boxes / s.scale),
    )
    yield _as("scale", "spatial_scale is applied twice", lambda s: replace(s, boxes=s.cells))
    clips: dict[str, Callable[[Sketch], Any]] = {
        "at zero": lambda s: np.inf,
        "to the map": lambda s: s.sides[:, None],
        "to the last cell of the map": lambda s: s.sides[:, None] - 1,
    }
    for where, limit in clips.items():
        yield _as(
            "clipped",
            f"the boxes are clipped {where} before they are divided into bins",
            lambda s, limit=limit: s.at(np.clip(s.cells, 0, limit(s))),  # type: ignore[misc]
            remedy="if that is meant, say unsupported=['outside_boxes']",
        )


def _axes(op: str) -> Iterator[Hypothesis]:
    def turned(array: Array) -> Array:
        """Read with its last two sides exchanged."""
        return array.reshape(*array.shape[:-2], *array.shape[:-3:-1])

    def for_outputs(change: Callable[[Array], Array]) -> Callable[[Array, str], Array]:
        return lambda got, check: change(got) if check == "forward" else got

    def across(array: Array) -> Array:
        return array.swapaxes(-1, -2) if array.ndim > 1 else array

    def relaid(array: Array) -> Array:
        return across(turned(array)) if array.ndim > 1 else array

    def channels_first(array: Array) -> Array:
        return np.moveaxis(array, -1, 1) if array.ndim > 1 else array

    def by_bin(s: Sketch) -> Sketch:
        images, channels, *bins = s.x.shape[:4]
        return replace(s, x=np.moveaxis(s.x.reshape(images, *bins, channels, *s.sides), 3, 1))

    if not op.startswith("ps_"):
        cause = "the axes are swapped: output_size is read as width, height"
        yield _as("swapped-axes", cause, lambda s: replace(s, grad=turned(s.grad)))
    else:
        yield _as(
            "swapped-axes",
            "the axes are swapped: the channels are grouped by bin, not by output channel",
            by_bin,
            restore=lambda got, check: got if check == "forward" else None,
        )
        yield _as(
            "swapped-axes",
            "the axes are swapped: the channels of the bins are counted column by column",
            lambda s: replace(
                s, x=np.moveaxis(relaid(np.moveaxis(s.x, (2, 3), (4, 5))), (4, 5), (2, 3))
            ),
            restore=lambda got, check: got if check == "forward" else None,
        )
    cause = "the axes are swapped: the output has its channels last"
    yield _as("swapped-axes", cause, lambda s: s, restore=for_outputs(channels_first))
    cause = "the axes are swapped: the bins of the output are transposed"
    yield _as("swapped-axes", cause, lambda s: s, restore=for_outputs(across))
    yield _as(
        "swapped-axes",
        "the axes are swapped: the bins are stored column by column",
        lambda s: replace(s, grad=relaid(s.grad)),
        restore=for_outputs(relaid),
    )
    yield _as(
        "swapped-axes",
        "the axes are swapped: the height and the width of the map are exchanged",
        lambda s: replace(s, x=turned(s.x)),
        restore=lambda got, check: turned(got) if check == "backward" and got.ndim > 1 else got,
    )


def _reduction(op: str) -> Iterator[Hypothesis]:
    if op == "roi_pool":
        yield _as(
            "maximum-start",
            "the maximum starts from 0, so a bin of negative values gives 0",
            lambda s: replace(s, x=np.maximum(s.x, 0)),
            restore=lambda got, check: got if check == "forward" else None,
        )
    if other := _OTHER_REDUCTION.get(op):
        yield Hypothesis(
            "reduction",
            f"the maximum and the mean are exchanged: it computes {other}",
            lambda case: replace(case, call=replace(case.call, op=other)),
            remedy=f"if that is meant, check it as {other!r}",
        )
