"""The six RoI ops as an author might write them. Each catalogue entry is an edit of this file."""

import functools
import math

import numpy as np

OP = "roi_align"
saved = {}


def forward(x, rois, *more, output_size, spatial_scale, sampling_ratio=0, aligned=True):
    dtype, bins = x.dtype, size_of(output_size)
    planes = split(x.astype(working(x)), bins)
    y = np.zeros((len(rois), planes.shape[1], *bins), planes.dtype)
    for row, image, down, across in each_roi(
        x, rois, more, bins, spatial_scale, sampling_ratio, aligned
    ):
        if OP == "roi_pool":
            for p, q, cells in each_bin(planes[image], down, across):
                y[row, :, p, q] = cells.max(axis=(1, 2))
        elif OP == "roi_max_align":
            if down.size and across.size:
                y[row] = samples(planes[image], down, across).max(axis=-1)
        else:
            y[row] = mean(planes[image], down, across)
    return y.astype(dtype)


def backward(grad_y, x, rois, *more, output_size, spatial_scale, sampling_ratio=0, aligned=True):
    bins = size_of(output_size)
    planes, grad_y = split(x.astype(working(x)), bins), grad_y.astype(working(x))
    grad_x = np.zeros(planes.shape, planes.dtype)
    geometry = (x, rois, more, bins, spatial_scale, sampling_ratio, aligned)
    for row, image, down, across in each_roi(*geometry):
        if OP == "roi_pool":
            pairs = zip(*(each_bin(a[image], down, across) for a in (planes, grad_x)), strict=True)
            for (p, q, cells), (_, _, target) in pairs:
                taken = share(cells.reshape(len(cells), -1)) * grad_y[row, :, p, q, None]
                target += taken.reshape(cells.shape)
        elif OP == "roi_max_align":
            if down.size and across.size:
                taken = share(samples(planes[image], down, across)) * grad_y[row, ..., None]
                taken = taken.reshape(*taken.shape[:3], down.shape[1], -1).swapaxes(2, 3)
                taken = taken.reshape(len(taken), flat(down).shape[0], -1)
                grad_x[image] += flat(down).T @ taken @ flat(across)
        else:
            grad_x[image] += spread(grad_y[row], weights(down), weights(across))
    return grad_x.reshape(x.shape).astype(x.dtype)


def working(x):
    return np.float64 if x.dtype == np.float64 else np.float32


def size_of(output_size):
    height, width = output_size if isinstance(output_size, tuple) else (output_size, output_size)
    return int(height), int(width)


def split(x, bins):
    return x.reshape(len(x), -1, *bins, *x.shape[2:]) if OP.startswith("ps_") else x


def read(rois, more):
    """The images, and the boxes as x1, y1, x2, y2."""
    return rois[:, 0].astype(int), rois[:, 1:]


def each_roi(x, rois, more, bins, scale, ratio, aligned):
    """With the weight of each cell in each sample of each bin, along y and along x."""
    images, boxes = read(rois, more)
    boxes = boxes.astype(working(x)) * working(x)(scale)
    place = align if OP.endswith("align") else pool
    for row, (x1, y1, x2, y2) in enumerate(boxes):
        down = place(y1, y2, bins[0], x.shape[2], int(ratio), aligned)
        yield row, images[row], down, place(x1, x2, bins[1], x.shape[3], int(ratio), aligned)


@functools.lru_cache(maxsize=32, typed=True)  # the backward meets the forward's boxes again
def align(low, high, bins, side, ratio, aligned):
    kind = type(low)
    start = low - kind(0.5 if aligned else 0)
    size = (high - low if aligned else max(high - low, kind(1))) / kind(bins)
    count = ratio if ratio > 0 else math.ceil(size)
    steps = (np.arange(bins * count, dtype=kind) + kind(0.5)).reshape(bins, count, 1)
    position = start + steps * (size / kind(max(count, 1)))
    valid = (position >= -1) & (position <= side)
    distance = np.abs(np.minimum(np.maximum(position, 0), side - 1) - np.arange(side, dtype=kind))
    return np.maximum(1 - distance, 0) * valid


@functools.lru_cache(maxsize=32, typed=True)
def pool(low, high, bins, side, ratio, aligned):
    start, end = (int(float(corner) + math.copysign(0.5, corner)) for corner in (low, high))
    length = max(end - start + (OP != "ps_roi_pool"), 1)
    edges = np.arange(bins + 1) * length
    first, stop = edges[:-1] // bins, -(-edges[1:] // bins)
    cell = np.arange(side) - start
    inside = ((cell >= first[:, None]) & (cell < stop[:, None])).astype(type(low))
    return (inside / np.maximum(inside.sum(axis=1, keepdims=True), 1))[:, None]


def weights(line):
    return line.sum(axis=1) / max(line.shape[1], 1)


def flat(line):
    return line.reshape(-1, line.shape[2])


def mean(planes, down, across):
    if OP.startswith("ps_"):
        strips = (weights(down)[:, None, None] @ planes)[..., 0, :]
        return (strips * weights(across)).sum(axis=-1)
    return weights(down) @ planes @ weights(across).T


def spread(grad, down, across):
    if OP.startswith("ps_"):
        return grad[..., None, None] * down[:, None, :, None] * across[:, None, :]
    return down.T @ grad @ across


def samples(planes, down, across):
    """(channel, bin y, bin x, sample)"""
    values = flat(down) @ planes @ flat(across).T
    values = values.reshape(-1, *down.shape[:2], *across.shape[:2]).swapaxes(2, 3)
    return values.reshape(*values.shape[:3], -1)


def each_bin(planes, down, across):
    rows, columns = ([np.flatnonzero(each) for each in line[:, 0]] for line in (down, across))
    for p, i in enumerate(rows):
        for q, j in enumerate(columns):
            if len(i) and len(j):
                yield p, q, planes[:, i[0] : i[-1] + 1, j[0] : j[-1] + 1]


def share(values):
    """Each value's share in the gradient of the maximum along the last axis."""
    return np.arange(values.shape[-1]) == values.argmax(axis=-1)[..., None]
