"""The index ops on the four core backends: our kernels, and the real faults of torch and JAX."""

import dataclasses
import functools

import numpy as np
import pytest
from diffharness_adapters.cuda_backend import CudaAdapter, index
from diffharness_adapters.jax_backend import JaxAdapter
from diffharness_adapters.numpy_backend import NumpyAdapter
from diffharness_adapters.torchvision_backend import TorchvisionAdapter
from support import (
    KNOWN,
    Altered,
    backward,
    build,
    cases,
    forward,
    in_process,
    run,
    times,
    verdicts,
)

from diffharness import Call, registry
from diffharness.cuda import cubin
from diffharness.cuda.source import Source
from diffharness.engine.loop import Engine
from diffharness.spec.case import Case

# JAX's triu warns as its k - 1 wraps, and goes on.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar subtract")

ADAPTERS = {"torchvision": TorchvisionAdapter, "jax": JaxAdapter}
ENTRIES = {e.name: e for e in KNOWN if e.name.startswith(("torch-", "jax-"))}

#: For each entry's example: the check that fails, what it gives, and what is right.
FAULTS = {
    "torch-max-pool-empty-window": ("backward", [0, 1], [0, 0]),
    "torch-max-pool-writes-past-gradient": ("backward", None, [0]),
    "torch-max-pool-narrow-index": ("forward", None, [0, 0]),
    "torch-max-pool-half-sums": ("backward", [0, 0, 32, 0, 0], [0, 0, 33, 0, 0]),
    "torch-nearest-ignores-scale": ("backward", [1, 1, 1], [2, 1, 0]),
    "torch-nearest-backward-picks-other-cells": ("backward", [42, 40], [41, 41]),
    "torch-nearest-source-cell": (
        "forward",
        [i * 14 // 46 - (i == 23) for i in range(46)],
        [i * 14 // 46 for i in range(46)],
    ),
    "jax-max-pool-gradient-misses-nan": ("backward", [0, 0, 1], [0, 1, 0]),
    "jax-max-pool-gradient-into-padding": ("backward", [0], [1]),
    "jax-half-sums": ("backward", [0, 0, 32, 0, 0], [0, 0, 33, 0, 0]),
    "jax-resize-source-cell": ("forward", [1] * 21 + [2] * 20, [1] * 20 + [2] * 21),
    "jax-triu-narrow-k": ("forward", [0], [1]),
    "jax-triangle-wrapped-diagonal": ("forward", [1, 0], [1, 2]),
}


@functools.cache
def cuda():
    return CudaAdapter()


def records_of(entry, adapter, case=None):
    records = run(adapter, [case or entry.example], entry.backend, list(ENTRIES.values()))
    return {record.check: record for record in records}


def test_every_entry_has_its_right_value():
    assert set(ENTRIES) == set(FAULTS)


@pytest.mark.parametrize("name", FAULTS)
def test_a_real_fault_and_its_right_value(name):
    entry, (check, wrong, right) = ENTRIES[name], FAULTS[name]
    case, adapter = entry.example, ADAPTERS[entry.backend]()
    backend = in_process(adapter, entry.backend)
    conventions = backend.conventions(registry.op(case.call.op), "cpu")
    expectation = (forward if check == "forward" else backward)(case, **conventions)
    assert expectation.value.ravel().tolist() == right
    if wrong is not None:
        assert backend.run(case, "cpu").outcomes[check].results[0].ravel().tolist() == wrong
    assert records_of(entry, adapter)[check].known == name

    ours = in_process(NumpyAdapter())
    if case.call.op == "upsample_nearest":
        asks = {key: conventions[key] for key in ("coordinates", "rounding")}
        case = dataclasses.replace(case, call=dataclasses.replace(case.call, conventions=asks))
    assert ours.run(case, "cpu").outcomes[check].results[0].ravel().tolist() == right


@pytest.mark.parametrize("name", [name for name, fault in FAULTS.items() if fault[1]])
@pytest.mark.parametrize("fault", [lambda result: result + result.dtype.type(5), times(np.nan)])
def test_another_fault_inside_an_entry_is_not_excused(name, fault):
    entry = ENTRIES[name]
    altered = Altered(after=fault, adapter=ADAPTERS[entry.backend]())
    if entry.example.call.op == "max_pool2d":  # its indices hold no NaN
        altered.forward = altered.adapter.forward
    assert records_of(entry, altered)[FAULTS[name][0]].fails(strict=False)


@pytest.mark.parametrize("name", ["jax-triu-narrow-k", "jax-triangle-wrapped-diagonal"])
def test_an_overflow_error_is_excused_only_for_a_k_that_overflows(name):
    def overflow(call):
        raise OverflowError

    entry = ENTRIES[name]
    case = entry.example.changed(k=1)
    assert records_of(entry, Altered(overflow, adapter=JaxAdapter()), case)["forward"].known is None


def test_torch_does_not_write_into_the_heap_in_any_layout():
    entry = ENTRIES["torch-max-pool-writes-past-gradient"]
    x = np.ones((2, 1, 5, 3), np.float32).transpose(0, 3, 1, 2)
    case = entry.example.changed(x=x, grad_outputs=[x])
    assert records_of(entry, TorchvisionAdapter(), case)["backward"].known == entry.name


def test_jax_shares_a_program_between_spellings_of_one_size():
    x, adapter = np.ones((1, 1, 3, 11), np.float32), JaxAdapter()
    for scales, sizes in [((1, 1, 2, 2.0), None), (None, (1, 1, np.uint8(6), 22))]:
        call = Call("upsample_nearest", {"x": x}, {"scales": scales, "sizes": sizes})
        assert adapter.forward(call, "cpu")[0].shape == (1, 1, 6, 22)
    assert len(adapter._programs["cpu"]._passing) == 1


def on_cuda(adapter, some_cases, device="cuda-host"):
    engine, backend = Engine(), in_process(adapter)
    return [record for case in some_cases for record in engine.run(case, backend, device)]


def test_every_kernel_compiles_to_an_sm_90_cubin():
    built = cubin.build(Source(index.SOURCE, [], {}), index.KERNELS, "sm_90")
    assert built.code.startswith(b"\x7fELF")
    assert len(set(built.symbols.values())) == len(index.KERNELS)


@pytest.mark.parametrize("device", ["cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", index.SUPPORTS)
def test_more_work_than_threads(op, device, monkeypatch):
    monkeypatch.setattr(cuda(), "block", 3)
    monkeypatch.setattr(cuda(), "max_blocks", 2)
    chosen = cases(f"{op}-*16-tiny-*distinct*")
    assert verdicts(on_cuda(cuda(), chosen, device)) == {"pass"}


@pytest.mark.parametrize(
    ("name", "record"), [("Windows", index._WINDOWS), ("Resize", index._RESIZE)]
)
def test_a_record_has_the_layout_of_its_struct(name, record):
    struct = index.SOURCE.read_text().partition(f"struct {name} {{")[2].partition("};")[0]
    lines = [line.replace(",", " ").split() for line in struct.split(";")[:-1]]
    types = {"Index": "<i8", "double": "<f8"}
    assert [(field, types[kind]) for kind, *fields in lines for field in fields] == record.descr


@pytest.mark.parametrize("adapter", [NumpyAdapter, cuda])
def test_our_source_cells_are_exact(adapter):
    """1.1 is a little above eleven tenths, so output 11 reads cell 9, though 11 / 1.1 gives 10."""
    x = np.arange(12, dtype=np.int16)
    call = Call("upsample_nearest", {"x": x}, {"scales": (1.1,), "sizes": None})
    (y,) = adapter().forward(call, next(iter(adapter().supports())))
    assert y.tolist() == forward(Case("", call, "int16")).value.tolist()
    assert (y[11], 11 / 1.1) == (9, 10)


def test_an_element_that_no_kernel_writes_shows(monkeypatch):
    monkeypatch.setattr(cuda(), "_launch", lambda *arguments: None)
    chosen = [build(f"{op}-float32-tiny-distinct") for op in ("tril", "triu")]
    chosen += cases("argmax-int8-tiny-*distinct*", "max_pool2d-uint8-tiny-*distinct")
    assert verdicts(on_cuda(cuda(), chosen)) == {"mismatch"}
