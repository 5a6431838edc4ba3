"""One kernel on `cuda-host`, which has no way to turn a check off, and in Numba's simulator."""

import os
import sys
from pathlib import Path

import numpy as np
from figure import Figure, best_times

from diffharness.cuda import Module

SIDE, TILE = 256, 16
GRID, BLOCK = (SIDE // TILE,) * 2, (TILE, TILE)

#: The simulator looks for its module among a kernel's globals.
cuda = None


def in_numba(x, y):
    tile = cuda.shared.array((TILE, TILE + 1), np.float32)
    row, column = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE
    down, across = cuda.threadIdx.y, cuda.threadIdx.x
    tile[down, across] = x[row + down, column + across]
    cuda.syncthreads()
    y[column + down, row + across] = tile[across, down]


def transpose():
    """A launch with its copies. The build is cached, and not timed."""
    global cuda
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    try:
        from numba import cuda
    except ModuleNotFoundError:
        sys.exit("The row `kernel` needs Numba: pip install -e '.[bench]'")

    x = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
    ys = np.zeros((2, SIDE, SIDE), np.float32)
    module = Module(Path(__file__).with_name("transpose.cu"), "cuda-host", kernels=["transpose"])
    (ours,) = best_times(
        10, lambda: module.launch("transpose", GRID, BLOCK, x, ys[0], np.int32(SIDE))
    )
    (theirs,) = best_times(1, lambda: cuda.jit(in_numba)[GRID, BLOCK](x, ys[1]))
    assert (ys == x.T).all()
    work = f"Transpose {SIDE} by {SIDE} on `cuda-host`"
    yield Figure(work, ours, "Numba's simulator", theirs, faster=100)
