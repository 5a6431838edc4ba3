"""Launches the kernels of roi_pool.cu: on the CPU, with every access checked, or on a GPU."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import diffharness

Array = NDArray[Any]

DEVICE = os.environ.get("EXAMPLE_DEVICE", "cuda-host")
_MODULE = diffharness.cuda.Module(Path(__file__).with_name("roi_pool.cu"), DEVICE)


def roi_pool(x: Array, rois: Array, output_size: Any, spatial_scale: float) -> Array:
    return _pool(x, rois, output_size, spatial_scale)[0]


def roi_pool_grad(grad_y: Array, x: Array, rois: Array, **arguments: Any) -> Array:
    grad_x = np.zeros_like(x)
    _launch("roi_pool_grad", grad_y.size, grad_y, _pool(x, rois, **arguments)[1], grad_x)
    return grad_x


def _pool(x: Array, rois: Array, output_size: Any, spatial_scale: float) -> tuple[Array, Array]:
    bins = np.broadcast_to(output_size, 2)
    y = np.full((len(rois), x.shape[1], *bins), np.nan, np.float32)  # an unwritten element shows
    where = np.empty(y.shape, np.int32)
    sizes = map(np.int32, (*x.shape[1:], *bins))
    _launch("roi_pool", y.size, x, rois, np.float32(spatial_scale), *sizes, y, where)
    return y, where


def _launch(kernel: str, count: int, *arguments: Any) -> None:
    if count:
        _MODULE.launch(kernel, -(-count // 256), 256, np.int32(count), *arguments)
