"""Running cases in the tests' own process."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
from diffharness_adapters.numpy_backend import NumpyAdapter, kernels

from diffharness import Call, dtypes, registry
from diffharness.engine.backend import Backend
from diffharness.engine.loop import Engine
from diffharness.plan.selection import Selection
from diffharness.plan.settings import Settings
from diffharness.spec.case import Case
from diffharness.spec.declaration import Declaration
from diffharness.spec.op import conventions_of
from diffharness.store import known_file
from diffharness.workers.executor import InProcess

CATALOGUE = [name for name, op in registry.ops().items() if isinstance(op, Declaration)]
OPS = [name for name in registry.ops() if "roi" in name and name not in CATALOGUE]
INDEX_OPS = [name for name in registry.ops() if name not in [*OPS, *CATALOGUE]]
#: The known divergences of the RoI and index ops.
KNOWN = [entry for entry in known_file.load() if entry.example.call.op not in CATALOGUE]
MAXIMA = ["roi_pool", "roi_max_align"]
PLAIN = "roi_align-float32-tiny-batched-inside-normal"


@functools.cache
def ids(*patterns, tier="quick"):
    """Of the RoI and index ops, unless a pattern names another."""
    named = {each.partition("-")[0] for each in patterns}
    ops = [op for op in registry.ops() if op in {*OPS, *INDEX_OPS, *named}]
    selection = Selection(Settings(ops=ops, cases=patterns, tier=tier))
    return [case_id for batch in selection.batches() for case_id in batch]


@functools.cache
def _selection(seed):
    return Selection(Settings(ops=[*registry.ops()][:1], seed=seed))  # which builds any ID


def build(case_id, seed=0):
    return _selection(seed).build(case_id)


def cases(*patterns, tier="quick", seed=0):
    return (build(case_id, seed) for case_id in ids(*patterns, tier=tier))


def make(op, x, rois, output_size=1, dtype="float32", grad=None, **arguments):
    """A case written out. `x` may be one plane, and a gradient one number."""
    defaults = {"spatial_scale": 1.0, "sampling_ratio": -1, "aligned": True}
    given = {**defaults, "output_size": output_size, **arguments}
    kind = dtypes.by_name(dtype)
    inputs = {"x": np.array(x, ndmin=4).astype(kind), "rois": np.array(rois, ndmin=2).astype(kind)}
    call = Call(op, inputs, {name: given[name] for name in registry.op(op).arguments}, "batched")
    registry.op(op).validate(call)
    shape = registry.op(op).outputs(call)[0].shape
    grads = None if grad is None else [(np.ones(shape) * grad).astype(kind)]
    return Case("made", call, dtype, grads)


def reference(case, **conventions):
    op = registry.op(case.call.op)
    return op.reference(case.call, conventions_of(op, conventions))


def forward(case, **conventions):
    return reference(case, **conventions).forward()[0]


def backward(case, **conventions):
    return reference(case, **conventions).backward(case.grad_outputs)[0]


def accepts(expectation, values):
    got = np.array(values, np.float64).reshape(expectation.value.shape)
    return expectation.compare(got).ok


def changed(call, **values):
    inputs = {name: values.get(name, value) for name, value in call.inputs.items()}
    arguments = {name: values.get(name, value) for name, value in call.arguments.items()}
    return dataclasses.replace(call, inputs=inputs, arguments=arguments)


class Altered:
    """An adapter with its calls changed by `before`, and its results by `after`."""

    def __init__(self, before=None, after=None, adapter=None):
        self.adapter = adapter or NumpyAdapter()
        self.before, self.after = before or (lambda call: call), after or (lambda result: result)
        self.versions, self.supports = self.adapter.versions, self.adapter.supports

    def forward(self, call, device):
        return [self.after(y) for y in self.adapter.forward(self.before(call), device)]

    def backward(self, call, grad_outputs, device):
        grads = self.adapter.backward(self.before(call), grad_outputs, device)
        return [self.after(grad) for grad in grads]


def mutate(monkeypatch, old, new):
    """Edits the source of the numpy backend's kernels, for one test."""
    source = Path(kernels.__file__).read_text()
    assert source.count(old) == 1
    mutant = dict(vars(kernels))
    exec(source.replace(old, new), mutant)
    for name in ("forward", "backward"):
        monkeypatch.setattr(kernels, name, mutant[name])


def times(gain):
    def after(result):
        with np.errstate(over="ignore"):
            return np.asarray(dtypes.widen(result) * gain).astype(result.dtype)

    return after


def in_process(adapter, name="tested"):
    return Backend(name, name, lambda: InProcess(adapter))


def run(adapter, some_cases, name="tested", known=()):
    engine, backend = Engine(known), in_process(adapter, name)
    return [record for case in some_cases for record in engine.run(case, backend, "cpu")]


def verdicts(records):
    return {record.verdict for record in records} - {"unsupported"}


def saved(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
