"""Who may import whom. docs/architecture.md has the same rules in words."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {
    "diffharness": "diffharness",
    "diffharness_adapters": "adapters",
    "diffharness_cases": "cases",
    "diffharness_reports": "reports",
}

#: From the bottom up. A module imports from its own package and from the rows before it.
LAYERS = [
    ["vocabulary"],
    ["workers", "cuda"],
    ["engine"],
    ["store"],
    ["triage"],
    ["declared", "plan"],
    ["results"],
    ["api"],
    ["run"],
    ["cli", "pytest_plugin"],
    ["facade"],
]
RANKS = {part: rank for rank, row in enumerate(LAYERS) for part in row}
FACADE = {"diffharness", "diffharness.__main__", "diffharness.extend"}

#: The parts and single modules that each plug-in may import, besides vocabulary and facade.
REACH = {
    "diffharness_adapters": {
        *("cuda", "store.vectors", "triage.steps", "workers.wire", "workers.worker")
    },
    "diffharness_cases": {"pytest_plugin.matrix"},
    "diffharness_reports": {"store", "results"},
}
FRAMEWORKS = {
    *("torch", "torchvision", "triton", "jax", "onnx", "onnxruntime", "MNN"),
    *("openvino", "paddle", "chainer", "caffe2"),
}


@pytest.fixture(scope="module")
def graph():
    files = {}
    for package, folder in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts])
            files[name] = path.read_text()
    return graph_of(files)


def graph_of(files):
    """What each module imports, at its top or in a function."""
    modules = {name.removesuffix(".__init__") for name in files}

    def imported(package, node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        names = (f"{base}.{alias.name}" for alias in node.names if alias.name != "__version__")
        return [name if name in modules else base for name in names]

    return {
        name.removesuffix(".__init__"): {
            each
            for node in ast.walk(ast.parse(source))
            for each in imported(name.rpartition(".")[0], node)
        }
        for name, source in files.items()
    }


def part_of(module):
    """A package that the table lacks is its own part, so that it cannot go unranked."""
    if module in FACADE:
        return "facade"
    name = module.split(".")[1]
    is_package = (
        name not in ("spec", "bounds") and (ROOT / "diffharness" / name / "__init__.py").exists()
    )
    return name if is_package else "vocabulary"


def is_allowed(module, imported):
    ours, theirs = module.partition(".")[0], imported.partition(".")[0]
    if theirs in FRAMEWORKS:
        return ours == "diffharness_adapters" or module == "diffharness_cases.ops.parts"
    if theirs != "diffharness":
        return theirs == ours or theirs not in FOLDERS
    part = part_of(imported)
    if ours == "diffharness":
        return part == part_of(module) or RANKS[part] < RANKS[part_of(module)]
    return bool({part, imported.partition(".")[2]} & {"vocabulary", "facade", *REACH[ours]})


def forbidden(graph):
    return [(a, b) for a, imports in graph.items() for b in imports if not is_allowed(a, b)]


def sort_core(graph):
    core = {name: each for name, each in graph.items() if name.startswith("diffharness.")}
    graphlib.TopologicalSorter(core).prepare()


def test_no_import_breaks_a_rule(graph):
    assert "diffharness.engine.judge" in graph["diffharness.engine.loop"]
    assert forbidden(graph) == []


def test_the_core_has_no_cycle(graph):
    sort_core(graph)


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("diffharness.spec.case", "from ..workers.worker import answer"),
        ("diffharness.bounds.base", "from .. import Call"),
        ("diffharness.engine.judge", "def late():\n    from ..triage import shrink"),
        ("diffharness.api.check", "from ..run.run import run"),
        ("diffharness.workers.__init__", "import diffharness.cli.main"),
        ("diffharness.registry", "import diffharness_cases"),
        ("diffharness.cli.main", "import torch.nn"),
        ("diffharness_cases.roi", "from diffharness_adapters.reference.roi import ROI_ALIGN"),
        ("diffharness_cases.roi", "from jax import numpy"),
        (
            "diffharness_adapters.torchvision_backend.index",
            "from diffharness.engine.judge import Judge",
        ),
        ("diffharness_reports.junit", "from diffharness.run.run import run"),
    ],
)
def test_a_forbidden_import_is_found(module, source):
    assert len(forbidden(graph_of({module: source}))) == 1


def test_a_cycle_is_found():
    files = {
        "diffharness.spec.op": "from . import case",
        "diffharness.spec.case": "from .op import Op",
    }
    with pytest.raises(graphlib.CycleError):
        sort_core(graph_of(files))


@pytest.mark.parametrize("backend", ["jax_backend", "numpy_backend", "cuda_backend"])
def test_our_backends_share_no_code_with_the_reference(graph, backend):
    prefix = f"diffharness_adapters.{backend}"
    names = {name for module in graph if module.startswith(prefix) for name in graph[module]}
    assert "diffharness" in names
    assert not [name for name in names if "reference" in name or "bounds" in name]


def test_a_worker_needs_only_numpy():
    code = (
        "import sys; before = set(sys.modules); import diffharness.workers.worker\n"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(loaded) == ["diffharness", "numpy"]


def too_new(source):
    """What Python 3.9 lacks, and ruff lets pass."""
    for node in ast.walk(ast.parse(source, feature_version=(3, 9))):
        name = getattr(getattr(node, "func", None), "id", "")
        is_union = name == "isinstance" and isinstance(node.args[1], ast.BinOp)
        if is_union or (name == "zip" and node.keywords):
            yield ast.unparse(node)


def test_what_runs_under_another_interpreter_suits_python_3_9():
    assert len(list(too_new("zip(a, b, strict=True), isinstance(a, int | str), zip(a, b)"))) == 2
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for pattern in project["tool"]["ruff"]["per-file-target-version"]:
        start, choices, end = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
        for each in choices.split(","):
            paths = list(ROOT.glob(start + each + end))
            assert paths, pattern
            assert not [call for path in paths for call in too_new(path.read_text())]
