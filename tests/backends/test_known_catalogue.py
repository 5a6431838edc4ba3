"""The frameworks' faults in the catalogue's ops are found, and their entries hide no others."""

import contextlib
import dataclasses
import importlib

import numpy as np
import pytest
from packaging.specifiers import SpecifierSet
from support import CATALOGUE, Altered, build, cases, in_process, run, times

from diffharness import registry
from diffharness.engine import known
from diffharness.engine.backend import Backend
from diffharness.engine.evidence import Judgement
from diffharness.engine.loop import Engine, Judged
from diffharness.records import Verdict
from diffharness.store import known_file

ENTRIES = {e.name: e for e in known_file.load() if e.example.call.op in CATALOGUE}


def adapter_of(backend):
    module, _, name = registry.adapters()[backend].target.partition(":")
    return getattr(importlib.import_module(module), name)()


@pytest.mark.parametrize("name", ["torchvision", "jax", "numpy", "onnxruntime", "onnx-export"])
def test_each_example_fails_as_its_entry_says(name):
    """Which kernel a half type gets depends on the processor, so a few may be right here."""
    own = known_file.bound([e for e in ENTRIES.values() if e.backend == name])
    entries = [e for e in own if "timeout" not in e.symptoms]
    with contextlib.closing(Backend.in_worker(name, 120)) as backend:
        assert not [e.name for e in own if backend.lacks(e.example, "cpu", "forward")]
        engine = Engine(entries)
        absent = [e for e in entries if engine.examine(e, backend, "cpu") in ("fixed", "changed")]
    assert all(each.loses_precision or each.example.dtype == "float16" for each in absent), absent
    assert len(absent) <= len(entries) / 4, [each.name for each in absent]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("torch-batched-nms-negative-coordinates", "batched_nms-float32-sizes*"),
        ("torch-ctc-loss-gradient-of-logits", "ctc_loss-float32-sizes"),
        ("torch-embedding-half-gradient-sums", "embedding-bfloat16-values-ids_repeated"),
        ("torch-matrix-exp-half-nan", "matrix_exp-bfloat16-sizes"),
        ("torch-expm1-result-plus-one", "expm1-float32-values-x_large"),
        ("torch-log-ndtr-cancelling-exponent", "log_ndtr-float32-values-x_large"),
        ("torch-sinc-cancelling-quotient", "sinc-float32-values-x_small"),
    ],
)
def test_general_cases_find_it(name, pattern):
    entries = known_file.bound([ENTRIES[name]])
    records = run(adapter_of("torchvision"), cases(pattern, tier="nightly"), "torchvision", entries)
    assert {record.known for record in records if record.finding} == {name}


@pytest.mark.parametrize(
    ("name", "case_id"),
    [
        ("torch-embedding-half-gradient-sums", "embedding-bfloat16-sizes-t=33"),
        ("torch-ctc-loss-gradient-of-logits", "ctc_loss-float32-sizes"),
        ("torch-expm1-result-plus-one", "expm1-float32-values-x_large"),
        ("torch-log-ndtr-cancelling-exponent", "log_ndtr-float32-values-x_large"),
        ("torch-logsumexp-rounded-result", "logsumexp-float16-values-x_large"),
        ("torch-hypot-out-of-range", "hypot-float16-sizes"),
        ("torch-hypot-product-underflows", "hypot-bfloat16-sizes"),
        ("torch-xlogy-product-underflows", "xlogy-bfloat16-sizes"),
        ("torch-layer-norm-half-statistics", "layer_norm-bfloat16-sizes"),
        ("torch-layer-norm-uncentred-gradient", "layer_norm-float32-sizes"),
    ],
)
def test_another_fault_is_not_excused_even_if_the_example_does_not_show_it(name, case_id):
    (entry,) = known_file.bound([ENTRIES[name]])
    case, right = build(case_id), adapter_of("torchvision")
    adapter = Altered(adapter=right)
    adapter.versions, wrong = right.versions, Altered(after=times(-1), adapter=right)

    def backward(call, *rest):
        is_case = all(map(np.array_equal, call.inputs.values(), case.call.inputs.values()))
        return (wrong if is_case else right).backward(call, *rest)

    adapter.backward = backward
    backend, engine = in_process(adapter, "torchvision"), Engine([entry])
    assert engine.examine(entry, backend, "cpu") == "present"
    _, record = engine.run(case, backend, "cpu")
    assert (record.verdict, record.known) == ("mismatch", None)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, e in ENTRIES.items()
        if e.backend == "onnx-export" and e.model and "batched_nms" not in e.ops
    ],
)
def test_a_model_of_the_exporter_does_not_excuse_a_small_factor(name):
    (entry,) = known_file.bound([ENTRIES[name]])
    entry = dataclasses.replace(entry, backend="torchvision", versions=SpecifierSet())
    case = build(f"{entry.example.call.op}-{entry.example.dtype}-sizes").up_to("forward")
    wrong = Altered(after=times(1.01), adapter=adapter_of("torchvision"))
    (record,) = run(wrong, [case], "torchvision", [entry])
    assert entry.covers(case, "forward")
    assert (record.verdict, record.known) == ("mismatch", None)


def test_an_entry_without_a_model_does_not_hide_the_example_of_one_with():
    names = ["torch-layer-norm-half-gradient-sums", "torch-layer-norm-half-statistics"]
    described, modelled = known_file.bound([ENTRIES[name] for name in names])
    backend = in_process(adapter_of("torchvision"), "torchvision")
    assert Engine([described, modelled]).examine(modelled, backend, "cpu") == "present"


@pytest.mark.parametrize("name", [n for n, e in ENTRIES.items() if e.model and "hypot" in e.ops])
def test_a_model_takes_inputs_that_broadcast(name):
    (entry,) = known_file.bound([ENTRIES[name]])
    entry = dataclasses.replace(entry, backend="torchvision", versions=SpecifierSet())
    wrong = Altered(after=times(-1), adapter=adapter_of("torchvision"))
    records = run(
        wrong, cases("hypot-float16-*broadcasts*", tier="nightly"), "torchvision", [entry]
    )
    assert {(record.verdict, record.known) for record in records} == {("mismatch", None)}


@pytest.mark.parametrize(
    ("op", "dtype", "factor"),
    [
        ("grid_sample", "float16", 1.05),
        ("grid_sample", "bfloat16", 1.5),
        ("deform_conv2d", "float16", 1.05),
    ],
)
def test_half_coordinates_excuse_torch_but_not_a_factor(op, dtype, factor):
    name = f"torch-{op.replace('_', '-')}-half-coordinates"
    entries, case = known_file.bound([ENTRIES[name]]), build(f"{op}-{dtype}-sizes")
    real = adapter_of("torchvision")
    wrong = Altered(after=times(factor), adapter=real)
    wrong.versions = real.versions
    records = run(real, [case], "torchvision", entries)
    assert {each.known for each in records if each.finding} == {name}
    records = run(wrong, [case], "torchvision", entries)
    assert [(each.verdict, each.known) for each in records] == [("mismatch", None)] * 2


def test_a_failure_names_a_near_entry_of_the_backend_that_its_own_is_built_on():
    (entry,) = known_file.bound([ENTRIES["torch-embedding-half-gradient-sums"]])
    eager, case = adapter_of("torchvision"), build("embedding-bfloat16-sizes-t=33")
    wrong = Altered(after=times(-1), adapter=eager)
    wrong.versions = eager.versions
    backend, engine = in_process(wrong, "inductor"), Engine([entry])
    found = Judged(case, backend, "cpu", "backward", engine.judge(case, backend, "cpu")["backward"])
    (clue,) = engine.near_misses(found)
    assert clue.startswith(f"outside the known divergence {entry.name}, whose ")


@pytest.mark.parametrize(("factor", "is_known"), [(1, True), (1.005, False)])
def test_too_few_squarings_excuse_their_own_error_alone(factor, is_known):
    entries = known_file.bound([ENTRIES["jax-matrix-exp-one-squaring-too-few"]])
    case = build("matrix_exp-float32-sizes-n=1-b=1").changed(x=np.full((1, 1, 1), 7.8, "f4"))
    real = adapter_of("jax")
    adapter = Altered(after=times(factor), adapter=real)
    adapter.versions = real.versions
    records = run(adapter, [case], "jax", entries)
    assert [(each.verdict, bool(each.known)) for each in records] == [("mismatch", is_known)] * 2


def test_flaws_add_their_slack_unless_one_changes_the_result():
    def simulated(case, *flaws):
        return registry.load("models")["catalogue"].simulate(case, "backward", flaws, "cpu")

    tiny = np.array([[1, 1e-3]], "f2")
    case = build("hypot-float16-sizes").changed(
        a=tiny, b=tiny, grad_outputs=[np.ones((1, 2), "f2")]
    )
    (_, one), _ = simulated(case, "beside-one")
    (_, both), _ = simulated(case, "beside-one", "inverse-square")
    assert np.isfinite(one).all()
    assert one[0, 0] < both[0, 0] < both[0, 1] == np.inf
    assert simulated(build("ctc_loss-float32-sizes"), "beside-one", "through-log-softmax") is None


@pytest.mark.parametrize(
    "name",
    [
        "jax-hypot-cancelling-gradient",
        "jax-remainder-rounded-quotient",
        "jax-vector-norm-rounded-exponent",
        "jax-vector-norm-inverse-overflows",
        "jax-xlogy-overflow",
        "jax-log10-scaled-upstream-underflows",
        "jax-xlog1py-quotient-underflows",
        "jax-atanh-scaled-upstream-underflows",
        "jax-erfinv-scaled-upstream-underflows",
        "jax-gelu-scaled-upstream-underflows",
        "jax-sinc-cancelling-quotient",
        "jax-sinc-inverse-square-overflow",
    ],
)
def test_a_model_of_jax_does_not_excuse_a_small_factor(name):
    entries, real = known_file.bound([ENTRIES[name]]), adapter_of("jax")
    wrong = Altered(after=times(1.05), adapter=real)
    wrong.versions = real.versions
    _, record = run(wrong, [build(f"{entries[0].example.call.op}-float16-sizes")], "jax", entries)
    assert (record.verdict, record.known) == ("mismatch", None)


@pytest.mark.parametrize(("factor", "is_known"), [(1, True), (1.001, False)])
def test_a_clamp_without_a_gradient_excuses_its_own_error_alone(factor, is_known):
    entries = known_file.bound([ENTRIES["torch-cosine-similarity-clamp-without-gradient"]])
    case, real = build("cosine_similarity-float32-sizes"), adapter_of("torchvision")
    adapter = Altered(after=times(factor), adapter=real)
    adapter.versions = real.versions
    tiny = case.changed(a=case.call.inputs["a"] * np.float32(1e-9))
    _, record = run(adapter, [tiny], "torchvision", entries)
    assert (record.verdict, bool(record.known)) == ("mismatch", is_known)


@pytest.mark.parametrize(
    ("change", "is_known"),
    [({}, True), ({"padding": 0}, False), ({"stride": 1}, False), ({"dilation": 1}, False)],
)
def test_a_crash_of_conv2d_is_known_only_if_a_dilated_filter_reads_padding_alone(change, is_known):
    (entry,) = known_file.bound([ENTRIES["torch-conv2d-only-padding-dies"]])
    case, crash = entry.example.changed(**change), Judgement(Verdict.CRASH, symptom="SIGSEGV")
    found = known.match([entry], known.Target("torchvision", "0.26", "cpu"), case, "forward", crash)
    assert (found is entry) == is_known


@pytest.mark.parametrize(("mean", "factor", "is_known"), [(100, 1, True), (0, 1.001, False)])
def test_a_variance_in_one_pass_excuses_only_what_cancels(mean, factor, is_known):
    (entry,) = known_file.bound([ENTRIES["onnxruntime-layer-norm-variance-in-one-pass"]])
    entry = dataclasses.replace(entry, backend="torchvision", versions=SpecifierSet())

    def forward(call, *rest):
        x, weight, bias = call.inputs.values()
        centre = x.mean(-1, keepdims=True)
        variance = (x * x).mean(-1, keepdims=True) - centre * centre
        y = (x - centre) / np.sqrt(variance + np.float32(call.arguments["eps"])) * weight + bias
        return [y * np.float32(factor)]

    adapter = Altered(adapter=adapter_of("torchvision"))
    adapter.forward, case = forward, build("layer_norm-float32-sizes-n=33").up_to("forward")
    case = case.changed(x=case.call.inputs["x"] + np.float32(mean))
    (record,) = run(adapter, [case], "torchvision", [entry])
    assert (record.verdict, bool(record.known)) == ("mismatch", is_known)


@pytest.mark.parametrize(("other", "is_known"), [(1, True), (1.05, False), (np.inf, False)])
def test_a_slope_that_overflows_excuses_no_other_element(other, is_known):
    entries, real = (
        known_file.bound([ENTRIES["torch-tan-slope-overflows"]]),
        adapter_of("torchvision"),
    )
    x, factors = np.float16([[1.5703125], [1], [1]]), np.float16([[1], [other], [1]])
    adapter = Altered(adapter=real)
    adapter.versions = real.versions
    adapter.backward = lambda *call: [real.backward(*call)[0] * factors]
    _, record = run(adapter, [entries[0].example.changed(x=x)], "torchvision", entries)
    assert record.finding
    assert bool(record.known) == is_known
