"""The catalogue's ops in NumPy, forward only. The elementwise ones are NumPy's in the reference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from diffharness.dtypes import Array

Function = Callable[..., Any]

_PADS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _along(function: Function) -> Function:
    return lambda x, dim: function(x, axis=dim)


def _index_add(x: Array, index: Array, src: Array) -> Array:
    np.add.at(y := x.copy(), index, src)
    return y


FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in "matmul sinc remainder fmod maximum".split()},
    **{name: _along(getattr(np, name)) for name in ("sum", "mean", "amax", "amin")},
    "var": lambda x, dim, correction: np.var(x, dim, ddof=correction),
    "std": lambda x, dim: np.std(x, dim, ddof=1),
    "vector_norm": lambda x, ord: np.linalg.norm(x, ord, -1),
    "prod": lambda x: np.prod(x, -1),
    "cumprod": lambda x: np.cumprod(x, -1),
    "cumsum": lambda x: np.cumsum(x, -1),
    "cummax": lambda x: np.maximum.accumulate(x, -1),
    "logcumsumexp": lambda x: np.logaddexp.accumulate(x, -1),
    "sort": lambda x, descending: np.sort(x)[:, :: -1 if descending else 1],
    "gather": lambda x, index: np.take_along_axis(x, index, 1),
    "index_select": lambda x, index: np.take(x, index, 0),
    "index_add": _index_add,
    "pad": lambda x, pad, mode: np.pad(x, [(0, 0), (0, 0), pad], _PADS[mode]),  # type: ignore[call-overload]
}
