"""Who may import whom."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLUG_INS = {"diffharness_adapters", "diffharness_cases", "diffharness_reports"}
FRAMEWORKS = {
    "torch",
    "torchvision",
    "jax",
    "onnx",
    "onnxruntime",
    "MNN",
    "openvino",
    "paddle",
    "chainer",
    "caffe2",
}


def imported(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


@pytest.mark.parametrize("folder", ["diffharness", "cases", "reports", "adapters"])
def test_plug_ins_are_reached_through_entry_points_alone(folder):
    forbidden = PLUG_INS | (set() if folder == "adapters" else FRAMEWORKS)
    assert not {name.partition(".")[0] for name in imported(folder)} & forbidden


@pytest.mark.parametrize("folder", ["jax_backend", "numpy_backend", "cuda_backend"])
def test_our_backends_share_no_code_with_the_reference(folder):
    names = set(imported(f"adapters/{folder}"))
    assert "diffharness" in names
    assert not [name for name in names if "reference" in name or "expect" in name]


def test_a_worker_needs_only_numpy():
    code = (
        "import sys; before = set(sys.modules); import diffharness.workers.worker\n"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(loaded) == ["diffharness", "numpy"]
