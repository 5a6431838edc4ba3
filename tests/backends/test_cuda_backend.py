"""Our RoI kernels, and faults planted in them."""

import pytest
from diffharness_adapters.cuda_backend import CudaAdapter
from diffharness_adapters.cuda_backend.roi import _PROBLEM, KERNELS, SOURCE
from support import OPS, PLAIN, build, cases, in_process, saved, verdicts

from diffharness.cuda import cubin
from diffharness.cuda.source import Source
from diffharness.engine.loop import Engine

UNBATCHED = PLAIN.replace("batched", "unbatched")
ALIGN = [
    *(f"roi_{way}<float, float, Align, false>" for way in ("forward", "backward")),
    "clear<float>",
]


def run(adapter, some_cases, device="cuda-host"):
    engine, backend = Engine(), in_process(adapter)
    return [record for case in some_cases for record in engine.run(case, backend, device)]


def test_every_kernel_compiles_to_an_sm_90_cubin():
    built = cubin.build(Source(SOURCE, [], {}), KERNELS, "sm_90")
    assert built.code.startswith(b"\x7fELF")
    assert len(set(built.symbols.values())) == len(KERNELS)
    assert all(symbol.encode() in built.code for symbol in built.symbols.values())


@pytest.mark.parametrize("device", ["cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_more_work_than_threads(device):
    adapter = CudaAdapter()
    adapter.block, adapter.max_blocks = 7, 3
    chosen = cases(*(f"{op}-*-tiny-*batched-inside-normal" for op in OPS))
    assert verdicts(run(adapter, chosen, device)) == {"pass"}


@pytest.mark.parametrize(
    ("right", "wrong", "case", "symptoms"),
    [
        ("p.roi_columns == 5 ?", "true ?", UNBATCHED, ["out-of-bounds", None]),
        ("y[index] = T(value);", "if (value) y[index] = T(value);", "outside", ["nan", None]),
        ("values[index] = 0;", ";", PLAIN, [None, "nan"]),
        ("atomicAdd(grad_x + offset, share * weight)", "grad_x[offset] += share * weight", PLAIN, [None, "race"]),  # noqa: E501
        ("{side - 1, 1, {1}}", "{side - 1, 2, {1, 0}}", "bottom", ["out-of-bounds", None]),
    ],
)  # fmt: skip
def test_a_planted_fault_is_caught_and_its_twin_passes(right, wrong, case, symptoms, tmp_path):
    text = SOURCE.read_text()
    assert text.count(right) == 1
    (tmp_path / "planted.cu").write_text(text.replace(right, wrong))
    case = build(case if "-" in case else PLAIN.replace("inside", case), seed=1)
    records = run(CudaAdapter(tmp_path / "planted.cu", ALIGN), [case])
    assert [r.finding and r.finding.rpartition("/")[2] for r in records] == symptoms
    assert verdicts(run(CudaAdapter(), [case])) == {"pass"}


def test_the_problem_has_the_layout_of_the_struct():
    struct = SOURCE.read_text().partition("struct Problem {")[2].partition("};")[0]
    lines = (line.partition(";")[0].replace(",", " ").split()[1:] for line in struct.splitlines())
    assert tuple(name for line in lines for name in line) == _PROBLEM.names


def test_results_name_the_device_that_ran(shell):
    shell("run", "--backend", "cuda", "--case", PLAIN, CUDA_VISIBLE_DEVICES="")
    assert {(r["device"], r["verdict"]) for r in saved(shell.out)} == {("cuda-host", "pass")}


@pytest.mark.parametrize(
    "backend", ["poisoned", "poisoned_framework", pytest.param("wild", marks=pytest.mark.gpu)]
)
def test_a_device_fault_is_one_crash_and_gets_a_new_worker(shell, backend):
    both = ("--case", UNBATCHED, "--case", PLAIN)
    shell("run", "--backend", backend, *both, "--shrink=0", "-n1", status=1)
    assert [r["verdict"] for r in saved(shell.out)] == ["crash", "inconclusive", "pass", "pass"]
