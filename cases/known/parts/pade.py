"""JAX's matrix exponential: a Padé approximant, of a matrix that was halved once too seldom."""

from __future__ import annotations

import functools
import math

import numpy as np

from diffharness import dtypes
from diffharness.bounds.arithmetic import roundoff
from diffharness.dtypes import Array
from diffharness.spec.case import Case

from .model import Simulated

#: The highest degree, and the 1-norm up to which that is exact enough, as JAX has them.
_APPROXIMANTS = {"float32": (7, 3.925724783138660), "float64": (13, 5.371920351148152)}

#: The roundoffs of the polynomial's terms, and of the solve.
_STEPS = 8

_norm = functools.partial(np.linalg.norm, ord=1)


def too_few_squarings(case: Case, check: str) -> Simulated:
    if case.dtype not in _APPROXIMANTS:
        return None
    x = dtypes.widen(case.call.inputs["x"])
    grads = [None] * len(x) if check == "forward" else dtypes.widen((case.grad_outputs or ())[0])
    pairs = [_of_one(*each, case.dtype) for each in zip(x, grads, strict=True)]
    return [(np.array([value for value, _ in pairs]), np.array([slack for _, slack in pairs]))]


def _of_one(x: Array, grad: Array | None, dtype: str) -> tuple[Array, Array]:
    """The gradient is a corner of the same function of a matrix of blocks. The numerator and the
    denominator each cancel, and each squaring doubles what that has cost."""
    (degree, most), n = _APPROXIMANTS[dtype], len(x)
    power = 2 ** int(math.log2(max(float(_norm(x)) / most, 1)))

    def polynomial(a: Array) -> Array:
        weights = (math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1))
        terms = (w * np.linalg.matrix_power(a / power, k) for k, w in enumerate(weights))
        return np.sum([*terms], 0)

    a = x if grad is None else np.block([[x.T, grad], [0 * x, x.T]])
    whole = np.linalg.matrix_power(np.linalg.solve(polynomial(-a), polynomial(a)), power)
    inverses = sum(_norm(np.linalg.inv(polynomial(each))) for each in (x, -x))
    share = _STEPS * power * roundoff(dtype) * _norm(polynomial(np.abs(x))) * inverses
    y = whole[:n, -n:]
    return y, np.full(y.shape, share * np.abs(y).max())
