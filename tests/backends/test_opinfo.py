"""OpInfo as a source of ops. Importing it changes torch's flags, so one process does that."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from diffharness_adapters.opinfo import call_text, entries

from diffharness.errors import InvalidInput

SCRIPT = """
import json
from diffharness_adapters.torchvision_backend import TorchvisionAdapter
from support import Altered, build, ids, run, times
from diffharness import registry
from diffharness.spec.matrix import NoCase
from diffharness.store import vectors
from diffharness import codec

def verdicts(adapter, cases):
    return {(record.check, record.verdict) for record in run(adapter, cases)}

with registry.with_sources([registry.source_of("opinfo")]):
    assert len(registry.ops()) > 650 and "torch_empty" not in registry.ops()
    assert not any("op" in vars(op) or "_count" in vars(op) for op in registry.ops().values())
    assert len(ids("torch_add-float32-*")) == 4 < len(ids("torch_add-float32-*", tier="nightly"))

    names = ["cat", "split", "double", "polar", "__getitem__", "nn_functional_layer_norm"]
    cases = [build(each) for each in ids(*(f"torch_{name}-float32-*" for name in names))]
    cases = [case for case in cases if all(x.size for x in case.call.inputs.values())]
    assert len({tuple(c.call.inputs) for c in cases if "layer_norm" in c.id}) > 1
    eager = TorchvisionAdapter()
    found = verdicts(eager, cases)
    assert {("forward", "pass"), ("backward", "pass")} <= found
    assert {verdict for _, verdict in found} <= {"pass", "inconclusive"}
    found = verdicts(Altered(after=times(1.001), adapter=eager), cases)
    assert {("forward", "mismatch"), ("backward", "mismatch")} <= found

    for case in cases:  # as from a dump
        stored = json.loads(json.dumps(vectors.write_stored(case, codec.put_inline)))
        assert registry.bound(vectors.read_stored(stored)).op.fits(case.op)

    for name in ("bernoulli", "eye", "item"):
        try:
            build(f"torch_{name}-float32-samples-0")
        except NoCase:
            continue
        raise AssertionError(name)
"""


def test_its_samples_are_cases_that_eager_torch_passes_and_a_wrong_backend_fails():
    pytest.importorskip("expecttest")
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_call_comes_back_from_its_text():
    x, y = torch.ones(2), torch.zeros(3)
    args = [[x, y], (-1,), slice(None, -2), ..., -math.inf, "mean", torch.Size([2, 3])]
    kwargs = {"dtype": torch.float64, "memory_format": torch.channels_last, "weight": None}
    text, tensors = call_text.write(args, kwargs)
    assert list(tensors.values()) == [x, y]
    function = call_text.closed(lambda *args, **kwargs: (args, kwargs), text, list(tensors))
    assert function("x", "y") == ((["x", "y"], *args[1:]), kwargs)


@pytest.mark.parametrize(
    "text", ["x1", "print(x0)", "torch.load", "x0.T", "x0)(x0", "x0,,", "**x0"]
)
def test_a_text_holds_nothing_but_data(text):
    with pytest.raises(InvalidInput):
        call_text.closed(print, text, ["x0"])


def test_a_seeded_random_call_is_told_from_one_that_draws_nothing():
    def dropout(p):
        def seeded(x):
            with torch.random.fork_rng(devices=[]):
                return torch.nn.functional.dropout(x, p)

        return seeded

    assert entries.is_random(dropout(0.5), [torch.ones(8)])
    assert not entries.is_random(dropout(0.0), [torch.ones(8)])
