"""Torch extensions under `emulate`: their host code, their launches, and what is refused."""

import sys
import weakref

import probes
import pytest
import torch
from probes import LINES
from torch.utils.cpp_extension import load_inline

from diffharness.cuda import (
    CompileError,
    KernelFault,
    LaunchError,
    NotEmulated,
    Unavailable,
    emulate,
    host_build,
)

NAN = float("nan")


def run(what, n, x=(1.0, 2, 3, 4), **options):
    with emulate(**options):
        return probes.extension().run(what, torch.as_tensor(x), n)


@pytest.mark.parametrize(
    ("what", "n", "right"),
    [
        ("scale", 4, [2, 4, 6, 8]),
        ("scale", 3, [2, 4, 6, NAN]),
        ("null", 4, [2, 4, 6, 8]),
        ("before", 0, [5, NAN, NAN, NAN]),
        ("malloc", 4, [2, 4, 6, NAN]),
        ("table", 3, [NAN, NAN, NAN, 4]),
        ("gemm", 2, [10, 22, 22, 50]),
        ("branch", 0, [2, 3, 4, 5]),
    ],
)
def test_host_code_runs_and_an_unwritten_element_is_nan(what, n, right):
    assert run(what, n).tolist() == pytest.approx(right, nan_ok=True)


def test_a_pointer_inside_an_argument():
    x = torch.arange(6.0).reshape(2, 3)
    assert run("accessor", 0, x.T).item() == 15
    with pytest.raises(KernelFault, match=r"argument 0, at byte offset 24 of 24") as caught:
        run("accessor", 1, x)
    assert f"{caught.value.file}:{caught.value.line}".endswith(LINES["add_up"])
    assert (caught.value.kernel, caught.value.block) == ("add_up", (1, 0, 0))


@pytest.mark.parametrize(
    ("what", "n", "error", "words", "line"),
    [
        ("scale", 5, KernelFault, "argument 0, at byte offset 16 of 16", "scale"),
        ("far", 10**6, KernelFault, "argument 3 points to no tensor", "scale"),
        ("host", 0, KernelFault, "argument 0 points to no tensor", "scale"),
        ("freed", 0, KernelFault, "reads memory that was freed", "scale"),
        ("table", 4, KernelFault, "a tensor, at byte offset 16 of 16", "through"),
        ("malloc", 5, KernelFault, "reads 20 bytes, which ends out of bounds", "copy"),
        ("free", 0, KernelFault, "not from cudaMalloc", "free"),
        ("peek", 0, KernelFault, "race fault in peek", "peek"),
        ("scale", 0, LaunchError, r"refuses the grid \(0, 1, 1\)", "launch"),
        ("tensor cores", 0, NotEmulated, "nvcuda::wmma::fragment", "tensor_cores"),
        ("graph", 0, NotEmulated, "cudaGraphLaunch", "graph"),
    ],
)
def test_a_message_names_the_line_in_the_python_file(what, n, error, words, line):
    with pytest.raises(error, match=words) as caught:
        run(what, n)
    assert LINES[line] in str(caught.value)


def test_no_storage_is_kept_after_its_launch():
    storage = weakref.ref((x := torch.ones(4)).untyped_storage())
    run("scale", 4, x)
    del x
    assert storage() is None


def test_a_product_that_reads_past_its_matrix():
    with pytest.raises(KernelFault, match="reads 24 bytes"):
        run("gemm", 3)


def test_more_shared_memory_must_be_asked_for():
    run("shared", 16384, x := torch.ones(1))
    assert x.item() == -1
    with pytest.raises(LaunchError, match="allows more than 65,536"):
        run("shared", 16385)
    with pytest.raises(LaunchError, match="allows more than 49,152"):
        run("unasked", 16384)


def test_a_harmless_race_is_let_pass_on_its_own_line_alone():
    assert run("peek", 0, harmless_races=[LINES["peek"]])[1:3].tolist() == [0, 1]
    with pytest.raises(KernelFault, match="race"):
        run("peek", 0, harmless_races=[LINES["scale"]])


def test_an_op_has_its_cuda_kernel_within_the_context_alone():
    probes.extension()
    x = torch.ones(2)
    with emulate() as emulation:
        assert torch.ops.probes.twice(x).tolist() == torch.ops.probes.again(x).tolist() == [2, 2]
        assert emulation.launches == 2
        with pytest.raises(KernelFault, match="out of bounds"):
            torch.ops.probes.twice(x[:1].clone().expand(2))
    assert torch.ops.probes.twice(x).tolist() == [-1, -1]


def test_an_unchanged_extension_is_not_built_again(monkeypatch):
    built = probes.extension()
    monkeypatch.setattr(host_build, "compile_to", lambda *_: pytest.fail("it is built again"))
    with emulate():
        assert probes.load() is built


def test_a_list_of_sources_is_a_module_within_the_context():
    with emulate() as emulation:
        emulation.build("package.rms_norm", [probes.planted.EXAMPLES / "rms_norm.cu"])
        y = sys.modules["package.rms_norm"].rms_norm(torch.full((1, 2), 3.0), torch.ones(2), 0)
        assert y.tolist() == [pytest.approx([1, 1])]
        with pytest.raises(CompileError, match=r"no source file .*absent\.cu"):
            emulation.build("absent", ["absent.cu"])
    assert "package.rms_norm" not in sys.modules


def test_a_source_that_does_not_build():
    source = """
    __global__ void kernel(float* y) {
      *y = misspelt_name;
    }"""
    line = sys._getframe().f_lineno - 2
    with emulate(), pytest.raises(CompileError) as caught:
        load_inline("broken", "", source)
    _, error, text = str(caught.value).splitlines()
    assert error.startswith(f"{__file__}:{line}:")
    assert "*y = misspelt_name;" in text


def test_a_missing_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setattr(host_build, "compiler", host_build.compiler.__wrapped__)
    place = f"{__file__}:{sys._getframe().f_lineno + 2}"
    with emulate(), pytest.raises(Unavailable, match=rf"{place}: .*apt-get install g\+\+"):
        load_inline("unbuilt", "", "__global__ void kernel() {}")
