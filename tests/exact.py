"""The six ops by their definitions, one sample at a time, in exact arithmetic."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

HALF = Fraction(1, 2)


def evaluate(case, conventions):
    """The output and one gradient of a `batched` case, each rounded once to float64."""
    op, arguments = case.call.op, case.call.arguments
    x, grad_y = _fractions(case.call.inputs["x"]), _fractions(case.grad_outputs[0])
    y, grad_x = np.zeros(grad_y.shape, object), np.zeros(x.shape, object)
    bins, scale = y.shape[2:], Fraction(float(arguments["spatial_scale"]))
    line = _align if op.endswith("align") else _pool
    for r, (image, x1, y1, x2, y2) in enumerate(_fractions(case.call.inputs["rois"])):
        for c, p, q in np.ndindex(y.shape[1:]):
            plane = int(image), (c * bins[0] + p) * bins[1] + q if op.startswith("ps_") else c
            rows = line(y1 * scale, y2 * scale, p, bins[0], x.shape[2], arguments | conventions)
            columns = line(x1 * scale, x2 * scale, q, bins[1], x.shape[3], arguments | conventions)
            samples = [
                [((*plane, i, j), v * w) for (i, v), (j, w) in product(row, column)]
                for row, column in product(rows, columns)
            ]
            if conventions.get("invalid_samples") == "skip":
                samples = [sample for sample in samples if sample]
            if not samples:
                y[r, c, p, q] = float(conventions.get("empty_bin", 0))
            elif op in ("roi_pool", "roi_max_align"):
                samples = [max(samples, key=lambda taps: sum(x[at] * w for at, w in taps))]
            for sample in samples:
                for at, weight in sample:
                    y[r, c, p, q] += x[at] * weight / len(samples)
                    grad_x[at] += grad_y[r, c, p, q] * weight / len(samples)
    return y.astype(np.float64), grad_x.astype(np.float64)


def _fractions(array):
    return np.vectorize(Fraction, otypes=[object])(array.astype(np.float64))


def _align(low, high, index, bins, side, options):
    """Each sample of a bin along one axis, as its (cell, weight) pairs."""
    aligned, ratio = options.get("aligned", True), int(options["sampling_ratio"])
    size = Fraction(high - low if aligned else max(high - low, 1)) / bins
    count = ratio if ratio > 0 else math.ceil(size)
    samples = []
    for i in range(count):
        t = low - HALF * aligned + (index + (i + HALF) / count) * size
        if -1 <= t <= side:
            t = Fraction(min(max(t, 0), side - 1))
            cell = math.floor(t)
            samples.append([(cell, 1 - (t - cell)), (min(cell + 1, side - 1), t - cell)])
        else:
            samples.append([])
    return samples


def _pool(low, high, index, bins, side, options):
    def nearest(value):
        if options["rounding"] == "half_even":
            return round(value)
        return math.floor(value + HALF) if value >= 0 else math.ceil(value - HALF)

    if options.get("corners") == "unscaled":
        scale = Fraction(float(options["spatial_scale"]))
        start = nearest(low / scale) * scale
        end = (nearest(high / scale) + (options["box_end"] == "inclusive")) * scale
        size = max(end - start, Fraction(1, 10)) / bins
        cells = range(math.floor(start + index * size), math.ceil(start + (index + 1) * size))
        return [[(cell, Fraction(1))] for cell in cells if 0 <= cell < side]
    start = nearest(low)
    size = Fraction(max(nearest(high) - start + (options["box_end"] == "inclusive"), 1), bins)
    cells = range(start + math.floor(index * size), start + math.ceil((index + 1) * size))
    return [[(cell, Fraction(1))] for cell in cells if 0 <= cell < side]
