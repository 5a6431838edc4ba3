"""`tl.reduce` and `tl.associative_scan` as trees in the values' own dtype, as a GPU has them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from diffharness.dtypes import Array

from .builder import dtype_of

_PLAIN = {
    tl.standard._sum_combine.fn: np.add,
    tl.standard._prod_combine.fn: np.multiply,
    tl.standard._elementwise_max.fn: np.fmax,
    tl.standard._elementwise_min.fn: np.fmin,
}


class ManyConditions(ValueError):
    """An `if` on a block."""


def tensor(values: Array, kind: Any) -> Any:
    """The interpreter keeps a scalar as an array of one."""
    whole = tl.block_type(kind, list(values.shape)) if values.ndim else kind
    return tl.tensor(TensorHandle(np.atleast_1d(values), kind), whole)


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False, **_: Any) -> Any:
    inputs, axis = _several(input), getattr(axis, "value", axis)
    arrays = [each.handle.data for each in inputs]
    dimensions = tuple(range(arrays[0].ndim)) if axis is None else axis
    arrays = [x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0) for x in arrays]
    combine = _combining(combine_fn, inputs)
    while len(arrays[0]) > 1:  # a block's sides are powers of two
        arrays = combine([x[::2] for x in arrays], [x[1::2] for x in arrays])
    arrays = [np.expand_dims(x[0], dimensions) if keep_dims else np.asarray(x[0]) for x in arrays]
    return _like(input, arrays)


def scan(input: Any, axis: Any, combine_fn: Any, reverse: bool = False, **_: Any) -> Any:
    inputs, axis, order = _several(input), getattr(axis, "value", axis), -1 if reverse else 1
    arrays = [np.moveaxis(each.handle.data, axis, 0)[::order].copy() for each in inputs]
    combine, step = _combining(combine_fn, inputs), 1
    while step < len(arrays[0]):  # each run of this length goes on from the end of the one before
        runs = [x.reshape(-1, 2, step, *x.shape[1:]) for x in arrays]
        ends = [np.broadcast_to(x[:, 0, -1:], x[:, 1].shape) for x in runs]
        for run, new in zip(runs, combine(ends, [x[:, 1] for x in runs]), strict=True):
            run[:, 1] = new
        step *= 2
    return _like(input, [np.moveaxis(x[::order], 0, axis) for x in arrays])


def _several(value: Any) -> Sequence[Any]:
    return list(value) if isinstance(value, (tuple, tl.tuple)) else [value]


def _like(input: Any, arrays: Sequence[Array]) -> Any:
    results = [tensor(x, each.dtype) for x, each in zip(arrays, _several(input), strict=True)]
    return results[0] if isinstance(input, tl.tensor) else tuple(results)


def _combining(
    function: Any, inputs: Sequence[Any]
) -> Callable[[list[Array], list[Array]], list[Array]]:
    kinds = [each.dtype for each in inputs]
    if (plain := _PLAIN.get(function.fn)) is not None:
        return lambda left, right: [plain(left[0], right[0])]

    def call(values: list[Array]) -> list[Array]:
        results = _several(function(*map(tensor, values, kinds * 2)))
        data = [each.handle.data if isinstance(each, tl.tensor) else each for each in results]
        return [
            np.broadcast_to(np.asarray(each, dtype_of(kind)), values[0].shape or (1,))
            for each, kind in zip(data, kinds, strict=True)
        ]

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        flat = [x.reshape(-1) for x in (*left, *right)]
        try:
            results = call(flat)
        except ManyConditions:  # it is written for scalars, and branches on them
            each = [call([x[at, ...] for x in flat]) for at in range(flat[0].size)]
            results = [np.concatenate(column) for column in zip(*each, strict=True)]
        return [x.reshape(left[0].shape) for x in results]

    return combine
