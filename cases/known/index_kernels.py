"""Models of torch's and JAX's index ops on the CPU, flaw by flaw.

They pick the same cells and add in the same order, so they reproduce a faulty result bit for bit
and nothing else. They are never used to judge a result right.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from diffharness import Call, dtypes, registry
from diffharness.case import Case
from diffharness.dtypes import Array

_Results = Sequence[tuple[Array, Array]] | None

_HALF_SUMS = {"half-sums": "the gradients of a cell are added up in the half type"}


class TorchModel:
    origin = "torchvision"
    flaws: Collection[str] = {
        "empty-windows": "a window with no cell keeps the index of its first tap past the map",
        "size-shortcut": "an axis that keeps or doubles its size is read at a scale of 1 or 2",
        "rounded-cells": "a source cell is the floor of a rounded product",
        **_HALF_SUMS,
    }

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> _Results:
        call, x = case.call, case.call.inputs["x"]
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        if call.op == "max_pool2d" and grad is not None:
            return _torch_pool_gradient(call, grad, flaws)
        if call.op != "upsample_nearest" or check == "rejects" or x.ndim < 3:
            return None
        shape = _output_shape(call)
        separable = grad is None and _takes_separable_kernel(x, shape)
        cells = np.ix_(
            *(_torch_cells(call, axis, size, flaws, separable) for axis, size in enumerate(shape))
        )
        if grad is None:
            return _exactly(x[cells])
        return _exactly(_added(x, np.ravel_multi_index(cells, x.shape), grad, in_half=False))


class JaxModel:
    flaws: Collection[str] = {
        "padding-wins": "the backward pass takes the padding for cells of -inf",
        "nan-displaced": "the backward pass lets any later cell displace a NaN",
        "rounded-cells": "a source cell is the floor of a rounded product",
        "narrow-k": "triu computes k - 1 in the type of k",
        "wrapped-diagonal": "the diagonal is added to the row in int32, or int64 under x64",
        **_HALF_SUMS,
    }

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> _Results:
        call, x = case.call, case.call.inputs["x"]
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        if check == "rejects":
            return None
        if call.op in ("tril", "triu"):
            return _jax_triangle(call, x if grad is None else grad, flaws)
        if call.op == "upsample_nearest":
            return _jax_resize(call, grad, flaws)
        if call.op == "max_pool2d" and grad is not None:
            return _jax_pool_gradient(call, grad, flaws)
        return None


TORCH, JAX = TorchModel(), JaxModel()


def _torch_pool_gradient(call: Call, grad: Array, flaws: Collection[str]) -> _Results:
    x, (rows, columns) = call.inputs["x"], _taps(call)
    cells, best = np.full(grad.shape, -1), np.full(grad.shape, -np.inf)
    for cell, value in _reads(x, rows, columns):
        taken = (cell >= 0) & ((cells < 0) | (value > best) | np.isnan(value))
        cells, best = np.where(taken, cell, cells), np.where(taken, value, best)
    if "empty-windows" in flaws:
        row, column = (np.where(t >= 0, t, t.max() + 1).min(axis=0) for t in (rows, columns))
        cells = np.where(cells < 0, _planes(x) + row[:, None] * x.shape[3] + column, cells)
    return _exactly(_added(x, cells, grad, "half-sums" in flaws))


def _jax_pool_gradient(call: Call, grad: Array, flaws: Collection[str]) -> _Results:
    if np.max(call.arguments["dilation"]) > 1:  # that gradient is the adapter's own
        return None
    x, seen = call.inputs["x"], np.zeros(grad.shape, bool)
    cells, best = np.full(grad.shape, -1), np.full(grad.shape, -np.inf)
    for cell, value in _reads(x, *_taps(call)):
        stays = (best >= value) | (np.isnan(best) & ("nan-displaced" not in flaws))
        counts = (cell >= 0) | ("padding-wins" in flaws) | (np.isnan(best) & ~stays)
        taken, seen = counts & ~(seen & stays), seen | counts
        cells, best = np.where(taken, cell, cells), np.where(taken, value, best)
    return _exactly(_added(x, cells, grad, "half-sums" in flaws))


def _taps(call: Call) -> list[Array]:
    """The row, and the column, of each (tap, window)."""
    names = ("kernel_size", "stride", "padding", "dilation")
    pairs = (np.broadcast_to(call.arguments[name], 2).tolist() for name in names)
    return [
        np.arange(kernel)[:, None] * dilation + np.arange(count) * stride - padding
        for count, kernel, stride, padding, dilation in zip(
            _output_shape(call)[2:], *pairs, strict=True
        )
    ]


def _reads(x: Array, rows: Array, columns: Array) -> Iterator[tuple[Array, Array]]:
    """Tap by tap, every window's flat cell and its value; off the map, -1 and -inf."""
    height, width = x.shape[2:]
    values = np.append(dtypes.widen(x), -np.inf)
    for row, column in itertools.product(rows[:, :, None], columns):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        cell = np.where(inside, _planes(x) + row * width + column, -1)
        yield cell, values[cell]


def _planes(x: Array) -> Array:
    return np.arange(0, x.size, x[0, 0].size).reshape(*x.shape[:2], 1, 1)


def _takes_separable_kernel(x: Array, shape: Sequence[int]) -> bool:
    """torch's other forward kernel is for channels last, and picks cells as its backward does."""
    channels_last = x.shape[1] > 3 and np.moveaxis(x, 1, -1).flags.c_contiguous
    return x.ndim == 3 or not (channels_last or (x.ndim == 4 and sum(shape[2:]) <= 128))


def _torch_cells(
    call: Call, axis: int, size: int, flaws: Collection[str], separable: bool
) -> Array:
    x, scales = call.inputs["x"], call.arguments["scales"]
    side, output = x.shape[axis], np.arange(size)
    centred = call.conventions.get("coordinates") == "half_pixel"
    if "size-shortcut" in flaws and not (centred or separable) and size in (side, 2 * side):
        return output * side // size
    scale = Fraction(size, side) if scales is None else Fraction(float(scales[axis]))
    if "rounded-cells" not in flaws or not (centred or separable or size not in (side, 2 * side)):
        return _exact_cells(side, size, scale, centred)
    real: Any = np.float64 if separable and x.dtype == np.float64 else np.float32
    step = real(side) / real(size) if scales is None else real(1 / float(scale))
    if centred and separable:  # half a cell is taken off in a fused step, and then put back
        shifted = np.longdouble(step) * (output + 0.5) - 0.5
        position = np.maximum(shifted.astype(real), 0).astype(np.float64) + 0.5
    else:
        position = (output + 0.5 * centred) * float(step)
    return np.minimum(np.floor(position.astype(np.float32)).astype(np.intp), side - 1)


def _jax_resize(call: Call, grad: Array | None, flaws: Collection[str]) -> _Results:
    x, shape = call.inputs["x"], _output_shape(call)
    cells = []
    for side, size in zip(x.shape, shape, strict=True):
        if "rounded-cells" in flaws and size != side:  # XLA divides by a constant's reciprocal
            step = np.float32(side) * (np.float32(1) / np.float32(size))
            position = (np.arange(size, dtype=np.float32) + np.float32(0.5)) * step
            cells.append(np.minimum(position.astype(np.intp), side - 1))
        else:
            cells.append(_exact_cells(side, size, Fraction(size, side), centred=True))
    if grad is None:
        return _exactly(x[np.ix_(*cells)])
    sums = grad.astype(_working(x, "half-sums" in flaws))
    for axis in reversed(range(x.ndim)):
        terms = np.moveaxis(sums, axis, 0)
        sums = np.zeros((x.shape[axis], *terms.shape[1:]), terms.dtype)
        np.add.at(sums, cells[axis], terms)
        sums = np.moveaxis(sums, 0, axis)
    return _exactly(sums.astype(x.dtype))


def _exact_cells(side: int, size: int, scale: Fraction, centred: bool) -> Array:
    halves = 2 * np.arange(size).astype(object) + centred
    cells = halves * scale.denominator // (2 * scale.numerator)
    return np.minimum(cells.astype(np.intp), side - 1)


def _jax_triangle(call: Call, array: Array, flaws: Collection[str]) -> _Results:
    k, upper = call.arguments["k"], call.op == "triu"
    offset = int(k) - upper
    if "narrow-k" in flaws and isinstance(k, np.integer) and offset < np.iinfo(k.dtype).min:
        offset = int(np.iinfo(k.dtype).max)
    last = np.arange(array.shape[-2]).astype(object)[:, None] + offset
    if "wrapped-diagonal" in flaws:
        limit = 2**63 if array.itemsize == 8 or not -(2**31) <= int(k) < 2**31 else 2**31
        if not -limit <= offset < limit:
            return []  # it raises
        last = (last + limit) % (2 * limit) - limit
    lower = np.arange(array.shape[-1]) <= last.clip(-1, array.shape[-1]).astype(np.intp)
    return _exactly(np.where(lower != upper, array, np.zeros((), array.dtype)))


def _output_shape(call: Call) -> Sequence[int]:
    return registry.op(call.op).outputs(call)[0].shape


def _working(x: Array, in_half: bool) -> np.dtype[Any]:
    return x.dtype if in_half or x.itemsize > 2 else np.dtype(np.float32)


def _added(x: Array, cells: Array, grad: Array, in_half: bool) -> Array:
    """Each gradient at its flat cell, in the order of the outputs. Those off x are lost."""
    sums, kept = np.zeros(x.size, _working(x, in_half)), (cells >= 0) & (cells < x.size)
    np.add.at(sums, cells[kept], grad[kept].astype(sums.dtype))
    return sums.reshape(x.shape).astype(x.dtype)


def _exactly(result: Array) -> _Results:
    return [(result, np.zeros(result.shape))]
