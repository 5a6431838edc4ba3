"""A third party's op, cases and backend."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import INDEX_OPS, OPS, saved

from diffharness import registry
from diffharness.plan.covering import cover
from diffharness.spec import validation

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(EXAMPLE, folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    # Bytecode would hide an edit of the same length within the same second.
    subprocess.run(
        [*pip, "--no-compile", "--target", folder / "site", folder / "source"], check=True
    )
    return folder / "site"


@pytest.fixture
def site(built, shell):
    shutil.copytree(built, shell.folder / "site")
    shell.env["PYTHONPATH"] += f":{shell.folder / 'site'}"
    return shell.folder / "site"


def test_the_example_plug_in_runs_in_the_matrix_and_under_check(shell, site):
    shell("run", "--op=running_sum", "--backend=accumulate", "--backend=numpy", "-n1")
    verdicts = {(record["backend"], record["verdict"]) for record in saved(shell.out)}
    assert verdicts == {("accumulate", "pass"), ("numpy", "unsupported")}
    check = ("--op=running_sum", "--framework=numpy")
    shell("check", "running_sum.backend:running_sum", *check)
    (shell.folder / "mine.py").write_text("def f(x, reverse):\n    return x.cumsum(1)\n")
    text = shell("check", "mine.py:f", *check, status=1)
    assert "Cause: reverse is ignored" in text
    assert text.count(",", text.index("x = [["), text.index("reverse=True")) == 1
    script = shell.out / next(record["dump"] for record in saved(shell.out) if record["dump"])
    failed = subprocess.run([sys.executable, script / "repro.py"], capture_output=True, text=True)
    assert "AssertionError: y[0, " in failed.stderr


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("op.py", "= RunningSum()", "= RunningSum", "must name an instance"),
        ("op.py", "def gradients", "def gradient", "an op needs gradients()"),
        ("op.py", "    hypotheses =", "    hypothesis =", "Spell it hypotheses"),
        ("op.py", 'name = "running_sum"', 'name = "sums"', "its op is named 'sums'"),
        ("op.py", '("reverse",)', '"reverse"', "expected a list of identifiers"),
        ("op.py", "import numpy as np", "import nowhere", "failed to load: ModuleNotFoundError"),
        ("cases.py", "op: str, tier: str", "op", "called with (op, tier)"),
        ("cases.py", 'if op != "running_sum"', "if op == 'none'", "cannot make roi_align"),
        ("cases.py", '"1000"', '"1e-3"', "must hold no '-'"),
        ("cases.py", 'Axis("dtype"', 'Axis("type"', "needs an axis 'dtype'"),
        ("cases.py", '{"x": x}', '{"input": x}', "it has input in place of x"),
        ("cases.py", '{"x": x}', '{"x": x[0]}', "x must be a matrix"),
        ("cases.py", "[grad_y])", "[grad_y[0]])", "upstream gradients must have the shapes"),
        ("backend.py", '["plain"]', '["plane"]', "unknown layout of running_sum 'plane'"),
        ("backend.py", '["plain"]', '"plain"', "must be a list of names, not one string"),
    ],
)
def test_a_faulty_plug_in_gets_one_helpful_message(shell, site, file, old, new, message):
    path = site / "running_sum" / file
    path.write_text(path.read_text().replace(old, new))
    op = "roi_align" if "roi_align" in message else "running_sum"
    selection = (f"--op={op}", "--backend=accumulate", "--case=*-rows-*", "-n1")
    assert message in shell("run", *selection, status=2).splitlines()[-1]


def test_cases_that_do_not_load_leave_no_run_of_such_an_op_green(shell, site):
    (site / "running_sum" / "cases.py").write_text("import nowhere")
    (shell.folder / "mine.py").write_text("from numpy import triu\n")
    run = ("run", "--op=triu", "--backend=numpy", "--case=*-float32-tiny-*", "-n1")
    for command in (run, ("check", "mine.py:triu", "--op=triu", "--framework=numpy")):
        assert "No module named 'nowhere'" in shell(*command, status=2)


@pytest.mark.parametrize("op", [*OPS, *INDEX_OPS])
def test_our_own_cases_are_valid(op):
    for family in registry.families(op, "quick"):
        for row in cover(family)[::7]:
            assert validation.case_problem(registry.op(op), family.build(row, 0)) == ""
