"""Arrays and arguments as they stand in a file: codec nodes, nested lists, `values` or `fill`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import codec, dtypes, limits
from ..dtypes import Array
from . import spelling

_BY_HAND = ("values", "fill", "shape", "dtype")
_ENCODED = ("type", "dtype", "shape", "strides", "offset", "base")
_TYPES = ("array", "tuple", "dict", "float", *dtypes.NAMES)
_NON_FINITE = ("inf", "-inf", "nan")


def check_size(document: Any) -> None:
    """Refuses what a few words can ask for, such as a huge `fill`, before any of it is made."""
    limits.CASE.check(_elements(document, 1), "the sum of its arrays")


def _elements(node: Any, depth: int) -> int:
    limits.DEPTH.check(depth, "its nesting")
    count = 0
    if isinstance(node, Mapping):
        shape = spelling.first(node, "shape")
        if isinstance(shape, (list, tuple)) and all(type(side) is int for side in shape):
            # An empty array counts too: a reference lays out its other axes.
            count = math.prod(max(side, 1) for side in shape)
            limits.ARRAY.check(count, f"the shape {tuple(shape)}")
        node = node.values()
    return count + sum(_elements(n, depth + 1) for n in node if isinstance(n, (dict, list)))


def argument(node: Any, get: codec.Get) -> Any:
    value = codec.decode(_node(node), get)
    return tuple(value) if isinstance(value, list) else value


def _node(node: Any) -> Any:
    """With its keys and names as the codec spells them, and no others."""
    if isinstance(node, list):
        return list(map(_node, node))
    if not isinstance(node, dict):
        return node
    kind = spelling.one_of("type", spelling.required(node, "type"), _TYPES)
    table = spelling.keyed(node, _ENCODED if kind == "array" else ("type", "value"))
    if kind == "array":
        table["dtype"] = spelling.one_of("dtype", table["dtype"], dtypes.STORED)
    elif kind == "dict":
        table["value"] = {key: _node(item) for key, item in table["value"].items()}
    elif kind == "tuple":
        if not isinstance(table["value"], list):
            raise ValueError(f"the value of a tuple is a list, not {table['value']!r}")
        table["value"] = _node(table["value"])
    else:
        number = codec.decode(_node(table["value"]), codec.get_inline)
        if _numbers(number, dtypes.by_name("float64" if kind == "float" else kind)).ndim:
            raise ValueError(f"the value of a {kind} is one number, not {number!r}")
        table["value"] = float(number) if isinstance(number, str) else number
    return {**table, "type": kind}


def array(node: Any, dtype: str, get: codec.Get) -> Array:
    """`dtype` is that of an array which names none."""
    table = node if isinstance(node, dict) else {"values": node}
    if any(spelling.first(table, key) is not None for key in ("base", "strides")):
        decoded: Array = codec.decode(_node(table), get)
        return decoded
    table = spelling.keyed(table, _BY_HAND)
    if "fill" in table and "values" in table:
        raise ValueError("give values or fill, not both")
    kind = dtypes.by_name(spelling.one_of("dtype", table.get("dtype", dtype), dtypes.STORED))
    given = _numbers(table["fill"] if "fill" in table else table["values"], kind)
    if not given.size and "shape" not in table:
        raise ValueError('an empty array needs its shape, as in {"values": [], "shape": [0, 5]}')
    shape = table["shape"] if "fill" in table else table.get("shape", given.shape)
    if not isinstance(shape, (list, tuple)):
        raise ValueError(f"shape is a list, as in [2, 3], not {shape!r}")
    shape = tuple(shape)
    codec.check_size(shape)
    if "fill" in table:
        return np.full(shape, given)
    # Only axes of length 1 may be added to rows, since any other shape would move their numbers.
    sides = [[side for side in each if side != 1] for each in (given.shape, shape)]
    if given.size != math.prod(shape) or (given.ndim > 1 and given.size and sides[0] != sides[1]):
        raise ValueError(f"its values have the shape {list(given.shape)}, not {list(shape)}")
    return given.reshape(shape)


def _numbers(values: Any, kind: np.dtype[Any]) -> Array:
    numbers = np.array(values, dtype=object)
    for number in numbers.reshape(-1):
        if isinstance(number, list):
            raise ValueError("its rows differ in length")
        is_number = type(number) in (int, float) or (type(number) is bool and kind.kind == "b")
        if not is_number and not (isinstance(number, str) and number.lower() in _NON_FINITE):
            raise ValueError(f"{number!r} is not a number")
    return _whole(numbers, kind) if kind.kind in "iub" else _rounded(numbers, kind)


def _whole(numbers: Array, kind: np.dtype[Any]) -> Array:
    """Not by way of float64, which would round the largest."""
    low, high = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    for number in numbers.reshape(-1):
        if isinstance(number, str) or not low <= number <= high or number != int(number):
            raise ValueError(f"{number} does not fit {kind.name}")
    return numbers.astype(kind)


def _rounded(numbers: Array, kind: np.dtype[Any]) -> Array:
    exact = numbers.astype(np.float64)
    with np.errstate(all="ignore"):
        rounded = exact.astype(kind)
    if (lost := np.isinf(dtypes.widen(rounded)) & np.isfinite(exact)).any():
        raise ValueError(f"{exact[lost][0]} does not fit {kind.name}")
    return rounded
