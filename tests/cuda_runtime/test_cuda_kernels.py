"""Right kernels give the same, right results on cuda-host and on a GPU."""

from pathlib import Path

import numpy as np
import pytest

from diffharness import dtypes
from diffharness.cuda import Module, cubin
from diffharness.cuda.source import Source

FILE = Path(__file__).parent / "kernels" / "right.cu"
TYPES = {"float16": "__half", "bfloat16": "__nv_bfloat16", "float64": "double", "int8": "int8_t"}
NAMES = [
    *(f"scale<{name}>" for name in TYPES.values()),
    *("coordinates", "tiles::transpose<32>", "tree_sum<double>", "padded_reverse", "largest"),
    *("last_block_sum", "neighbouring_bytes", "warp_operations", "vectors", "intrinsics"),
    *("count_in_halves<__half>", "count_in_halves<__nv_bfloat16>", "records", "remember", "recall"),
    *("locked_count", "spellings"),
]


@pytest.fixture(scope="module", params=["cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)])
def launch(request):
    return Module(FILE, request.param, kernels=NAMES).launch


def test_nvidias_compiler_takes_them_and_sees_the_same_parameters():
    built = cubin.build(Source(FILE, [], {}), NAMES, "sm_90")
    assert built.parameters == Module(FILE, kernels=NAMES)._parameters


@pytest.mark.parametrize("dtype", TYPES)
def test_types_and_one_array_passed_twice(launch, dtype):
    x = np.arange(40).astype(dtypes.by_name(dtype))
    launch(f"scale<{TYPES[dtype]}>", 2, 32, np.int32(40), x, x, x[3])
    assert x.tolist() == list(range(0, 120, 3))


def test_three_dimensions(launch):
    out = np.zeros((4, 3, 2, 2, 5, 7, 6), np.int32)
    launch("coordinates", (2, 3, 4), (7, 5, 2), out)
    assert np.array_equal(out, np.moveaxis(np.indices(out.shape[:-1]), 0, -1))


def test_static_shared_memory(launch):
    x, y = np.arange(64 * 64, dtype=np.float32).reshape(64, 64), np.zeros((64, 64), np.float32)
    launch("tiles::transpose<32>", (2, 2), (32, 32), x, y, np.int32(64))
    assert np.array_equal(y, x.T)


def test_dynamic_shared_memory_and_early_returns(launch):
    launch("tree_sum<double>", 3, 128, np.arange(384.0), total := np.zeros(1), shared_bytes=1024)
    assert total[0] == 383 * 384 / 2
    launch("padded_reverse", 1, 64, np.int32(3), np.float16([1, 2, 3]), y := np.ones(64, "f2"))
    assert y.tolist() == [3, 2, 1] + [0] * 61


def test_fences_and_compare_and_swap(launch):
    x, total = np.arange(512, dtype=np.float32), np.zeros(1, np.float32)
    launch("last_block_sum", 4, 128, x, np.zeros(4, np.float32), total)
    assert total[0] == x.sum()
    launch("largest", 4, 128, -np.abs(x - 200.5), result := np.float32([-np.inf]))
    assert result[0] == -0.5


def test_a_lock(launch):
    launch("locked_count", 5, 32, np.zeros(1, np.int32), count := np.zeros(1, np.int32))
    assert count[0] == 5


def test_spellings_of_shared_memory(launch):
    launch("spellings", 1, 64, y := np.zeros(64, np.float32), shared_bytes=256)
    assert y.tolist() == [t % 48 + t + 2 * (63 - t) for t in range(64)]


def test_neighbouring_bytes_and_one_same_value(launch):
    launch("neighbouring_bytes", 2, 8, words := np.zeros(4, "u4"), flag := np.zeros(1, "i4"))
    assert (words.view("u1").tolist(), flag[0]) == (list(range(16)), 1)


def test_shuffles_and_votes(launch):
    launch("warp_operations", 1, 64, out := np.zeros((64, 12), np.int32))
    assert out.tolist() == [
        [
            t // 8 * 8 + 1,
            t - 3 if t % 16 >= 3 else t,
            t + 3 if t % 16 < 13 else t,
            t ^ 5,
            0b11111,
            t >= 32,
            t < 32,
            0b1111,
            sum(range(t // 16 * 16, t // 16 * 16 + 16)),
            22,
            2,
            1 << 7 if t % 32 == 7 else 0,
        ]
        for t in range(64)
    ]


@pytest.mark.parametrize(("dtype", "stalls_at"), [("float16", 2048), ("bfloat16", 256)])
def test_half_atomics_round_at_each_step(launch, dtype, stalls_at):
    total = np.zeros(1, dtypes.by_name(dtype))
    launch(f"count_in_halves<{TYPES[dtype]}>", 3, 1024, total)
    assert total[0] == stalls_at


def test_vector_types(launch):
    launch("vectors", 1, 2, np.arange(8, dtype=np.float32), y := np.zeros(4, np.float16))
    assert y.tolist() == [2, 5, 14, 17]


def test_intrinsics(launch):
    launch("intrinsics", 1, 1, np.float32(4), y := np.zeros(15, np.float32))
    right = [0.5, np.exp(4), 0.25, 1, 17, 1, 2**31, 3144, 4, 2, 16, 0x5522 + 3, 9, 6.5, 1]
    assert y == pytest.approx(right, rel=1e-6)


def test_structs_and_null(launch):
    pairs = np.array([(1.5, 2), (0.5, 8)], [("first", "f4"), ("second", "i4")])
    launch("records", 1, 1, pairs[0], pairs, y := np.zeros(1, np.float32), None)
    assert y[0] == 7


def test_device_variables_last(launch):
    launch("remember", 1, 1, np.int32(9))
    launch("recall", 1, 1, value := np.zeros(1, np.int32))
    assert value[0] == 9
