"""Outside vectors."""

import json

import pytest
from diffharness_cases import VECTORS
from support import Altered, run, saved, times, verdicts

from diffharness.errors import DamagedFile
from diffharness.store import vectors

VECTOR = {
    "op": "roi_pool",
    "x": [[[[1, 5, 5.0]]]],
    "rois": [[0, 0, 0, 2, 0]],
    "output_size": [1, 1],
    "spatial_scale": 1,
    "y": [[[[5]]]],
    "grad_y": [[[[2]]]],
    "grad_x": [[[[0, 2, 0]]]],
}


@pytest.fixture
def load(tmp_path):
    def load(text=None, encoding="utf-8", **changes):
        document = {key: value for key, value in (VECTOR | changes).items() if value is not None}
        (tmp_path / "v.json").write_text(text or json.dumps(document), encoding)
        return vectors.load([tmp_path / "v.json"])

    return load


def test_every_backend_reproduces_mnn_figures(shell):
    backends = ("--backend=numpy", "--backend=torchvision", "--backend=jax")
    shell("run", "--vectors", VECTORS / "mnn_roi_pool_grad.json", "-n1", "--device=cpu", *backends)
    records = saved(shell.out)
    assert len(records) == 3 * 2 * 2
    assert {record["verdict"] for record in records} == {"pass"}


def test_figures_may_break_a_tie_another_way(load):
    assert verdicts(run(Altered(), load())) == {"pass"}  # the numpy backend takes the last


def test_wrong_figures_and_a_wrong_backend_are_told_apart(load):
    assert run(Altered(), load(y=[[[[5.01]]]]))[0].finding.endswith("forward/figures")
    assert run(Altered(), load(y=[[[[5.01]]]], forward_atol=0.02))[0].verdict == "pass"
    assert run(Altered(after=times(2)), load(y=[[[[10]]]]))[0].finding.endswith("forward/value")


def test_figures_under_other_conventions_do_not_apply(load):
    assert verdicts(run(Altered(), load(conventions={"box_end": "exclusive"}))) == set()


@pytest.mark.parametrize(
    "changes",
    [
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"roi_layout": "(R, 5): batch index, x1, y1, x2, y2"},
        {"grad_y": None, "grad_x": None, "dtype": "bfloat16"},
        {"layout": "per_image", "rois": [{"values": [[0, 0, 2, 0]]}]},
        {
            "layout": "indexed_yx",
            "rois": [[0, 0, 0, 2]],
            "indices": {"values": [0], "dtype": "int32"},
        },
        {"x": [[[["-inf", 5, 5]]]], "spatial_scale": {"type": "float16", "value": 1}},
    ],
)
def test_other_spellings(load, changes):
    assert verdicts(run(Altered(), load(**changes))) == {"pass"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": '{"op": '}, "not valid JSON.*line 1"),
        ({"text": "[]"}, "expected a JSON object"),
        ({"text": '{"op": 1, "op": 2}'}, "'op' stands twice"),
        ({"text": "[" * 100_000}, "recursion"),
        ({"op": "roi_pol"}, "Did you mean 'roi_pool'"),
        ({"version": 2}, "upgrade"),
        ({"rois": None}, "the key 'rois' is missing"),
        ({"grady": 1}, "Did you mean 'grad_y'"),
        ({"x": [[[[1, 2], [3]]]]}, "x: its rows differ"),
        ({"x": [[[[1, None, 3]]]]}, "x: None is not a number"),
        ({"x": [[[[1, 1e39, 3]]]]}, "does not fit float32"),
        ({"x": {"fill": 1, "shape": [10**6] * 4}}, "limit"),
        ({"y": [5]}, r"y must have the shape \(1, 1, 1, 1\)"),
        ({"y": None, "grad_x": None}, "no expected figures"),
        ({"grad_y": None}, "needs its upstream gradient"),
        ({"rois": [[3, 0, 0, 2, 0]]}, "batch index 3"),
        ({"forward_atol": -1}, "forward_atol"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(load, changes, message):
    with pytest.raises(DamagedFile, match=r"v\.json: .*" + message):
        load(**changes)
