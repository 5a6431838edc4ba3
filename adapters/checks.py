"""Input validation for the backends whose compiled kernels cannot raise."""

from __future__ import annotations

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


def output_size(value: object) -> tuple[int, int]:
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"output_size must be one integer or two, not {value!r}")
    height, width = (integer("output_size", side) for side in pair)
    if height < 1 or width < 1:
        raise ValueError(f"output_size must be positive, not {value!r}")
    return height, width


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
