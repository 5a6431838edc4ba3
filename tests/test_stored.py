"""What earlier releases wrote still opens.

In 0.2, the folder in which the function was checked is renamed to /home/user/project.
"""

import json
import shutil
from pathlib import Path

import pytest
from support import saved

from diffharness.formats import dump

STORED = Path(__file__).parent / "stored"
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
