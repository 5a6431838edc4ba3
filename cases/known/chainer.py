"""Chainer's functions on the CPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from diffharness import Call
from diffharness.dtypes import Array

from .parts import boxes
from .parts.model import FlawModel, Run, Simulated, exactly, widened
from .parts.windows import Windows


def _upstream(run: Run) -> Array | None:
    return None if run.grad is None else widened(run.grad, "half-arithmetic" in run.flaws)


def _roi_pool(run: Run) -> Simulated:
    call, x, grad, flaws = run.call, run.x, _upstream(run), run.flaws
    bins, channels, takes_maximum = boxes.bins(call), np.arange(x.shape[1]), call.op == "roi_pool"
    corners = _corners(call, "half-corners" in flaws)
    y = np.full((len(corners), len(channels), *bins), -np.inf if takes_maximum else 0, x.dtype)
    grad_x = np.zeros(x.shape, x.dtype if grad is None else grad.dtype)
    for row, (box, image) in enumerate(zip(corners, call.inputs["indices"], strict=True)):
        down, across = (
            enumerate(_bins(box[axis::2], bins[axis], x.shape[2 + axis], "float-edges" in flaws))
            for axis in (0, 1)
        )
        for (i, rows), (j, columns) in itertools.product(down, across):
            cells = x[image, :, rows, columns].reshape(len(channels), -1)
            if not cells.size:
                if grad is not None and takes_maximum and "empty-bin-gradient" in flaws:
                    grad_x[image, :, 0, 0] += grad[row, :, i, j]
            elif grad is None:
                y[row, :, i, j] = cells.max(axis=1) if takes_maximum else cells.mean(axis=1)
            elif takes_maximum:
                at = divmod(cells.argmax(axis=1), columns.stop - columns.start)
                cell = rows.start + at[0], columns.start + at[1]
                grad_x[image, channels, *cell] += grad[row, :, i, j]
            else:
                share = grad[row, :, i, j] / (rows.stop - rows.start)
                share /= columns.stop - columns.start
                grad_x[image, :, rows, columns] += share[:, None, None]
    return exactly(y if grad is None else grad_x.astype(x.dtype))


def _corners(call: Call, in_half: bool) -> list[list[int]]:
    """NumPy 1 multiplies two floating scalars in the wider type, and Python's counts as float64."""
    rois, scale = call.inputs["rois"], call.arguments["spatial_scale"]
    scale = scale if isinstance(scale, np.floating) else np.float64(scale)
    if rois.dtype == np.float16 and not in_half:
        rois = rois.astype(np.float32)
    return np.rint(rois * scale).astype(int).tolist()


def _bins(corners: Sequence[int], bins: int, side: int, rounded: bool) -> Iterator[slice]:
    start, length = corners[0], max(corners[1] - corners[0], 1)
    edges = [i * (length / bins) if rounded else i * length / bins for i in range(bins + 1)]
    for low, high in itertools.pairwise(edges):
        ends = start + math.floor(low), start + math.ceil(high)
        yield slice(*(min(max(each, 0), side) for each in ends))


def _max_pool(run: Run) -> Simulated:
    windows, grad = Windows(run.call, keeps_last=True), _upstream(run)
    values = windows.read(run.x, -np.inf)
    y, index = values.max(axis=-1), values.argmax(axis=-1)
    if "padding-wins" not in run.flaws:
        index = np.where(y == -np.inf, windows.inside.argmax(axis=-1), index)
    if grad is None:
        return exactly(y, index)
    chosen = index[..., None] == np.arange(values.shape[-1])
    terms = np.where(chosen, windows.fit(grad)[..., None], 0)
    return exactly(windows.add(terms, by_tap=True).astype(run.x.dtype))


def _upsample(run: Run) -> Simulated:
    """The adapter unpools for scales, and resizes for sizes."""
    x, grad, sizes = run.x, _upstream(run), run.call.arguments["sizes"]
    if grad is not None and not sizes:
        return exactly(_unpool_backward(x.shape, grad).astype(x.dtype))
    if grad is None and sizes and x.ndim == 4:
        return exactly(_resize(x, sizes[2:], "zero-weights" in run.flaws))
    return None


def _unpool_backward(shape: Sequence[int], grad: Array) -> Array:
    factors = [size // side for size, side in zip(grad.shape[2:], shape[2:], strict=True)]
    if len(factors) == 2 and factors[0] == factors[1]:  # a shortcut, with an order of its own
        blocks = grad.reshape(*shape[:3], factors[0], shape[3], factors[1])
        return blocks.swapaxes(3, 4).sum(axis=(4, 5))
    total = np.zeros(shape, grad.dtype)
    for tap in np.ndindex(*factors):
        total += grad[tuple(map(slice, (0, 0, *tap), grad.shape, (1, 1, *factors)))]
    return total


def _resize(x: Array, sizes: Sequence[Any], with_neighbours: bool) -> Array:
    rows, columns = (
        np.add.outer([0, 1], (np.arange(size) * (side / size)).astype(int)).clip(0, side - 1)
        for side, size in zip(x.shape[2:], map(int, sizes), strict=True)
    )
    y, *neighbours = (x[:, :, down[:, None], across] for down in rows for across in columns)
    return y + sum(0 * each for each in neighbours) if with_neighbours else y


MODEL = FlawModel(
    {
        "roi_pool": _roi_pool,
        "roi_average_pool": _roi_pool,
        "max_pool2d": _max_pool,
        "upsample_nearest": _upsample,
    },
    {
        "float-edges": "bin edges are floor and ceiling of a product that is rounded in float64",
        "half-arithmetic": "a float16 gradient is added up in float16",
        "half-corners": "a float16 corner times a float16 scale is rounded to float16",
        "empty-bin-gradient": "the gradient of an empty bin goes to the first cell of the plane",
        "padding-wins": "the padding is -inf, and takes part in the choice of a window's maximum",
        "zero-weights": "a nearest resize is a bilinear one in which three weights are 0",
    },
    layouts=["indexed_yx"],
)
