"""Paddle's and OpenVINO's RoI kernels, with the flaws of both.

Coordinates are computed as the kernels compute them, so every discrete choice falls as it does
there. Sums are taken in float64, with the slack of any order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array

from . import boxes
from .model import Run, Simulated

OPS = ("roi_align", "roi_max_align", "roi_pool", "ps_roi_pool")
LAYOUTS = ("batched", "indexed_xy", "counted")

#: In one term of a sum: its weights, their products, and the division.
_TERM_ROUNDINGS = 8


def simulate(run: Run, factored: bool) -> Simulated:
    """If `factored`, sample i of bin p is at start + size * (p + (i + 1/2) / n)."""
    (value, slack), dtype = _Kernel(run, factored).run(), run.x.dtype.name
    if dtype not in dtypes.HALVES:
        return [(value, slack)]
    ends = np.array([value - slack, value + slack], np.float32)
    if dtype == "bfloat16" and "truncated-bfloat16" in run.flaws:
        ends = _cut(ends)
    stored = dtypes.widen(ends.astype(run.x.dtype))
    low, high = stored.min(axis=0), stored.max(axis=0)
    return [((low + high) / 2, np.where(low < high, (high - low) / 2, 0))]


def _cut(values: Array) -> Array:
    """Both ways: AVX-512 only cuts, and AVX2 first adds half a last digit to an odd one."""
    bits = values.view(np.uint32)
    raised = np.where(bits & np.uint32(2**16), bits + np.uint32(2**15), bits)
    return (np.concatenate([bits, raised]) & np.uint32(0xFFFF0000)).view(np.float32)


class _Kernel:
    def __init__(self, run: Run, factored: bool) -> None:
        self.call, self.flaws, self.factored = run.call, run.flaws, factored
        self.T: Any = np.float64 if run.x.dtype == np.float64 else np.float32
        self.epsilon = float(np.finfo(self.T).eps)
        self.x = dtypes.widen(run.x)
        self.grad = None if run.grad is None else dtypes.widen(run.grad)
        self.bins, self.channel = boxes.bins(run.call), boxes.channels(run.call)
        scale = float(run.call.arguments["spatial_scale"])
        self.scale = self.T(np.float32(scale) if "float32-scale" in run.flaws else scale)

    def run(self) -> tuple[Array, Array]:
        """The output or the gradient, and its slack."""
        rois = list(boxes.corners(self.call, self.T))
        y, y_slack = np.zeros((2, len(rois), len(self.channel), *self.bins))
        grad_x, mass, count = np.zeros((3, len(self.x), self.x[0].size))
        for row, (image, box) in enumerate(rois):
            index, weight, present, roundings = self._taps(box)
            if not present.any():
                divides = self.call.op == "roi_align" and "empty-mean" in self.flaws
                y[row] = np.nan if divides else 0
                continue
            values = np.where(weight != 0, self.x[image].ravel()[index], 0)
            samples = (values * weight).sum(axis=-1)
            y[row], share = self._reduce(samples, present)
            if self.grad is None:
                reached = np.abs(self.x[image].ravel()[index]).max(axis=(-2, -1))
                y_slack[row] = reached * self.epsilon * roundings if roundings else 0
                continue
            terms = (self.grad[row][..., None] * share)[..., None] * np.ones(index.shape)
            np.add.at(grad_x[image], index.ravel(), (terms * weight).ravel())
            np.add.at(mass[image], index.ravel(), np.abs(terms).ravel())
            np.add.at(count[image], index.ravel(), (terms != 0).ravel())
        if self.grad is None:
            return y, y_slack
        slack = mass * self.epsilon * (count + _TERM_ROUNDINGS)
        return grad_x.reshape(self.x.shape), slack.reshape(self.x.shape)

    def _reduce(self, samples: Array, present: Array) -> tuple[Array, Array]:
        """Each bin's result, and each sample's share of its gradient."""
        if self.call.op in ("roi_align", "ps_roi_pool"):
            share = present / np.maximum(present.sum(axis=-1, keepdims=True), 1)
            return (samples * share).sum(axis=-1), share
        start = -np.inf
        if self.call.op == "roi_pool" and "finite-start" in self.flaws:
            start = float(np.finfo(self.T).min)
        if self.call.op == "roi_max_align" and "zero-start" in self.flaws:
            start = 0
        samples = np.where(present & (samples > start), samples, start)
        first = np.arange(samples.shape[-1]) == samples.argmax(axis=-1, keepdims=True)
        return np.where(present.any(axis=-1), samples.max(axis=-1), 0), first & (samples > start)

    def _taps(self, box: Array) -> tuple[Array, Array, Array, float]:
        """Offsets and weights of shape (channel, bin y, bin x, sample, tap), which samples are
        there, and the roundings in a bin's result."""
        line = self._samples if self.call.op.endswith("align") else self._cells
        (row, down, rows), (column, across, columns) = line(box[0], 0), line(box[1], 1)
        first, second = np.s_[:, None, :, None, :, None], np.s_[None, :, None, :, None, :]
        shape = (*self.bins, row.shape[1] * column.shape[1], row.shape[2] ** 2)
        cell = (row[first] * self.x.shape[3] + column[second]).reshape(shape)
        index = self.channel[..., None, None] * self.x[0, 0].size + cell
        weight = (down[first] * across[second]).reshape(shape)
        present = (rows[first[:4]] & columns[second[:4]]).reshape(shape[:3])
        roundings = 0 if self.call.op == "roi_pool" else shape[2] + _TERM_ROUNDINGS
        return index, weight, present, roundings

    def _samples(self, ends: Array, axis: int) -> tuple[Array, Array, Array]:
        """Cells and weights of shape (bin, sample, tap), and which samples are there."""
        T, bins, side = self.T, self.bins[axis], self.x.shape[2 + axis]
        aligned = self.call.arguments["aligned"]
        start, end = ends * self.scale - T(0.5 if aligned else 0)
        widens = not aligned or (self.grad is not None and "widened-gradient" in self.flaws)
        size = (max(end - start, T(1)) if widens else end - start) / T(bins)
        ratio = int(self.call.arguments["sampling_ratio"])
        count = ratio if ratio > 0 else int(np.ceil(size))
        number, within = np.arange(bins, dtype=T)[:, None], np.arange(count, dtype=T) + T(0.5)
        if self.factored:
            position = start + size * (number + within / T(count))
        elif self.grad is None:
            position = start + number * size + size / T(count) * within
        else:
            position = start + number * size + within * size / T(count)
        valid = (position >= -1) & (position <= side)
        position = np.clip(position.astype(np.float64), 0, side - 1)
        low = position.astype(np.intp)
        weight = np.stack([low + 1 - position, position - low], axis=-1) * valid[..., None]
        cell = np.stack([low, np.minimum(low + 1, side - 1)], axis=-1)
        return cell, weight, np.ones(low.shape, bool)

    def _cells(self, ends: Array, axis: int) -> tuple[Array, Array, Array]:
        edges = self._unscaled_edges if self.call.op == "ps_roi_pool" else self._edges
        cell, inside = boxes.cells(edges(ends, self.bins[axis]), self.x.shape[2 + axis])
        return cell[..., None], inside[..., None] * 1.0, inside

    def _edges(self, ends: Array, bins: int) -> Array:
        start, end = boxes.rounded(ends * self.scale)
        length = max(end - start + 1, 1)
        if "float-edges" not in self.flaws:
            return start + np.arange(bins + 1) * length / bins
        size = np.float32(length) / np.float32(bins)  # also for a float64 input
        return start + (np.arange(bins + 1, dtype=np.float32) * size).astype(np.float64)

    def _unscaled_edges(self, ends: Array, bins: int) -> Array:
        T = self.T
        first, last = boxes.rounded(ends)
        last = boxes.rounded(ends[1] + T(1)) if "end-rounded-late" in self.flaws else last + 1
        start = T(first) * self.scale
        length = max(T(last) * self.scale - start, T(0.1))
        # Only a power of two scales without rounding. At other scales either way is right.
        if "float-edges" in self.flaws or np.frexp(self.scale)[0] != 0.5:
            return np.arange(bins + 1, dtype=T) * (length / T(bins)) + start
        return float(start) + np.arange(bins + 1) * float(length) / bins
