"""The `paddle` and `openvino` backends. Their models and the reference need neither framework."""

import contextlib
import importlib.util

import numpy as np
import pytest
from support import accepts, build, forward, in_process, make

from diffharness import Support, dtypes, registry
from diffharness.engine.backend import Backend
from diffharness.engine.loop import Engine
from diffharness.store import known_file

ENTRIES = [entry for entry in known_file.load() if entry.backend in ("paddle", "openvino")]
RFCN = {"corners": "unscaled", "box_end": "inclusive"}

#: What the framework gave for an entry's example, and what is right.
SEEN = {
    "paddle-roi-align-empty-box": ([np.nan], [0]),
    "paddle-roi-align-gradient-of-small-box": ([0.75, 0.25], [1, 0]),
    "paddle-roi-float32-scale": ([float(np.float32(0.6)) - 0.5], [0.1]),
    "paddle-roi-pool-finite-start": ([np.finfo(np.float32).min], [-np.inf]),
    "paddle-nearest-half-sums": ([2048], [2052]),
    "openvino-roi-align-empty-box": ([np.nan], [0]),
    "openvino-roi-max-align-starts-from-zero": ([0], [-1]),
    "openvino-bfloat16-truncated": ([128], [129]),
    "openvino-ps-roi-pool-end-rounded-late": ([2], [1]),
    "openvino-argmin-restarts-after-nan": ([2], [0]),
    "openvino-nearest-same-size-copied": ([0, 1, 2], [0, 1, 1]),
    "openvino-nearest-source-cell": ([0, 6], [0, 7]),
    "openvino-nearest-int32-through-float32": ([2**24] * 2, [2**24 + 1] * 2),
}
CONVENTIONS = {
    "ps_roi_pool": RFCN,
    "argmin": {"nan": "either"},
    "upsample_nearest": {"coordinates": "half_pixel", "rounding": "round_prefer_floor"},
}


class Recorded:
    """Gives these values for an entry's example, in its last check."""

    def __init__(self, entry, values):
        self.entry, self.values, self.call = entry, values, entry.example.call

    def versions(self):
        return {self.entry.backend: "2026.5"}

    def supports(self):
        call = self.call
        conventions = {**CONVENTIONS.get(call.op, {}), **call.conventions}
        return {"cpu": {call.op: Support(dtypes.NAMES, [call.layout], conventions=conventions)}}

    def forward(self, call, device):
        result = registry.op(call.op).outputs(call)[0]
        kind = dtypes.by_name(result.dtype if result.dtype in dtypes.NAMES else "int64")
        return [np.resize(np.array(self.values).astype(kind), result.shape)]

    def backward(self, call, grad_outputs, device):
        x = call.inputs["x"]
        return [np.array(self.values).astype(x.dtype).reshape(x.shape)]


@pytest.mark.parametrize("name", SEEN)
def test_a_model_excuses_what_was_seen_and_nothing_else(name):
    entry = next(each for each in ENTRIES if each.name == name)
    check = entry.example.checks[-1]

    def record(values):
        backend = in_process(Recorded(entry, values), entry.backend)
        return Engine(ENTRIES).run(entry.example, backend, "cpu", checks=[check])[0]

    seen, right = SEEN[name]
    assert record(seen).known == name
    assert record(right).finding is None
    other = record([7] * len(seen))
    assert other.finding
    assert other.known is None


def test_unscaled_corners_are_rounded_before_the_scale():
    # From 3 / 2 to (6 + 1) / 2, which touches cells 1 to 3. Scaled first, it is cells 2 and 3.
    case = make("ps_roi_pool", [1, 2, 4, 8, 16], [0, 3.4, 0, 5.6, 0], spatial_scale=0.5)
    assert forward(case, **RFCN).value.item() == pytest.approx(14 / 3)
    assert forward(case, box_end="inclusive").value.item() == 6


def test_an_unscaled_edge_falls_either_way_only_where_it_is_rounded():
    x = [1, 2, 4, 8, 16]
    in_doubt = forward(make("ps_roi_pool", x, [0, 5, 0, 5, 0], spatial_scale=0.6), **RFCN)
    assert [accepts(in_doubt, each) for each in (8, 6, 12)] == [True, True, False]
    exact = forward(make("ps_roi_pool", x, [0, 6, 0, 6, 0], spatial_scale=0.5), **RFCN)
    assert [accepts(exact, each) for each in (8, 6)] == [True, False]


def test_many_unscaled_edges_in_doubt_stay_few_options():
    x = np.arange(49 * 22 * 22).reshape(1, 49, 22, 22) % 11
    case = make("ps_roi_pool", x, [0, 0, 0, 34, 34], 7, spatial_scale=0.6)
    at_whole_cells = make("ps_roi_pool", x, [0, 0, 0, 20, 20], 7)
    assert accepts(forward(case, **RFCN), forward(at_whole_cells, **RFCN).value)


@pytest.fixture(scope="module", params=["paddle", "openvino"])
def backend(request):
    if not importlib.util.find_spec(request.param):
        pytest.skip(f"{request.param} is not installed")
    with contextlib.closing(Backend.in_worker(request.param, 120)) as started:
        yield started


def test_every_entry_is_present(backend):
    engine = Engine(ENTRIES)
    own = [entry for entry in ENTRIES if entry.backend == backend.adapter]
    assert {engine.examine(entry, backend, "cpu") for entry in own} == {"present"}


def test_plain_cases_pass(backend):
    layout = "counted" if backend.adapter == "paddle" else "indexed_xy"
    for case_id in (
        f"roi_align-float32-tiny-{layout}-across-normal",
        "max_pool2d-float32-tiny-padded-distinct-x_memory=offset",
        "argmax-int32-tiny-ties-1",
        "upsample_nearest-bfloat16-tiny-whole-extremes",
    ):
        assert Engine().run(build(case_id), backend, "cpu")[0].verdict == "pass", case_id


@pytest.mark.parametrize("backend", ["openvino"], indirect=True)
def test_bfloat16_has_no_new_finding_whichever_kernels_the_cpu_gets(backend):
    engine = Engine(ENTRIES)
    for case_id in (
        "roi_align-bfloat16-tiny-indexed_xy-across-normal",
        "roi_max_align-bfloat16-tiny-indexed_xy-unsorted-ramp",
        "max_pool2d-bfloat16-tiny-padded-distinct",
    ):
        record = engine.run(build(case_id), backend, "cpu")[0]
        assert record.known or record.verdict == "pass", record
