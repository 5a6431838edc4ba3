"""Flaws of the kernels for `layer_norm` and `vector_norm`."""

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
    moved_logarithm,
    right_results,
)

#: How far float32 arithmetic may move a statistic before it is rounded to a half type.
_NEAR_A_TIE = 2.0**-16


def uncentred(case: Case, check: str) -> Simulated:
    """A norm's gradient is b * x + c, whose terms are up to x times its upstream over the variance.
    Each has a few roundings, and so has the difference of sums from which b comes."""
    x, weight, _ = map(dtypes.widen, case.call.inputs.values())
    upstream = np.abs(dtypes.widen((case.grad_outputs or ())[0]) * weight)
    largest = np.prod([each.max(-1, keepdims=True, initial=0) for each in (abs(x), upstream)], 0)
    term = finite(largest / (x.var(-1, keepdims=True) + case.call.arguments["eps"]))
    (y, own), *others = ((e.value, e.compare(e.value).bound) for e in right_results(case, check))
    return [(y, own + 2 * STEPS * min(roundoff(case.dtype), 2.0**-24) * term), *others]


def variance_in_one_pass(case: Case, check: str) -> Simulated:
    """Both terms of mean(x * x) - mean(x) ** 2 have a rounding for each element of the row. If
    those may be all of the variance, or a square overflows, the row may be anything."""
    x, _, bias = map(dtypes.widen, case.call.inputs.values())
    working = min(case.dtype, "float32", key=roundoff)
    squares = np.square(x).mean(-1, keepdims=True)
    error = 2 * (x.shape[-1] + STEPS) * roundoff(working) * squares
    share = np.fmin(error / (x.var(-1, keepdims=True) + case.call.arguments["eps"]), 1)
    is_lost = (share == 1) | (squares * x.shape[-1] > Precision.of(working).largest)
    (right,) = right_results(case, check)
    moved = np.abs(right.value - bias) * ((1 - share) ** -0.5 - 1)
    return [(right.value, np.where(is_lost, np.inf, right.compare(right.value).bound + moved))]


def half_statistics(case: Case, check: str) -> Simulated:
    """The same formula, from a mean and an inverse deviation that were rounded to the half type.

    Either may have been just across a tie. The sums over the rows are made in the half type too.
    """
    x, weight, _ = map(dtypes.widen, case.call.inputs.values())
    grad, eps = dtypes.widen((case.grad_outputs or ())[0]), case.call.arguments["eps"]
    near = np.array([1 - _NEAR_A_TIE, 1, 1 + _NEAR_A_TIE]).reshape(-1, *[1] * x.ndim)
    mean, scale = (
        dtypes.widen((each * factors).astype(case.dtype))
        for each, factors in (
            (x.mean(-1, keepdims=True), near.repeat(3, 0)),
            ((x.var(-1, keepdims=True) + eps) ** -0.5, np.concatenate([near] * 3)),
        )
    )
    standard, upstream = (x - mean) * scale, grad * weight
    along = (upstream * standard).mean(-1, keepdims=True)
    given = scale * (upstream - upstream.mean(-1, keepdims=True) - standard * along)
    (_, own), *others = uncentred(case, check) or ()
    rows = tuple(range(x.ndim - 1))
    share = min(roundoff(case.dtype) * grad.size / max(x.shape[-1], 1), 1)
    moved = np.abs(standard - (x - x.mean(-1, keepdims=True)) * scale).max(0)
    terms = [np.abs(grad) * (moved + share * np.abs(standard).max(0)), np.abs(grad) * share]
    return [
        (given, own + STEPS * roundoff(case.dtype) * np.abs(given)),
        *((y, slack + each.sum(rows)) for (y, slack), each in zip(others, terms, strict=True)),
    ]


def _norms(case: Case) -> tuple[Any, int]:
    x, order = dtypes.widen(case.call.inputs["x"]), int(case.call.arguments["ord"])
    return np.linalg.norm(x, order, -1, keepdims=True), order


def rounded_exponent(case: Case, check: str) -> Simulated:
    """The sum of powers magnifies the rounding of its exponent by its logarithm. That adds to
    the bias of powers that underflow, which the reference has too."""
    (right,), (norms, order) = right_results(case, check), _norms(case)
    unit, logarithm = roundoff(case.dtype), order * np.log(norms)
    lost = unit * Precision.of(case.dtype).smallest_normal * case.call.inputs["x"].shape[-1]
    share = unit * (STEPS + finite(np.abs(logarithm))) + finite(moved_logarithm(logarithm, lost))
    moved = np.abs(right.value) * np.expm1(share if check == "backward" else share[..., 0])
    return [(right.value, right.compare(right.value).bound + finite(moved))]


def inverse_norm(case: Case, check: str) -> Simulated:
    """A row's gradient has the factor norm ** (1 - ord), which overflows alone or with the
    upstream. The power of so small a norm is a denormal, and may be half of what it should."""
    (right,), (norms, order) = right_results(case, check), _norms(case)
    upstream = np.abs(dtypes.widen((case.grad_outputs or ())[0]))[..., None]
    factor = np.maximum(upstream, 1) * norms ** (1.0 - order)
    is_over = (norms > 0) & (factor > Precision.of(case.dtype).largest / 2)
    return [(right.value, np.where(is_over, np.inf, right.compare(right.value).bound))]
