"""Boxes of each kind, in cells of the feature map: arrays of (RoI, axis y or x, low or high)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from diffharness.dtypes import Array

_EDGES = {"top": (0, False), "bottom": (0, True), "left": (1, False), "right": (1, True)}

KINDS = (
    *("inside", "integers", "halves", "near_jump", *_EDGES, "across", "subpixel", "empty"),
    *("overlapping", "unsorted", "outside", "none"),
)


@dataclass(frozen=True)
class Frame:
    """What the boxes are placed for."""

    sides: tuple[int, int]
    bins: tuple[int, int]
    count: int
    #: None for the pool ops, and 0 or less for adaptive sampling.
    ratio: int | None
    aligned: bool
    #: The spacing of the boxes' dtype at 1.
    epsilon: float


def boxes(kind: str, frame: Frame, rng: np.random.Generator) -> Array:
    sides, shape = np.array(frame.sides), (frame.count, 2)
    result = _inside(frame, rng)
    if kind == "none":
        return result[:0]
    if kind in _EDGES:
        return _on_edge(*_EDGES[kind], frame, rng)
    if kind == "integers":
        result = np.rint(result)
        result[0], result[1] = _spans(0, sides), _spans(0, sides - 1)
        result[2, :, 1] = result[2, :, 0] + np.array(frame.bins) * rng.integers(1, 4, 2)
    elif kind == "halves":  # negative ones too, where the ways to round a half part
        result = np.rint(result)
        result[:2, :, 0] = -rng.integers(1, 4, (2, 2))
        result += 0.5 * (rng.random(result.shape) < np.linspace(1, 0.3, frame.count)[:, None, None])
    elif kind == "near_jump":
        result = _near_jump(frame, rng)
    elif kind == "across":
        result += rng.choice([-0.5, 0.5], (*shape, 1)) * sides[:, None]
        result[0] = _spans(-rng.uniform(1.5, 4, 2), sides + rng.uniform(1.5, 4, 2))
    elif kind == "outside":
        away = rng.choice([-1, 1], shape) * (sides + rng.uniform(3, 9, shape))
        away[np.arange(1, frame.count), rng.integers(0, 2, frame.count - 1)] = 0
        result += away[..., None]
    elif kind == "subpixel":
        result[..., 1] = result[..., 0] + rng.uniform(0.05, 0.9, shape)
    elif kind == "empty":  # no height, no width, or neither; the first box keeps both
        result = _quarters(result)
        flat = np.array(
            [[False, False], *[[True, True], [True, False], [False, True]] * frame.count]
        )
        result[..., 1] = np.where(flat[: frame.count], result[..., 0], result[..., 1])
    elif kind == "overlapping":  # the same box twice, and others close to it
        result[1:] = result[0]
        result[2:] += rng.uniform(-0.4, 0.4, result[2:].shape)
    return np.sort(result, axis=-1)


def _spans(low: Array | int, high: Array) -> Array:
    return np.stack(np.broadcast_arrays(low, high), axis=-1).astype(np.float64)


def _quarters(values: Array) -> Array:
    return np.rint(values * 4) / 4


def _inside(frame: Frame, rng: np.random.Generator) -> Array:
    room = np.maximum(np.array(frame.sides) - 1, 0.5)
    length = room * rng.uniform(0.15, 1, (frame.count, 2))
    low = (room - length) * rng.random(length.shape)
    return _spans(low, low + length)


def _on_edge(axis: int, far: bool, frame: Frame, rng: np.random.Generator) -> Array:
    """Dyadic boxes that test the rule at one edge: on it, just within it, and just past it."""
    result, side = _quarters(_inside(frame, rng)), frame.sides[axis]
    for row, box in enumerate(result[:, axis]):
        if frame.ratio is None or row >= 4:  # the box's own border
            border = (side if far else 0) + (0, -1, 1, -2)[row % 4]
            length = box[1] - box[0] + 1
            box[:] = (border - length, border) if far else (border, border + length)
        else:  # a sample, and the last position at which it is valid
            per_bin = frame.ratio if frame.ratio > 0 else int(rng.integers(1, 3))
            total = frame.bins[axis] * per_bin
            step = 0.5 if frame.ratio > 0 and total > 3 else 1.0
            past = int(rng.integers(0, (total + 1) // 2))
            sample = total - 1 - past if far else past
            target = (side if far else -1) + (0, 0, 0.125, -0.125)[row]
            low = target - (sample + 0.5) * step + 0.5 * frame.aligned
            box[:] = low, low + total * step
    return result


def _near_jump(frame: Frame, rng: np.random.Generator) -> Array:
    """One coordinate of each box beside a jump: so near that either side is right, or clear of it
    by a margin that a lower precision would lose."""
    result = _inside(frame, rng)
    for row, box in enumerate(result):
        axis, end = rng.integers(0, 2, 2)
        if frame.ratio is None:
            box[axis, end] = np.floor(box[axis, end]) + 0.5
        else:
            box[axis] = _on_edge(axis, bool(end), frame, rng)[0, axis]
        steps = rng.integers(1, 3) if row % 2 or frame.epsilon > 1e-4 else 2**12
        box[axis, end] *= 1 + rng.choice([-1, 1]) * steps * frame.epsilon
    return result
