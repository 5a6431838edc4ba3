"""`inductor` and `onnx-export`: what they judge is compiled or exported, whoever's op it is."""

import contextlib
import dataclasses

import numpy as np
import pytest
import torch
from diffharness_adapters.inductor_backend import InductorAdapter, run_compiled
from diffharness_adapters.onnx_backends.exported import OnnxExportAdapter
from diffharness_adapters.torchvision_backend import TorchvisionAdapter
from packaging.specifiers import SpecifierSet
from support import Altered, build, in_process, run, times

from diffharness import Unsupported, registry
from diffharness.cli.main import main
from diffharness.engine.backend import Backend
from diffharness.errors import MissingFramework
from diffharness.plan.settings import Settings
from diffharness.run.runner import Runner
from diffharness.store import known_file
from diffharness.store.outdir import OutDir

ADAPTERS = {"inductor": InductorAdapter, "onnx-export": OnnxExportAdapter}

#: It has the name and the form of an installed op, and another value when it is traced.
AUTHORS = """
import os
import torch
import diffharness

@diffharness.op(framework="torch", inputs={"x": "3 n"})
def relu(x):
    return x * (3 if torch.compiler.is_compiling() and "REPAIRED" not in os.environ else 2)
"""


@pytest.fixture
def in_this_process(monkeypatch):
    """A worker would spend its time on importing torch."""
    monkeypatch.setenv(registry.SOURCES, "")
    monkeypatch.setattr(Backend, "in_worker", lambda name, *_: in_process(ADAPTERS[name](), name))


def dump_of(backend, folder, source):
    with registry.with_sources([str(source)]):
        settings = Settings(backends=[backend], sources=[str(source)], shrink=0, budget=60)
        with Runner.started(settings, OutDir(folder)) as runner:
            forward, *_ = runner.run("relu-float32-sizes")
    assert (forward.verdict, forward.symptom) == ("mismatch", "value")
    return folder / forward.dump


@pytest.mark.parametrize("backend", ADAPTERS)
@pytest.mark.usefixtures("in_this_process")
def test_an_authors_op_fails_when_traced_and_so_do_its_replay_and_script(
    backend, tmp_path, monkeypatch, capsys
):
    (source := tmp_path / f"ops_for_{backend[:4]}.py").write_text(AUTHORS)
    dump = dump_of(backend, tmp_path, source)

    def script():
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: scope["_ops"].__exit__(None, None, None))
            exec((dump / "repro.py").read_text(), scope := {})

    assert main(["replay", str(dump)]) == 2
    assert f"Add --ops {source}" in capsys.readouterr().err
    assert main(["replay", str(dump), "--ops", str(source)]) == 1
    with pytest.raises(AssertionError, match=r"y\[.*expected"):
        script()
    monkeypatch.setenv("REPAIRED", "1")
    script()


def test_a_general_case_finds_the_wrong_gradient_of_a_compiled_avg_pool1d():
    case = build("avg_pool1d-float32-sizes")
    entries = known_file.bound([e for e in known_file.load() if e.backend == "inductor"])
    forward, backward = run(InductorAdapter(), [case], "inductor", entries)
    assert (forward.verdict, backward.verdict) == ("pass", "mismatch")
    assert backward.known == "inductor-avg-pool1d-short-window-gradient"
    assert {record.verdict for record in run(TorchvisionAdapter(), [case])} == {"pass"}


def broken_in_two(x):
    torch._dynamo.graph_break()
    return x + 1


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (broken_in_two, "not one graph"),
        (torch.compiler.disable(lambda x: x + 1), "not one graph"),
        (lambda x: x, "no compiled"),
        (lambda x: x[1:], "no compiled backward"),
    ],
)
def test_what_would_run_eagerly_is_no_pass(function, why):
    with pytest.raises(Unsupported, match=why):
        run_compiled(function, torch.ones(3, requires_grad=True))


def test_with_dynamo_turned_off_nothing_passes(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    records = run(InductorAdapter(), [build("relu-float32-sizes")])
    assert {(r.verdict, r.detail) for r in records} == {("unsupported", "no compiled code ran")}


def test_each_of_more_calls_than_dynamo_would_compile_is_compiled(monkeypatch):
    graphs = []
    monkeypatch.setattr(
        torch._dynamo, "lookup_backend", lambda name: lambda graph, _: graphs.append(name) or graph
    )
    for size in range(2, 12):
        assert run_compiled(torch.sum, torch.ones(size)) == size
    assert graphs == ["inductor"] * 10


def test_inductor_says_that_it_needs_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(MissingFramework, match="no-such-compiler"):
        InductorAdapter()


@pytest.mark.parametrize(
    ("case_id", "verdict", "detail"),
    [
        ("softmax-float32-sizes", "pass", ""),
        ("digamma-float32-sizes", "unsupported", "no translation"),
        ("conv1d-float64-sizes", "unsupported", "ONNX Runtime has no Conv"),
    ],
)
def test_what_the_exporter_or_the_runtime_lacks_is_no_finding(case_id, verdict, detail):
    forward, backward = run(OnnxExportAdapter(), [build(case_id)])
    assert (forward.verdict, backward.verdict) == (verdict, "unsupported")
    assert detail in forward.detail


def test_a_known_fault_of_the_backend_underneath_is_known_if_its_example_shows_it():
    def is_excused(name, gain, on_example=True):
        def after(y):
            return times(gain)(y) if on_example or y.shape != (1, 1) else y

        adapter = Altered(after=after, adapter=TorchvisionAdapter())
        adapter.versions = TorchvisionAdapter().versions
        (record,) = run(adapter, [case], name, [entry])
        assert record.verdict == "mismatch"
        return record.known == entry.name

    case = build("relu-float32-sizes").up_to("forward")
    entry = dataclasses.replace(
        next(each for each in known_file.load() if each.backend == "inductor"),
        **{"backend": "torchvision", "ops": ["relu"], "checks": ["forward"], "where": {}},
        **{"symptoms": ["value"], "elements": [], "needs": [], "share": 1, "error": (0.9, 1.1)},
        versions=SpecifierSet(">=0.26,<1"),
        example=case.changed(x=np.ones((1, 1), np.float32)),
        example_misfit=None,
        model=None,
    )
    assert is_excused("inductor", 2)
    assert not is_excused("inductor", 3)
    assert not is_excused("inductor", 2, on_example=False)
    assert not is_excused("onnx-export", 2)
