"""ONNX's node test cases as outside vectors."""

import dataclasses
import importlib
import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from diffharness_adapters.onnx_backends import node_cases
from diffharness_cases.known.roi import PORTS
from support import Altered, run, saved

from diffharness import codec, registry
from diffharness.plan.selection import Selection
from diffharness.plan.settings import Settings
from diffharness.store import vectors

onnx = pytest.importorskip("onnx")

PAGE = Path(__file__).parents[2] / "docs" / "backends.md"


@pytest.fixture
def fresh():
    node_cases._entries_or_none.cache_clear()
    yield
    node_cases._entries_or_none.cache_clear()


def test_the_reference_agrees_and_the_page_counts_the_rest():
    rows = list(node_cases.outcomes())
    assert not [name for _, name, outcome in rows if outcome == node_cases.DISAGREES]
    page = PAGE.read_text()
    if f"onnx {onnx.__version__}" not in page:
        pytest.skip("the page counts the cases of another release")
    agreed = Counter(operator for operator, _, outcome in rows if outcome == node_cases.AGREES)
    counted = {
        operator: (int(total), int(agrees))
        for operator, total, agrees in re.findall(r"^\| (\w+) \| (\d+) \| (\d+) \|", page, re.M)
    }
    assert counted == {name: (n, agreed[name]) for name, n in Counter(r[0] for r in rows).items()}


@pytest.mark.parametrize("op", ["roi_align", "max_pool2d", "argmin", "upsample_nearest", "triu"])
def test_wrong_figures_would_be_noticed(op):
    case = node_cases.cases(op)[0]
    arrays = {name: array + 1 for name, array in case.figures.arrays.items()}
    wrong = dataclasses.replace(case, figures=dataclasses.replace(case.figures, arrays=arrays))
    assert (node_cases._agrees(case), node_cases._agrees(wrong)) == (True, False)
    assert run(Altered(), [wrong])[0].finding.endswith("forward/figures")


def test_the_disputed_figures_are_the_largest_weighted_corner():
    (case,) = node_cases.cases("roi_max_align")
    assert case.figures is None
    importlib.import_module("onnx.backend.test.case.node.roialign")
    (test,) = (t for t in onnx.backend.test.case.node._NodeTestCases if t.name.endswith("mode_max"))
    (figures,) = test.data_sets[0][1]
    ((corners, _),) = PORTS.simulate(case, "forward", ["weighted-corner"], "cpu")
    ((samples, _),) = PORTS.simulate(case, "forward", [], "cpu")
    assert np.abs(figures - corners).max() < 1e-4 < 0.1 < np.abs(figures - samples).max()


def test_a_stored_case_keeps_to_the_conventions_that_it_names():
    for case in node_cases.cases("max_pool2d"):
        stored = json.loads(json.dumps(vectors.write_stored(case, codec.put_inline)))
        assert "nan" not in vectors.read_stored(stored).figures.conventions


def test_a_run_has_them_on_any_backend(shell):
    pytest.importorskip("onnxruntime")
    shell("run", "--case=*-vectors-onnx_*", "--backend=numpy", "--backend=onnxruntime", "-n1")
    records = saved(shell.out)
    count = sum(len(node_cases.cases(op)) for op in registry.ops())
    assert Counter(record["backend"] for record in records) == {
        "numpy": count,
        "onnxruntime": count,
    }
    others = {(r["backend"], r["op"], r["verdict"]) for r in records if r["verdict"] != "pass"}
    assert {each for each in others if each[2] != "inconclusive"} == {
        ("onnxruntime", "roi_max_align", "mismatch"),
    }


@pytest.mark.parametrize(
    ("filters", "is_needed"),
    [
        ({"ops": ["ps_roi_pool"]}, False),
        ({"ops": ["tril"], "cases": ["tril-float32-tiny-*"]}, False),
        ({"ops": ["tril"], "cases": ["tril-int64-vec*"]}, True),
    ],
)
def test_they_are_made_only_for_a_run_that_can_select_them(fresh, filters, is_needed):
    assert list(Selection(Settings(**filters)).batches())
    assert bool(node_cases._entries_or_none.cache_info().misses) == is_needed


def test_a_damaged_cache_is_made_again_and_then_used(fresh, tmp_path, monkeypatch):
    text, calls = json.dumps(node_cases._entries()), []

    def collector(command, **options):
        calls.append(Path(command[-1]).write_text(text))
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setenv("DIFFHARNESS_CACHE", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", collector)
    first = node_cases._entries()
    (file,) = (tmp_path / "onnx").iterdir()
    file.write_text(text[:100])
    assert node_cases._entries() == node_cases._entries() == first
    assert len(calls) == 2


def test_a_broken_onnx_stops_no_run(fresh, tmp_path, monkeypatch, capsys):
    (tmp_path / "onnx.py").write_text("raise ImportError('built for another NumPy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DIFFHARNESS_CACHE", str(tmp_path / "cache"))
    assert node_cases.cases("tril") == node_cases.cases("triu") == []
    assert capsys.readouterr().err.count("built for another NumPy") == 1
    assert node_cases.main() == 2
