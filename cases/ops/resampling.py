"""Resizing and sampling. A weight is a function of the distance to a cell, so no step jumps."""

from __future__ import annotations

from typing import Any

from diffharness import Tensor

from .parts import T, op, torch, wide

_SIDE = range(1, 300)


def tent(distance: T) -> T:
    return (1 - distance.abs()).clamp(min=0)


def _cubic(distance: T, a: float) -> T:
    """Keys' kernel."""
    d = distance.abs().clamp(max=2)
    return torch.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


def bilinear(x: T, ys: T, xs: T) -> T:
    """Of `x` [b, c, h, w] at the points [b, p], with zeros outside: [b, c, p]."""
    rows, columns = (
        tent(at[..., None] - torch.arange(n)) for at, n in zip((ys, xs), x.shape[2:], strict=True)
    )
    return (rows[:, None] @ x * columns[:, None]).sum(-1)


def _weights(old: int, new: int, mode: str, align_corners: bool, antialias: bool, dtype: Any) -> T:
    outputs, cells = torch.arange(new, dtype=dtype)[:, None], torch.arange(old)
    scale = (old - 1) / max(new - 1, 1) if align_corners else old / new
    at = outputs * scale if align_corners else (outputs + 0.5) * scale - 0.5
    if antialias:
        distance = (at - cells) / max(scale, 1)
        weights = tent(distance) if mode == "bilinear" else _cubic(distance, -0.5)
        return weights / weights.sum(1, keepdim=True)
    taps = torch.arange(-2, old + 2)  # those past an edge read the cell at that edge
    weights = tent(at - taps) if mode == "bilinear" else _cubic(at - taps, -0.75)
    return weights @ (taps.clamp(0, old - 1)[:, None] == cells).to(dtype)


@op(
    {"x": "2 c h w"},
    arguments={
        "size": [(5, 8), (1, 1), (16, 3)],
        "mode": ["bilinear", "bicubic"],
        "align_corners": [False, True],
        "antialias": [False, True],
    },
    sizes={"c": [3, 1, 8], "h": _SIDE, "w": _SIDE},
    where=lambda align_corners, antialias: not (align_corners and antialias),
)
def interpolate(x: T, size: tuple[int, int], mode: str, align_corners: bool, antialias: bool) -> T:
    how = mode, align_corners, antialias, wide(x).dtype
    rows, columns = (_weights(old, new, *how) for old, new in zip(x.shape[2:], size, strict=True))
    return (rows @ wide(x) @ columns.T).to(x.dtype)


@op(
    {"x": "2 c h w", "grid": Tensor("2 rows 3 2", values=(-1.25, 1.25))},
    arguments={"padding_mode": ["zeros", "border"], "align_corners": [False, True]},
    sizes={"c": [3, 1, 8], "h": _SIDE, "w": _SIDE, "rows": _SIDE},
)
def grid_sample(x: T, grid: T, padding_mode: str, align_corners: bool) -> T:
    """Bilinear."""

    def cells(place: T, side: int) -> T:
        at = (place + 1) / 2 * (side - 1) if align_corners else ((place + 1) * side - 1) / 2
        return (at.clamp(0, side - 1) if padding_mode == "border" else at).flatten(1)

    xs, ys = wide(grid).unbind(-1)
    y = bilinear(wide(x), cells(ys, x.shape[2]), cells(xs, x.shape[3]))
    return y.unflatten(2, grid.shape[1:3]).to(x.dtype)


@op(
    {"theta": "b 2 3"},
    arguments={"size": [(5, 8), (2, 33)], "align_corners": [False, True]},
    sizes={"b": _SIDE},
)
def affine_grid(theta: T, size: tuple[int, int], align_corners: bool) -> T:
    def places(n: int) -> T:
        cells = torch.arange(n, dtype=theta.dtype)
        return 2 * cells / (n - 1) - 1 if align_corners else (2 * cells + 1) / n - 1

    ys, xs = torch.meshgrid(*map(places, size), indexing="ij")
    return torch.stack([xs, ys, torch.ones_like(xs)], -1) @ theta.mT[:, None]
