"""The classic RoI kernels, as torchvision has them, and the ports of them that differ.

Both round after every operation, in the kernels' order. Only a GPU's gradient, which is added up
in no fixed order, gets any slack.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffharness.dtypes import Array

from .parts import boxes
from .parts.model import FlawModel, Run, Simulated, exactly

#: The cells of an image that a backward pass adds to, and what it adds, in order.
_Added = tuple[Array, Array] | None


def classic(run: Run) -> Simulated:
    return _Kernel(run).run()


def _ported(run: Run) -> Simulated:
    if run.grad is not None and run.call.op != "roi_pool":
        return None
    implied = ["float32-lowest"] if "lowest-to-origin" in run.flaws else []
    return _Port(replace(run, flaws=[*run.flaws, *implied], device="cpu")).run()


class _Taps(NamedTuple):
    """Along one axis, by bin and sample."""

    #: Two for each sample.
    cells: Array
    weights: Array
    valid: Array
    clamped: Array

    @classmethod
    def at(cls, position: Array, side: int) -> _Taps:
        exact = position.astype(np.float64)
        valid = (exact >= -1) & (exact <= side)
        low = np.clip(np.where(valid, exact, 0), 0, side - 1).astype(np.intp)
        clamped = (exact < 0) | (low == side - 1)
        fraction = np.where(clamped, 0, position - low.astype(position.dtype))
        weights = np.where(valid[..., None], np.stack([1 - fraction, fraction], axis=-1), 0)
        return cls(np.stack([low, np.minimum(low + 1, side - 1)], -1), weights, valid, clamped)


class _Kernel:
    """`T` is the type of its arithmetic, as in the C++ templates."""

    def __init__(self, run: Run) -> None:
        self.call, self.flaws, self.on_gpu = run.call, run.flaws, run.device != "cpu"
        self.stored = run.x.dtype
        in_half = self.stored == np.float16 and "half-arithmetic" in run.flaws
        self.T: Any = self.stored.type if in_half or self.stored == np.float64 else np.float32
        self.x = np.array(run.x, self.T, order="C")
        self.grad = None if run.grad is None else run.grad.astype(self.T)
        self.bins, self.channel = boxes.bins(run.call), boxes.channels(run.call)
        self.by_position = run.call.op.startswith("ps_")
        scale = float(run.call.arguments["spatial_scale"])
        # The layout `indexed_xy` is that of ONNX's RoiAlign, whose scale is always a float32.
        is_wide = self.T is np.float64 and run.call.layout != "indexed_xy"
        self.scale = self.T(scale if is_wide else np.float32(scale))

    def run(self) -> Simulated:
        """Each RoI's output, or the gradient that they add up to in their order."""
        kernel = self._align if self.call.op.endswith("align") else self._pool
        rois = list(boxes.corners(self.call, self.T))
        y = np.zeros((len(rois), len(self.channel), *self.bins), self.T)
        grad_x = np.zeros((len(self.x), self.x[0].size), self.T)
        count, mass = np.zeros((2, *grad_x.shape))
        for row, (image, box) in enumerate(rois):
            grad = None if self.grad is None else self.grad[row]
            if added := kernel(box * self.scale, self.x[image], y[row], grad):
                cells, terms = added
                np.add.at(grad_x[image], cells, terms)
                if self.on_gpu:
                    np.add.at(count[image], cells, terms != 0)
                    np.add.at(mass[image], cells, np.abs(terms))
        if self.grad is None:
            return exactly(y.astype(self.stored))
        # Two orders of a sum of n terms each round n - 1 times, by at most half an epsilon.
        slack = np.maximum(count - 1, 0) * float(np.finfo(self.T).eps) * mass
        return [(grad_x.reshape(self.x.shape).astype(self.stored), slack.reshape(self.x.shape))]

    def _align(self, box: Array, x: Array, y: Array, grad: Array | None) -> _Added:
        rows, columns = (self._taps(box[axis], axis) for axis in (0, 1))
        count = rows.cells.shape[1] * columns.cells.shape[1]
        if count == 0:
            y[...] = np.nan if "empty-mean" in self.flaws else 0
            return None
        # (bin y, bin x, sample y, sample x, tap y, tap x)
        down, across = np.s_[:, None, :, None, :, None], np.s_[None, :, None, :, None, :]
        cell = rows.cells[down] * x.shape[2] + columns.cells[across]
        index = self.channel.reshape(*self.channel.shape, 1, 1, 1, 1) * x[0].size + cell
        weight = rows.weights[down] * columns.weights[across]
        if grad is None:
            terms = (weight * x.ravel()[index]).reshape(*y.shape, count, 4)
            y[...] = _add_in_order(_add_in_order(terms)) / self.T(count)
            return None
        terms = grad.reshape(*grad.shape, 1, 1, 1, 1) * weight / self.T(count)
        return index.ravel(), terms.ravel()

    def _taps(self, ends: Array, axis: int) -> _Taps:
        T, bins, side = self.T, self.bins[axis], self.x.shape[2 + axis]
        aligned = self.call.arguments.get("aligned", True)
        start, end = ends - T(0.5 if aligned else 0)
        size = (end - start if aligned else max(end - start, T(1))) / T(bins)
        ratio = int(self.call.arguments["sampling_ratio"])
        count = ratio if ratio > 0 else int(np.ceil(size))
        within = (np.arange(count) + 0.5).astype(T) * size / T(count)
        return _Taps.at((start + np.arange(bins).astype(T) * size)[:, None] + within, side)

    def _pool(self, box: Array, x: Array, y: Array, grad: Array | None) -> _Added:
        rows, columns = (self._cells(box[axis], axis) for axis in (0, 1))
        down, across = np.s_[:, None, :, None], np.s_[None, :, None, :]
        inside = (rows[1][down] & columns[1][across]).reshape(*self.bins, -1)
        cell = (rows[0][down] * x.shape[2] + columns[0][across]).reshape(inside.shape)
        index = self.channel[..., None] * x[0].size + cell
        area, values = inside.sum(axis=-1), x.ravel()[index]
        if self.by_position:
            divisor = np.maximum(area, 1).astype(self.T)
            y[...] = _add_in_order(np.where(inside, values, self.T(0))) / divisor
            takers = np.broadcast_to(inside, index.shape)
            share = None if grad is None else grad / divisor
        else:
            lowest = self.T(np.finfo(np.float32).min if "float32-lowest" in self.flaws else -np.inf)
            values = np.where(inside & (values > lowest), values, lowest)
            y[...] = np.where(area > 0, values.max(axis=-1), 0)
            first = values.argmax(axis=-1, keepdims=True)
            takers, share = (np.arange(index.shape[-1]) == first) & (values > lowest), grad
        if share is None:
            return None
        return index[takers], np.broadcast_to(share[..., None], index.shape)[takers]

    def _cells(self, ends: Array, axis: int) -> tuple[Array, Array]:
        """Cells of shape (bin, cell), and which of them are in the bin."""
        if "float32-corners" in self.flaws and (self.on_gpu or self.grad is not None):
            ends = ends.astype(np.float32)
        start, end = boxes.rounded(ends).astype(int)
        edges = self._edges(max(end - start + (not self.by_position), 1), self.bins[axis])
        is_cut = "last-cell-dropped" in self.flaws and self.grad is None
        return boxes.cells(edges, self.x.shape[2 + axis] - is_cut, start)

    def _edges(self, length: int, bins: int) -> Array:
        if "float-edges" in self.flaws or self.T is np.float16:
            return np.arange(bins + 1).astype(self.T) * (self.T(length) / self.T(bins))
        return np.arange(bins + 1) * length / bins


class _Port(_Kernel):
    """Where ONNX Runtime, ONNX's evaluator and MNN leave the classic kernels."""

    def _align(self, box: Array, x: Array, y: Array, grad: Array | None) -> _Added:
        rows, columns = (self._taps(box[axis], axis) for axis in (0, 1))
        if not rows.cells.size or not columns.cells.size:
            y[...] = np.finfo(np.float32).min if "empty-maximum" in self.flaws else 0
            return None
        # (channel, bin y, bin x, sample y, sample x, tap y, tap x)
        down, across = np.s_[:, None, :, None], np.s_[None, :, None, :]
        weights = rows.weights[down][..., None] * columns.weights[across][..., None, :]
        values = x[:, rows.cells[down][..., None], columns.cells[across][..., None, :]]
        terms = (weights * values).reshape(*y.shape, -1, 4)
        samples = terms.max(axis=-1) if "weighted-corner" in self.flaws else _add_in_order(terms)
        if self.call.op == "roi_max_align":
            y[...] = samples.max(axis=-1)
            return None
        # Up to the first weight that is no Python scalar, the sum is in the input's dtype.
        constant = rows.clamped[down] & columns.clamped[across]
        constant |= ~rows.valid[down] | ~columns.valid[across]
        early = np.logical_and.accumulate(constant.reshape(*self.bins, -1), axis=-1)
        early &= "python-scalars" in self.flaws
        count = samples.shape[-1]
        first = _add_in_order(np.where(early, samples, 0).astype(self.stored))
        rest = np.concatenate([first[..., None].astype(self.T), np.where(early, 0, samples)], -1)
        y[...] = np.where(early[..., -1], first / count, _add_in_order(rest) / self.T(count))
        return None

    def _taps(self, ends: Array, axis: int) -> _Taps:
        T, bins, side = self.T, self.bins[axis], self.x.shape[2 + axis]
        aligned, ratio = self.call.arguments["aligned"], int(self.call.arguments["sampling_ratio"])
        start, end = ends - T(0.5 if aligned else 0)
        length = end - start
        if not aligned and length < 1:
            length = np.float64(1) if "python-scalars" in self.flaws else T(1)
        size, wide = length / bins, length.dtype
        count = ratio if ratio > 0 else int(np.ceil(size))
        within = ((np.arange(count) + 0.5).astype(wide) * size / count).astype(T)
        position = (start + (np.arange(bins).astype(wide) * size).astype(T))[:, None] + within
        return _Taps.at(position, side)

    def _pool(self, box: Array, x: Array, y: Array, grad: Array | None) -> _Added:
        added = super()._pool(box, x, y, grad)
        if added is None or grad is None or "lowest-to-origin" not in self.flaws:
            return added
        # Each bin that is not empty adds to one cell, in order.
        lost = y == np.finfo(np.float32).min
        rows, columns = (self._cells(box[axis], axis)[1].any(axis=1) for axis in (0, 1))
        filled = np.broadcast_to(np.outer(rows, columns), y.shape)
        cells = np.broadcast_to(self.channel * x[0].size, y.shape).copy()
        cells[filled & ~lost] = added[0]
        return cells[filled], grad[filled]

    def _edges(self, length: int, bins: int) -> Array:
        if "running-edges" not in self.flaws:
            return super()._edges(length, bins)
        size = np.float32(length) / np.float32(bins)
        return np.cumsum(np.where(np.arange(bins + 1), size, 0), dtype=np.float32)


def _add_in_order(terms: Array) -> Array:
    """Unlike `sum`, a running sum rounds to the dtype after every term."""
    return np.cumsum(terms, axis=-1, dtype=terms.dtype)[..., -1]


KERNEL = FlawModel(
    dict.fromkeys(("roi_align", "ps_roi_align", "roi_pool", "ps_roi_pool"), classic),
    {
        "half-arithmetic": "float16 inputs are computed in float16 throughout",
        "float-edges": "bin edges are floor and ceiling of a rounded product",
        "last-cell-dropped": "the forward pass clips bins at side - 1",
        "float32-corners": "corners are rounded through float32; on the CPU, in the backward pass",
        "empty-mean": "the sum of no samples is divided by 0",
        "float32-lowest": "a maximum starts from the lowest float32",
    },
    layouts=("batched", "per_image"),
    origin="torchvision",
)

PORTS = FlawModel(
    dict.fromkeys(("roi_align", "roi_max_align", "roi_pool"), _ported),
    {
        "weighted-corner": "max align takes the largest of a sample's four terms, not their sum",
        "python-scalars": "constants are Python floats, which take the other operand's dtype",
        "empty-maximum": "max align leaves a bin with no samples at the lowest float32",
        "running-edges": "bin edges are floor and ceiling of a running float32 sum",
        "lowest-to-origin": "a maximum starts from the lowest float32, at cell 0",
    },
    layouts=("batched", "indexed_xy"),
)
