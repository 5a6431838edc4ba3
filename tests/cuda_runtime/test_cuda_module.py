"""`Module`: its arguments, its builds and their cache, and the guard zones of a GPU."""

import contextlib
import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import PLAIN

from diffharness.cuda import CompileError, KernelFault, LaunchError, Module, signature
from diffharness.cuda.gpu import GpuDevice
from diffharness.cuda.source import Source

KERNELS = Path(__file__).parent / "kernels"
DEVICES = ["cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)]
N, X, TWO = np.int32(4), np.ones(4, np.float32), np.float32(2)
READ_ONLY = np.frombuffer(bytes(16), np.float32)


@pytest.fixture(scope="module")
def right():
    return Module(KERNELS / "right.cu")


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ((1, 4, N, X, X), "takes 4 arguments, and 3 were given"),
        ((1, 4, 4, X, X, TWO), "argument 0 .* a NumPy scalar of int32, not a Python int"),
        ((1, 4, np.int64(4), X, X, TWO), "int32, not a scalar of int64"),
        ((1, 4, np.uint32(4), X, X, TWO), "int32, not a scalar of uint32"),
        ((1, 4, N, X.astype("f8"), X, TWO), "argument 1 .* float32, not an array of float64"),
        ((1, 4, N, X.astype(">f4"), X, TWO), "argument 1"),
        ((1, 4, N, TWO, X, TWO), "an array of float32, not a scalar"),
        ((1, 4, N, X, X, X), "argument 3 .* not an array"),
        ((1, 4, N, np.ones(8, "f4")[::2], X, TWO), "C-contiguous"),
        ((1, 4, N, X, READ_ONLY, TWO), "read-only"),
        ((1, 4, N, X, X[1:], TWO), "overlaps argument 1"),
        ((0, 4, N, X, X, TWO), r"refuses the grid \(0, 1, 1\)"),
        (((1, 65536), 4, N, X, X, TWO), "refuses the grid"),
        ((1, 1025, N, X, X, TWO), "refuses the block"),
        ((1, (1, 1, 65), N, X, X, TWO), "refuses the block"),
        ((1, (32, 33), N, X, X, TWO), "at most 1,024 threads"),
        ((1.0, 4, N, X, X, TWO), "one to three integers"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused_before_it_runs(right, launch, message):
    with pytest.raises(LaunchError, match=message):
        right.launch("scale<float>", *launch)
    assert (X == 1).all()


@pytest.mark.parametrize("name", ["scale", "absent", "scale<float>; int x"])
def test_a_wrong_kernel_name(right, name):
    with pytest.raises(CompileError, match=r"no such kernel|not the name of a kernel"):
        right.launch(name, 1, 1)


def test_each_module_has_its_own_device_variables():
    first, second = Module(KERNELS / "right.cu"), Module(KERNELS / "right.cu")
    first.launch("remember", 1, 1, np.int32(9))
    values = np.zeros((2, 1), np.int32)
    for module, value in zip((first, second), values, strict=True):
        module.launch("recall", 1, 1, value)
    assert values.tolist() == [[9], [5]]


class HostMemory:
    """Stands in for the GPU's driver: a "launch" calls `kernel` with the addresses."""

    arch = "sm_90"

    def __init__(self, kernel=None):
        self.kernel = kernel

    def load(self, code, symbols):
        return dict.fromkeys(symbols, code)

    @contextlib.contextmanager
    def copy_of(self, data):
        copy = data.copy()
        yield copy.ctypes.data

    def read(self, address, into):
        ctypes.memmove(into.ctypes.data, address, into.nbytes)

    def run(self, code, launch, arguments):
        self.kernel(*map(int, arguments))


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "mes noyaux é"
    (folder / "include").mkdir(parents=True)
    (folder / "include" / "value.h").write_text("#define VALUE 1\n")
    kernel = (
        "__global__ void k(int* y) { *y = VALUE * GAIN + std::numeric_limits<unsigned>::min(); }"
    )
    (folder / "k.cu").write_text(f'#include <limits>\n#include "value.h"\n{kernel}\n')
    return folder


def test_a_changed_header_or_define_is_rebuilt(project):
    def build(gain):
        options = {"include_dirs": [project / "include"], "defines": {"GAIN": gain}}
        Module(project / "k.cu", **options).launch("k", 1, 1, y := np.zeros(1, np.int32))
        device = GpuDevice(Source(project / "k.cu", *options.values()), HostMemory())
        device.build(["k"])
        return y[0], device._kernels["k"]

    builds = [build(10), build(20)]
    (project / "include" / "value.h").write_text("#define VALUE 3\n")
    builds.append(build(20))
    assert [value for value, _ in builds] == [10, 20, 60]
    assert len({code for _, code in builds}) == 3


def test_standard_headers_work_for_both_devices(tmp_path):
    headers = "assert.h cfloat climits cmath cstddef cstdint cstdio cstdlib string.h array tuple"
    headers += " algorithm limits type_traits utility cuda.h cuda_runtime.h"
    (tmp_path / "k.cu").write_text(
        "".join(f"#include <{header}>\n" for header in headers.split())
        + "static_assert(FLT_MAX == std::numeric_limits<float>::max() && DBL_EPSILON == 0x1p-52);\n"
        + "__global__ void k(double* y) { *y = fmaxf(-INFINITY, std::floor(M_PI)) + INT8_MAX; }"
    )
    Module(tmp_path / "k.cu").launch("k", 1, 1, y := np.zeros(1))
    assert y[0] == 130
    assert GpuDevice(Source(tmp_path / "k.cu", [], {}), HostMemory()).build(["k"])["k"][0].size == 8


@pytest.mark.parametrize(
    "variable", ["__device__ int n;", "__device__ int n = 1;", "const int n = 1;"]
)
def test_on_a_gpu_kernels_built_apart_cannot_share_a_variable(variable, tmp_path):
    kernels = '__global__ void a(int* y) { *y = n; printf("a"); }\n__global__ void b() {}'
    (tmp_path / "k.cu").write_text(f"#include <cstdint>\n#include <utility>\n{variable}\n{kernels}")
    device = GpuDevice(Source(tmp_path / "k.cu", [], {}), HostMemory())
    device.build(["a"])
    if "__device__" in variable:
        with pytest.raises(CompileError, match="built together"):
            device.build(["b"])
    else:
        assert device.build(["b"]) == {"b": []}


def test_a_compile_error_names_its_line(project):
    with pytest.raises(CompileError, match=r"k\.cu:3.*GAIN"):
        Module(project / "k.cu", include_dirs=[project / "include"], kernels=["k"])
    device = GpuDevice(Source(project / "k.cu", [project / "include"], {}), HostMemory())
    with pytest.raises(CompileError, match=r"k\.cu\(3\).*GAIN"):
        device.build(["k"])


def test_parallel_processes_build_once(tmp_path, monkeypatch):
    compiler = tmp_path / "g++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/log\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("DIFFHARNESS_CACHE", str(tmp_path / "cache"))
    code = (
        "import diffharness, numpy, sys; y = numpy.zeros(1, 'i4')\n"
        "diffharness.cuda.Module(sys.argv[1]).launch('recall', 1, 1, y); sys.exit(int(y[0]))"
    )
    command = [sys.executable, "-c", code, KERNELS / "right.cu"]
    assert [each.wait() for each in [subprocess.Popen(command) for _ in range(3)]] == [5] * 3
    log = (tmp_path / "log").read_text()
    assert (log.count("runtime.cpp"), log.count(" -c ")) == (1, 1)


def test_no_compiler_and_no_driver_have_their_remedies(shell):
    run = ("run", "--backend", "cuda", "--case", PLAIN)
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    assert "apt-get install g++" in shell(*run, CXX="absent", **no_gpu, status=2)
    assert "use the device cuda-host" in shell(*run, "--device", "cuda", **no_gpu, status=2)


@pytest.mark.parametrize(("argument", "element"), [(2, 3), (2, 4), (2, -1), (1, 0)])
def test_guard_zones(argument, element):
    def kernel(*arguments):
        ctypes.c_float.from_address(arguments[argument] + 4 * element).value = 7

    device = GpuDevice(Source(KERNELS / "right.cu", [], {}), HostMemory(kernel))
    wanted, y = device.build(["scale<float>"])["scale<float>"], np.zeros(4, np.float32)
    launch = signature.check("scale<float>", wanted, 1, 4, 0, [N, X, y, TWO])
    if element == 3:
        device.launch(launch)
        assert y.tolist() == [0, 0, 0, 7]
    else:
        with pytest.raises(KernelFault) as caught:
            device.launch(launch)
        assert (caught.value.argument, caught.value.offset) == (argument, 4 * element)


@pytest.mark.parametrize("device", DEVICES)
def test_a_write_past_the_end_is_reported(device):
    with pytest.raises(KernelFault, match="argument 2, at byte offset 16 of 16"):
        Module(KERNELS / "right.cu", device).launch(
            "scale<float>", 1, 5, np.int32(5), np.ones(5, "f4"), X.copy(), TWO
        )
