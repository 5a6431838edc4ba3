"""Activations, softmax and its relatives."""

from __future__ import annotations

import math

from .parts import ROWS, T, exact, op, torch, wide

_X = {"x": ROWS}
_ALONG = op({"x": "rows n"}, arguments={"dim": [-1, 0]})


def _expit(x: T) -> T:
    """Past 750 the slope is 0 in every dtype, and leaves no rounding for a factor to magnify."""
    return exact("expit", x, slopes=lambda y, x: torch.where(x > 750, 0, y * (1 - y)))


def _tanh(x: T) -> T:
    """Likewise past 20, where the slope is below float64's roundoff of the result."""
    return _between(x, -20, 20).tanh()


def _softplus(x: T) -> T:
    zeros = torch.zeros_like(x)
    return exact("logaddexp", x, zeros, slopes=lambda y, x, zeros: (_expit(x), 0))


def _between(x: T, low: float, high: float) -> T:
    return torch.where(x < low, low, torch.where(x > high, high, x))


def _below_zero(x: T) -> T:
    """exp(x) - 1 where x is negative, and 0 elsewhere."""
    return exact("expm1", torch.where(x > 0, 0, x), slopes=lambda y, x: x.exp())


def _shifted(x: T, dim: int) -> T:
    return x - x.detach().amax(dim, keepdim=True)


@op(_X)
def relu(x: T) -> T:
    return torch.where(x > 0, x, 0)


@op(_X)
def relu6(x: T) -> T:
    return _between(x, 0, 6)


@op(_X, arguments={"negative_slope": [0.01, 0.25]})
def leaky_relu(x: T, negative_slope: float) -> T:
    return torch.where(x > 0, x, x * negative_slope)


@op({"x": "b c n", "weight": "c"})
def prelu(x: T, weight: T) -> T:
    return torch.where(x > 0, x, (wide(x) * wide(weight)[:, None]).to(x.dtype))


@op(_X, arguments={"alpha": [1.0, 0.5]})
def elu(x: T, alpha: float) -> T:
    return torch.where(x > 0, x, alpha * _below_zero(x))


@op(_X, arguments={"alpha": [1.0, 0.5]})
def celu(x: T, alpha: float) -> T:
    return torch.where(x > 0, x, alpha * _below_zero(x / alpha))


@op(_X)
def selu(x: T) -> T:
    return 1.0507009873554805 * torch.where(x > 0, x, 1.6732632423543772 * _below_zero(x))


@op(_X, arguments={"approximate": ["none", "tanh"]})
def gelu(x: T, approximate: str) -> T:
    if approximate == "none":
        return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))
    return x * 0.5 * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@op(_X)
def sigmoid(x: T) -> T:
    return _expit(x)


@op(_X)
def logsigmoid(x: T) -> T:
    return -_softplus(-x)


@op(_X)
def silu(x: T) -> T:
    return x * _expit(x)


@op(_X)
def softplus(x: T) -> T:
    return _softplus(x)


@op(_X)
def mish(x: T) -> T:
    return x * _tanh(_softplus(x))


@op(_X)
def softsign(x: T) -> T:
    return x / (1 + x.abs())


@op(_X)
def hardtanh(x: T) -> T:
    return _between(x, -1, 1)


@op(_X)
def hardsigmoid(x: T) -> T:
    return _between(x / 6 + 0.5, 0, 1)


@op(_X)
def hardswish(x: T) -> T:
    return x * hardsigmoid(x)


@op(_X, arguments={"lambd": [0.5, 2.0]})
def softshrink(x: T, lambd: float) -> T:
    return x - _between(x, -lambd, lambd)


@op({"x": "3 2*n"})
def glu(x: T) -> T:
    value, gate = x.split([x.shape[1] // 2] * 2, 1)
    return value * _expit(gate)


@_ALONG
def softmax(x: T, dim: int) -> T:
    weights = _shifted(x, dim).exp()
    return weights / weights.sum(dim, keepdim=True)


@_ALONG
def log_softmax(x: T, dim: int) -> T:
    shifted = _shifted(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@_ALONG
def logsumexp(x: T, dim: int) -> T:
    return x.detach().amax(dim) + _shifted(x, dim).exp().sum(dim).log()


@op({"x": ROWS}, sizes={"n": range(66)})
def logcumsumexp(x: T) -> T:
    later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return logsumexp(wide(x)[:, None].masked_fill(later, -math.inf), -1).to(x.dtype)
