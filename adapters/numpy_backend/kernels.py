"""The six RoI ops, as weighted reads of cells, a block of RoIs at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diffharness.dtypes import Array

from .arguments import Arguments

OPS = ("roi_align", "roi_max_align", "ps_roi_align", "roi_pool", "roi_average_pool", "ps_roi_pool")
_MAXIMA = ("roi_max_align", "roi_pool")

#: About how many samples a block has. Each of its RoIs is padded to the most that any has.
_BLOCK_SAMPLES = 2**15


class _Line(NamedTuple):
    """The samples along one axis: (cell, weight) for each tap, and which samples exist.

    Every array has the shape (RoI, bin, sample).
    """

    taps: list[tuple[Array, Array]]
    present: Array


class _Block(NamedTuple):
    """Arrays that broadcast to (RoI, channel, bin y, bin x, sample y, sample x)."""

    rows: slice
    #: An index into the flattened x and a weight, for each pair of taps.
    reads: list[tuple[Array, Array]]
    present: Array


def forward(op: str, arguments: Arguments) -> Array:
    x = arguments.x.ravel()
    y = np.zeros((len(arguments.boxes), len(_channels(op, arguments)), *arguments.bins), x.dtype)
    for block in _blocks(op, arguments):
        samples, count = _samples(x, block), block.present.sum(axis=(-2, -1))
        if op in _MAXIMA:
            largest = np.where(block.present, samples, -np.inf).max((-2, -1))
            y[block.rows] = np.where(count, largest, 0)
        else:
            total = np.where(block.present, samples, 0).sum(axis=(-2, -1))
            y[block.rows] = total / np.maximum(count, 1).astype(x.dtype)
    return y.astype(arguments.dtype)


def backward(op: str, arguments: Arguments, grad_y: Array) -> Array:
    x = arguments.x.ravel()
    grad_x = np.zeros(x.shape, x.dtype)
    for block in _blocks(op, arguments):
        takers = block.present
        if op in _MAXIMA:  # the last largest sample takes it all
            samples = np.where(block.present, _samples(x, block), -np.inf)
            largest = block.present & (samples == samples.max(axis=(-2, -1), keepdims=True))
            rank = np.arange(math.prod(samples.shape[-2:])).reshape(samples.shape[-2:])
            takers = rank == np.where(largest, rank, -1).max(axis=(-2, -1), keepdims=True)
        count = np.maximum(takers.sum(axis=(-2, -1), keepdims=True), 1).astype(x.dtype)
        share = takers * (grad_y[block.rows, ..., None, None].astype(x.dtype) / count)
        for index, weight in block.reads:
            np.add.at(grad_x, index.ravel(), (share * weight).ravel())
    return grad_x.reshape(arguments.x.shape).astype(arguments.dtype)


def _samples(x: Array, block: _Block) -> Array:
    first, *others = (weight * x[index] for index, weight in block.reads)
    samples: Array = sum(others, first)
    return samples


def _channels(op: str, arguments: Arguments) -> Array:
    """The input channel of each output channel and bin."""
    bins = arguments.bins if op.startswith("ps_") else (1, 1)
    return np.arange(arguments.x.shape[1]).reshape(-1, *bins, 1, 1)


def _blocks(op: str, arguments: Arguments) -> Iterator[_Block]:
    channels, (_, depth, height, width) = _channels(op, arguments), arguments.x.shape
    images = np.array(arguments.images, np.intp).reshape(-1, 1, 1, 1, 1, 1)
    bins_y, bins_x = arguments.bins
    down, across = np.s_[:, None, :, None, :, None], np.s_[:, None, None, :, None, :]
    for rows in _rows(arguments, len(channels)):
        x1, y1, x2, y2 = arguments.boxes[rows].T[..., None, None]
        y, x = (
            _align(low, high, bins, side, arguments)
            if op.endswith("align")
            else _pool(low, high, bins, side, op)
            for low, high, bins, side in ((y1, y2, bins_y, height), (x1, x2, bins_x, width))
        )
        plane = (images[rows] * depth + channels) * height
        reads = [
            ((plane + i[down]) * width + j[across], v[down] * w[across])
            for i, v in y.taps
            for j, w in x.taps
        ]
        present = y.present[down] & x.present[across]
        if present.any():
            yield _Block(rows, reads, present)


def _rows(arguments: Arguments, channels: int) -> Iterator[slice]:
    """A box has about one sample for each of its cells, unless their number is given."""
    boxes, bins = arguments.boxes.astype(np.float64), np.array(arguments.bins[::-1])
    longest = (boxes[:, 2:] - boxes[:, :2]).max(axis=0, initial=0)
    along = bins * arguments.sampling_ratio if arguments.sampling_ratio > 0 else longest + bins
    count = max(int(_BLOCK_SAMPLES // (max(channels, 1) * along.prod())), 1)
    return (slice(start, start + count) for start in range(0, len(boxes), count))


def _align(low: Array, high: Array, bins: int, side: int, arguments: Arguments) -> _Line:
    kind = low.dtype.type
    shift = kind(0.5 if arguments.aligned else 0)
    start, end = low - shift, high - shift
    size = (end - start if arguments.aligned else np.maximum(end - start, 1)) / kind(bins)
    ratio = arguments.sampling_ratio
    count = np.full_like(size, ratio) if ratio > 0 else np.ceil(size)
    sample = np.arange(count.max(), dtype=kind)
    within = (sample + kind(0.5)) * (size / np.maximum(count, 1))
    position = start + np.arange(bins, dtype=kind)[:, None] * size + within
    valid = (position >= -1) & (position <= side)
    position = position.clip(0, side - 1)
    below = np.floor(position)
    cell, fraction = below.astype(np.intp), position - below
    taps = [(cell, (1 - fraction) * valid), (np.minimum(cell + 1, side - 1), fraction * valid)]
    return _Line(taps, np.broadcast_to(sample < count, position.shape))


def _pool(low: Array, high: Array, bins: int, side: int, op: str) -> _Line:
    start, end = (_rounded(corner) for corner in (low, high))
    length = np.maximum(end - start + (op != "ps_roi_pool"), 1)
    edges = np.arange(bins + 1)[:, None] * length
    first = (start + edges[:, :-1] // bins).clip(0, side)
    stop = (start + (edges[:, 1:] + bins - 1) // bins).clip(0, side)
    cell = first + np.arange((stop - first).max())
    return _Line([(np.minimum(cell, side - 1), np.ones(cell.shape, low.dtype))], cell < stop)


def _rounded(corner: Array) -> Array:
    """Halves go away from zero."""
    rounded = corner.astype(np.float64) + np.copysign(0.5, corner)
    return np.asarray(rounded, np.int64)
