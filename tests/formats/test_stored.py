"""What release 0.3.0 wrote still opens whole. It ran in the folder /home/user/project."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import saved

import diffharness
from diffharness.store import dump

STORED = Path(__file__).parents[1] / "stored" / "0.3"
KEY = "roi_align/scaled/cpu/float32/forward/value"


@pytest.fixture
def shell(shell):
    shutil.copytree(STORED, shell.folder, dirs_exist_ok=True)
    return shell


def only_dump(run):
    (folder,) = (run / "failures").iterdir()
    return folder


def script(shell, folder):
    command = [sys.executable, folder / "repro.py"]
    env = {**shell.env, "PYTHONPATH": f"{shell.env['PYTHONPATH']}:{shell.folder}"}
    return subprocess.run(command, cwd=shell.folder, env=env, capture_output=True, text=True)


def pinned_to_any_numpy(path):
    path.write_text(path.read_text().replace('"==2.4.6"', '""'))
    return path


def test_a_run_with_its_dump_and_known_file(shell):
    folder, case = only_dump(shell.folder / "run"), saved(shell.folder / "run")[0]["case"]
    assert KEY in shell("report", "run", status=1)
    assert "== Shrunk ==" in shell("replay", folder, status=1)
    assert "AssertionError" in script(shell, folder).stderr
    both = ("run", "--backend=scaled", "--backend=numpy", f"--case={case}", "-n1")
    shell("accept", folder, "--cause=a gain", "--to=again.toml")
    for name in ("known.toml", "again.toml"):
        shell(*both, "--known", pinned_to_any_numpy(shell.folder / name))
    shell(*both, "--baseline=run", "--out=run", GAIN="1")
    header = json.loads((shell.folder / "run" / "run.json").read_text())
    assert header["baseline"]["findings"] == {KEY: "fixed"}


def test_the_symptom_half_arithmetic_is_now_a_wrong_value(shell):
    assert "1 finding is imprecise" in shell("report", "half")
    assert "/forward/value)" in shell(
        "replay", only_dump(shell.folder / "half"), GAIN="1.01", status=1
    )
    run = ("run", "--backend=scaled", f"--case={saved(shell.folder / 'half')[0]['case']}", "-n1")
    shell(*run, "--known", pinned_to_any_numpy(shell.folder / "known.toml"), GAIN="1.01")
    assert saved(shell.out)[0]["known"] == "half"


def test_its_entries_excuse_their_own_faults_and_no_others(shell, monkeypatch):
    monkeypatch.syspath_prepend(shell.folder)
    monkeypatch.delitem(sys.modules, "my_op", raising=False)
    import my_op

    def counts(op, name, function):
        known = pinned_to_any_numpy(shell.folder / "known.toml")
        options = {"dtypes": "float32", "backward": False, "known": known, "shrink": 0}
        return diffharness.check(op, function, framework="numpy", name=name, **options).counts

    assert counts("triu", "masked", my_op.masked) == {"pass": 190, "known": 2}
    assert counts("triu", "masked", lambda x, k: x * np.nan)["known"] == 2
    assert counts("tril", "wide", my_op.wide) == {"known": 192}
    assert counts("tril", "wide", lambda x, k: np.full(x.shape, 7.0))["mismatch"] > 180


def test_a_check_and_a_vector(shell):
    folder = only_dump(shell.folder / "check")
    assert dump.read(folder).shrunk.case.call.inputs["x"].shape == (1, 1, 1, 1)
    assert "it is never written" in shell("report", "check", status=1)
    assert "== Shrunk ==" in shell("replay", folder, "--function=my_op.py:zeros", status=1)
    assert "AssertionError" in script(shell, folder).stderr
    assert "4 checks passed" in shell("run", "--backend=numpy", "--vectors=vector.json", "-n1")


def test_a_dump_that_asks_for_a_convention(shell):
    pytest.importorskip("onnx")
    folder = only_dump(shell.folder / "index")
    assert dump.read(folder).case.call.conventions == {"index_base": "tensor"}
    assert "lack the offset of their plane" in shell("report", "index", status=1)
    assert "Mismatched elements" in shell("replay", folder, status=1)
    assert "AssertionError" in script(shell, folder).stderr


def test_a_run_of_compare(shell):
    assert "too_high/numpy/cpu/float32/forward/value" in shell("report", "compare", status=1)
    failed = script(shell, only_dump(shell.folder / "compare"))
    assert (failed.returncode, "ImportError" in failed.stderr) == (1, False)
    assert "mismatch" in failed.stdout


@pytest.mark.parametrize("run", ["run", "half", "check", "index", "compare"])
def test_its_page_shows_every_file_of_a_dump(shell, run):
    shell.start("report", run).communicate()
    page = (shell.folder / run / "report.html").read_text()
    assert '"problems":[],"inputs":[{' in page
