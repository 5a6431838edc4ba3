"""The axes that the index ops share, and the way from a row of them to a case."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from diffharness import Call, dtypes, registry
from diffharness.dtypes import Array
from diffharness.extend import Axis, Case, Family
from diffharness.spec.matrix import ASKS, Row
from diffharness.strides import lay_out

from ..axes import apart, interactions
from . import values

_Make = Callable[[Row, np.random.Generator], Case]


def asking(name: str, *choices: str) -> Axis:
    """An axis whose every value asks the backend for a convention."""
    return apart(name, *choices, shown=True, needs={ASKS: choices})


FLOATS = ("float32", "float16", "bfloat16", "float64")
NUMBERS = apart("dtype", *FLOATS, *dtypes.INTEGERS, reshapes=True)
ANY_DTYPE = apart("dtype", *NUMBERS.values, "bool", reshapes=True)
DATA = Axis(
    "data",
    (*values.KINDS, *values.FLOAT_KINDS),
    apart=values.FLOAT_KINDS,
    shown=True,
    needs={"non_finite": values.FLOAT_KINDS[1:], "nan": ["nan"]},
)
#: Where cells are not compared, their order tells nothing.
_COPIED = ("distinct", "ties", "close", "extremes", "infinite", "nan")
COPIED_DATA = Axis("data", _COPIED, apart=_COPIED[-2:], shown=True, needs=DATA.needs)


def large_dtypes(tier: str, *more: str) -> Axis:
    chosen = ("float32",) if tier == "quick" else (*FLOATS, *more)
    return apart("dtype", *chosen, reshapes=True)


def family(
    op: str,
    tier: str,
    name: str,
    axes: Sequence[Axis],
    make: _Make,
    allows: Callable[[Row], bool] = lambda row: True,
    *,
    pairs: Sequence[Sequence[str]] = (),
    triples: Sequence[Sequence[str]] = (),
    batch: int = 100,
) -> Family:

    def allowed(row: Row) -> bool:
        has_gradient = row["dtype"] in dtypes.FLOATS
        return (
            ("data" not in row or values.allows(row["data"], row["dtype"]))
            and (has_gradient or row.get("grad_memory", "contiguous") == "contiguous")
            and allows(row)
        )

    return Family(op, name, axes, make, allowed, interactions(tier, axes, pairs, triples), batch)


def rejects(op: str, tier: str, faults: Mapping[str, tuple[str, Sequence[int], Any]]) -> Family:
    """Each fault has the kind under which an adapter says that it raises, a shape and arguments."""

    def make(row: Row, rng: np.random.Generator) -> Case:
        kind, shape, arguments = faults[row["fault"]]
        x = values.make("distinct", tuple(shape), row["dtype"], rng)
        return Case("", call_of(op, x, arguments), row["dtype"], invalid=kind)

    axes = [large_dtypes(tier, "int32"), Axis("fault", list(faults), shown=True)]
    return Family(op, "rejects", axes, make, interactions=[("dtype", "fault")])


def call_of(op: str, x: Array, arguments: Mapping[str, Any], **asks: str) -> Call:
    given = {**getattr(registry.op(op), "defaults", {}), **arguments}
    return Call(
        op, {"x": x}, {name: given[name] for name in registry.op(op).arguments}, "plain", asks
    )


def build(
    op: str,
    x: Array | Sequence[int],
    arguments: Mapping[str, Any],
    row: Row,
    rng: np.random.Generator,
    **asks: str,
) -> Case:
    """From the input, or from its shape and the row's kind of data."""
    dtype = row["dtype"]
    if not isinstance(x, np.ndarray):
        x = values.make(row.get("data", "distinct"), tuple(x), dtype, rng)
    call = call_of(op, lay_out(x, row.get("x_memory", "contiguous")), arguments, **asks)
    if dtype not in dtypes.FLOATS or not registry.op(op).gradient_names:
        return Case("", call, dtype)
    grad = values.upstream(registry.op(op).outputs(call)[0].shape, dtype, rng)
    return Case("", call, dtype, [lay_out(grad, row.get("grad_memory", "contiguous"))])


def shape_of(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("x")))


def number_of(text: str) -> int:
    """An ID holds no "-", so -2 is "m2"."""
    return int(text.replace("m", "-"))


def fits(row: Row, *numbers: int) -> bool:
    """Whether the row's type of scalar holds these."""
    if row.get("int_type", "int") == "int":
        return True
    limits = np.iinfo(row["int_type"])
    return all(limits.min <= number <= limits.max for number in numbers)


def typed(row: Row, value: Any) -> Any:
    """An integer or a tuple of them, in the row's type of scalar."""
    if isinstance(value, tuple):
        return tuple(typed(row, each) for each in value)
    return value if row.get("int_type", "int") == "int" else np.dtype(row["int_type"]).type(value)


def memory_matters(row: Row, shape: Sequence[int]) -> bool:
    """False where a layout is impossible in this shape, or the same as a contiguous one."""
    least = {"channels_last": 3, "transposed": 2, "narrowed": 2}
    kinds = {row.get(name, "contiguous") for name in ("x_memory", "grad_memory")} - {"contiguous"}
    return all(len(shape) >= least.get(kind, 1) and math.prod(shape) > 1 for kind in kinds)
