"""The onnxruntime, onnx and mnn backends, each in a real worker."""

import dataclasses
import importlib.util
import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from diffharness_adapters.numpy_backend import NumpyAdapter
from diffharness_adapters.onnx_backends import nodes, proto
from support import KNOWN, Altered, build, cases, ids, run

from diffharness import Call, registry
from diffharness.engine.backend import Backend
from diffharness.engine.judge import Judge
from diffharness.engine.loop import Engine
from diffharness.workers.executor import Returned

NAMES = ("onnxruntime", "onnx", "mnn")
ENTRIES = [entry for entry in KNOWN if entry.backend in NAMES]
by_name = {"ids": lambda entry: entry.name}


@pytest.fixture(scope="module")
def backends():
    started = {}

    def backend(name):
        (module,) = registry.adapter(name).requires
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
        if name not in started:
            started[name] = Backend.in_worker(name, 120)
        return started[name]

    yield backend
    for each in started.values():
        each.close()


def judged(backend, some_cases):
    engine = Engine(ENTRIES)
    return [record for case in some_cases for record in engine.run(case, backend, "cpu")]


@pytest.mark.parametrize("op", nodes.OPERATORS)
@pytest.mark.parametrize("name", NAMES)
def test_each_dtype_passes_or_is_known(backends, name, op):
    backend = backends(name)
    if op not in backend.supports["cpu"]:
        assert (name, op) == ("onnx", "roi_pool")
        return
    support = backend.supports["cpu"][op]
    chosen = []
    for dtype, layout in itertools.product(support.dtypes, support.layouts or [""]):
        tiny = [each for each in ids(f"{op}-*") if each.startswith(f"{op}-{dtype}-tiny-{layout}")]
        chosen += tiny[:: max(len(tiny) // (20 if dtype == "float32" else 2), 1)]
    chosen += [each for each in ids(f"{op}-*") if "-rejects-" in each]
    records = [r for r in judged(backend, map(build, chosen)) if r.verdict != "unsupported"]
    assert not [(r.case, r.detail) for r in records if r.fails(strict=True)]
    assert {record.dtype for record in records} == set(support.dtypes)
    assert any(record.check == "backward" for record in records) == support.backward
    assert any(record.check == "rejects" for record in records) == bool(support.rejects)


@pytest.mark.parametrize(("name", "modes"), [("onnxruntime", 20), ("onnx", 20), ("mnn", 8)])
def test_every_offered_mode_is_run(backends, name, modes):
    records = judged(backends(name), cases("upsample_nearest-*-options-*"))
    assert not [(r.case, r.detail) for r in records if r.fails(strict=True)]
    passed = [r.axes for r in records if r.verdict in ("pass", "imprecise")]
    assert len({(axes["coordinates"], axes["rounding"]) for axes in passed}) == modes


@pytest.mark.parametrize("name", ["onnxruntime", "onnx"])
def test_both_storage_orders_are_run(backends, name):
    records = judged(backends(name), cases("max_pool2d-*-options-*"))
    passed = {record.axes["asks"] for record in records if record.verdict == "pass"}
    assert passed == {"tensor", "tensor_columns", "dropped"}


@pytest.mark.parametrize(
    ("name", "pattern", "entry", "verdict"),
    [
        ("onnxruntime", "roi_pool-float32-sweep", "roi-pool-bin-edges", "imprecise"),
        ("mnn", "roi_align-float32-tiny-batched-empty-normal", "roi-align-empty-box", "mismatch"),
        *(
            (name, "roi_max_align-float32-tiny-indexed_xy-inside-normal", entry, "mismatch")
            for name in ("onnxruntime", "onnx")
            for entry in ["max-align-weighted-corner"]
        ),
        ("mnn", "argmax-int32-tiny-negative*", "argmax-integer-bits", "mismatch"),
        ("onnxruntime", "upsample_nearest-*-sweep-*14to2*", "resize-float32-cells", "imprecise"),
        ("onnx", "max_pool2d-float32-tiny-identity-distinct", "max-pool-first-plane", "mismatch"),
    ],
)
def test_general_families_find_real_faults(backends, name, pattern, entry, verdict):
    records = judged(backends(name), cases(pattern))
    assert (f"{name}-{entry}", verdict) in {(record.known, record.verdict) for record in records}


def test_the_evaluators_padding_is_0_in_uint8_and_so_ties_with_no_other_value(backends):
    (entry,) = (each for each in ENTRIES if each.name == "onnx-max-pool-padding-wins")
    maps = [np.array(x, np.uint8).reshape(1, 1, 2, 2) for x in itertools.product((0, 1), repeat=4)]
    small = [dataclasses.replace(entry.example.changed(x=x), dtype="uint8") for x in maps]
    assert all(record.known for record in judged(backends("onnx"), small))


def test_a_call_that_kills_mnn_costs_no_worker(backends):
    backend = backends("mnn")
    plain = "roi_max_align-float32-tiny-batched-inside-normal"
    process = backend.executor._process
    records = judged(backend, [build(plain), build(plain)])
    assert [record.verdict for record in records] == ["pass", "crash"] * 2
    assert records[1].finding.endswith("backward/SIGSEGV")
    assert backend.executor._process is process


def test_mnn_meets_channels_that_do_not_fill_its_packs():
    for op in ("roi_align", "roi_pool", "max_pool2d", "upsample_nearest"):
        tiny = ids(f"{op}-float32-tiny-*")[::10]
        shapes = {build(each).call.inputs["x"].shape for each in tiny}
        assert any(len(shape) == 4 and shape[0] > 1 and shape[1] % 4 for shape in shapes)


@pytest.mark.parametrize("entry", ENTRIES, **by_name)
def test_each_example_shows_its_fault(backends, entry):
    backend = backends(entry.backend)
    (version,) = backend.versions.values()
    expected = "present" if version in entry.versions else None
    assert Engine(ENTRIES).examine(entry, backend, "cpu") == expected


@pytest.mark.parametrize("entry", [e for e in ENTRIES if "value" in e.symptoms], **by_name)
def test_another_fault_on_the_same_input_is_not_excused(backends, entry):
    backend, case, check = backends(entry.backend), entry.example, entry.checks[0]
    results = backend.run(case, "cpu").outcomes[check].results
    other = Returned([np.full_like(each, 77) for each in results], ())
    judge = Judge(
        registry.op(case.call.op), case, backend.conventions(registry.op(case.call.op), "cpu")
    )
    judgement = judge(check, other)
    assert judgement.symptom
    assert Engine(ENTRIES).match(case, backend, "cpu", check, judgement) is None


@pytest.mark.parametrize(("release", "known"), [("1.20.1", True), ("1.21.0", False)])
def test_a_kept_last_window_is_known_in_its_release_alone(release, known):
    def forward(call, device):
        """As in 1.20.1, an empty window gives the lowest float32, at row and column -1."""
        asked = dataclasses.replace(call, conventions={"last_window": "kept"})
        (y, index), x = NumpyAdapter().forward(asked, device), call.inputs["x"]
        planes = np.arange(0, x.size, x[0, 0].size).reshape(*x.shape[:2], 1, 1)
        index = planes + np.where(np.isinf(y), -x.shape[3] - 1, index)
        return [np.maximum(y, np.finfo(np.float32).min), index]

    kept = Altered()
    kept.forward = forward
    kept.versions = lambda: {"onnxruntime": release}
    case = build("max_pool2d-float32-tiny-past-distinct").up_to("forward")
    (record,) = run(kept, [case], "onnxruntime", ENTRIES)
    assert record.finding.endswith("forward/shape")
    assert record.known == ("onnxruntime-max-pool-last-window" if known else None)
    assert run(NumpyAdapter(), [case])[0].verdict == "pass"


def test_what_onnx_cannot_say_or_do_in_time_is_unsupported(backends):
    fine = "roi_align-float64-tiny-indexed_xy-inside-normal-scale=0.6"
    crowded = "roi_align-float32-crowded-256-constant-layout=indexed_xy"
    details = [judged(backends("onnx"), [build(each)])[0].detail for each in (fine, crowded)]
    assert "float32 attribute" in details[0]
    assert "262,144 steps" in details[1]


@pytest.mark.parametrize("op", nodes.OPERATORS)
def test_onnx_reads_our_models_as_it_would_write_them(op):
    onnx = pytest.importorskip("onnx")
    layout = nodes.LAYOUTS.get(op, "")
    op_type = nodes.OPERATORS[op][0]
    allowed = onnx.defs.get_schema(op_type).type_constraints[0].allowed_type_strs
    for dtype in nodes.DTYPES[op_type]:
        call = build(next(i for i in ids(f"{op}-*") if f"-{dtype}-tiny-{layout}" in i)).call
        node = nodes.node_of(call)
        model = onnx.load_from_string(proto.model(node))
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        names = [name * (name in node.feeds) for name in node.inputs]
        theirs = onnx.helper.make_node(op_type, names, list(node.outputs), **node.attributes)
        assert sorted(model.graph.node[0].attribute, key=str) == sorted(theirs.attribute, key=str)
        for name, array in node.feeds.items():
            ours = onnx.load_tensor_from_string(proto.tensor(name, array))
            assert ours == onnx.numpy_helper.from_array(array, name)
    assert len(nodes.DTYPES[op_type]) == sum("str" not in t and "comp" not in t for t in allowed)


def test_an_integer_past_int64_is_refused_and_not_wrapped():
    arguments = {"axis": 2**64, "keepdims": False, "select_last_index": False}
    with pytest.raises(OverflowError, match="int64"):
        proto.model(nodes.node_of(Call("argmax", {"x": np.ones(1)}, arguments)))


@pytest.mark.parametrize("name", ["onnxruntime", "mnn"])
def test_an_adapter_imports_only_its_framework(backends, name):
    backends(name)
    module, _, adapter = registry.adapter(name).target.partition(":")
    code = f"import sys, {module} as m; m.{adapter}().supports(); print(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "MNN.tools", "diffharness_adapters.reference"} & set(loaded)


@pytest.mark.parametrize(
    ("function", "outcome"),
    [
        ("[np.arange(100_000)]", "4999950000"),
        ("1 / 0", "ZeroDivisionError division by zero"),
        ("os._exit(3)", "DeviceFault the process exited with status 3"),
        (
            f"os.kill(os.getpid(), {signal.SIGKILL})",
            "DeviceFault the process was killed by SIGKILL",
        ),
    ],
)
def test_a_forked_call(function, outcome):
    code = (
        "import os, numpy as np; from diffharness_adapters.onnx_backends.forked import forked\n"
        f"try: print(forked(lambda: {function})[0].sum())\n"
        "except Exception as error: print(type(error).__name__, error)"
    )
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, env=env) == outcome + "\n"
    )
