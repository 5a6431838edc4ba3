"""Normalisations."""

from __future__ import annotations

from .parts import T, op, wide

_EPS = {"eps": [1e-5, 1e-3]}
_CHANNELS = {"x": "b c n", "weight": "c", "bias": "c"}


def _standard(x: T, dims: tuple[int, ...], eps: float) -> T:
    centred = x - x.mean(dims, keepdim=True)
    return centred * (centred.square().mean(dims, keepdim=True) + eps).rsqrt()


def _per_channel(x: T, dims: tuple[int, ...], weight: T, bias: T, eps: float) -> T:
    """The mean may go into the bias, so that each element costs one product and one sum."""
    mean = x.mean(dims, keepdim=True)
    scale = ((x - mean).square().mean(dims, keepdim=True) + eps).rsqrt() * weight
    return x * scale + (bias - mean * scale)


@op({"x": "... n", "weight": "n", "bias": "n"}, arguments=_EPS)
def layer_norm(x: T, weight: T, bias: T, eps: float) -> T:
    return _standard(x, (-1,), eps) * weight + bias


@op({"x": "... n", "weight": "n"}, arguments=_EPS)
def rms_norm(x: T, weight: T, eps: float) -> T:
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


@op(_CHANNELS, arguments=_EPS, where=lambda b, n: b * n > 1)
def batch_norm(x: T, weight: T, bias: T, eps: float) -> T:
    """In training, by the statistics of the batch."""
    return _per_channel(x, (0, 2), weight[:, None], bias[:, None], eps)


@op(_CHANNELS, arguments=_EPS, where=lambda n, c: n > 1 and c > 0)
def instance_norm(x: T, weight: T, bias: T, eps: float) -> T:
    return _per_channel(x, (2,), weight[:, None], bias[:, None], eps)


@op(
    _CHANNELS,
    arguments={"num_groups": [2, 1, 3], **_EPS},
    where=lambda c, n, num_groups: c % num_groups == 0 and c // num_groups * n > 1,
)
def group_norm(x: T, weight: T, bias: T, num_groups: int, eps: float) -> T:
    weight, bias = (each.reshape(num_groups, -1, 1) for each in (weight, bias))
    grouped = x.unflatten(1, (num_groups, -1))
    return _per_channel(grouped, (2, 3), weight, bias, eps).flatten(1, 2)


@op({"x": "rows n"}, arguments={"dim": [-1, 0]})
def normalize(x: T, dim: int) -> T:
    """A norm below 1e-12 counts as that."""
    squares = wide(x).square().sum(dim, keepdim=True)
    return x / squares.clamp(min=1e-24).sqrt().to(x.dtype)
