"""Known divergences: torchvision's real faults are found, and an entry hides nothing else."""

import contextlib
import dataclasses
import importlib

import numpy as np
import pytest
from diffharness_adapters.numpy_backend import NumpyAdapter
from diffharness_adapters.torchvision_backend import TorchvisionAdapter
from support import KNOWN, PLAIN, Altered, build, cases, changed, in_process, make, run, times

from diffharness import registry
from diffharness.engine.backend import Backend
from diffharness.engine.judge import Judge
from diffharness.engine.known import by_model
from diffharness.engine.loop import Engine
from diffharness.errors import DamagedFile
from diffharness.spec.op import conventions_of
from diffharness.store import known_file
from diffharness.workers.executor import Returned

ENTRIES = [entry for entry in KNOWN if entry.name.startswith("torchvision-")]
each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def on_torchvision(some_cases, adapter=None, known=ENTRIES, device="cpu"):
    engine, backend = Engine(known), in_process(adapter or TorchvisionAdapter(), "torchvision")
    return [record for case in some_cases for record in engine.run(case, backend, device)]


@pytest.mark.parametrize(
    ("pattern", "symptom", "verdict", "detail"),
    [
        ("roi_align-float16-crowded-64-constant*", "value", "mismatch", "expected 1 "),
        ("roi_align-float16-crowded-256-constant*", "value", "mismatch", "is 0, "),
        ("roi_align-float16-crowded-9-large*", "inf", "mismatch", "inf"),
        ("roi_pool-float32-sweep*", "bin-edge", "imprecise", "y[56, 0, 0, 6] is 58"),
        ("ps_roi_align-float32-tiny-batched-empty-*", "nan", "mismatch", "is nan, expected 0"),
    ],
)
def test_the_nightly_tier_finds_real_faults(pattern, symptom, verdict, detail):
    records = on_torchvision(cases(pattern, tier="nightly"), known=())
    found = [r for r in records if (r.finding or "").endswith(f"forward/{symptom}")]
    assert any(r.verdict == verdict and detail in r.detail and not r.known for r in found)


@pytest.fixture(scope="module")
def met(device):
    """The cases of the quick tier in which each entry is named."""
    chosen = cases("*roi*-float16-*", "*roi*-float64-*", "*roi*-sweep", "*roi*-rejects-*")
    records = on_torchvision(chosen, device=device)
    assert [(r.case, r.detail) for r in records if r.fails(strict=True)] == []
    return {e.name: [(r.case, r.check) for r in records if r.known == e.name] for e in ENTRIES}


def one_element_off(result):
    result = result.copy()
    result.flat[-1] = 3 if result.flat[-1] != 3 else 4
    return result


def not_a_number(result):
    return np.full_like(result, np.nan)


@pytest.mark.parametrize("entry", [e for e in ENTRIES if e.model], ids=lambda entry: entry.name)
@pytest.mark.parametrize("fault", [times(-2), one_element_off, not_a_number])
def test_another_fault_inside_an_entry_is_not_excused(entry, fault, met, device):
    assert met[entry.name], "no general case family reaches this entry"
    adapter = Altered(after=fault, adapter=TorchvisionAdapter())
    results = [
        record
        for case_id, check in met[entry.name][:10]
        for record in on_torchvision([build(case_id)], adapter, device=device)
        if record.check == check
    ]
    assert any(record.fails(strict=False) for record in results)
    if fault is one_element_off:
        assert all(record.fails(strict=True) for record in results)


def test_a_modelled_wrong_value_may_be_an_infinity():
    pytest.importorskip("onnxruntime")
    (entry,) = (e for e in known_file.load() if e.name == "onnxruntime-resize-same-shape")
    assert "inf" not in entry.symptoms
    case = build("upsample_nearest-float16-tiny-barely-infinite-rank=1")
    case = case.changed(x=np.array([1, 2, 3, 4, 5, np.inf, -np.inf], np.float16)).up_to("forward")
    without_value = dataclasses.replace(entry, symptoms=["source-cell"])
    with contextlib.closing(Backend.in_worker("onnxruntime", 60)) as backend:
        (found,), (other,) = (Engine([e]).run(case, backend, "cpu") for e in (entry, without_value))
    assert (found.symptom, found.known, other.known) == ("inf", entry.name, None)


def test_a_modelled_wrong_value_may_look_like_a_rounded_edge():
    (entry,) = (e for e in known_file.load() if e.name == "openvino-ps-roi-pool-end-rounded-late")
    case = make("ps_roi_pool", np.ones((1, 9, 1, 1)), [0, 0, -2, 0, -0.5], 3).up_to("forward")
    r_fcn = {"box_end": "inclusive", "rounding": "half_away", "corners": "unscaled"}
    judge = Judge(registry.op("ps_roi_pool"), case, r_fcn)

    def blamed(last_row):
        y = np.float32([[[[0] * 3, [0] * 3, last_row]]])
        judgement = judge("forward", Returned([y], []))
        return judgement.symptom, by_model([entry], case, "forward", judgement, "cpu")

    assert "bin-edge" not in entry.symptoms
    assert blamed([1, 1, 1]) == ("bin-edge", entry)
    assert blamed([1, 1, 2]) == ("value", None)


@pytest.mark.parametrize(("low", "stored"), [(128, {128}), (129, {129, 130}), (-129, {-128})])
def test_the_model_of_openvinos_bfloat16_may_round_up_only_an_odd_digit(low, stored):
    (entry,) = (e for e in known_file.load() if e.name == "openvino-bfloat16-truncated")
    x = entry.example.call.inputs["x"]
    case = entry.example.changed(x=np.array([[[[low, low + 1]]]], x.dtype))  # gives low + 7/8
    model, flaw = entry.model
    ((y, slack),) = registry.load("models")[model].simulate(case, "forward", [flaw], "cpu")
    assert {(y - slack).item(), (y + slack).item()} == stored


def blamed_for(backend, case, results, conventions):
    """The built-in entry, if any, whose model gives these results."""
    op = registry.op(case.call.op)
    judge = Judge(op, case, conventions_of(op, conventions))
    judgement = judge("forward", Returned(results, []))
    own = [entry for entry in known_file.load() if entry.backend == backend]
    assert judgement.symptom
    return getattr(by_model(own, case, "forward", judgement, "cpu"), "name", None)


def example_of(name):
    return next(entry.example for entry in known_file.load() if entry.name == name)


def test_caffe2s_window_with_a_nan_gives_one_of_its_cells():
    case = example_of("caffe2-max-pool-nan").up_to("forward")
    case = case.changed(x=np.float32([[[[1, np.nan, np.inf]]]]), kernel_size=(1, 3))
    conventions = {"index_base": "none", "nan": "either"}
    found = [blamed_for("caffe2", case, [np.float32([[[[y]]]])], conventions) for y in (1, 7)]
    assert found == ["caffe2-max-pool-nan", None]


def test_an_entry_for_a_wrong_shape_holds_the_values_too():
    name = "onnxruntime-max-pool-last-window"
    case = example_of(name)
    ((y, _), (indices, _)) = registry.load("models")["onnxruntime-pool"].simulate(
        case, "forward", ["last-window-kept"], "cpu"
    )
    assert y.shape == (1, 1, 2, 2)
    results = [[y, indices], [np.full_like(y, 7), indices], [y[..., :1], indices[..., :1]]]
    assert [blamed_for("onnxruntime", case, each, {}) for each in results] == [name, None, None]


def test_another_accepted_size_is_not_excused():
    case = build("roi_pool-float32-rejects-fractional_size")
    lenient = Altered(lambda call: build(PLAIN).call, adapter=TorchvisionAdapter())
    assert on_torchvision([case], lenient)[0].fails(strict=False)


def examine(entry, adapter, device="cpu"):
    return Engine(ENTRIES).examine(entry, in_process(adapter, "torchvision"), device)


@each_entry
def test_minimal_input_shows_the_fault_until_it_is_fixed(entry, device):
    repaired = Altered()
    repaired.versions = TorchvisionAdapter().versions
    assert examine(entry, TorchvisionAdapter(), device) == "present"
    assert examine(entry, repaired) == "fixed"


def test_the_model_rounds_a_corner_just_under_a_half_down():
    corner = np.nextafter(0.5, 0)
    case = make("roi_pool", [-np.inf, 1], [0, corner, 0, corner, 0], dtype="float64")
    assert on_torchvision([case])[0].known == "torchvision-roi-pool-lowest-float32"


def test_a_models_name_says_where_it_is_and_each_flaw_has_an_entry():
    named = {entry.model for entry in known_file.load() if entry.model}
    for name, model in registry.load("models").items():
        module, _, member = name.partition("-")
        found = importlib.import_module(f"diffharness_cases.known.{module}")
        assert getattr(found, member.upper() or "MODEL") is model
        assert {(name, flaw) for flaw in model.flaws} <= named


def test_an_entry_keeps_to_its_versions():
    older = Altered(adapter=TorchvisionAdapter())
    older.versions = lambda: {"torchvision": "0.1+cpu"}
    assert on_torchvision([ENTRIES[0].example], older)[0].fails(strict=False)


FILE = """
version = 1
[[divergence]]
name = "gain"
cause = "a gain"
backend = "tested"
versions = ""
ops = ["roi_align"]
checks = ["forward"]
where = { geometry = ["inside"] }
symptoms = ["value"]
error = [0.4, 0.6]
[divergence.example]
op = "roi_align"
dtype = "float32"
x = [[[[1, -1]]]]
rois = [[0, 0, 0, 2, 1]]
output_size = [1, 2]
spatial_scale = 1
sampling_ratio = 1
aligned = true
"""


def test_a_range_of_error_and_a_region():
    entries = known_file.parse(FILE)

    def known(gain, case_id=PLAIN):
        return [r.known for r in run(Altered(after=times(gain)), [build(case_id)], known=entries)]

    assert known(1.5) == ["gain", None]
    assert known(1.1) == known(2) == known(np.nan) == [None, None]
    assert known(1.5, PLAIN.replace("inside", "across")) == [None, None]
    backend = in_process(Altered(after=times(3)))
    assert Engine(entries).examine(entries[0], backend, "cpu") == "changed"


def test_a_range_counts_only_while_its_example_is_unchanged():
    entries = known_file.parse(FILE.replace("error =", "example_misfit = 1.0\nerror ="))

    def known(gain):
        return run(Altered(after=times(gain)), [build(PLAIN)], known=entries)[0].known

    assert (known(1.5), known(1.55)) == ("gain", None)


def test_a_gpu_may_add_a_gradient_in_another_order():
    class Reversed(TorchvisionAdapter):
        def supports(self):
            return dict.fromkeys(("cpu", "other"), super().supports()["cpu"])

        def forward(self, call, device):
            return super().forward(call, "cpu")

        def backward(self, call, grad_outputs, device):
            rois, grad = call.inputs["rois"][::-1].copy(), grad_outputs[0][::-1].copy()
            return super().backward(changed(call, rois=rois), [grad], "cpu")

    def known(adapter, device):
        case = build("roi_align-float16-tiny-batched-overlapping-normal")
        return Engine(ENTRIES).run(case, in_process(adapter, "torchvision"), device)[1].known

    assert known(Reversed(), "other") == "torchvision-float16-arithmetic"
    assert known(Reversed(), "cpu") is None
    assert known(Altered(after=times(1.05), adapter=Reversed()), "other") is None


def test_a_nan_entry_does_not_excuse_wrong_numbers_beside_the_nan():
    entries = [dataclasses.replace(known_file.parse(FILE)[0], symptoms=["nan"], error=None)]

    def known(gain):
        adapter = Altered(after=lambda y: np.where(y > 0, np.nan, y * gain), adapter=NumpyAdapter())
        return run(adapter, [build(PLAIN)], known=entries)[0].known

    assert (known(1), known(2)) == ("gain", None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("symptoms", "symptom", "entry 'gain': unknown key 'symptom'. Did you mean 'symptoms'"),
        ("error = [0.4, 0.6]", "", "needs an error range or a model"),
        ("error = [0.4, 0.6]", 'model = "roi-kernel:x"', "unknown model"),
        ("[0.4, 0.6]", "0.4", "Expected `array`, got `float` - at `..error`"),
        ('"a gain"', '""', "cause must be text"),
        ("geometry", "geometri", "Did you mean 'geometry'"),
        ('ops = ["roi_align"]', 'ops = ["roi_pool"]', "example is outside"),
        ('ops = ["roi_align"]', 'ops = "roi_align"', "Expected `array`, got `str` - at `..ops`"),
        ("version = 1", "version = 2", "upgrade diffharness"),
        ("aligned = true", "", "example: the key 'aligned' is missing"),
        ("[[divergence]]", "[[divergence]", "line 3"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place(old, new, message, tmp_path):
    (tmp_path / "known.toml").write_text(FILE.replace(old, new))
    with pytest.raises(DamagedFile, match=r"known\.toml: .*" + message):
        known_file.load([tmp_path / "known.toml"])


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_the_model_of_a_search_in_packets(op):
    runtime = pytest.importorskip("diffharness_adapters.onnx_backends.runtime")
    pytest.importorskip("onnxruntime", minversion="1.32")
    (entry,) = (e for e in known_file.load() if e.name == "onnxruntime-argmax-nan-hides-extreme")
    case = dataclasses.replace(entry.example, call=dataclasses.replace(entry.example.call, op=op))
    rng, vectors = np.random.default_rng(0), []
    for _ in range(300):
        x = rng.permutation(9).astype(np.float32)
        x[rng.integers(9)] = np.nan
        vectors.append(case.changed(x=x))
    adapter = runtime.OnnxRuntimeAdapter()
    found = [r.known for r in run(adapter, vectors, "onnxruntime", [entry]) if r.finding]
    assert set(found) == {entry.name}
    shifted = Altered(after=lambda index: np.asarray((index + 1) % 9), adapter=adapter)
    found = [r.known for r in run(shifted, vectors, "onnxruntime", [entry]) if r.finding]
    assert set(found) == {None}
