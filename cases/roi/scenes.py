"""The sizes of each family's cases. Shapes come from this small pool, since JAX compiles each."""

from __future__ import annotations

import numpy as np

from diffharness.dtypes import Array
from diffharness.spec.matrix import Row

from . import geometry
from .build import Scene
from .geometry import Frame

#: Channels, height and width. `tall` has the multiples of 8 that vectorised paths ask for.
MAPS = {"wide": (3, 9, 13), "tall": (8, 14, 8), "flat": (3, 1, 7)}

#: Powers of two come first: only with them is a sample on the map's edge exactly there.
OUTPUTS: dict[str, int | tuple[int, int]] = {"4x2": (4, 2), "3x5": (3, 5), "3": 3, "1": 1}


def tiny(op: str, row: Row) -> Scene:
    channels, height, width = MAPS[row["map"]]
    channels = (channels + 1) // 2 if op.startswith("ps_") else channels
    return Scene(3, channels, (height, width), 6, OUTPUTS[row["output"]])


def detector(op: str, row: Row) -> Scene:
    """The finest level of a feature pyramid for an 800 x 1088 image."""

    def place(frame: Frame, rng: np.random.Generator) -> Array:
        sides = np.array(frame.sides)
        length = sides * np.exp(rng.uniform(-4, 0, (frame.count, 1)) - rng.random((frame.count, 2)))
        low = (sides - length) * rng.random(length.shape)
        return np.stack([low, low + length], axis=-1)

    channels, size = (1, 3) if op.startswith("ps_") else (3, 7)
    return Scene(2, channels, (200, 272), 24, size, place)


#: Samples along one side of a bin, and the bins along one side of the box.
CROWDS = {"64": 1, "9": 7, "256": 1}


def crowded(op: str, row: Row) -> Scene:
    """Many samples or cells in each bin."""
    bins = CROWDS[row["samples"]]
    length = int(row["samples"]) * bins

    def place(frame: Frame, rng: np.random.Generator) -> Array:
        boxes = np.array([[[0.0, length]] * 2] * 2)
        boxes[1] += rng.uniform(0, 2, (2, 2))
        return boxes

    return Scene(1, 2, (length + 3, length + 5), 2, bins, place)


def _far_end(frame: Frame, rng: np.random.Generator) -> Array:
    """Small boxes towards the far corner, where offsets are largest."""
    sides = np.array(frame.sides)
    high = (sides - 1) * (1 - rng.random((frame.count, 2)) ** 3 / 2)
    high[0] = sides - 1
    return np.stack([high - np.minimum(rng.uniform(2, 40, high.shape), high), high], axis=-1)


def _anywhere(frame: Frame, rng: np.random.Generator) -> Array:
    return geometry.boxes("inside", frame, rng)


#: Each is just past a limit at which kernels break, and small in every other way.
LIMITS = {
    "odd_channels": Scene(2, 67, (5, 6), 3, (2, 3), _anywhere),  # any vector width
    "many_channels": Scene(2, 1030, (4, 5), 11, (2, 3), _anywhere),  # a block; 2**16 outputs
    "many_rois": Scene(2, 1, (6, 7), 1100, (2, 3), _anywhere),  # a block
    "many_bins": Scene(1, 1, (6, 7), 2, (33, 35), _anywhere),  # a block
    "many_images": Scene(300, 1, (3, 4), 12, (2, 3), _anywhere),  # 8-bit batch indices
    "big_plane": Scene(2, 1, (258, 262), 4, (1, 2), _far_end),  # 16-bit offsets
    "long_row": Scene(1, 2, (3, 4200), 6, (2, 3), _far_end),  # float16's last exact integer
    "long_column": Scene(1, 2, (4200, 3), 6, (3, 2), _far_end),
    "one_cell": Scene(1, 1, (1, 1), 1, (2, 3), _anywhere),
}


def thin(op: str, row: Row) -> Scene:
    return LIMITS[row["limit"]]


_SWEPT_LENGTH = 256


def sweep(op: str, row: Row) -> Scene:
    """A box of every length along one axis, whether its end is counted or not."""
    turn = slice(None, None, 1 if row["along"] == "x" else -1)

    def place(frame: Frame, rng: np.random.Generator) -> Array:
        boxes = np.zeros((frame.count, 2, 2))
        boxes[:, 0, 1], boxes[:, 1, 1] = 1, np.arange(frame.count)
        return boxes[:, turn]

    (height, width), (rows, columns) = [3, _SWEPT_LENGTH + 4][turn], [1, int(row["bins"])][turn]
    return Scene(1, 2, (height, width), _SWEPT_LENGTH + 1, (rows, columns), place)
