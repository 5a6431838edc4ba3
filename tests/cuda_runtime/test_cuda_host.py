"""cuda-host catches each fault, says where, and refuses what it cannot emulate."""

import functools
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from diffharness.cuda import CompileError, KernelFault, LaunchError, Module, NotEmulated

KERNELS = Path(__file__).parent / "kernels"
LINES = {
    found[1]: number
    for number, line in enumerate((KERNELS / "faults.cu").read_text().splitlines(), 1)
    if (found := re.search(r"// <- (\w+)$", line))
}

# The kind of each fault, and words of its message.
FAULTS = {
    "write_past_end": ("out-of-bounds", "argument 2, at byte offset 512 of 512 (element 128 of"),
    "read_times_zero": ("out-of-bounds", "argument 1, at byte offset -4"),
    "read_far_away": ("out-of-bounds", "argument 1, at byte offset 8000000000"),
    "read_as_half": ("out-of-bounds", "reads 2 bytes"),
    "struct_argument": ("out-of-bounds", "reads 8 bytes"),
    "struct_result": ("out-of-bounds", "writes 8 bytes"),
    "half_add": ("race", "argument 2, at byte offset 0"),
    "copy_past_end": ("out-of-bounds", "516 bytes"),
    "write_to_const": ("out-of-bounds", "pointer to const"),
    "overrun_shared": ("out-of-bounds", "the shared array first, at byte offset 256"),
    "index_shared": ("out-of-bounds", "the shared array tile, at byte offset 256"),
    "overrun_dynamic": ("out-of-bounds", "dynamic shared memory, at byte offset 256"),
    "overrun_local": ("out-of-bounds", "index 4"),
    "overrun_variable": ("out-of-bounds", "the variable weights, at byte offset 16"),
    "volatile_add": ("race", "argument 2"),
    "barrier_under_a_guard": ("barrier", "in block (1, 0, 0), thread (36, 0, 0)"),
    "plain_add": ("race", "the other thread: block (0, 0, 0), thread (0, 0, 0)"),
    "plain_add_across_blocks": ("race", "in block (1, 0, 0)"),
    "clear_while_adding": ("race", "atomically updates"),
    "different_values": ("race", "writes memory that another thread writes"),
    "no_barrier_before_read": ("race", "the shared array tile"),
    "no_barrier_before_reuse": ("race", "writes memory that another thread reads"),
    "lockstep_warp": ("race", "the shared array tile"),
    "warp_barrier_for_a_block": ("race", "the shared array tile"),
    "no_fence": ("race", "argument 2"),
    "skipped_barrier": ("barrier", "thread (16, 0, 0)"),
    "two_barriers": ("barrier", "not all live threads"),
    "half_a_warp": ("barrier", "__shfl_sync"),
    "misaligned_load": ("misaligned", "no multiple of 16"),
    "misaligned_store": ("misaligned", "argument 2, at byte offset 4"),
    "never_written": ("uninitialised", "the shared array tile, at byte offset 252"),
    "written_by_another_block": ("uninitialised", "in block (1, 0, 0)"),
    "assertion": ("trap", "i < n - kWrong"),
    "deep_recursion": ("trap", "stack overflow"),
    "maximum_read_too_soon": ("race", "atomically updates memory that another thread reads"),
    "missing_lane": ("uninitialised", "__shfl_down_sync with a lane that takes no part"),
}


@functools.cache
def faults():
    names = [f"{name}<{wrong}>" for name in FAULTS for wrong in ("true", "false")]
    return Module(KERNELS / "faults.cu", "cuda-host", kernels=names)


def launch(kernel, y):
    x = np.arange(1, 129, dtype=np.float32)
    faults().launch(kernel, 2, 64, np.int32(128), x, y, shared_bytes=256)


def test_every_planted_fault_is_listed():
    assert set(LINES) == set(FAULTS)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_and_its_twin_passes(name):
    y = np.zeros(128, np.float32)
    with pytest.raises(KernelFault) as caught:
        launch(f"{name}<true>", y)
    fault, (kind, words) = caught.value, FAULTS[name]
    assert (fault.kind, fault.kernel, fault.line) == (kind, f"{name}<true>", LINES[name])
    assert words in str(fault)
    assert f"faults.cu:{LINES[name]}" in str(fault)
    assert not y.any()
    launch(f"{name}<false>", y)


def test_a_fault_has_its_place_as_fields():
    with pytest.raises(KernelFault) as caught:
        launch("write_past_end<true>", np.zeros(128, np.float32))
    fault = caught.value
    assert (fault.block, fault.thread) == ((1, 0, 0), (63, 0, 0))
    assert (Path(fault.file).name, fault.argument, fault.offset) == ("faults.cu", 2, 512)


REFUSED = {
    "assembly": r"inline PTX.*refused\.cu:4",
    "parent": r"a launch from within a kernel.*refused\.cu:14",
    "allocation": "malloc",
    "spin": "spinning",
    "spin_with_fences": "spinning",
    "narrow_cast": "a cast",
    "tensor_cores": r"wmma::fragment.*refused\.cu:40",
    "texture": r"tex2D.*refused\.cu:43",
    "drawn": r"curand_uniform.*refused\.cu:46",
    "block_load": r"cub::BlockLoad.*refused\.cu:50",
    "division": "division by zero",
}


def refused(kernel, y):
    names = [*REFUSED, "child", "too_much_shared", "small_float"]
    Module(KERNELS / "refused.cu", kernels=names).launch(kernel, 1, 1, np.int32(32), y)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_emulated_is_refused_by_name(name):
    with pytest.raises(NotEmulated, match=REFUSED[name]):
        refused(name, np.zeros(1, np.int32))


def test_the_other_kernels_of_that_file_run():
    refused("child", y := np.zeros(1, np.int32))
    assert y[0] == 17 + 32
    refused("small_float", y)
    assert y[0] == 448


def test_too_much_static_shared_memory():
    with pytest.raises(LaunchError, match="49152 bytes of shared memory"):
        refused("too_much_shared", np.zeros(1, np.int32))


def test_dynamic_shared_memory_goes_up_to_the_limit_of_an_h100():
    arguments = "overrun_dynamic<true>", 2, 64, np.int32(128), *np.ones((2, 128), np.float32)
    faults().launch(*arguments, shared_bytes=227 * 1024)
    with pytest.raises(LaunchError, match="from 0 to 232,448"):
        faults().launch(*arguments, shared_bytes=227 * 1024 + 1)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("__global__ void k() { __syncthread(); }", CompileError),
        ("#include <thrust/pair.h>\n__device__ thrust::pair<int, int> k;", NotEmulated),
    ],
)
def test_a_misspelt_name_is_the_files_fault_and_a_missing_one_is_not(text, error, tmp_path):
    (tmp_path / "k.cu").write_text(text)
    with pytest.raises(error, match=rf"k\.cu:{len(text.splitlines())}"):
        Module(tmp_path / "k.cu").launch("k", 1, 1)


def test_ctrl_c_ends_a_kernel_that_does_not(tmp_path):
    loop = 'printf("go\\n"); fflush(stdout); for (unsigned i = 3; i >= 0; --i) y[i % 4] += 1;'
    (tmp_path / "k.cu").write_text(f"__global__ void k(int* y) {{ {loop} }}")
    code = "import diffharness, numpy\n"
    code += "diffharness.cuda.Module('k.cu').launch('k', 1, 1, numpy.zeros(4, 'i4'))"
    with subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "go\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
