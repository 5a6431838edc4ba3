"""`suite`, `diffharness check` and `diffharness identify`, as an author meets them."""

import json
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from catalogue import entry
from catalogue.faults import FAULTS, first_in
from catalogue.right import INDEXED_YX, RIGHT, ROUNDING
from earlier import earlier
from support import saved

FEW = "*-tiny-*-normal"
MINE = ("mine.py:forward", "--backward=mine.py:backward", "--framework=numpy")
CHECK = ("check", *MINE, "--op=roi_align", "--dtype=float32")
DIES = entry(
    "roi_max_align",
    *first_in(
        "    bins = size_of(output_size)\n    planes, grad_y",
        "len(rois) > 5 and ctypes.string_at(0)",
    ),
    *("import math", "import ctypes\nimport math"),
)


def write(shell, source, tests=""):
    (shell.folder / "mine.py").write_text(source if isinstance(source, str) else source.source())
    header = "import functools, diffharness, mine, pytest\n"
    header += f"suite = functools.partial(diffharness.suite, framework='numpy', select={FEW!r})\n"
    (shell.folder / "test_mine.py").write_text(header + textwrap.dedent(tests))


def outcomes(shell, *arguments, status):
    process = shell.start("-rA", "-p", "no:cacheprovider", *arguments, module="pytest")
    text = process.communicate(timeout=600)[0]
    assert process.returncode == status, text
    found = re.findall(r"^(PASSED|FAILED|XFAIL) test_mine.py::(\S+)", text, re.MULTILINE)
    return {name: outcome for outcome, name in found}, text


def test_one_finding_is_one_failure_and_xdist_spreads_the_tests(shell):
    tests = """
    both = ["float32", "float64"]
    test_op = suite("roi_align", mine.forward, backward=mine.backward, dtypes=both)
    class TestWrapped:
        test_op = suite("roi_align", lambda *a, **k: mine.forward(*a, **k), dtypes="float32")
    """
    write(shell, FAULTS["backward ignores aligned"], tests)
    found, text = outcomes(shell, "-n2", "--diffharness-seed=3", "--diffharness-out=o", status=1)
    assert found == {
        "test_op[float32-forward]": "PASSED",
        "test_op[float32-backward]": "FAILED",
        "test_op[float64-forward]": "PASSED",
        "test_op[float64-backward]": "FAILED",
        "TestWrapped::test_op[float32-forward]": "PASSED",
    }
    assert "In it alone, the half-pixel shift" in text
    assert "the backward, which is missing" in text
    run = json.loads((shell.folder / "o" / "run.json").read_text())
    assert (run["seed"], run["complete"], len(run["diagnoses"])) == (3, True, 2)
    command = shlex.split(re.search(r"Reproduce: python (.*)", text)[1])
    script = subprocess.run([sys.executable, *command], cwd=shell.folder, capture_output=True)
    assert b"AssertionError: grad_x[" in script.stderr
    shell("replay", *command, status=1)
    assert len(outcomes(shell, "-k", "float64 and forward", status=0)[0]) == 1


def test_a_function_that_dies_fails_its_test_alone(shell):
    write(shell, DIES, 'test_op = suite("roi_max_align", mine.forward, backward=mine.backward)')
    found, text = outcomes(shell, "--diffharness-dtype=float64", "--diffharness-shrink=3", status=1)
    assert found == {"test_op[float64-forward]": "PASSED", "test_op[float64-backward]": "FAILED"}
    assert "killed by SIGSEGV" in text
    assert "Not run to the end, after 3 crashes: float64 backward" in text
    check = ("check", *MINE, "--op=roi_max_align", "--dtype=float64", f"--case={FEW}", "--shrink=0")
    assert "crash: cpu float64 backward, SIGSEGV" in shell(*check, status=1)


def test_imprecise_warns_and_a_missing_device_skips(shell):
    tests = """
    test_op = suite("roi_pool", mine.forward, backward=False, dtypes="float32", select="*-sweep*")
    test_far = suite("roi_pool", mine.forward, backward=False, dtypes="float32", devices="tpu")
    """
    write(shell, FAULTS["bin edges in float32"], tests)
    text = outcomes(shell, "--diffharness-shrink=0", status=0)[1]
    assert "FindingWarning" in text
    assert "has no device tpu" in text
    outcomes(shell, "--diffharness-shrink=0", "--diffharness-strict", status=1)
    assert "no device 'tpu'" in outcomes(shell, "--diffharness-device=tpu", status=1)[1]


def test_an_unrelated_run_loads_nothing_and_writes_nothing(shell):
    (shell.folder / "test_mine.py").write_text(
        "import sys\n"
        "def test_it(pytestconfig):\n"
        "    assert pytestconfig.pluginmanager.has_plugin('diffharness')\n"
        "    assert not {'numpy', 'torch', 'jax', 'rich'} & set(sys.modules)\n"
    )
    assert outcomes(shell, "-p", "no:hypothesispytest", "-p", "no:jaxtyping", status=0)[0]
    assert not shell.out.exists()


@pytest.mark.parametrize("fault", ["gradient buffer not cleared", "boxes cached by their shape"])
def test_a_fresh_worker_shows_what_needs_an_earlier_call(shell, fault):
    write(shell, FAULTS[fault])
    text = shell(*CHECK, f"--case={FEW}", status=1)
    assert "only after an earlier call" in text
    folder = shell.out / next(record["dump"] for record in saved(shell.out) if record["dump"])
    script = [sys.executable, "-B", folder / "repro.py"]
    assert b"AssertionError" in subprocess.run(script, capture_output=True).stderr
    shell("replay", folder, status=1)
    write(shell, RIGHT["roi_align"])
    subprocess.run(script, check=True)
    shell("replay", folder)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "absent.py:forward", "there is no file"),
        ("", "mine.py", "expected FILE.py:FUNCTION"),
        ("def forward(): pass", "mine.py:forwards", "Did you mean 'forward'?"),
        ("forward = 3", "mine.py:forward", "is a int, not a function"),
        ("\n1 / 0", "mine.py:forward", "failed at line 2: ZeroDivisionError"),
        ("def forward(x): pass", "mine.py:forward", "Expected forward(x, rois, output_size=..."),
    ],
)
def test_a_wrong_target_gets_one_message_and_loses_nothing(shell, source, target, message):
    write(shell, RIGHT["roi_align"])
    earlier(shell, *CHECK, "--case=*-inside-normal")
    before = saved(shell.out)
    write(shell, source)
    (line,) = shell("check", target, "--op=roi_align", "--framework=numpy", status=2).splitlines()
    assert message in line
    assert saved(shell.out) == before


def test_run_shrinks_and_names_a_cause(shell):
    text = shell(
        "run",
        "--backend=scaled",
        "--backend=numpy",
        "--case=roi_pool-float32-tiny-*-inside-normal",
        status=1,
    )
    assert "constant factor of 1.5" in text
    folder = shell.out / next(record["dump"] for record in saved(shell.out) if record["dump"])
    exhibit = json.loads((folder / "exhibit.json").read_text())
    assert exhibit["call"][0] == "x = [[[[1]]]]"
    assert exhibit["others"] == [
        {"place": "numpy/cpu", "verdict": "pass", "value": "1.0", "detail": ""}
    ]
    for gain, status in (("1.5", 1), ("1", 0)):
        env = {**shell.env, "GAIN": gain}
        script = subprocess.run([sys.executable, folder / "repro.py"], env=env, capture_output=True)
        assert script.returncode == status


def identify(shell, function, status=0):
    write(shell, function)
    return shell("identify", *MINE, f"--op={function.op}", status=status)


def test_identify_finds_a_layout_and_conventions_that_make_check_pass(shell):
    edits = (ROUNDING, "round(float(corner))", '(OP != "ps_roi_pool")', "0")
    text = identify(shell, entry("roi_average_pool", *edits, setup=INDEXED_YX["setup"]))
    assert "layouts: indexed_yx\n  box_end: exclusive (the default is inclusive)" in text
    assert "rounding: half_even" in text
    command = shlex.split(re.search(r"  diffharness (check .*)", text)[1])
    assert "PASSED" in shell(*command, "--dtype=float32")


def test_identify_finds_what_is_not_supported(shell):
    edits = (*FAULTS["always aligned"].edits, *FAULTS["adaptive taken as 2"].edits)
    text = identify(shell, entry("roi_align", *edits))
    assert sorted(re.findall(r"--unsupported (\w+)", text)) == ["adaptive", "unaligned"]


def test_identify_tells_a_right_copy_from_a_missing_backward(shell):
    (shell.folder / "lower.py").write_text(
        "import numpy as np\n"
        "def forward(x, k): return np.tril(x, int(np.clip(int(k), -10**6, 10**6)))\n"
        "def right(grad_y, x, k): return forward(grad_y, k)\n"
        "def zeros(grad_y, x, k): return np.zeros_like(x)\n"
    )
    command = ("identify", "lower.py:forward", "--op=tril", "--framework=numpy")
    assert "--no-backward" not in shell(*command, "--backward=lower.py:right")
    assert "--no-backward" in shell(*command, "--backward=lower.py:zeros")


def test_identify_hides_no_fault(shell):
    text = identify(shell, FAULTS["batch index ignored"], status=1)
    assert "No options make check pass" in text
    assert "the batch index is ignored" in text


def test_a_suite_that_cannot_run_leaves_the_results_incomplete(shell):
    tests = """
    test_op = suite("roi_align", mine.forward, backward=False, dtypes="float32")
    test_typo = suite("roi_align", mine.forward, backward=False, dtypes="float32", select="tiny")
    """
    write(shell, RIGHT["roi_align"], tests)
    outcomes(shell, status=1)
    assert "test_typo[float32-forward] could not run" in shell("report", shell.out, status=2)
