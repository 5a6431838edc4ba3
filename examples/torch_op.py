"""RoI align as a `torch.autograd.Function`: y = down @ x @ across.T for each RoI."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor


def roi_align(
    x: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    bins = output_size if isinstance(output_size, tuple) else (output_size, output_size)
    # Half types promise float32 arithmetic, and one rounding at the end.
    wide = torch.promote_types(x.dtype, torch.float32)
    boxes = rois[:, 1:].to(wide) * float(spatial_scale)
    down, across = (
        _weights(boxes[:, start::2], int(count), side, int(sampling_ratio), aligned)
        for start, count, side in zip((1, 0), bins, x.shape[2:], strict=True)
    )
    return _Separable.apply(x.to(wide), rois[:, 0].long(), down, across).to(x.dtype)


class _Separable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, image: Tensor, down: Tensor, across: Tensor) -> Tensor:
        ctx.save_for_backward(image, down, across)
        ctx.shape = x.shape
        return down[:, None] @ x[image] @ across[:, None].mT

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, None, None, None]:
        image, down, across = ctx.saved_tensors
        spread = down[:, None].mT @ grad_y @ across[:, None]
        return grad_y.new_zeros(ctx.shape).index_add_(0, image, spread), None, None, None


def _weights(ends: Tensor, bins: int, side: int, ratio: int, aligned: bool) -> Tensor:
    """(RoI, bin, cell): the weight of each cell along one axis in the mean of each bin."""
    low, high = ends[:, :1, None], ends[:, 1:, None]
    size = (high - low).clamp(min=0 if aligned else 1) / bins
    count = torch.full_like(size, ratio) if ratio > 0 else size.ceil()
    index = torch.arange(math.ceil(max(count.flatten().tolist(), default=0))).to(ends)
    within = (index + 0.5) / count.clamp(min=1)
    position = low - 0.5 * aligned + (torch.arange(bins).to(ends)[:, None] + within) * size
    valid = (index < count) & (position >= -1) & (position <= side)
    distance = position.clamp(0, side - 1)[..., None] - torch.arange(side).to(ends)
    return ((1 - distance.abs()).clamp(min=0) * valid[..., None]).sum(2) / count.clamp(min=1)
