"""What earlier releases wrote still opens.

In 0.2, the folder in which the functions were checked is renamed to /home/user/project, and the
module that was compared to softplus.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import saved

from diffharness.formats import dump

STORED = Path(__file__).parents[1] / "stored"
KEY = "roi_align/scaled/cpu/float32/forward/value"


@pytest.mark.parametrize("release", sorted(path.name for path in STORED.iterdir()))
def test_a_run_with_its_dump_and_known_file(shell, release):
    shutil.copytree(STORED / release, shell.folder, dirs_exist_ok=True)
    (folder,) = (shell.folder / "run" / "failures").iterdir()
    case = saved(shell.folder / "run")[0]["case"]
    assert KEY in shell("report", "run", status=1)
    replayed = shell("replay", folder, status=1)
    assert "Mismatched elements" in replayed
    assert ("== Shrunk ==" in replayed) == (release != "0.1")
    assert "[[divergence]]" in shell("accept", folder)
    both = ("run", "--backend=scaled", "--backend=numpy", f"--case={case}", "-n1")
    shell(*both, "--known=known.toml")
    shell(*both, "--baseline=run", "--out=run", GAIN="1")
    header = json.loads((shell.folder / "run" / "run.json").read_text())
    assert header["baseline"]["findings"] == {KEY: "fixed"}


def test_a_functions_dump_and_a_vector(shell):
    shutil.copytree(STORED / "0.2", shell.folder, dirs_exist_ok=True)
    (folder,) = (shell.folder / "check" / "failures").iterdir()
    assert dump.read(folder).shrunk.case.call.inputs["x"].shape == (1, 1, 1, 1)
    assert "it is never written" in shell("report", "check", status=1)
    assert "== Shrunk ==" in shell("replay", folder, status=1)
    assert "4 checks passed" in shell("run", "--backend=numpy", "--vectors=vector.json", "-n1")


def script(shell, folder):
    command = [sys.executable, folder / "repro.py"]
    return subprocess.run(command, cwd=shell.folder, env=shell.env, capture_output=True, text=True)


def test_a_dump_that_asks_for_a_convention(shell):
    pytest.importorskip("onnx")
    shutil.copytree(STORED / "0.2", shell.folder, dirs_exist_ok=True)
    (folder,) = (shell.folder / "index" / "failures").iterdir()
    assert dump.read(folder).case.call.conventions == {"index_base": "tensor"}
    assert "lack the offset of their plane" in shell("report", "index", status=1)
    assert "is 24, expected 8" in shell("replay", folder, status=1)
    assert "AssertionError" in script(shell, folder).stderr


def test_a_run_of_compare(shell):
    shutil.copytree(STORED / "0.2", shell.folder, dirs_exist_ok=True)
    (folder,) = (shell.folder / "compare" / "failures").iterdir()
    assert "too_high/numpy/cpu/float32/forward/value" in shell("report", "compare", status=1)
    shell.env["PYTHONPATH"] += f":{shell.folder}"
    failed = script(shell, folder)
    assert (failed.returncode, "ImportError" in failed.stderr) == (1, False)
    assert "mismatch" in failed.stdout + failed.stderr


def test_an_editable_install_of_an_earlier_release_says_what_to_do(shell):
    stale = shell.folder / "site" / "diffharness-0.2.0.dist-info"
    stale.mkdir(parents=True)
    (stale / "METADATA").write_text("Name: diffharness\nVersion: 0.2.0\n")
    (stale / "entry_points.txt").write_text(
        "[diffharness.ops]\nroi_align = diffharness_adapters.reference:ROI_ALIGN\n"
    )
    shell.env["PYTHONPATH"] += f":{stale.parent}"
    assert "Run `pip install -e .` there again" in shell("list", status=2)
