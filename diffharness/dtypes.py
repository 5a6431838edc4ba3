"""Dtypes by name. `ml_dtypes` is imported only when one of its own is asked for."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
#: Types that values are stored in, and not computed in.
FLOAT8S = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
#: Those that an op can be tested in, and those that an array can have.
NAMES = (*FLOATS, *INTEGERS, "bool")
STORED = (*NAMES, *FLOAT8S)
#: Those that NumPy itself lacks.
EXTENDED = ("bfloat16", *FLOAT8S)


def is_float(name: str) -> bool:
    return "float" in name


@functools.lru_cache(maxsize=64)
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which shows in a small case."""
    return dtype.name


def spelled(dtype: Any) -> str:
    """The name of NumPy's, JAX's or torch's own object, or of a name."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return name.removeprefix("torch.")


def by_name(name: str) -> np.dtype[Any]:
    if name not in STORED:
        raise ValueError(f"{name!r} is not one of the dtypes {', '.join(STORED)}")
    if name in EXTENDED:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def widen(array: Array) -> Array:
    """The same values as contiguous float64, which holds every float dtype exactly."""
    with np.errstate(invalid="ignore"):  # a signalling NaN is a result like any other
        return np.array(array, dtype=np.float64, order="C")


def plain(array: Array) -> Array:
    """The same values in a dtype of NumPy's own."""
    return array.astype(np.float32) if name_of(array.dtype) in EXTENDED else array


def exact(array: Array) -> Array:
    """As `widen`, but 64-bit integers stay what they are, since float64 would round them."""
    if array.dtype.kind in "iu" and array.itemsize == 8:
        return np.array(array, order="C")
    return widen(array)


def arrays_in(value: Any) -> Iterator[Array]:
    """The arrays of one input, which is an array or a list of them."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, (list, tuple)):
        yield from value
