"""Input validation for the backends whose compiled kernels cannot raise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffharness.dtypes import FLOATS, HALVES, Array


def integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return int(value)


def real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(value)


def _pair(name: str, value: object, least: int = 1) -> tuple[int, int]:
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name} must be one integer or two, not {value!r}")
    height, width = (integer(name, side) for side in sides)
    if height < least or width < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return height, width


def output_size(value: object) -> tuple[int, int]:
    return _pair("output_size", value)


def arrays(x: Array, rois: Array) -> None:
    if x.dtype.name not in FLOATS:
        raise TypeError(f"x must be one of {', '.join(FLOATS)}, not {x.dtype}")
    if rois.dtype != x.dtype and not (x.dtype.name in HALVES and rois.dtype == np.float32):
        raise TypeError(f"rois of {rois.dtype} do not go with x of {x.dtype}")
    if x.ndim != 4 or not x.size:
        raise ValueError(f"x must be (N, C, H, W) with no empty axis, not {x.shape}")
    images = len(x)
    if rois.shape[1:] == (5,):
        index = rois[:, 0].astype(np.float64)
        if not np.all((index >= 0) & (index < images)):
            raise ValueError(f"the batch index of every RoI must be in [0, {images})")
    elif rois.shape[1:] != (4,) or images != 1:
        raise ValueError(
            f"rois must be (R, 5), or (R, 4) for one image; got {rois.shape} for {images} image(s)"
        )


def groups(channels: int, size: tuple[int, int]) -> int:
    """The output channels of a position-sensitive op."""
    count, rest = divmod(channels, size[0] * size[1])
    if rest:
        raise ValueError(f"{channels} channels are not a multiple of the {size[0]}x{size[1]} bins")
    return count


class Windows(NamedTuple):
    """The windows of a max pool along one axis."""

    side: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    size: int


def windows(
    shape: Sequence[int],
    kernel_size: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: bool,
) -> tuple[Windows, Windows]:
    if len(shape) != 4:
        raise ValueError(f"x must be (N, C, H, W), not {shape}")
    pairs = (
        *(_pair("kernel_size", kernel_size), _pair("stride", stride)),
        *(_pair("padding", padding, least=0), _pair("dilation", dilation)),
    )
    axes = []
    for side, kernel, step, pad, gap in zip(shape[2:], *pairs, strict=True):
        if pad > kernel // 2:
            raise ValueError(f"padding must be at most half of kernel_size, not {padding!r}")
        room = side + 2 * pad - gap * (kernel - 1) - 1
        size = (room + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (size - 1) * step - pad >= side:
            size -= 1
        if size < 1:
            raise ValueError(f"x must be large enough for one window, not {shape}")
        axes.append(Windows(side, kernel, step, pad, gap, size))
    return axes[0], axes[1]


def resized(
    shape: Sequence[int], scales: Sequence[object] | None, sizes: Sequence[object] | None
) -> list[int]:
    """The shape that `upsample_nearest` gives."""
    given = sizes if scales is None else scales
    if given is None or (scales is not None and sizes is not None):
        raise ValueError("one of scales and sizes must be given, and the other None")
    if len(given) != len(shape):
        raise ValueError(f"there must be one scale or size for each axis of {shape}: {given!r}")
    sides = [
        integer("a size", value) if scales is None else math.floor(side * real("a scale", value))
        for side, value in zip(shape, given, strict=True)
    ]
    if min(sides) < 1:
        raise ValueError(f"every side of the output must be positive, not {sides}")
    return sides
