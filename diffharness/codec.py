"""Arrays and scalars as JSON, losing nothing that is under test.

Pickle and `.npz` make a sliced array contiguous, and `.npz` forgets bfloat16. Here an array is
the bytes of its whole base plus dtype, shape, strides and offset, and a NumPy scalar carries its
type. Where the bytes go is the caller's choice: `put` stores them and returns a JSON reference,
which `get` resolves. Workers, dumps, vectors and known divergences all use this one form.
"""

from __future__ import annotations

import base64
import ctypes
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import dtypes, limits
from .dtypes import Array

Put = Callable[[Array], Any]
Get = Callable[[Any], Array]

#: The most elements of one array.
_MAX_ELEMENTS = limits.ARRAY.most

_ALIGNMENT = 64
_PLAIN = frozenset([type(None), bool, int, float, str])


def base_bytes(array: Array) -> tuple[Array, int] | None:
    """The bytes of the allocation that `array` looks into and its offset, if NumPy knows them."""
    base = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    if not (base.flags.c_contiguous or base.flags.f_contiguous):
        return None
    is_all = array.nbytes == base.nbytes and array.flags.c_contiguous
    offset = 0 if is_all or not array.size else array.ctypes.data - base.ctypes.data
    return base.ravel(order="K").view(np.uint8), offset


def state_of(array: Array) -> tuple[Any, ...]:
    """All that a call must leave alone, the gaps of a sliced array included."""
    found = base_bytes(array)
    return array.shape, array.strides, (array if found is None else found[0]).tobytes()


def aligned_bytes(size: int) -> Array:
    """Fresh memory, aligned as frameworks align theirs, that `base_bytes` takes for a base."""
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % _ALIGNMENT
    return np.frombuffer(spare.data, np.uint8, size, start) if size else np.empty(0, np.uint8)


def copy(value: Any) -> Any:
    """What encoding and decoding would give, in memory of its own."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict:
        return {key: copy(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([copy(item) for item in value])
    if kind is np.ndarray and 0 < value.size <= _MAX_ELEMENTS and (found := base_bytes(value)):
        _name(value.dtype)
        return np.ndarray(value.shape, value.dtype, _copy_bytes(found[0]), found[1], value.strides)
    return decode(encode(value, _copy_bytes), lambda data: data)


def _copy_bytes(data: Array) -> Array:
    fresh = aligned_bytes(data.size)
    fresh[...] = data
    return fresh


def put_inline(data: Array) -> str:
    return base64.b64encode(data.tobytes()).decode("ascii")


def get_inline(reference: Any) -> Array:
    return np.frombuffer(base64.b64decode(reference, validate=True), np.uint8)


def encode(value: Any, put: Put) -> Any:
    """`value` as strict JSON."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, np.ndarray):
        return _encode_array(value, put)
    if isinstance(value, np.generic):  # before float: np.float64 is one
        return {"type": dtypes.name_of(value.dtype), "value": encode(value.item(), put)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if isinstance(value, tuple):
        return {"type": "tuple", "value": [encode(item, put) for item in value]}
    if isinstance(value, list):
        return [encode(item, put) for item in value]
    if isinstance(value, Mapping):
        return {"type": "dict", "value": {key: encode(item, put) for key, item in value.items()}}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise TypeError(f"cannot encode a {type(value).__name__}")


def decode(node: Any, get: Get) -> Any:
    """The inverse of `encode`. Arrays look into the memory that `get` returns."""
    if isinstance(node, list):
        return [decode(item, get) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node["type"]
    if kind == "array":
        return _decode_array(node, get)
    if kind == "dict":
        return {key: decode(item, get) for key, item in node["value"].items()}
    value = decode(node["value"], get)
    if kind == "tuple":
        return tuple(value)
    if kind == "float":
        return float(value)
    return dtypes.by_name(kind).type(value)


@functools.lru_cache(maxsize=64)
def _name(dtype: np.dtype[Any]) -> str:
    """Refuses a dtype that its name would not bring back."""
    if dtype != dtypes.by_name(dtype.name):
        raise TypeError(f"cannot encode the byte order of {dtype.str}")
    return dtype.name


def _encode_array(array: Array, put: Put) -> dict[str, Any]:
    name, found = _name(array.dtype), base_bytes(array)
    if found is None:  # a framework's own strided memory
        return _encode_array(array.copy(), put)
    return {
        "type": "array",
        "dtype": name,
        "shape": list(array.shape),
        "strides": list(array.strides),
        "offset": found[1],
        "base": put(found[0]),
    }


def _decode_array(node: Mapping[str, Any], get: Get) -> Array:
    dtype, shape = dtypes.by_name(node["dtype"]), tuple(node["shape"])
    check_size(shape)
    base = get(node["base"])
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    if base.size == 0:
        raise ValueError(f"an array of shape {shape} has no bytes")
    # NumPy refuses strides and offsets that leave the buffer.
    return np.ndarray(shape, dtype, base, node["offset"], tuple(node["strides"]))


def check_size(shape: tuple[int, ...]) -> None:
    if not all(isinstance(side, int) and side >= 0 for side in shape):
        raise ValueError(f"{list(shape)} is not a shape")
    if math.prod(shape) > _MAX_ELEMENTS:
        raise limits.ARRAY.refusal(f"the shape {shape}")
