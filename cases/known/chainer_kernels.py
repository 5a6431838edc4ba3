"""A model of Chainer's functions on the CPU, flaw by flaw. It never judges a result right."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from diffharness import Call, registry, shapes
from diffharness.case import Case
from diffharness.dtypes import Array

from . import taps

FLAWS = {
    "float-edges": "bin edges are floor and ceiling of a product that is rounded in float64",
    "half-arithmetic": "a float16 gradient is added up in float16",
    "half-corners": "a float16 corner times a float16 scale is rounded to float16",
    "empty-bin-gradient": "the gradient of an empty bin goes to the first cell of the plane",
    "padding-wins": "the padding is -inf, and takes part in the choice of a window's maximum",
    "zero-weights": "a nearest resize is a bilinear one in which three weights are 0",
}


class ChainerModel:
    flaws = FLAWS

    def simulate(
        self, case: Case, check: str, flaws: Collection[str], device: str
    ) -> Sequence[tuple[Array, Array]] | None:
        call, x = case.call, case.call.inputs["x"]
        case = shapes.fitted(registry.op(call.op), case, {"last_window": "kept"})
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        if grad is not None and x.dtype == np.float16 and "half-arithmetic" not in flaws:
            grad = grad.astype(np.float32)
        with np.errstate(all="ignore"):
            if call.layout == "indexed_yx" and call.op in ("roi_pool", "roi_average_pool"):
                results = [_roi_pool(call, grad, flaws)]
            elif call.op == "max_pool2d":
                results = _max_pool(call, grad, "padding-wins" in flaws)
            elif call.op != "upsample_nearest":
                return None
            elif grad is not None and call.arguments["scales"]:
                results = [_unpool_backward(x.shape, grad)]
            elif grad is None and call.arguments["sizes"] and x.ndim == 4:
                results = [_resize(x, call.arguments["sizes"][2:], "zero-weights" in flaws)]
            else:
                return None
            rounded = (a.astype(x.dtype) if a.dtype.kind == "f" else a for a in results)
            return [(each, np.zeros(each.shape)) for each in rounded]


MODEL = ChainerModel()


def _roi_pool(call: Call, grad: Array | None, flaws: Collection[str]) -> Array:
    x, takes_maximum = call.inputs["x"], call.op == "roi_pool"
    bins, channels = taps.pair(call.arguments["output_size"]), np.arange(x.shape[1])
    boxes = _boxes(call, "half-corners" in flaws)
    y = np.full((len(boxes), len(channels), *bins), -np.inf if takes_maximum else 0, x.dtype)
    grad_x = np.zeros(x.shape, x.dtype if grad is None else grad.dtype)
    for row, (box, image) in enumerate(zip(boxes, call.inputs["indices"], strict=True)):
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
    return y if grad is None else grad_x


def _boxes(call: Call, in_half: bool) -> list[list[int]]:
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


def _max_pool(call: Call, grad: Array | None, padding_wins: bool) -> list[Array]:
    windows = taps.Windows(call, {"last_window": "kept"})
    values = windows.read(call.inputs["x"], -np.inf)
    y, index = values.max(axis=-1), values.argmax(axis=-1)
    if not padding_wins:
        index = np.where(y == -np.inf, windows.inside.argmax(axis=-1), index)
    if grad is None:
        return [y, index]
    chosen = index[..., None] == np.arange(values.shape[-1])
    return [windows.add(np.where(chosen, grad[..., None], grad.dtype.type(0)), by_tap=True)]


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
        np.minimum(np.arange(int(size)) * (side / int(size)) // 1 + [[0], [1]], side - 1).astype(
            int
        )
        for side, size in zip(x.shape[2:], sizes, strict=True)
    )
    y, *neighbours = (x[:, :, down[:, None], across] for down in rows for across in columns)
    return y + sum(0 * each for each in neighbours) if with_neighbours else y
