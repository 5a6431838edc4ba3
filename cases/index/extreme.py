"""The cases of `argmax` and `argmin`."""

from __future__ import annotations

from functools import partial

import numpy as np

from diffharness import dtypes
from diffharness.extend import Axis, Case, Family
from diffharness.spec.matrix import Row

from ..axes import INT_TYPE, X_MEMORY, apart
from . import common, values
from .common import number_of, shape_of

_SHAPES = ("3x4x5", "7", "5x6", "2x3x4x5", "2x1x3", "2x3x2x3x4", "0x4")
_NEGATIVE = tuple(f"m{axis}" for axis in range(1, 6))
_AXIS = Axis(
    "axis",
    ("1", "0", "2", "3", "4", *_NEGATIVE, "default"),
    apart=("default",),
    shown=True,
    reshapes=True,
    needs={"negative_axis": _NEGATIVE, "default_axis": ["default"]},
)
_KEEPDIMS = Axis(
    "keepdims", ("false", "true"), needs={"keepdims": ["true"], "dropped_axis": ["false"]}
)
_LAST = apart("last", "false", "true", needs={"last_index": ["true"]})

#: Past a vector, a launch block, and the last index of int8, uint8, float16 and 16 bits.
_LENGTHS = ("37", "301", "2111", "70001")
_MANY = 70_001
_PAST_FLOAT32 = 2**24 + 9

_FAULTS = {
    "axis_past_end": ("axis_range", (3, 4), {"axis": 2}),
    "axis_before_start": ("axis_range", (3, 4), {"axis": -3}),
    "fractional_axis": ("float_axis", (3, 4), {"axis": 0.5}),
    "empty_axis": ("empty_axis", (3, 0), {"axis": 1}),
}


def families(op: str, tier: str) -> list[Family]:
    shapes = apart("shape", *_SHAPES, reshapes=True, needs={"empty": ["0x4"]})
    tiny = [
        common.NUMBERS,
        common.DATA,
        shapes,
        _AXIS,
        _KEEPDIMS,
        _LAST,
        X_MEMORY,
        INT_TYPE,
    ]
    pairs = [
        ("dtype", "data"),
        ("shape", "axis"),
        ("axis", "keepdims"),
        ("data", "axis"),
        ("data", "last"),
    ]
    pairs += [("axis", "x_memory"), ("axis", "last")]
    long = [
        common.large_dtypes(tier, "int8", "int32", "int64"),
        apart("length", *_LENGTHS, shown=True, reshapes=True),
        Axis("along", ("rows", "columns"), reshapes=True),
        Axis("data", ("distinct", "ties", "nan"), apart=["nan"], needs=common.DATA.needs),
        _LAST,
    ]
    huge = [apart("dtype", "float32", *([] if tier == "quick" else ["int8"]), reshapes=True)]
    return [
        common.family(
            *(op, tier, "tiny", tiny, partial(_tiny, op), _allows),
            pairs=pairs,
            triples=[
                ("shape", "axis", "keepdims"),
                ("data", "axis", "last"),
                ("dtype", "data", "last"),
            ],
        ),
        common.rejects(op, tier, _FAULTS),
        common.family(
            *(op, tier, "long", long, partial(_long, op)),
            pairs=[("length", "along"), ("length", "data"), ("data", "last")],
            triples=[("length", "along", "data"), ("length", "data", "last")],
            batch=10,
        ),
        common.family(op, tier, "large", [long[0], long[2]], partial(_many, op), batch=10),
        common.family(op, tier, "huge", huge, partial(_huge, op), batch=1),
    ]


def _allows(row: Row) -> bool:
    shape = shape_of(row["shape"])
    if row["axis"] == "default":
        return all(shape) and row["int_type"] == "int" and common.memory_matters(row, shape)
    axis = number_of(row["axis"])
    return (
        -len(shape) <= axis < len(shape)
        and shape[axis] > 0
        and (all(shape) or row["data"] == "distinct")
        and common.fits(row, axis)
        and common.memory_matters(row, shape)
    )


def _tiny(op: str, row: Row, rng: np.random.Generator) -> Case:
    arguments = {
        "axis": None if row["axis"] == "default" else common.typed(row, number_of(row["axis"])),
        "keepdims": row["keepdims"] == "true",
        "select_last_index": row["last"] == "true",
    }
    return common.build(op, shape_of(row["shape"]), arguments, row, rng)


def _long(op: str, row: Row, rng: np.random.Generator) -> Case:
    """Winners at the end, where a vector's tail and the widest indices are, and anywhere."""
    length, dtype = int(row["length"]), row["dtype"]
    x = rng.integers(-100, 100, (5, length)).astype(dtypes.by_name(dtype))
    places = np.array([length - 1, length - 2, length - 4, *rng.integers(1, length, 2)])
    x[np.arange(5), places] = peak = 101 if op == "argmax" else -101
    if row["data"] != "distinct":  # far apart, for a reduction in parts to meet
        x[np.arange(5), rng.integers(1, length, (2, 5))] = peak if row["data"] == "ties" else np.nan
    axis = int(row["along"] == "rows")
    arguments = {"axis": axis, "select_last_index": row["last"] == "true"}
    return common.build(op, x if axis else x.T.copy(), arguments, row, rng)


def _many(op: str, row: Row, rng: np.random.Generator) -> Case:
    """More searches than a grid has rows of blocks."""
    axis = int(row["along"] == "rows")
    return common.build(op, (3, _MANY)[:: 1 - 2 * axis], {"axis": axis}, row, rng)


def _huge(op: str, row: Row, rng: np.random.Generator) -> Case:
    """An odd index past 2**24, which float32 cannot hold."""
    x = np.zeros(_PAST_FLOAT32, dtypes.by_name(row["dtype"]))
    x[:: 2**20] = values.make("ties", (17,), row["dtype"], rng)
    x[2**24 + 1 + 2 * rng.integers(4)] = 9 if op == "argmax" else -9
    return common.build(op, x, {"axis": 0}, row, rng)
