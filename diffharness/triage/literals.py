"""Values as Python source: exact, and as short as that allows."""

from __future__ import annotations

import base64
import math
import re
import textwrap
import zlib
from typing import Any

import numpy as np

from .. import dtypes
from ..bounds import Claim
from ..dtypes import Array

_SPELLED_OUT = 200
_SPARSE = 32


_IMPORTS = {
    r"\bbase64\.": "import base64",
    r"\bcollections\.": "import collections",
    r"\brunpy\.": "import runpy",
    r"\bsys\.": "import sys",
    r"\bzlib\.": "import zlib",
    r"\b(inf|nan)\b": "from math import inf, nan",
    r"\bml_dtypes\.": "import ml_dtypes",
    r"\bnp\.": "import numpy as np",
}


def imports(source: str) -> list[str]:
    """The lines that a script with this source needs before it."""
    return [line for pattern, line in _IMPORTS.items() if re.search(pattern, source)]


def _number(value: float, dtype: Any = np.float64) -> str:
    """The fewest digits that give the value back in this dtype. `inf` and `nan` are math's."""
    if isinstance(value, int):
        return repr(value)
    if math.isfinite(value):
        with np.errstate(over="ignore"):
            short = (float(f"{value:.{digits}g}") for digits in range(1, 18))
            # Through float32 as well, as torch and JAX convert to a half type.
            through = np.float64 if np.dtype(dtype).itemsize == 8 else np.float32
            value = next(
                each
                for each in ([value] if value.is_integer() and abs(value) < 1e6 else short)
                if float(np.array(each).astype(dtype)) == value
                and float(through(each).astype(dtype)) == value
            )
    text = repr(value)
    return text if text == "-0.0" else text.removesuffix(".0")


def nested(array: Array) -> str:
    if array.ndim:
        return f"[{', '.join(nested(np.asarray(part)) for part in array)}]"
    is_float = dtypes.is_float(array.dtype.name)
    return _number(float(array), array.dtype) if is_float else repr(array.item())


def scalar(value: Any) -> str:
    if isinstance(value, np.generic):
        return f"np.{value.dtype.name}({nested(np.asarray(value))})"
    if isinstance(value, list):
        return f"[{', '.join(map(scalar, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(scalar, value))}{',' * (len(value) == 1)})"
    return repr(value)


def values(array: Array) -> str:
    """An expression for the values and the shape, in a dtype that holds them."""
    shape = array.shape
    if not array.size:
        return f"np.zeros({shape})"
    data = array.tobytes()
    if array.size > 8 and data == data[: array.itemsize] * array.size:
        return f"np.full({shape}, {nested(np.asarray(array.flat[0]))})"
    if array.size > 16 and np.array_equal(array.ravel(), np.arange(1, array.size + 1)):
        return f"np.arange(1, {array.size + 1}).reshape({shape})"
    if array.ndim > 1 and len(array) > 4 and data == array[0].tobytes() * len(array):
        return f"np.repeat({values(array[:1])}, {len(array)}, axis=0)"
    if array.size <= _SPELLED_OUT:
        text = nested(array)
        return text if len(text) < 60 else _block(textwrap.wrap(text, 92, break_on_hyphens=False))
    if np.count_nonzero(array) <= _SPARSE and array.dtype.name not in ("int64", "uint64"):
        cells = np.flatnonzero(array)
        weights = values(dtypes.widen(array.ravel()[cells]))
        return f"np.bincount({values(cells)}, {weights}, {array.size}).reshape({shape})"
    plain = dtypes.plain(array)
    packed = base64.b64encode(zlib.compress(plain.tobytes())).decode()
    lines = [f'"{packed[start : start + 92]}"' for start in range(0, len(packed), 92)]
    unpacked = f"zlib.decompress(base64.b64decode({_block(lines)}))"
    return f'np.frombuffer({unpacked}, "{plain.dtype.name}").reshape({shape})'


def _block(lines: list[str]) -> str:
    return "(\n" + "".join(f"    {line}\n" for line in lines) + ")"


def condition(claim: Claim, got: float) -> tuple[str, str]:
    """The claim as a test of `value` that `got` fails, and in words."""
    tests, words = zip(*(_range(low, high, got) for low, high in claim.ranges), strict=True)
    return " or ".join(dict.fromkeys(tests)), " or ".join(dict.fromkeys(words))


def _range(low: float, high: float, got: float) -> tuple[str, str]:
    if math.isnan(low):
        return "value != value", "nan"
    if low == high:
        return f"value == {_number(low)}", _number(low)
    if math.isfinite(low) and math.isfinite(high) and not isinstance(low, int):
        middle, radius = low / 2 + high / 2, high / 2 - low / 2
        for digits in range(1, 18):
            centre = float(f"{middle:.{digits}g}") if abs(middle) > radius / 8 else 0.0
            reach = float(f"{1.1 * (radius + abs(centre - middle)):.1e}")
            if reach < 1.5 * radius and not abs(got - centre) <= reach:
                return (
                    f"abs(value - {_number(centre)}) <= {_number(reach)}".replace("- -", "+ "),
                    f"{_number(centre)} within {_number(reach)}",
                )
    return f"{_number(low)} <= value <= {_number(high)}", f"from {_number(low)} to {_number(high)}"
