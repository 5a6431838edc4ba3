"""The six RoI ops, one RoI at a time, as weighted reads of cells."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from diffharness.dtypes import Array

from .arguments import Arguments

OPS = ("roi_align", "roi_max_align", "ps_roi_align", "roi_pool", "roi_average_pool", "ps_roi_pool")
_MAXIMA = ("roi_max_align", "roi_pool")


class _Line(NamedTuple):
    """The samples along one axis: (cell, weight) for each tap, and which samples exist.

    Every array has the shape (bin, sample).
    """

    taps: list[tuple[Array, Array]]
    present: Array


class _Roi(NamedTuple):
    """Arrays that broadcast to (channel, bin y, bin x, sample y, sample x)."""

    row: int
    #: An index into x and a weight, for each pair of taps.
    reads: list[tuple[tuple[Any, ...], Array]]
    present: Array


def forward(op: str, arguments: Arguments) -> Array:
    x = arguments.x
    y = np.zeros((len(arguments.boxes), len(_channels(op, arguments)), *arguments.bins), x.dtype)
    for roi in _rois(op, arguments):
        samples, count = _samples(x, roi), roi.present.sum(axis=(-2, -1))
        if op in _MAXIMA:
            y[roi.row] = np.where(count, np.where(roi.present, samples, -np.inf).max((-2, -1)), 0)
        else:
            total = np.where(roi.present, samples, 0).sum(axis=(-2, -1))
            y[roi.row] = total / np.maximum(count, 1).astype(x.dtype)
    return y.astype(arguments.dtype)


def backward(op: str, arguments: Arguments, grad_y: Array) -> Array:
    x = arguments.x
    grad_x = np.zeros(x.shape, x.dtype)
    for roi in _rois(op, arguments):
        takers = roi.present
        if op in _MAXIMA:  # the last largest sample takes it all
            samples = np.where(roi.present, _samples(x, roi), -np.inf)
            largest = roi.present & (samples == samples.max(axis=(-2, -1), keepdims=True))
            rank = np.arange(samples[0, 0, 0].size).reshape(samples.shape[-2:])
            takers = rank == np.where(largest, rank, -1).max(axis=(-2, -1), keepdims=True)
        count = np.maximum(takers.sum(axis=(-2, -1), keepdims=True), 1).astype(x.dtype)
        share = takers * (grad_y[roi.row, ..., None, None].astype(x.dtype) / count)
        for index, weight in roi.reads:
            np.add.at(grad_x, index, share * weight)
    return grad_x.astype(arguments.dtype)


def _samples(x: Array, roi: _Roi) -> Array:
    samples: Array = np.sum([weight * x[index] for index, weight in roi.reads], axis=0)
    return samples


def _channels(op: str, arguments: Arguments) -> Array:
    """The input channel of each output channel and bin."""
    bins = arguments.bins if op.startswith("ps_") else (1, 1)
    return np.arange(arguments.x.shape[1]).reshape(-1, *bins, 1, 1)


def _rois(op: str, arguments: Arguments) -> Iterator[_Roi]:
    channels = _channels(op, arguments)
    down, across = np.s_[:, None, :, None], np.s_[None, :, None, :]
    for row, (x1, y1, x2, y2) in enumerate(arguments.boxes):
        y, x = (
            _align(low, high, arguments.bins[axis], arguments.x.shape[2 + axis], arguments)
            if op.endswith("align")
            else _pool(low, high, arguments.bins[axis], arguments.x.shape[2 + axis], op)
            for axis, (low, high) in enumerate([(y1, y2), (x1, x2)])
        )
        reads = [
            ((arguments.images[row], channels, i[down], j[across]), v[down] * w[across])
            for i, v in y.taps
            for j, w in x.taps
        ]
        present = y.present[down] & x.present[across]
        if present.any():
            yield _Roi(row, reads, present)


def _align(low: Any, high: Any, bins: int, side: int, arguments: Arguments) -> _Line:
    kind = type(low)
    shift = kind(0.5 if arguments.aligned else 0)
    start, end = low - shift, high - shift
    size = (end - start if arguments.aligned else max(end - start, kind(1))) / kind(bins)
    count = arguments.sampling_ratio if arguments.sampling_ratio > 0 else math.ceil(size)
    within = (np.arange(count, dtype=kind) + kind(0.5)) * (size / kind(max(count, 1)))
    position = (start + np.arange(bins, dtype=kind) * size)[:, None] + within
    valid = (position >= -1) & (position <= side)
    position = np.clip(position, 0, side - 1)
    below = np.floor(position)
    cell, fraction = below.astype(np.intp), position - below
    taps = [(cell, (1 - fraction) * valid), (np.minimum(cell + 1, side - 1), fraction * valid)]
    return _Line(taps, np.ones(position.shape, bool))


def _pool(low: Any, high: Any, bins: int, side: int, op: str) -> _Line:
    start, end = (int(float(corner) + math.copysign(0.5, corner)) for corner in (low, high))
    length = max(end - start + (op != "ps_roi_pool"), 1)
    edges = np.arange(bins + 1)[:, None] * length
    first = np.clip(start + edges[:-1] // bins, 0, side)
    stop = np.clip(start + (edges[1:] + bins - 1) // bins, 0, side)
    cell = first + np.arange((stop - first).max())
    return _Line([(np.minimum(cell, side - 1), np.ones(cell.shape, type(low)))], cell < stop)
