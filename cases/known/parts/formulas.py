"""Flaws of the formulas for logarithms of sums and for the gradients of elementwise functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.bounds.arithmetic import finite, roundoff
from diffharness.precision import Precision
from diffharness.spec.case import Case

from .model import Simulated
from .slack import (
    STEPS,
    beside_one,
    few_roundoffs,
    moved_logarithm,
    right_results,
    summed_to,
    times_an_input,
)


def log_of_a_tail(case: Case, check: str) -> Simulated:
    """The logarithm of a probability that is only as exact as a number near 1."""
    ((y, slack),) = beside_one(case, check) or ()
    return [(y, slack + moved_logarithm(y, few_roundoffs(case.dtype)))]


def log_of_a_sigmoid(case: Case, check: str) -> Simulated:
    """The same for the sigmoid of each logit of a loss, or of a mean of losses."""
    ((y, slack),), x = times_an_input(case, check) or (), dtypes.widen(case.call.inputs["x"])
    moved = moved_logarithm(-np.logaddexp(0, -x), few_roundoffs(case.dtype))
    return [(y, slack + (moved if y.ndim else moved.mean()))]


def log_of_a_sum(case: Case, check: str, shift: Any = 0) -> Simulated:
    """The logarithm of a sum of exp(x - shift), which loses its digits outside the normal range."""
    ((y, slack),), held = beside_one(case, check) or (), Precision.of(case.dtype)
    shifted = y - shift
    moved = moved_logarithm(shifted, held.smallest_normal) + few_roundoffs(case.dtype) * finite(
        abs(shift)
    )
    return [(y, np.where(shifted + slack > np.log(held.largest), np.inf, slack + moved))]


def shifted_once(case: Case, check: str) -> Simulated:
    rows = dtypes.widen(case.call.inputs["x"])
    return log_of_a_sum(case, check, rows.max(-1, keepdims=True, initial=-np.inf))


def cancelling_exponent(case: Case, check: str) -> Simulated:
    """The gradient is exp(-y - x**2 / 2), and below 0 those terms cancel. A half type's are made
    in float32."""
    (right,), x = right_results(case, check), dtypes.widen(case.call.inputs["x"])
    share = np.expm1(STEPS * min(roundoff(case.dtype), 2.0**-24) * np.minimum(x, 0) ** 2)
    # An exponential that may be off by more than the dtype's range may be anything.
    is_lost = share * np.abs(x) > Precision.of(case.dtype).largest
    moved = np.where(is_lost, np.inf, finite(share * np.abs(right.value)))
    return [(right.value, right.compare(right.value).bound + moved)]


def inverse_square(case: Case, check: str) -> Simulated:
    """The larger input's gradient has the term upstream * small**2 / large**2. It loses its digits
    if a factor leaves the normal range, and is not finite if one overflows. Likewise the smaller's,
    upstream * small / large, is rounded among the denormals before it is divided, and so is
    upstream * small / large**2 before it is multiplied."""
    inputs = np.broadcast_arrays(*map(dtypes.widen, case.call.inputs.values()))
    small, large = np.sort(np.abs(inputs), 0)
    grad, held = np.abs(dtypes.widen((case.grad_outputs or ())[0])), Precision.of(case.dtype)
    factors = np.array([large**2, large**-2.0, grad * small**2])
    lost = finite(grad * (small / large) ** 2) * (factors.min(0) < held.smallest_normal)
    denormal = STEPS * roundoff(case.dtype) * held.smallest_normal
    lost += finite(denormal * (1 + 1 / large)) * (grad * small < STEPS * held.smallest_normal)
    lost += finite(denormal * small) * (grad * small / large**2 < STEPS * held.smallest_normal)
    lost = np.where(factors[1:].max(0) > held.largest / 2, np.inf, lost)
    return [
        (each.value, each.compare(each.value).bound + summed_to(lost, each.value.shape))
        for each in right_results(case, check)
    ]


def divided_first(case: Case, check: str) -> Simulated:
    """The gradient of b is upstream / b * a, where b is the logarithm's argument. The quotient may
    overflow, or be rounded among the denormals."""
    (a, b), held = map(dtypes.widen, case.call.inputs.values()), Precision.of(case.dtype)
    argument = 1 + b if case.call.op == "xlog1py" else b
    quotient = np.abs(dtypes.widen((case.grad_outputs or ())[0]) / argument)
    denormal = roundoff(case.dtype) * held.smallest_normal * (quotient < held.smallest_normal)
    lost = np.where(quotient > held.largest, np.inf, denormal * np.abs(a))
    first, (y, own) = ((e.value, e.compare(e.value).bound) for e in right_results(case, check))
    return [first, (y, own + summed_to(lost, y.shape))]


def multiplied_first(case: Case, check: str) -> Simulated:
    """A gradient is the upstream times an input, over hypot's result or xlogy's b. The product may
    be rounded among the denormals."""
    (a, b), held = map(dtypes.widen, case.call.inputs.values()), Precision.of(case.dtype)
    upstream = dtypes.widen((case.grad_outputs or ())[0])
    factors, divisor = ((a, b), np.hypot(a, b)) if case.call.op == "hypot" else ((np.inf, a), b)
    moved = finite(roundoff(case.dtype) * held.smallest_normal / np.abs(divisor))
    results = []
    for each, factor in zip(right_results(case, check), factors, strict=True):
        lost = summed_to(
            moved * (np.abs(upstream * factor) < held.smallest_normal), each.value.shape
        )
        results.append((each.value, each.compare(each.value).bound + lost))
    return results


def scaled_first(case: Case, check: str) -> Simulated:
    """The upstream gradient times one factor of the slope, at least 1 / STEPS, is rounded among the
    denormals. The other factor then magnifies that."""
    (right,), held = right_results(case, check), Precision.of(case.dtype)
    upstream = np.abs(dtypes.widen((case.grad_outputs or ())[0]))
    lost = STEPS * roundoff(case.dtype) * held.smallest_normal * np.abs(right.value) / upstream
    is_denormal = upstream < STEPS * held.smallest_normal
    return [(right.value, right.compare(right.value).bound + finite(lost) * is_denormal)]


def cube_of_a_denormal(case: Case, check: str) -> Simulated:
    """The gradient of gelu's x**3 is rounded among the denormals, and then multiplied by 3 * x**2.
    Past 5, tanh is flat in float16 and that gradient is 0."""
    (right,), x = right_results(case, check), dtypes.widen(case.call.inputs["x"])
    denormal = roundoff(case.dtype) * Precision.of(case.dtype).smallest_normal
    lost = denormal * (STEPS + np.where(np.abs(x) < 5, 3 * x * x, 0))
    return [(right.value, right.compare(right.value).bound + lost)]


def cancelling_quotient(case: Case, check: str) -> Simulated:
    """The gradient of sinc is a difference of two terms, each as large as upstream / x."""
    (right,), x = right_results(case, check), dtypes.widen(case.call.inputs["x"])
    terms = finite(2 * np.abs(dtypes.widen((case.grad_outputs or ())[0]) / x))
    return [(right.value, right.compare(right.value).bound + STEPS * roundoff(case.dtype) * terms)]


def inverse_angle(case: Case, check: str) -> Simulated:
    """One of those terms has upstream / (pi * x)**2, which may overflow."""
    (right,), x = right_results(case, check), dtypes.widen(case.call.inputs["x"])
    factor = np.maximum(np.abs(dtypes.widen((case.grad_outputs or ())[0])), 1) / (np.pi * x) ** 2
    is_lost = (factor > Precision.of(case.dtype).largest / 2) & (x != 0)
    return [(right.value, np.where(is_lost, np.inf, right.compare(right.value).bound))]


def rounded_quotient(case: Case, check: str) -> Simulated:
    """The divisor's gradient is off by one upstream where the quotient rounds to a whole number."""
    quotient = np.divide(*map(dtypes.widen, case.call.inputs.values()))
    rounded = dtypes.widen(quotient.astype(case.dtype))
    moved = np.abs(np.trunc(rounded) - np.trunc(quotient)) * np.abs(
        dtypes.widen((case.grad_outputs or ())[0])
    )
    first, (y, own) = ((e.value, e.compare(e.value).bound) for e in right_results(case, check))
    return [first, (y, own + summed_to(finite(moved), y.shape))]
