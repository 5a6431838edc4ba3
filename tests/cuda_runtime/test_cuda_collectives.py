"""Cooperative groups, and CUB's reductions and scans, on cuda-host."""

import functools
from pathlib import Path

import numpy as np
import pytest

from diffharness.cuda import KernelFault, Module, NotEmulated

X = np.random.default_rng(0).integers(-99, 99, 80, np.int32)


@functools.cache
def module():
    names = ["groups", "blocks<false>", "blocks<true>", "across_the_grid"]
    return Module(Path(__file__).parent / "kernels" / "collectives.cu", kernels=names)


def columns(kernel, threads):
    module().launch(kernel, 1, threads, X, rows := np.zeros((threads, 10), np.int32))
    return rows.T.tolist()


def test_groups():
    x, t = X[:64], np.arange(64)
    warps, tiles = x.reshape(2, 32), x.reshape(8, 8)
    right = [
        x[::-1],
        100 * (t // 32) + 10 * (t % 32 // 8) + t % 8,
        tiles.min(1).repeat(8),
        (warps.sum(1) - warps.max(1)).repeat(32),
        tiles.cumsum(1),
        warps.cumsum(1) - warps,
        x[np.where(t % 8 < 5, t + 3, t)],
        x[t ^ 5],
        ((tiles > 0) @ 2 ** np.arange(8)).repeat(8),
        np.where(warps > 0, *(side.sum(1)[:, None] for side in (warps.clip(0), warps.clip(max=0)))),
    ]
    assert columns("groups", 64) == [each.ravel().tolist() for each in right]


def test_cub():
    total, largest, *scans, sums, running, last = columns("blocks<false>", 80)
    before, parts = X.cumsum() - X, X.reshape(5, 16)
    assert (total[0], largest[0]) == (X.sum() + 80, X[:37].max())
    assert total[1] != total[0]
    right = [
        X.cumsum(),
        np.maximum.accumulate([-5, *X[:-1]]),
        X.cumsum() + np.arange(80),
        np.full(80, X.sum() + 80),
        1000 + X.sum() + before,
    ]
    assert scans == [each.tolist() for each in right]
    assert sums[::16] == parts.sum(1).tolist()
    assert running == np.maximum.accumulate(parts, 1).ravel().tolist()
    assert last == parts.max(1).repeat(16).tolist()


def test_storage_that_is_used_again_with_no_barrier():
    with pytest.raises(KernelFault, match=r"(?s)race.*collectives\.cu:59.*collectives\.cu:57"):
        columns("blocks<true>", 80)


def test_a_block_of_another_size_than_cub_was_told():
    with pytest.raises(KernelFault, match="smaller than CUB was told"):
        columns("blocks<false>", 64)


def test_a_barrier_across_the_grid_is_refused():
    with pytest.raises(NotEmulated, match=r"a barrier across the grid.*collectives\.cu:78"):
        columns("across_the_grid", 1)
