"""Bilinear sampling at coordinates that were computed in a half type.

The coordinates are rounded as torch's CPU kernels round them. What follows is exact here, and its
slack is a roundoff of all that is read for each step and each addition. A weight is a difference
from 1, so a cell counts in full however little of it is taken.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.bounds.arithmetic import roundoff
from diffharness.dtypes import Array
from diffharness.precision import Precision
from diffharness.spec.case import Case

from .model import Simulated

#: Two weights, their product, its product with a cell, and the sum of four of those.
_STEPS = 6

_Near = tuple[Array, Array]


class _Samples:
    """Of `x` [b, c, h, w] at the points [b, p]. Each result comes with its slack."""

    def __init__(self, x: Array, ys: Array, xs: Array) -> None:
        self._x, self._unit = dtypes.widen(x), roundoff(x.dtype.name)
        self._least = Precision.of(x.dtype.name).smallest_normal
        self._weights, self._slopes = [], []
        for at, side in zip((ys, xs), x.shape[2:], strict=True):
            place, cells = dtypes.widen(at)[..., None], np.arange(side)
            self._weights.append(np.maximum(1 - np.abs(place - cells), 0))
            self._slopes.append(1.0 * (cells == np.floor(place) + 1) - (cells == np.floor(place)))
        self._touched = list(map(np.abs, self._slopes))
        self.values = _read(self._x, *self._weights)
        self.sizes = _read(np.abs(self._x), *self._touched)

    def slack(self, sizes: Array, additions: Any = 0) -> Array:
        return self._unit * (_STEPS + additions) * (sizes + self._least)

    def of_cells(self, grad: Array, size: Array) -> _Near:
        """The gradient of `x`, from that of the values, whose terms add up to `size`."""
        counts = _spread(np.ones_like(grad[:, :1]), *self._touched)
        return _spread(grad, *self._weights), self.slack(_spread(size, *self._touched), counts)

    def of_points(self, grad: Array, size: Array) -> _Near:
        """Likewise of their rows and columns: [2, b, p]."""
        (rows, columns), (down, right) = self._weights, self._slopes
        slopes = np.array([_read(self._x, down, columns), _read(self._x, rows, right)])
        terms = (self.sizes * size + self._least * (size + self.sizes)).sum(1)
        return (slopes * grad).sum(2), np.array([self.slack(terms, grad.shape[1])] * 2)


def _read(x: Array, rows: Array, columns: Array) -> Array:
    return (rows[:, None] @ x * columns[:, None]).sum(-1)


def _spread(grad: Array, rows: Array, columns: Array) -> Array:
    return rows.swapaxes(1, 2)[:, None] @ (grad[..., None] * columns[:, None])


def grid_sample(case: Case, check: str) -> Simulated:
    (x, grid), given = case.call.inputs.values(), case.call.arguments
    half, last = x.dtype.type, np.array(x.shape[:1:-1]) - 1
    scale = ((last if given["align_corners"] else last + 1) / 2).astype(half)
    at = (grid.reshape(len(x), -1, 2) + half(1)) * scale - half(
        0 if given["align_corners"] else 0.5
    )
    slope = np.broadcast_to(dtypes.widen(scale), at.shape)
    if given["padding_mode"] == "border":
        at = np.minimum(np.maximum(at, half(0)), last.astype(half))
        slope = slope * ((at != 0) & (at != last.astype(half)))
    samples = _Samples(x, at[..., 1], at[..., 0])
    if check == "forward":
        shape = (*x.shape[:2], *grid.shape[1:3])
        return [(samples.values.reshape(shape), samples.slack(samples.sizes).reshape(shape))]
    grad = dtypes.widen((case.grad_outputs or ())[0]).reshape(samples.values.shape)
    value, slack = (
        (np.moveaxis(each[::-1], 0, -1) * slope).reshape(grid.shape)
        for each in samples.of_points(grad, np.abs(grad))
    )
    return [samples.of_cells(grad, np.abs(grad)), (value, slack)]


def deform_conv2d(case: Case, check: str) -> Simulated:
    (x, offset, weight), given = case.call.inputs.values(), case.call.arguments
    (b, c), (o, _, *kernel), out = x.shape[:2], weight.shape, offset.shape[2:]
    places = np.indices([*kernel, *out])
    whole = places[:2] + places[2:] * int(given["stride"]) - int(given["padding"])
    moves = np.moveaxis(offset.reshape(b, *kernel, 2, *out), 3, 0)
    at = (whole[:, None].astype(x.dtype) + moves).reshape(2, b, -1)
    samples, weights = _Samples(x, *at), dtypes.widen(weight).reshape(o, -1)
    read, sizes = (
        each.reshape(b, weights.shape[1], -1) for each in (samples.values, samples.sizes)
    )
    if check == "forward":
        slack = np.abs(weights) @ samples.slack(sizes, 1) + samples.slack(np.zeros(()))
        return [((weights @ read).reshape(b, o, *out), slack.reshape(b, o, *out))]
    grad = dtypes.widen((case.grad_outputs or ())[0]).reshape(b, o, -1)
    back = [each.reshape(b, c, -1) for each in (weights.T @ grad, abs(weights.T) @ abs(grad))]
    value, slack = (
        np.moveaxis(each.reshape(moves.shape), 0, 3).reshape(offset.shape)
        for each in samples.of_points(*back)
    )
    terms = (np.abs(grad) @ samples.slack(sizes, 1).mT).sum(0) + samples.slack(np.zeros(()))
    of_weight = (grad @ read.mT).sum(0).reshape(weight.shape), terms.reshape(weight.shape)
    return [samples.of_cells(*back), (value, slack), of_weight]


def half_coordinates(case: Case, check: str) -> Simulated:
    return (grid_sample if case.call.op == "grid_sample" else deform_conv2d)(case, check)
