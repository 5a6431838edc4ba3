"""A full disk, a second run, Ctrl-C during start-up, and paths in any letters."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import PLAIN, saved

from diffharness.results.saved import SavedRun
from diffharness.store import known_file
from diffharness.store.outdir import OutDir

STORED = Path(__file__).parents[1] / "stored" / "0.3"
PASSING = ("run", "--backend=numpy", f"--case={PLAIN}", "-n1")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def without_room(shell, room, *arguments, stdout=subprocess.PIPE):
    """Runs where no file may grow past `room` bytes, and returns the error."""
    done = subprocess.run(
        [
            "prlimit",
            f"--fsize={room}",
            sys.executable,
            "-B",
            "-m",
            "diffharness",
            *map(str, arguments),
        ],
        cwd=shell.folder,
        env=shell.env,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    assert "File too large" in done.stderr
    return done.stderr


def test_a_run_that_cannot_start_to_write_leaves_the_last_one(shell):
    shutil.copytree(STORED / "run", shell.out)
    before = contents(shell.out)
    assert "cannot write results to diffharness-out" in without_room(shell, 1000, *PASSING)
    assert contents(shell.out) == before


def test_a_disk_that_fills_keeps_the_results_so_far(shell):
    room = 2**18 + 1
    without_room(shell, room, "run", "--backend=numpy", "--op=tril", "--tier=full", "-n1")
    assert room - 2000 < len(data := (shell.out / "results.jsonl").read_bytes()) <= room
    assert data.endswith(b"\n")
    run = SavedRun.read(shell.out)
    assert (run.header["complete"], run.header["records"]) == (False, len(saved(shell.out)))
    shell(*PASSING)


def test_a_report_that_cannot_be_written_leaves_no_part_of_itself(shell):
    shutil.copytree(STORED / "run", shell.out)
    before = contents(shell.out).keys()
    without_room(shell, 5000, "report", shell.out)
    assert contents(shell.out).keys() == before


def test_a_ledger_that_a_full_disk_left_empty_is_no_obstacle(tmp_path):
    (tmp_path / ".diffharness-files").touch()
    with OutDir(tmp_path).reserved():
        OutDir(tmp_path).write("a", b"1")
    OutDir(tmp_path).clear()
    assert not (tmp_path / "a").exists()


def test_an_entry_is_added_whole_or_not_at_all(shell):
    before = (STORED / "known.toml").read_bytes()
    (path := shell.folder / "known.toml").write_bytes(before)
    (folder,) = (STORED / "run" / "failures").iterdir()
    accept = ("accept", folder, "--cause=c", "--name=n", "--to", path)
    assert "known.toml" in without_room(shell, len(before) + 100, *accept)
    assert path.read_bytes() == before
    assert known_file.load([path], built_in=False)


def test_standard_output_on_a_full_disk(shell):
    with (shell.folder / "ids").open("w") as file:
        without_room(shell, 10, "list", "--cases", "--op=tril", stdout=file)


def test_a_second_run_leaves_the_first_alone(shell):
    hung, pids = PLAIN.replace("batched", "unbatched"), shell.folder / "pids"
    cases = (f"--case={PLAIN}", f"--case={hung}")
    first = shell.start("run", "--backend=hang", *cases, "-n1", PID_FILE=str(pids))
    try:
        while first.poll() is None and not (pids.exists() and saved(shell.out)):
            time.sleep(0.05)
        before = (shell.out / "results.jsonl").read_bytes()
        assert "another run is writing" in shell(*PASSING, status=2)
        assert "another run is writing" in shell("report", shell.out, status=2)
    finally:
        first.send_signal(signal.SIGINT)
        first.communicate()
    assert first.returncode == 130
    assert (shell.out / "results.jsonl").read_bytes() == before
    assert list(SavedRun.read(shell.out).header["backends"]) == ["hang"]


INTERRUPTING = """
import os, runpy, signal, sys
module = sys.argv.pop(1)
sys.addaudithook(lambda name, a: name == "import" and a[0] == module and signal.raise_signal(2))
runpy.run_module("diffharness", run_name="__main__")
"""


# NumPy imports datetime from C, and turns what that raises into an ImportError.
@pytest.mark.parametrize(
    "module", ["numpy", "datetime", "diffharness.store.dump", "diffharness_cases.roi.build"]
)
def test_ctrl_c_during_start_up(tmp_path, module):
    command = [sys.executable, "-c", INTERRUPTING, module, *PASSING]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "diffharness: interrupted\n")


def test_paths_with_spaces_and_other_letters_in_the_c_locale(shell):
    home = shell.folder = shell.folder / "l'été 日本"
    home.mkdir()
    shell.env |= {"LC_ALL": "C", "DIFFHARNESS_CACHE": str(home / "caché")}
    shutil.copy(STORED / "my_op.py", home / "mon opé.py")
    vector = json.loads((STORED / "vector.json").read_text()) | {"source": "Zoë"}
    (home / "vé 1.json").write_text(json.dumps(vector, ensure_ascii=False), "utf-8")
    text = shell("run", "--backend=numpy", "--vectors=vé 1.json", "--out=ré s", "-n1")
    assert "4 checks passed" in text

    check = ("check", "mon opé.py:zeros", "--op=roi_pool", "--framework=numpy", "--no-backward")
    check += ("--dtype=float32", "--case=*-tiny-batched-inside-normal", "--out", home / "ré s")
    script = shlex.split(re.search("Reproduce: python (.*)", shell(*check, status=1))[1])
    done = subprocess.run([sys.executable, *script], env=shell.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "AssertionError" in done.stderr
    text = Path(*script).with_name("dump.txt").read_text("utf-8")
    replay = shlex.split(re.search("replay: diffharness (.*)", text)[1])
    assert "Mismatched elements" in shell(*replay, status=1)
    shell("accept", replay[1], "--cause=zéro", "--to=connu é.toml")
    assert 'cause = "zéro"' in (home / "connu é.toml").read_text("utf-8")
    shell(*check, "--known=connu é.toml")
