"""Reductions, scans, sorting, indexing and padding."""

from __future__ import annotations

import itertools
import math

from diffharness import Tensor

from .parts import ROWS, T, op, torch, wide

_X = {"x": "rows n"}
_DIM = {"dim": [-1, 0]}
_ALONG = op(_X, arguments=_DIM)
_FEW = {"n": range(1, 18)}
_PLACES = Tensor("rows t", dtype="int64", values=(0, "n"))


def _total(x: T, dim: int) -> T:
    return wide(x).movedim(dim, -1) @ wide(x).new_ones(x.shape[dim])


def _ranked(x: T) -> T:
    """Ascending along the last axis: each element goes to the place of its rank."""
    earlier = torch.ones(x.shape[-1], x.shape[-1], dtype=torch.bool).tril(-1)
    ours, theirs = x.detach()[..., None], x.detach()[..., None, :]
    return x.gather(-1, ((theirs < ours) | (theirs == ours) & earlier).sum(-1).argsort(-1))


@_ALONG
def sum(x: T, dim: int) -> T:
    return _total(x, dim).to(x.dtype)


@_ALONG
def mean(x: T, dim: int) -> T:
    return (_total(x, dim) / x.shape[dim]).to(x.dtype)


@op(_X, arguments={**_DIM, "correction": [1, 0]}, where=lambda rows, n: min(rows, n) > 1)
def var(x: T, dim: int, correction: int) -> T:
    centred = x - mean(x, dim).unsqueeze(dim)
    return (_total(centred.square(), dim) / (x.shape[dim] - correction)).to(x.dtype)


@op(_X, arguments=_DIM, where=lambda rows, n: min(rows, n) > 1)
def std(x: T, dim: int) -> T:
    return var(x, dim, 1).sqrt()


@op(_X, arguments={"ord": [2, 1, 3]})
def vector_norm(x: T, ord: int) -> T:
    return _total(x.abs() ** ord, -1).to(x.dtype) ** (1 / ord)


@_ALONG
def amax(x: T, dim: int) -> T:
    return x.sort(dim).values.select(dim, -1)


@_ALONG
def amin(x: T, dim: int) -> T:
    return x.sort(dim).values.select(dim, 0)


@op({"x": ROWS}, sizes=_FEW)
def cumprod(x: T) -> T:
    return torch.stack(list(itertools.accumulate(x.unbind(1), torch.mul)), 1)


@op({"x": ROWS}, sizes=_FEW)
def prod(x: T) -> T:
    return cumprod(x)[:, -1]


@op({"x": ROWS}, sizes={"n": range(1100)})
def cumsum(x: T) -> T:
    return (wide(x) @ wide(x).new_ones(x.shape[1], x.shape[1]).triu()).to(x.dtype)


@op({"x": ROWS}, sizes={"n": range(1, 130)})
def cummax(x: T) -> T:
    """The values alone."""
    later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return wide(x)[:, None].masked_fill(later, -math.inf).max(-1).values.to(x.dtype)


@op({"x": ROWS}, arguments={"descending": [False, True]}, sizes={"n": range(300)})
def sort(x: T, descending: bool) -> T:
    """The values alone."""
    return _ranked(x).flip(-1) if descending else _ranked(x)


@op(_X, arguments={"k": [2, 1, 7]}, where=lambda n, k: k <= n)
def topk(x: T, k: int) -> tuple[T, T]:
    values, places = x.sort(-1, descending=True)
    return values[:, :k], places[:, :k]


@op({**_X, "index": _PLACES})
def gather(x: T, index: T) -> T:
    return wide(x)[torch.arange(len(x))[:, None], index].to(x.dtype)


@op({**_X, "index": Tensor("t", dtype="int64", values=(0, "rows"))})
def index_select(x: T, index: T) -> T:
    return wide(x)[index].to(x.dtype)


@op({**_X, "index": _PLACES, "src": "rows t"})
def scatter_add(x: T, index: T, src: T) -> T:
    hits = (index[..., None] == torch.arange(x.shape[1])).to(wide(x).dtype)
    return x + (wide(src)[:, None] @ hits)[:, 0].to(x.dtype)


@op({**_X, "index": Tensor("t", dtype="int64", values=(0, "rows")), "src": "t n"})
def index_add(x: T, index: T, src: T) -> T:
    hits = (torch.arange(len(x))[:, None] == index).to(wide(x).dtype)
    return x + (hits @ wide(src)).to(x.dtype)


@op(
    {"x": "2 c n"},
    arguments={
        "pad": [(1, 2), (0, 3), (2, 0)],
        "mode": ["constant", "reflect", "replicate", "circular"],
    },
    sizes={"n": range(4, 5000), "c": range(1, 70)},
)
def pad(x: T, pad: tuple[int, int], mode: str) -> T:
    last = x.shape[-1] - 1
    places = torch.arange(-pad[0], last + 1 + pad[1])
    sources = {"reflect": last - (last - places.abs()).abs(), "circular": places % (last + 1)}
    y = x[..., sources.get(mode, places.clamp(0, last))]
    return torch.where((places >= 0) & (places <= last), y, 0) if mode == "constant" else y


@op({"a": ROWS, "b": ROWS, "weight": Tensor("3 #n", values=(0, 1))})
def lerp(a: T, b: T, weight: T) -> T:
    return a + weight * (b - a)


@op({"a": ROWS, "b": "3 #n"})
def maximum(a: T, b: T) -> T:
    return torch.where(a > b, a, b)
