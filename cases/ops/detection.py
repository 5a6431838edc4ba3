"""Boxes, their suppression, and the layers of detectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from diffharness import Tensor

from . import activations
from .parts import ROWS, T, op, torch, wide
from .resampling import bilinear

_COUNTS = {"n": range(1100)}
_THRESHOLD = {"iou_threshold": [0.5, 0.25, 0.75]}


def _boxes(rng: np.random.Generator, shape: tuple[int, int]) -> Any:
    """A crowd with whole corners, so that overlaps are exact. It lies to one side of the origin,
    or across it, and is often so tight that most boxes overlap."""
    spread, size = rng.choice([3, 12, 40]), rng.choice([2, 16])
    start = rng.integers(0, spread, (shape[0], 2))
    boxes = np.hstack([start, start + size + rng.integers(0, 6, start.shape)])
    return boxes - boxes.max(initial=0) * rng.integers(0, 3) // 2


def _scores(rng: np.random.Generator, n: int) -> Any:
    return rng.permutation(n) / 2048 - 0.25


def _overlaps(a: T, b: T) -> tuple[T, T]:
    """The intersection and the union of each pair."""
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    shared = sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)
    return shared, box_area(a)[:, None] + box_area(b) - shared


@op({"boxes": Tensor("n 4", values=_boxes)})
def box_area(boxes: T) -> T:
    boxes = wide(boxes)
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


_TWO_SETS = op(
    {"a": Tensor("n 4", values=_boxes), "b": Tensor("m 4", values=_boxes)},
    sizes={**_COUNTS, "m": [5, 0, 1]},
)


@_TWO_SETS
def box_iou(a: T, b: T) -> T:
    """In float32 for a half type, as all functions of boxes are."""
    shared, union = _overlaps(wide(a), wide(b))
    return shared / union


@_TWO_SETS
def generalized_box_iou(a: T, b: T) -> T:
    a, b = wide(a), wide(b)
    shared, union = _overlaps(a, b)
    sides = torch.maximum(a[:, None, 2:], b[:, 2:]) - torch.minimum(a[:, None, :2], b[:, :2])
    hull = sides[..., 0] * sides[..., 1]
    return shared / union - (hull - union) / hull


_SCORED = {
    "boxes": Tensor("n 4", dtype="float32", values=_boxes),
    "scores": Tensor("n", dtype="float32", values=_scores),
}


@op(
    {**_SCORED, "idxs": Tensor("n", dtype="int64", values=(0, 3))},
    arguments=_THRESHOLD,
    sizes=_COUNTS,
)
def batched_nms(boxes: T, scores: T, idxs: T, iou_threshold: float) -> T:
    """From the highest score down, a box is kept unless a kept one of its class overlaps it."""
    clashes = ((box_iou(boxes, boxes) > iou_threshold) & (idxs[:, None] == idxs)).numpy()
    kept: list[int] = []
    for box in scores.argsort(descending=True).tolist():
        if not clashes[box, kept].any():
            kept.append(box)
    return torch.tensor(kept, dtype=torch.int64)


@op(_SCORED, arguments=_THRESHOLD, sizes=_COUNTS)
def nms(boxes: T, scores: T, iou_threshold: float) -> T:
    return batched_nms(boxes, scores, torch.zeros(len(boxes)), iou_threshold)


@op(
    {
        "x": "2 c h w",
        "offset": Tensor(
            "2 18 (h+2*padding-3)//stride+1 (w+2*padding-3)//stride+1", values=(-4, 4)
        ),
        "weight": "o c 3 3",
    },
    arguments={"stride": [1, 2], "padding": [1, 0]},
    sizes={"c": [2, 1, 5], "o": [3, 1], "h": [5, 3, 8], "w": [4, 3, 17]},
)
def deform_conv2d(x: T, offset: T, weight: T, stride: int, padding: int) -> T:
    down, right = wide(offset).unflatten(1, (3, 3, 2)).unbind(3)
    rows, columns = (torch.arange(n) * stride - padding for n in offset.shape[2:])
    taps = torch.arange(3)
    ys = down + (taps[:, None, None, None] + rows[:, None])
    xs = right + (taps[:, None, None] + columns)
    read = bilinear(wide(x), ys.flatten(1), xs.flatten(1)).unflatten(2, ys.shape[1:])
    return torch.einsum("bcijyx,ocij->boyx", read.to(x.dtype), weight)


def _turned_boxes(rng: np.random.Generator, k: int, h: int, w: int) -> Any:
    low, high = [0, -1, -1, 0.5, 0.5, -math.pi], [2, w + 1, h + 1, w + 1, h + 1, math.pi]
    rois = rng.uniform(low, high, (k, 6))
    rois[:, 0] //= 1
    return rois


@op(
    {"x": "2 c h w", "rois": Tensor("k 6", dtype="float32", values=_turned_boxes, grad=False)},
    arguments={
        "output_size": [(2, 3), (1, 1)],
        "spatial_scale": [1.0, 0.5],
        "sampling_ratio": [2, 1],
    },
    sizes={"c": [3, 1, 33], "h": range(1, 70), "w": range(1, 70), "k": range(70)},
)
def roi_align_rotated(
    x: T, rois: T, output_size: tuple[int, int], spatial_scale: float, sampling_ratio: int
) -> T:
    """A RoI is its image, centre x and y, width, height, and angle in radians. A sample within one
    cell of the map reads its edge, and one further out reads 0."""
    centre_x, centre_y, width, height = (rois[:, 1:5, None, None] * spatial_scale).unbind(1)
    counts = [side * sampling_ratio for side in output_size]
    down, right = ((torch.arange(n) + 0.5) / n - 0.5 for n in counts)
    v, u = down[:, None] * height, right * width
    cos, sin = rois[:, 5, None, None].cos(), rois[:, 5, None, None].sin()
    ys, xs = v * cos - u * sin + centre_y - 0.5, v * sin + u * cos + centre_x - 0.5
    (h, w), maps = x.shape[2:], wide(x)[rois[:, 0].long()]
    points = (at.clamp(0, n - 1).flatten(1).to(maps.dtype) for at, n in ((ys, h), (xs, w)))
    is_near = (ys >= -1) & (ys <= h) & (xs >= -1) & (xs <= w)
    read = bilinear(maps, *points) * is_near.flatten(1)[:, None]
    bins = read.unflatten(2, (output_size[0], sampling_ratio, output_size[1], sampling_ratio))
    return bins.mean((3, 5)).to(x.dtype)


@op(
    {"x": ROWS, "target": Tensor(ROWS, values=[0, 1], grad=False)},
    arguments={"alpha": [0.25], "gamma": [2.0, 3.0]},
)
def sigmoid_focal_loss(x: T, target: T, alpha: float, gamma: float) -> T:
    """For each element."""
    p = activations.sigmoid(x)
    right = p * target + (1 - p) * (1 - target)
    balance = alpha * target + (1 - alpha) * (1 - target)
    return balance * (1 - right) ** gamma * ((1 - target) * x - activations.logsigmoid(x))
