"""A model of the classic RoI kernels, as torchvision has them, flaw by flaw.

It rounds after every operation, in their order, so it reproduces a faulty result bit for bit and
nothing else. Only a GPU's gradient, which is added up in no fixed order, gets any slack. The model
is never used to judge a result right.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.case import Case
from diffharness.dtypes import Array

FLAWS = {
    "half-arithmetic": "float16 inputs are computed in float16 throughout",
    "float-edges": "bin edges are floor and ceiling of a rounded product",
    "last-cell-dropped": "the forward pass clips bins at side - 1",
    "float32-corners": "corners are rounded through float32; on the CPU, in the backward pass",
    "empty-mean": "the sum of no samples is divided by 0",
    "float32-lowest": "a maximum starts from the lowest float32",
}

_OPS = ("roi_align", "ps_roi_align", "roi_pool", "ps_roi_pool")

#: The cells of an image that a backward pass adds to, and what it adds, in order.
_Added = tuple[Array, Array] | None


class KernelModel:
    flaws = FLAWS
    origin = "torchvision"

    def simulate(
        self, case: Case, check: str, flaws: Collection[str], device: str
    ) -> Sequence[tuple[Array, Array]] | None:
        call = case.call
        if call.op not in _OPS or call.layout not in ("batched", "per_image") or check == "rejects":
            return None
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        with np.errstate(all="ignore"):  # overflow and 0 / 0 are what is being modelled
            result, slack = _Kernel(case, flaws, grad, on_gpu=device != "cpu").run()
            return [(result.astype(dtypes.by_name(case.dtype)), slack)]


MODEL = KernelModel()


class _Kernel:
    def __init__(
        self, case: Case, flaws: Collection[str], grad: Array | None, on_gpu: bool
    ) -> None:
        self.call, self.flaws, self.on_gpu = case.call, flaws, on_gpu
        in_half = case.dtype == "float16" and "half-arithmetic" in flaws
        self.T: Any = (
            np.float16 if in_half else np.float64 if case.dtype == "float64" else np.float32
        )
        self.x = np.array(case.call.inputs["x"], self.T, order="C")
        self.grad = None if grad is None else grad.astype(self.T)
        size = self.call.arguments["output_size"]
        self.bins = tuple(map(int, size if isinstance(size, tuple) else (size, size)))
        self.by_position = self.call.op.startswith("ps_")
        #: The input channel of each output channel and bin.
        self.channel = np.arange(self.x.shape[1]).reshape(
            -1, *(self.bins if self.by_position else (1, 1))
        )

    def run(self) -> tuple[Array, Array]:
        """Each RoI's output, or the gradient that they add up to in their order; and its slack."""
        kernel = self._align if self.call.op.endswith("align") else self._pool
        boxes = list(self._boxes())
        y = np.zeros((len(boxes), len(self.channel), *self.bins), self.T)
        grad_x = np.zeros((len(self.x), self.x[0].size), self.T)
        count, mass = np.zeros((2, *grad_x.shape))
        for row, (image, box) in enumerate(boxes):
            grad = None if self.grad is None else self.grad[row]
            if added := kernel(box, self.x[image], y[row], grad):
                cells, terms = added
                np.add.at(grad_x[image], cells, terms)
                if self.on_gpu:
                    np.add.at(count[image], cells, terms != 0)
                    np.add.at(mass[image], cells, np.abs(terms))
        if self.grad is None:
            return y, np.zeros(y.shape)
        # Two orders of a sum of n terms each round n - 1 times, by at most half an epsilon.
        slack = np.maximum(count - 1, 0) * float(np.finfo(self.T).eps) * mass
        return grad_x.reshape(self.x.shape), slack.reshape(self.x.shape)

    def _boxes(self) -> Iterator[tuple[int, Array]]:
        """The image and the scaled (axis, end) corners of each RoI."""
        rois, scale = self.call.inputs["rois"], float(self.call.arguments["spatial_scale"])
        scale = self.T(scale if self.T is np.float64 else np.float32(scale))
        if isinstance(rois, list):
            rows = [(image, box) for image, boxes in enumerate(rois) for box in boxes]
        else:
            rows = [(int(row[0]), row[1:]) for row in rois]
        for image, box in rows:
            yield image, (box.astype(self.T) * scale).reshape(2, 2).T[::-1]

    def _align(self, box: Array, x: Array, y: Array, grad: Array | None) -> _Added:
        rows, columns = (self._samples(box[axis], axis) for axis in (0, 1))
        count = rows[0].shape[1] * columns[0].shape[1]
        if count == 0:
            y[...] = np.nan if "empty-mean" in self.flaws else 0
            return None
        # (bin y, bin x, sample y, sample x, tap y, tap x)
        down, across = np.s_[:, None, :, None, :, None], np.s_[None, :, None, :, None, :]
        cell = rows[0][down] * x.shape[2] + columns[0][across]
        index = self.channel.reshape(*self.channel.shape, 1, 1, 1, 1) * x[0].size + cell
        weight = rows[1][down] * columns[1][across]
        if grad is None:
            terms = (weight * x.ravel()[index]).reshape(*y.shape, count, 4)
            y[...] = _add_in_order(_add_in_order(terms)) / self.T(count)
            return None
        terms = grad.reshape(*grad.shape, 1, 1, 1, 1) * weight / self.T(count)
        return index.ravel(), terms.ravel()

    def _samples(self, ends: Array, axis: int) -> tuple[Array, Array]:
        """Cells and weights of shape (bin, sample, tap)."""
        T, bins, side = self.T, self.bins[axis], self.x.shape[2 + axis]
        aligned = self.call.arguments.get("aligned", True)
        start, end = ends - T(0.5 if aligned else 0)
        size = (end - start if aligned else max(end - start, T(1))) / T(bins)
        ratio = int(self.call.arguments["sampling_ratio"])
        count = ratio if ratio > 0 else int(np.ceil(size))
        within = (np.arange(count) + 0.5).astype(T) * size / T(count)
        position = (start + np.arange(bins).astype(T) * size)[:, None] + within
        exact = position.astype(np.float64)
        valid = (exact >= -1) & (exact <= side)
        low = np.clip(np.where(valid, exact, 0), 0, side - 1).astype(np.intp)
        fraction = np.where(low == side - 1, T(0), np.maximum(position, T(0)) - low.astype(T))
        weight = np.where(valid[..., None], np.stack([1 - fraction, fraction], axis=-1), T(0))
        return np.stack([low, np.minimum(low + 1, side - 1)], axis=-1), weight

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
        T, bins, side = self.T, self.bins[axis], self.x.shape[2 + axis]
        if "float32-corners" in self.flaws and (self.on_gpu or self.grad is not None):
            ends = ends.astype(np.float32)
        exact = ends.astype(np.float64)
        start, end = np.trunc(exact + np.copysign(0.5, exact)).astype(int)
        length = max(end - start + (not self.by_position), 1)
        edges = np.arange(bins + 1) * length / bins
        if "float-edges" in self.flaws or T is np.float16:
            edges = np.arange(bins + 1).astype(T) * (T(length) / T(bins))
        limit = side - ("last-cell-dropped" in self.flaws and self.grad is None)
        first = np.clip(start + np.floor(edges[:-1]).astype(int), 0, limit)[:, None]
        stop = np.clip(start + np.ceil(edges[1:]).astype(int), 0, limit)[:, None]
        cell = first + np.arange((stop - first).max(initial=1))
        return np.minimum(cell, side - 1), cell < stop


def _add_in_order(terms: Array) -> Array:
    """Unlike `sum`, a running sum rounds to the dtype after every term."""
    return np.cumsum(terms, axis=-1, dtype=terms.dtype)[..., -1]
