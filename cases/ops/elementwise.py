"""Elementwise and special functions: NumPy's or SciPy's values, and textbook derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from diffharness import Tensor

from .parts import ROWS, T, exact, op, torch

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def _unary(name: str, source: str, slope: Callable[[T, T], Any], values: Any = None) -> Any:
    """`slope(y, x)` is the derivative."""
    return op({"x": Tensor(ROWS, values=values)}, name=name)(
        lambda x: exact(source, x, slopes=slope)
    )


def _binary(
    name: str, source: str, slopes: Callable[..., Any], a: Any = None, b: Any = None
) -> Any:
    inputs = {"a": Tensor(ROWS, values=a), "b": Tensor("3 #n", values=b)}
    return op(inputs, name=name)(lambda a, b: exact(source, a, b, slopes=slopes))


def _of(source: str, x: T) -> T:
    """Within a derivative, which is not differentiated again."""
    return exact(source, x, slopes=lambda y, x: 0)


def _density(x: T) -> T:
    return (x * x / -2).exp() / _ROOT_TAU


def _log_ndtr_slope(y: T, x: T) -> T:
    """The density over the probability. Below 0 both vanish, and erfcx has their ratio."""
    below = math.sqrt(2 / math.pi) / _of("erfcx", x.clamp(max=0) / -math.sqrt(2))
    return torch.where(x < 0, below, _density(x) / y.exp().clamp(min=0.5))


exp = _unary("exp", "exp", lambda y, x: y)
exp2 = _unary("exp2", "exp2", lambda y, x: y * math.log(2))
expm1 = _unary("expm1", "expm1", lambda y, x: x.exp())
log = _unary("log", "log", lambda y, x: 1 / x, "positive")
log2 = _unary("log2", "log2", lambda y, x: 1 / (x * math.log(2)), "positive")
log10 = _unary("log10", "log10", lambda y, x: 1 / (x * math.log(10)), "positive")
log1p = _unary("log1p", "log1p", lambda y, x: 1 / (1 + x), "nonnegative")
sqrt = _unary("sqrt", "sqrt", lambda y, x: 1 / (2 * y), "positive")
sin = _unary("sin", "sin", lambda y, x: x.cos())
cos = _unary("cos", "cos", lambda y, x: -x.sin())
tan = _unary("tan", "tan", lambda y, x: 1 + y * y)
asin = _unary("asin", "arcsin", lambda y, x: (1 - x * x).rsqrt(), (-1, 1))
acos = _unary("acos", "arccos", lambda y, x: -(1 - x * x).rsqrt(), (-1, 1))
atan = _unary("atan", "arctan", lambda y, x: 1 / (1 + x * x))
sinh = _unary("sinh", "sinh", lambda y, x: x.cosh())
cosh = _unary("cosh", "cosh", lambda y, x: x.sinh())
tanh = _unary("tanh", "tanh", lambda y, x: 1 - y * y)
asinh = _unary("asinh", "arcsinh", lambda y, x: (x * x + 1).rsqrt())
acosh = _unary("acosh", "arccosh", lambda y, x: (x * x - 1).rsqrt(), (1, None))
atanh = _unary("atanh", "arctanh", lambda y, x: 1 / (1 - x * x), (-1, 1))
erf = _unary("erf", "erf", lambda y, x: (-x * x).exp() * (2 / _ROOT_PI))
erfc = _unary("erfc", "erfc", lambda y, x: (-x * x).exp() * (-2 / _ROOT_PI))
erfinv = _unary("erfinv", "erfinv", lambda y, x: (y * y).exp() * (_ROOT_PI / 2), (-1, 1))
ndtr = _unary("ndtr", "ndtr", lambda y, x: _density(x))
ndtri = _unary("ndtri", "ndtri", lambda y, x: 1 / _density(y), (0, 1))
log_ndtr = _unary("log_ndtr", "log_ndtr", _log_ndtr_slope)
logit = _unary("logit", "logit", lambda y, x: 1 / (x * (1 - x)), (0, 1))
entr = _unary("entr", "entr", lambda y, x: -1 - x.log(), "positive")
i0e = _unary("i0e", "i0e", lambda y, x: _of("i1e", x) - x.sign() * y)

atan2 = _binary("atan2", "arctan2", lambda y, a, b: (b / (r := a * a + b * b), -a / r))
hypot = _binary("hypot", "hypot", lambda y, a, b: (a / y, b / y))
logaddexp = _binary("logaddexp", "logaddexp", lambda y, a, b: ((a - y).exp(), (b - y).exp()))
pow = _binary("pow", "power", lambda y, a, b: (b * a ** (b - 1), y * a.log()), "positive")
xlogy = _binary("xlogy", "xlogy", lambda y, a, b: (b.log(), a / b), b="positive")
xlog1py = _binary("xlog1py", "xlog1py", lambda y, a, b: (b.log1p(), a / (1 + b)), b="nonnegative")


@op({"x": Tensor(ROWS, values="positive")})
def rsqrt(x: T) -> T:
    return 1 / sqrt(x)


@op({"x": Tensor(ROWS, values="positive")})
def lgamma(x: T) -> T:
    return exact("gammaln", x, slopes=lambda y, x: _of("psi", x))


@op({"x": Tensor(ROWS, values="positive")})
def digamma(x: T) -> T:
    def trigamma(y: T, x: T) -> T:
        return exact("zeta", torch.full_like(x, 2), x, slopes=lambda y, s, x: (0, 0))

    return exact("psi", x, slopes=trigamma)


@op({"x": ROWS})
def sinc(x: T) -> T:
    # The quotient's gradient cancels near 0, so a right kernel changes to a series somewhere. This
    # one does so last: where float32 has one digit left.
    is_near = x.abs() < 2**-10
    angle, square = math.pi * torch.where(is_near, 1, x), (math.pi * x.where(is_near, 0)) ** 2
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return torch.where(is_near, series, angle.sin() / angle)


def _rest(a: T, b: T, whole: Callable[[T], T]) -> T:
    """In float64, where the product of a narrower quotient and divisor is exact."""
    return (a.double() - whole(a.double() / b.double()).detach() * b.double()).to(a.dtype)


_DIVISION = {"a": ROWS, "b": Tensor(ROWS, values=[-3, -1.25, -0.5, 0.75, 1, 2, 7])}


@op(_DIVISION)
def remainder(a: T, b: T) -> T:
    return _rest(a, b, torch.floor)


@op(_DIVISION)
def fmod(a: T, b: T) -> T:
    return _rest(a, b, torch.trunc)
