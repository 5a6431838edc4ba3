"""A model as a table of kernels, and the forms of their results."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from diffharness import Call
from diffharness.dtypes import Array
from diffharness.precision import Precision
from diffharness.spec.case import Case

#: Each result, and how far each element may be from it. None if the call is not modelled.
Simulated = Sequence[tuple[Array, Array]] | None

#: For a call in which the flaw leaves nothing to compare: an exception or a crash.
NO_ARRAYS: Simulated = []


@dataclass(frozen=True)
class Run:
    """One pass of a kernel."""

    call: Call
    #: The upstream gradient. None in the forward pass.
    grad: Array | None
    #: Those that are switched on.
    flaws: Collection[str]
    device: str

    @property
    def x(self) -> Array:
        return self.call.inputs["x"]


@dataclass(frozen=True)
class FlawModel:
    """What a `diffharness.models` entry point names."""

    #: By op.
    kernels: Mapping[str, Callable[[Run], Simulated]]
    #: What each one is.
    flaws: Mapping[str, str]
    #: The RoI layouts that the kernels take.
    layouts: Collection[str] = ()
    #: The backend whose kernels these are, if others copy or wrap them.
    origin: str = ""

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> Simulated:
        call = case.call
        is_foreign = "rois" in call.inputs and call.layout not in self.layouts
        if call.op not in self.kernels or check == "rejects" or is_foreign:
            return None
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        with np.errstate(all="ignore"):  # overflow and 0 / 0 are what is being modelled
            return self.kernels[call.op](Run(call, grad, flaws, device))


def exactly(*arrays: Array) -> Simulated:
    return [(np.asarray(array), np.zeros(np.shape(array))) for array in arrays]


def in_any_order(cells: Array, terms: Array, shape: Sequence[int]) -> Array:
    """How far apart two orders of adding the terms to these flat cells, in their dtype, can be.

    Each order of n terms rounds n - 1 times, by at most half an epsilon of their mass.
    """
    kept, size = cells >= 0, math.prod(shape)
    sizes = np.abs(terms[kept].astype(np.float64))
    count, mass = (np.bincount(cells[kept], each, size) for each in (sizes != 0, sizes))
    epsilon = 2.0 ** (1 - Precision.of(terms.dtype.name).stored_bits)
    return ((count > 2) * (count - 1) * epsilon * mass).reshape(shape)


def widened(array: Array, in_half: bool) -> Array:
    """In the dtype of a kernel's arithmetic: a half type is float32, unless it stays `in_half`."""
    return array if in_half or array.itemsize > 2 else array.astype(np.float32)


def added_in_order(cells: Array, terms: Array, shape: Sequence[int], in_half: bool) -> Array:
    """The terms added to these flat cells, with a rounding after each. Those outside are lost."""
    wide, size = widened(terms, in_half), math.prod(shape)
    sums, kept = np.zeros(size, wide.dtype), (cells >= 0) & (cells < size)
    np.add.at(sums, cells[kept], wide[kept])
    return sums.reshape(shape).astype(terms.dtype)
