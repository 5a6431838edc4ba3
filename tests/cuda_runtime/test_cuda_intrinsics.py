"""Each intrinsic of cuda-host has CUDA's overloads, result types and values."""

import functools
import itertools
import re
import subprocess

import numpy as np
import pytest
from intrinsic_table import RIGHT, ROWS
from ml_dtypes import bfloat16, finfo

from diffharness.cuda import Module, cubin, host_build
from diffharness.cuda.source import INCLUDE, Source, cached

CASES, BLOCK, SLOT = 512, 128, 16

DTYPES = {
    **{"bool": "?", "char": "i1", "schar": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "float": "f4", "double": "f8", "half": "f2", "bfloat": bfloat16},
    **dict.fromkeys(("long", "llong", "longlong"), "i8"),
    **dict.fromkeys(("ulong", "ullong", "ulonglong"), "u8"),
}

PREAMBLE = f"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>
using schar = signed char;
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using ulong = unsigned long;
using llong = long long;
using ullong = unsigned long long;
using bfloat = __nv_bfloat16;
using bfloat2 = __nv_bfloat162;

__device__ unsigned pair() {{ return 3u << (threadIdx.x & 30); }}

__device__ float add_in_shared_memory(float a, float b) {{
  __shared__ float sums[{BLOCK}];
  sums[threadIdx.x] = a;
  atomicAdd(sums + threadIdx.x, b);
  return sums[threadIdx.x];
}}
"""


def kernel():
    """A case has four slots: its result, and a, b and c. The grid's y is the row."""
    lines = []
    for number, row in enumerate(ROWS):
        names = zip(row.arguments, "abc", itertools.count(1))
        arguments = "".join(f"auto& {x} = *({kind}*)(own + {at}); " for kind, x, at in names)
        check = f'static_assert(std::is_same_v<decltype({row.call}), {row.result}>, "{row}");'
        store = "" if row.result == "void" else f"*({row.result}*)own = "
        lines.append(f"case {number}: {{ {arguments}{check} {store}{row.call}; break; }}")
    case = f"blockIdx.y * {CASES} + blockIdx.x * {BLOCK} + threadIdx.x"
    head = f"__global__ void evaluate(uchar* bytes) {{ uint4* own = (uint4*)bytes + 4 * ({case});"
    return "\n".join([PREAMBLE, head, "switch (blockIdx.y) {", *lines, "}}"])


def view(slots, kind):
    """Slots as values of a type, with an axis for a vector's members."""
    dtype, members = np.dtype(DTYPES[kind.rstrip("24")]), int(kind[-1]) if kind[-1] in "24" else 1
    return slots[..., : members * dtype.itemsize].view(dtype)


def is_float(dtype):
    return dtype.kind not in "biu"


@functools.cache
def edges(dtype):
    if not is_float(dtype):
        top = 1 << 8 * dtype.itemsize - 1
        some = [0, 1, 2, 7, 31, 32, 200, -1, -3, top, top - 1, 1 << 23, 2**24 + 1, 2**32 + 5]
        return np.array([x % 2**64 for x in [*some, 0x89ABCDEFFEDC80C8]], "u8").astype(dtype)
    info = finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1 + info.eps, 2.5, info.max, np.inf]
    signed = [sign * float(size) for size in sizes for sign in (1, -1)]
    return np.array([*signed, 1.5, 2.0**31, 2.0**63, np.nan]).astype(dtype)


def inputs(row, slots, rng):
    """Its cases in RIGHT, then combinations of edges, then random values."""
    arguments = [view(slots[:, at], kind) for at, kind in enumerate(row.arguments, 1)]
    choices = [edges(values.dtype) for values in arguments]
    picks = np.indices([len(each) for each in choices]).reshape(len(choices), -1)
    picks = rng.permutation(picks, axis=1)[:, : CASES - 24]
    for values, choice, pick in zip(arguments, choices, picks, strict=True):
        if is_float(values.dtype):
            values[:] = rng.normal(size=values.shape) * rng.choice([0.1, 1, 10], values.shape)
        else:
            values[:] = rng.integers(2**64, size=values.shape, dtype="u8").astype(values.dtype)
        values[-len(pick) :] = choice[(pick[:, None] + np.arange(values.shape[1])) % len(choice)]
    for case, (_, given, _) in enumerate(each for each in RIGHT if each[0] == str(row)):
        for values, value in zip(arguments, given, strict=True):
            values[case] = value


@pytest.fixture(scope="module")
def path():
    """In the cache, so that all workers share one build."""
    return cached([kernel()], lambda folder: (folder / "k.cu").write_text(kernel())) / "k.cu"


@pytest.fixture(scope="module")
def given():
    slots, rng = np.zeros((len(ROWS), CASES, 4, SLOT), np.uint8), np.random.default_rng(0)
    with np.errstate(over="ignore"):
        for row, own in zip(ROWS, slots, strict=True):
            inputs(row, own, rng)
    return slots


@pytest.fixture(scope="module")
def results(path, given):
    @functools.cache
    def on(device):
        slots = given.copy()
        Module(path, device).launch("evaluate", (CASES // BLOCK, len(ROWS)), BLOCK, slots)
        return slots

    return on


def steps(a, b):
    """How many floats apart they are. The two zeros are one apart."""
    sign = np.uint64(1 << 8 * a.itemsize - 1)
    a, b = (x.view(f"u{x.itemsize}").astype("u8") for x in (a, b))
    a, b = (np.where(x & sign, sign - np.uint64(1) - (x ^ sign), sign + x) for x in (a, b))
    return np.maximum(a, b) - np.minimum(a, b)


def agree(row, arguments, host, gpu):
    if not is_float(host.dtype):
        return (host == gpu).all(axis=1)
    wide = [x.astype("f8") for x in arguments]
    ulps, absolute = (x(*wide) if callable(x) else x for x in (row.ulps, row.absolute))
    ours, theirs = host.astype("f8"), gpu.astype("f8")
    # An absolute error is from the true value, which is within half a step of cuda-host's.
    rounding = np.spacing(abs(host)).astype("f8") / 2
    near = steps(host, gpu) <= np.nan_to_num(ulps, posinf=0)
    near |= (absolute > 0) & (abs(ours - theirs) <= absolute + rounding)
    has_nan = np.isnan(ours) | np.isnan(theirs)
    return np.where(has_nan, np.isnan(ours) & np.isnan(theirs), near).all(axis=1)


def show(values):
    return " ".join(map(repr, values.tolist()))


def disagreements(given, host, gpu):
    """For each row that differs, a line for each such case."""
    found = {}
    for row, before, ours, theirs in zip(ROWS, given, host, gpu, strict=True):
        arguments = [view(before[:, at], kind) for at, kind in enumerate(row.arguments, 1)]
        for at, kind in enumerate([row.result, *row.arguments]):
            if kind == "void" or np.array_equal(ours[:, at], theirs[:, at]):
                continue
            one, other = view(ours[:, at], kind), view(theirs[:, at], kind)
            with np.errstate(all="ignore"):
                wrong = ~agree(row, arguments, one, other) & np.ravel(row.where(*arguments))
            for case in np.flatnonzero(wrong):
                found.setdefault(str(row), []).append(
                    f"({', '.join(show(x[case]) for x in arguments)}): {['result', *'abc'][at]} "
                    f"is {show(one[case])} on cuda-host, {show(other[case])} on cuda"
                )
    return found


def test_the_table_has_every_intrinsic():
    names = ("intrinsics.h", "special.h", "packed.h", "atomics.h", "warp.h")
    text = "".join((INCLUDE / "diffharness" / name).read_text() for name in names)
    text = re.sub(r"(?s)namespace diffharness \{.*?\}  // namespace", "", text)
    command = [host_build.compiler()[0], "-E", "-P", "-xc++", "-"]
    text = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    defined = set(re.findall(r"(?:inline [\w ]+|Quadword<T>) (\w+)\(", text))
    assert defined - {row.call.partition("(")[0] for row in ROWS} == {"__trap", "clock64"}


def test_nvidias_compiler_gives_each_the_result_type_in_the_table(path):
    """The kernel asserts the types, as it does when it is built for cuda-host."""
    assert cubin.build(Source(path, [], {}), ["evaluate"], "sm_90").code.startswith(b"\x7fELF")


@pytest.mark.parametrize("device", ["cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_values_that_are_easy_to_get_wrong(results, device):
    numbers, wrong = {str(row): number for number, row in enumerate(ROWS)}, []
    for name in dict.fromkeys(name for name, _, _ in RIGHT):
        row = ROWS[numbers[name]]
        values = view(results(device)[numbers[name], :, int(name.startswith("atomic"))], row.result)
        for case, (_, arguments, right) in enumerate(each for each in RIGHT if each[0] == name):
            value, right = values[case], np.full(values[case].shape, right, values.dtype)
            # A GPU has its documented error, except at zeros, infinities and NaN.
            may_round = device == "cuda" and row.ulps and right.all() and np.isfinite(right).all()
            if show(value) != show(right) and not (may_round and steps(value, right) <= row.ulps):
                wrong.append(f"{name} at {arguments} is {show(value)}, not {show(right)}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        *(("__dp4a(a, b, c) of int, int, int", 0), ("__fadd_rn(a, b) of float, float", 0)),
        *(("hexp(a) of bfloat", 0), ("htanh(a) of bfloat", 1), ("normcdf(a) of double", 5)),
    ],
)
def test_the_comparison_allows_the_documented_error_and_no_more(given, results, name, allowed):
    number, host = [str(row) for row in ROWS].index(name), results("cuda-host")
    other = host.copy()
    other[number, 20, 0].view("u2")[0] += allowed
    assert disagreements(given, host, other) == {}
    other[number, 20, 0].view("u2")[0] += 1
    assert {row: len(lines) for row, lines in disagreements(given, host, other).items()} == {
        name: 1
    }


@pytest.mark.gpu
def test_a_gpu_and_cuda_host_agree_on_all(given, results):
    found = disagreements(given, results("cuda-host"), results("cuda"))

    def report(most):
        parts = ([f"{name}: {len(lines)} differ", *lines[:most]] for name, lines in found.items())
        return "\n".join(map("\n  ".join, parts))

    if found:
        pytest.fail(f"{report(None)}\n\nThe first two of each:\n{report(2)}", pytrace=False)
