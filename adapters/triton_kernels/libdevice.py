"""CUDA's libdevice for Triton kernels. Floats are computed in float64, and rounded once."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from diffharness.dtypes import Array


def _from_torch(function: Callable[..., torch.Tensor]) -> Callable[..., Array]:
    return lambda x: function(torch.from_numpy(np.array(x))).numpy()


def _sinpi(x: Array) -> Array:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * np.where(np.fmod(whole, 2), -1, 1)


def _round(x: Array) -> Array:
    """Ties go away from zero."""
    fraction, whole = np.modf(x)
    return whole + np.trunc(2 * fraction)


def _ones(x: Array) -> Array:
    return np.bitwise_count(x.view(f"u{x.itemsize}"))


def _leading_zeros(x: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> min(shift, 8 * x.itemsize - 1)
    return 8 * x.itemsize - _ones(x)


_IN_NUMPY = (
    "cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmax fmin fmod hypot isinf isnan ldexp "
    "log log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc"
)
_IN_TORCH = {
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{"lgamma": "gammaln", "normcdf": "ndtr", "normcdfinv": "ndtri"},
    **{"cyl_bessel_i0": "i0", "cyl_bessel_i1": "i1"},
}
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}h": getattr(np, f"arc{name}h") for name in ("sin", "cos", "tan")},
    **{name: _from_torch(getattr(torch.special, theirs)) for name, theirs in _IN_TORCH.items()},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "abs": np.abs},
    **{"pow": np.power, "powi": np.power, "scalbn": np.ldexp, "fdivide": np.divide},
    **{"nearbyint": np.rint, "llrint": np.rint, "round": _round, "llround": _round},
    **{"finite": np.isfinite, "isfinite": np.isfinite, "llabs": np.abs, "rcp": np.reciprocal},
    **{"popc": _ones, "popcll": _ones, "clz": _leading_zeros, "clzll": _leading_zeros},
    **dict.fromkeys(("ffs", "ffsll"), lambda x: np.where(x == 0, 0, _ones(x ^ (x - 1)))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda a, b: 1 / np.hypot(a, b),
    "exp10": lambda x: 10**x,
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(0.5 - np.fmod(x, 2)),
    "fma": lambda a, b, c: a * b + c,
    "fdim": lambda a, b: np.where(a <= b, 0, a - b),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    # A GPU takes the logarithm, so a negative base gives NaN.
    "fast_pow": lambda a, b: np.exp2(b * np.log2(a)),
}
_TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


def call(symbol: str, arguments: list[Array], dtype: np.dtype[Any]) -> Array:
    name = symbol.removeprefix("__nv_")
    if "_as_" in name:
        return arguments[0].view(dtype)
    if name.startswith("nextafter"):
        return np.nextafter(*arguments)
    if rounding := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_(\w\w)", name):
        return _TO_INTEGER[rounding[1]](arguments[0])
    if re.fullmatch(r"\w+2(?:float|double)_rn", name):
        return arguments[0].astype(dtype)
    # As in fadd_rn, fmaf_rn, expf, isnand and fast_expf.
    plain = re.sub(r"^[fd](?=(?:add|sub|mul|div|rcp|r?sqrt)_rn$)|_rn$", "", name)
    for each in (plain, plain.removeprefix("fast_")):
        if function := _FUNCTIONS.get(each) or _FUNCTIONS.get(re.sub("[fd]$", "", each)):
            return function(*(x if x.dtype.kind in "iu" else x.astype("f8") for x in arguments))
    raise NotImplementedError(f"libdevice's {name}")
