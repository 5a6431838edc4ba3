"""The results of a call, where they depend on conventions or take no upstream gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from .. import strides
from ..adapter import Call
from ..dtypes import Array
from .case import Case
from .op import Op, Result


def outputs(op: Op, call: Call, conventions: Mapping[str, str]) -> Sequence[Result]:
    """Under a full set of conventions, which give way to those that the call asks for."""
    if hasattr(op, "outputs_under"):
        return op.outputs_under(call, {**conventions, **call.conventions})
    return op.outputs(call)


def upstream_names(op: Op) -> list[str]:
    """Of the upstream gradients: one for each output that is no index."""
    indices = getattr(op, "index_names", ())
    return [f"grad_{name}" for name in op.output_names if name not in indices and op.gradient_names]


def upstream(op: Op, results: Sequence[Result]) -> list[Result]:
    """The upstream gradients of these outputs."""
    names = upstream_names(op)
    grads = (Result(f"grad_{each.name}", each.shape, each.dtype) for each in results)
    return [grad for grad in grads if grad.name in names]


def fitted(op: Op, case: Case, conventions: Mapping[str, str]) -> Case:
    """A case holds upstream gradients for the default conventions. Others may give more outputs."""
    if not case.grad_outputs or not hasattr(op, "outputs_under"):
        return case
    wanted = [each.shape for each in upstream(op, outputs(op, case.call, conventions))]
    if wanted == [grad.shape for grad in case.grad_outputs]:
        return case
    return case.changed(grad_outputs=list(map(resized, case.grad_outputs, wanted)))


def resized(array: Array, shape: Sequence[int]) -> Array:
    """Cut, or continued with its last values, in the same memory layout."""
    if not array.size or array.ndim != len(shape):
        return np.ones(shape, array.dtype)
    cells = (
        np.minimum(np.arange(new), old - 1) for new, old in zip(shape, array.shape, strict=True)
    )
    return strides.like(array[np.ix_(*cells)], array)
