"""Models of the RoI kernels of ONNX Runtime, ONNX's evaluator and MNN, where they leave the classic
ones of `roi_kernel`. Like that model, they round after every operation.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from diffharness import dtypes
from diffharness.case import Case
from diffharness.dtypes import Array

from .roi_kernel import _add_in_order, _Added, _Kernel

FLAWS = {
    "weighted-corner": "max align takes the largest of a sample's four terms, not their sum",
    "python-scalars": "constants are Python floats, which take the other operand's dtype",
    "empty-maximum": "max align leaves a bin with no samples at the lowest float32",
    "running-edges": "bin edges are floor and ceiling of a running float32 sum",
    "lowest-to-origin": "a bin with nothing over the lowest float32 gives that, and blames cell 0",
}

_OPS = ("roi_align", "roi_max_align", "roi_pool")


class PortsModel:
    flaws = FLAWS

    def simulate(
        self, case: Case, check: str, flaws: Collection[str], device: str
    ) -> Sequence[tuple[Array, Array]] | None:
        call = case.call
        checks = ("forward", "backward") if call.op == "roi_pool" else ("forward",)
        if (
            check not in checks
            or call.op not in _OPS
            or call.layout not in ("batched", "indexed_xy")
        ):
            return None
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        if "lowest-to-origin" in flaws:
            flaws = [*flaws, "float32-lowest"]
        with np.errstate(all="ignore"):
            result, slack = _Port(case, flaws, grad, on_gpu=False).run()
            return [(result.astype(dtypes.by_name(case.dtype)), slack)]


MODEL = PortsModel()


class _Taps(NamedTuple):
    """Along one axis, by bin and sample."""

    #: Two for each sample.
    cells: Array
    weights: Array
    valid: Array
    clamped: Array


class _Port(_Kernel):
    def _boxes(self) -> Iterator[tuple[int, Array]]:
        if self.call.layout == "batched":
            yield from super()._boxes()
            return
        scale = self.T(np.float32(self.call.arguments["spatial_scale"]))
        for image, box in zip(self.call.inputs["indices"], self.call.inputs["rois"], strict=True):
            yield int(image), (box.astype(self.T) * scale).reshape(2, 2).T[::-1]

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
        stored, count = self.call.inputs["x"].dtype, samples.shape[-1]
        first = _add_in_order(np.where(early, samples, 0).astype(stored))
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
        valid = (position >= -1) & (position <= side)
        low = np.clip(np.where(valid, position, 0), 0, side - 1).astype(np.intp)
        clamped = (position < 0) | (low == side - 1)
        fraction = np.where(clamped, T(0), position - low.astype(T))
        weights = np.where(valid[..., None], np.stack([1 - fraction, fraction], axis=-1), T(0))
        return _Taps(np.stack([low, np.minimum(low + 1, side - 1)], -1), weights, valid, clamped)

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

    def _cells(self, ends: Array, axis: int) -> tuple[Array, Array]:
        if "running-edges" not in self.flaws:
            return super()._cells(ends, axis)
        bins, side = self.bins[axis], self.x.shape[2 + axis]
        exact = ends.astype(np.float64)
        start, end = np.trunc(exact + np.copysign(0.5, exact)).astype(int)
        size = np.float32(max(end - start + 1, 1)) / np.float32(bins)
        edges = np.cumsum(np.where(np.arange(bins + 1), size, 0), dtype=np.float32)
        first = np.clip(start + np.floor(edges[:-1]).astype(int), 0, side)[:, None]
        stop = np.clip(start + np.ceil(edges[1:]).astype(int), 0, side)[:, None]
        cell = first + np.arange((stop - first).max(initial=1))
        return np.minimum(cell, side - 1), cell < stop
