"""Products, convolutions, pools, attention and embedding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from diffharness import Tensor

from .parts import T, op, torch, wide

_SHORT = range(1, 300)
_STEPS = {"stride": [1, 2], "padding": [0, 1], "dilation": [1, 2], "groups": [1, 2]}
_WINDOW = {
    "kernel_size": [2, 3],
    "stride": [2, 1, 3],
    "padding": [0, 1],
    "ceil_mode": [True, False],
    "count_include_pad": [True, False],
}


@op({"a": "*#batch m k", "b": "*#batch k n"})
def matmul(a: T, b: T) -> T:
    return (wide(a)[..., None] * wide(b)[..., None, :, :]).sum(-2).to(a.dtype)


@op({"x": "rows k", "weight": "n k", "bias": "n"})
def linear(x: T, weight: T, bias: T) -> T:
    return matmul(x, weight.T) + bias


@op({"x": Tensor("b n n", values=(-9, 9))}, sizes={"n": [5, 1, 2, 3], "b": [2, 1]})
def matrix_exp(x: T) -> T:
    """exp(x / 128) over exp(-x / 128) by Taylor's series, squared six times. As in Padé's method,
    the division gives each element an error of the whole matrix's size."""
    halves = torch.stack([-wide(x), wide(x)]) / 128
    series = identity = torch.eye(x.shape[-1], dtype=halves.dtype).expand_as(halves)
    for power in range(16, 0, -1):
        series = identity + halves @ series / power
    y: T = torch.linalg.solve(*series)
    for _ in range(6):
        y = y @ y
    return y.to(x.dtype)


def _taps(size: int, kernel: int, stride: int, padding: int, dilation: int, dtype: Any) -> T:
    """1 at [output, tap, cell] where that tap of that output reads that cell."""
    outputs = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    cells = torch.arange(outputs)[:, None] * stride + torch.arange(kernel) * dilation - padding
    return (cells[..., None] == torch.arange(size)).to(dtype)


def _patches(x: T, kernel: tuple[int, ...], stride: int, padding: int, dilation: int) -> T:
    """With the taps of each window as its last axes."""
    x = torch.nn.functional.pad(x, [padding] * 2 * len(kernel))
    for axis, taps in enumerate(kernel, 2):
        x = x.unfold(axis, dilation * (taps - 1) + 1, stride)[..., ::dilation]
    return x


def _convolved(x: T, weight: T, bias: T, groups: int, *steps: int) -> T:
    spatial = x.ndim - 2
    patches = _patches(wide(x), tuple(weight.shape[2:]), *steps).unflatten(1, (groups, -1))
    places, taps = "yx"[:spatial], "ij"[:spatial]
    filters = wide(weight).unflatten(0, (groups, -1))
    y = torch.einsum(f"bgc{places}{taps},goc{taps}->bgo{places}", patches, filters)
    return y.flatten(1, 2).to(x.dtype) + bias.reshape(-1, *[1] * spatial)


@op(
    {"x": "b groups*c n", "weight": "groups*o c k", "bias": "groups*o"},
    arguments=_STEPS,
    sizes={"k": [3, 1, 2], "c": _SHORT, "o": _SHORT},
    where=lambda n, k, dilation: n > dilation * (k - 1),
)
def conv1d(x: T, weight: T, bias: T, stride: int, padding: int, dilation: int, groups: int) -> T:
    return _convolved(x, weight, bias, groups, stride, padding, dilation)


@op(
    {"x": "b groups*c h w", "weight": "groups*o c k k", "bias": "groups*o"},
    arguments=_STEPS,
    sizes={"k": [3, 1, 2], "b": [2, 1, 0], **dict.fromkeys("cohw", _SHORT)},
    where=lambda h, w, k, dilation: min(h, w) > dilation * (k - 1),
)
def conv2d(x: T, weight: T, bias: T, stride: int, padding: int, dilation: int, groups: int) -> T:
    return _convolved(x, weight, bias, groups, stride, padding, dilation)


@op(
    {"x": "2 c h w", "weight": "c o k k"},
    arguments={"stride": [2, 1], "padding": [0, 1]},
    sizes={"k": [3, 2, 4], **dict.fromkeys("cohw", range(2, 70))},
)
def conv_transpose2d(x: T, weight: T, stride: int, padding: int) -> T:
    k, dtype = weight.shape[-1], wide(x).dtype
    sides = ((side - 1) * stride + k - 2 * padding for side in x.shape[2:])
    rows, columns = (_taps(side, k, stride, padding, 1, dtype) for side in sides)
    spread = torch.einsum("bcyx,coij->boyixj", wide(x), wide(weight))
    return (rows.flatten(0, 1).T @ spread.flatten(4).flatten(2, 3) @ columns.flatten(0, 1)).to(
        x.dtype
    )


def _averaged(x: T, windows: Callable[[int], list[tuple[int, int, int]]]) -> T:
    """`windows(size)` has the start, the end and the divisor of each output along one axis."""
    y = wide(x)
    for axis in range(2, x.ndim):
        start, end, divisor = torch.tensor(windows(x.shape[axis])).T
        cells = torch.arange(x.shape[axis])[:, None]
        inside = ((cells >= start) & (cells < end)).to(y.dtype)
        y = (y.movedim(axis, -1) @ inside / divisor).movedim(-1, axis)
    return y.to(x.dtype)


def _pooled(
    x: T, kernel_size: int, stride: int, padding: int, ceil_mode: bool, count_include_pad: bool
) -> T:
    def windows(size: int) -> list[tuple[int, int, int]]:
        last = size + padding - kernel_size + (stride - 1) * ceil_mode
        starts = range(-padding, min(last, size - 1) + 1, stride)
        spans = ((start, min(start + kernel_size, size + padding)) for start in starts)
        return [(a, b, b - a if count_include_pad else min(b, size) - max(a, 0)) for a, b in spans]

    return _averaged(x, windows)


def _adaptive(x: T, output_size: int) -> T:
    def windows(size: int) -> list[tuple[int, int, int]]:
        spans = (
            (i * size // output_size, -(-(i + 1) * size // output_size)) for i in range(output_size)
        )
        return [(start, end, end - start) for start, end in spans]

    return _averaged(x, windows)


_LINE, _PLANE, _SIDES = {"x": "2 c n"}, {"x": "2 c h w"}, dict.fromkeys("chw", range(3, 300))
_OUTPUTS = {"output_size": [3, 1, 8]}
avg_pool1d = op(
    _LINE, arguments=_WINDOW, sizes={"c": _SHORT, "n": range(3, 300)}, name="avg_pool1d"
)(_pooled)
avg_pool2d = op(_PLANE, arguments=_WINDOW, sizes=_SIDES, name="avg_pool2d")(_pooled)
adaptive_avg_pool1d = op(
    _LINE, arguments=_OUTPUTS, where=lambda c, n: c * n, name="adaptive_avg_pool1d"
)(_adaptive)
adaptive_avg_pool2d = op(_PLANE, arguments=_OUTPUTS, sizes=_SIDES, name="adaptive_avg_pool2d")(
    _adaptive
)


@op(
    {"q": "2 h s d", "k": "2 g t d", "v": "2 g t d"},
    arguments={"is_causal": [False, True]},
    sizes={"d": [8, 3, 64], "s": _SHORT, "t": _SHORT, "h": [4, 1, 2, 32], "g": [2, 1]},
    where=lambda h, g: h % g == 0,
)
def scaled_dot_product_attention(q: T, k: T, v: T, is_causal: bool) -> T:
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if is_causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    return scores.softmax(-1) @ v


@op({"ids": Tensor("t", dtype="int64", values=(0, "v")), "weight": "v d"})
def embedding(ids: T, weight: T) -> T:
    return wide(weight)[ids].to(weight.dtype)
