"""The cases of `tril` and `triu`."""

from __future__ import annotations

import functools

import numpy as np

from diffharness.extend import Axis, Case, Family
from diffharness.spec.matrix import Row

from ..axes import GRAD_MEMORY, INT_TYPE, X_MEMORY, apart
from . import common
from .common import number_of, shape_of

_EMPTY = ("0x4", "4x0", "0x3x4")
_BATCHED = ("3x5x7", "2x3x5x4", "2x1x2x4x6", "0x3x4")
_SHAPES = ("5x7", "7x5", "4x4", "1x6", "6x1", "1x1", *_BATCHED[:-1], *_EMPTY)

# On and past each corner of a 5x7 and a 7x5 matrix, then past what narrower integers hold.
_NEAR = ("0", "1", "m1", "2", "m3", "4", "m4", "6", "m6", "7", "m7", "100", "m128", "255")
_HUGE = (f"{2**31}", f"m{2**31 + 1}", f"{2**32 + 1}", f"{2**63 - 1}", f"m{2**63}")
_WIDEST = (f"{2**31 - 1}", f"m{2**31}")  # to which adding a row overflows int32

#: A shape and a diagonal, past a limit at which kernels break.
_LARGE = {
    "blocks": ((70, 300), 150),
    "past_float16": ((3, 2100), 2049),
    "wide": ((2, 70_001), 66_001),
    "tall": ((70_001, 2), -66_001),
    "many_matrices": ((70_001, 2, 2), 0),
}

_FAULTS = {
    "vector": ("vector", (5,), {}),
    "fractional_k": ("float_k", (5, 7), {"k": 1.5}),
    "numpy_float_k": ("float_k", (5, 7), {"k": np.float32(1.5)}),
}


def families(op: str, tier: str) -> list[Family]:
    far = () if tier == "quick" else (*_WIDEST, *_HUGE)
    axes = [
        *(common.ANY_DTYPE, common.COPIED_DATA),
        apart("shape", *_SHAPES, reshapes=True, needs={"empty": _EMPTY, "batched": _BATCHED}),
        Axis(
            "k",
            (*_NEAR, *far),
            apart=(*_NEAR[7:], *far),
            needs={"huge_k": _HUGE},
        ),
        *(X_MEMORY, GRAD_MEMORY, INT_TYPE),
    ]
    pairs = [("dtype", "data"), ("shape", "x_memory"), ("shape", "k"), ("int_type", "k")]
    tall = {"batched": ["many_matrices"]}
    limits = [
        common.large_dtypes(tier, "int8"),
        apart("limit", *_LARGE, shown=True, reshapes=True, needs=tall),
    ]
    return [
        common.family(op, tier, "tiny", axes, functools.partial(_tiny, op), _allows, pairs=pairs),
        common.rejects(op, tier, _FAULTS),
        common.family(op, tier, "large", limits, functools.partial(_large, op), batch=10),
    ]


def _allows(row: Row) -> bool:
    shape, k = shape_of(row["shape"]), number_of(row["k"])
    # One diagonal beyond a corner stands for all that are further.
    repeats = not -shape[-2] <= k <= shape[-1] and row["shape"] != _SHAPES[0]
    is_plain = row["data"] == "distinct" and (k == 0 or row["shape"] not in _EMPTY)
    is_far = abs(k) > 7 and row["int_type"] != "int" and common.fits(row, 4 * k)
    return (
        common.fits(row, k)
        and common.memory_matters(row, shape)
        and not repeats
        and not is_far
        and (is_plain or row["shape"] not in _EMPTY)
    )


def _tiny(op: str, row: Row, rng: np.random.Generator) -> Case:
    k = common.typed(row, number_of(row["k"]))
    return common.build(op, shape_of(row["shape"]), {"k": k}, row, rng)


def _large(op: str, row: Row, rng: np.random.Generator) -> Case:
    shape, k = _LARGE[row["limit"]]
    return common.build(op, shape, {"k": k}, row, rng)
