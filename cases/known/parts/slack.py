"""Flaws of many ops: the right result, and how much further from it a formula may be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffharness import dtypes, registry
from diffharness.bounds.arithmetic import finite, roundoff
from diffharness.precision import Precision
from diffharness.spec.case import Case

from .model import Simulated

#: The roundoffs of a formula's few steps, and of an approximation that is no better than usual.
STEPS, APPROXIMATION = 4, 32


def right_results(case: Case, check: str) -> Sequence[Any]:
    oracle = registry.op_of(case).reference(case.call, {})
    return oracle.forward() if check == "forward" else oracle.backward(case.grad_outputs or ())


def largest_input(case: Case) -> float:
    return max(finite(np.abs(dtypes.widen(x))).max(initial=0) for x in case.call.inputs.values())


def largest_upstream(case: Case) -> float:
    return max((np.abs(dtypes.widen(g)).max(initial=0) for g in case.grad_outputs or ()), default=0)


def few_roundoffs(dtype: str) -> float:
    return max(STEPS * roundoff(dtype), APPROXIMATION * min(roundoff(dtype), 2.0**-24))


def summed_to(terms: Any, shape: tuple[int, ...]) -> Any:
    """As the gradient of an input of that shape, which was broadcast."""
    padded = (1,) * (terms.ndim - len(shape)) + shape
    return terms.sum(tuple(axis for axis, side in enumerate(padded) if side == 1)).reshape(shape)


def moved_logarithm(logarithm: Any, error: float) -> Any:
    """How far it moves if its argument is off by `error`: without limit, if that is all of it."""
    return -np.log1p(-np.fmin(error * np.exp(-logarithm), 1))


def beside_one(case: Case, check: str, dtype: str = "") -> Simulated:
    """Each result is as exact as a number near 1, as after exp(x) - 1, and then scaled by its
    upstream gradient."""
    unit = few_roundoffs(dtype or case.dtype)
    one = np.ones(()) if check == "forward" else np.abs(dtypes.widen((case.grad_outputs or ())[0]))
    results = []
    for each in right_results(case, check):
        scale = one if one.shape == each.value.shape else one.max(initial=0)
        own = each.compare(each.value).bound
        results.append((each.value, own + unit * (finite(np.abs(each.value)) + scale)))
    return results


def times_an_input(case: Case, check: str) -> Simulated:
    """A factor of each result is only that exact."""
    return [(y, slack * (1 + largest_input(case))) for y, slack in beside_one(case, check) or ()]


def magnified(case: Case, check: str) -> Simulated:
    """A rounded number as large as the inputs goes into an exponential."""
    share = np.expm1(min(STEPS * roundoff(case.dtype) * (1 + largest_input(case)), 50))
    terms = largest_upstream(case) if check == "backward" else 0  # which may cancel in a gradient
    near = beside_one(case, check) or ()
    return [(y, slack + share * (finite(np.abs(y)) + terms)) for y, slack in near]


def square_out_of_range(case: Case, check: str) -> Simulated:
    """A term is lost if its square underflows, so it is below the root of the least number."""
    lost = 2 * np.sqrt(Precision.of(case.dtype).smallest_normal) * max(largest_upstream(case), 1)
    return [
        (each.value, each.compare(each.value).bound + lost) for each in right_results(case, check)
    ]


def slope_overflows(case: Case, check: str) -> Simulated:
    """An element may be anything if it is near overflow under an upstream gradient of 1. A factor
    of the slope may be a few times the whole, as a ** (b - 1) is for a small b."""
    ones = case.changed(grad_outputs=[np.ones_like(each) for each in case.grad_outputs or ()])
    results = []
    for right, slope in zip(right_results(case, check), right_results(ones, check), strict=True):
        most = np.abs(slope.value) + slope.compare(slope.value).bound
        is_over = most > Precision.of(case.dtype).largest / 4
        results.append((right.value, np.where(is_over, np.inf, right.compare(right.value).bound)))
    return results
