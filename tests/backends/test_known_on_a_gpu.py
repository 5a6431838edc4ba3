"""The index ops' known divergences on the device `cuda`: by stand-ins, and on a GPU."""

import itertools
import math

import numpy as np
import pytest
from diffharness_adapters.jax_backend import JaxAdapter
from diffharness_adapters.torchvision_backend import TorchvisionAdapter
from support import cases, in_process

from diffharness.engine.loop import Engine
from diffharness.store import known_file


def as_cuda(kind):
    class Adapter(kind):
        def supports(self):
            return {"cuda": super().supports()["cpu"]}

        def forward(self, call, device):
            return super().forward(call, "cpu")

        def backward(self, call, grad_outputs, device):
            return super().backward(call, grad_outputs, "cpu")

    return Adapter


class FloorsAndCeilings(as_cuda(TorchvisionAdapter)):
    """Resizes a vector by the two formulas of torch's UpSample.cuh."""

    def forward(self, call, device):
        x, size = call.inputs["x"], call.arguments["sizes"][2]
        step = np.float32(x.shape[2]) / np.float32(size)
        return [
            x[..., [min(math.floor(np.float32(i) * step), x.shape[2] - 1) for i in range(size)]]
        ]

    def backward(self, call, grad_outputs, device):
        (grad,), side = grad_outputs, call.inputs["x"].shape[2]
        step = np.float32(grad.shape[2]) / np.float32(side)
        edges = [math.ceil(np.float32(i) * step) for i in range(side + 1)]
        sums = [grad[..., a:b].sum(axis=-1) for a, b in itertools.pairwise(edges)]
        return [np.stack(sums, axis=-1)]


def findings(adapter, name, some_cases):
    engine, backend = Engine(known_file.load()), in_process(adapter, name)
    records = (record for case in some_cases for record in engine.run(case, backend, "cuda"))
    return [record for record in records if record.finding]


def resizes():
    (example,) = (e.example for e in known_file.load() if e.name == "torch-nearest-source-cell")
    for side, size in itertools.product((2, 6, 14, 26), range(1, 100)):
        x, grad = (np.arange(1.0, n + 1, dtype=np.float32)[None, None] for n in (side, size))
        yield example.changed(x=x, sizes=(1, 1, size), grad_outputs=[grad])


@pytest.mark.parametrize(
    "kind", [FloorsAndCeilings, pytest.param(TorchvisionAdapter, marks=pytest.mark.gpu)]
)
def test_torchs_two_passes_round_to_other_cells(kind):
    found = findings(kind(), "torchvision", resizes())
    assert {record.known for record in found} == {
        "torch-nearest-source-cell",
        "torch-nearest-backward-picks-other-cells",
    }


@pytest.mark.parametrize(
    "kind",
    [as_cuda(JaxAdapter), pytest.param(JaxAdapter, marks=pytest.mark.gpu)],
    ids=["cpu", "gpu"],
)
def test_jaxs_pool_has_the_same_gradient(kind):
    chosen = cases("max_pool2d-float32-tiny-*-nan", "max_pool2d-bfloat16-tiny-*-distinct")
    examples = [entry.example for entry in known_file.load() if "jax-max-pool" in entry.name]
    assert {record.known for record in findings(kind(), "jax", [*examples, *chosen])} == {
        "jax-max-pool-gradient-misses-nan",
        "jax-max-pool-gradient-into-padding",
        "jax-half-sums",
    }
