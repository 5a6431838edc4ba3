"""Results from elsewhere are data: they choose no code, and lead no write out of their folder."""

import json
import os
import shutil

import pytest
from earlier import earlier
from support import PLAIN

MINE = "def lower(x, k):\n    return x\n"
MARKING = f"open('ran', 'w').close()\n{MINE}"
FAILING = ("run", "--backend=scaled", f"--case={PLAIN}", "--shrink=0", "-n1")


def dump_of(shell, file, out, **env):
    check = ("check", f"{file}:lower", "--op=tril", "--framework=numpy", "--dtype=int32")
    shell(*check, "--case=*-tiny-distinct", "--shrink=0", "--out", out, status=1, **env)
    (folder,) = (shell.folder / out / "failures").iterdir()
    return folder


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("got/failures/d/p.py", "got.failures.d.p:lower"),
        ("got/p.py", "{here}/got/p.py:lower"),
        ("beside.py", "{here}/beside.py:lower"),
        ("beside.py", "beside:lower"),
    ],
)
@pytest.mark.parametrize("key", ["forward", "backward"])
def test_an_edited_dump_runs_nothing(shell, file, named, key):
    (shell.folder / "mine.py").write_text(MINE)
    folder = dump_of(shell, "mine.py", "got").rename(shell.folder / "got" / "failures" / "d")
    shell("replay", folder, status=1)
    (shell.folder / file).write_text(MARKING)
    document = json.loads((folder / "case.json").read_text())
    document["function"][key] = named.format(here=shell.folder)
    (folder / "case.json").write_text(json.dumps(document))
    assert "--function" in shell("replay", folder, status=2)
    if key == "backward":
        assert "--backward" in shell("replay", folder, "--function=mine.py:lower", status=2)
    assert not (shell.folder / "ran").exists()


def test_ones_own_dump_replays_in_a_project_that_is_its_output_folder(shell):
    (shell.folder / "mine.py").write_text(MINE)
    folder = dump_of(shell, "mine.py", ".")
    shell("replay", folder, status=1, DIFFHARNESS_CACHE=str(shell.folder / "another cache"))


def test_someone_elses_dump_runs_only_the_function_that_is_named(shell):
    (shell.folder / "mine.py").write_text(MARKING)
    folder = dump_of(shell, "mine.py", "got", XDG_STATE_HOME=str(shell.folder / "theirs"))
    (shell.folder / "ran").unlink()
    assert "was not made by you" in shell("replay", folder, status=2)
    assert not (shell.folder / "ran").exists()
    shell("replay", folder, "--function=mine.py:lower", status=1)
    (key,) = (shell.folder / "theirs" / "diffharness").iterdir()
    assert key.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["failures", ".diffharness-files", ".diffharness-previous"])
@pytest.mark.parametrize("command", [FAILING, ("report", "diffharness-out")], ids=["run", "report"])
def test_a_link_is_refused(shell, name, command):
    earlier(shell)
    outside = shell.folder / "outside"
    outside.touch() if name.endswith("files") else outside.mkdir()
    (shell.out / name).unlink(missing_ok=True)
    (shell.out / name).symlink_to(outside)
    assert f"{name} is a symbolic link" in shell(*command, status=2)
    assert not (outside.read_bytes() if outside.is_file() else list(outside.iterdir()))


def test_a_copy_made_of_hard_links_is_left_as_it_was(shell):
    earlier(shell)
    copy = shutil.copytree(shell.out, shell.folder / "copy", copy_function=os.link)
    before = {path: path.read_bytes() for path in copy.iterdir()}
    shell(*FAILING, status=1)
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_a_baseline_brings_no_file_from_outside_its_folder(shell):
    shell(*FAILING, "--out=got", status=1)
    outside = (shell.folder / "got" / "failures").rename(shell.folder / "outside")
    (shell.folder / "got" / "failures").symlink_to(outside)
    (folder,) = outside.iterdir()
    (folder / "dump.txt").write_text("private")
    shell("run", "--backend=scaled", "--op=tril", "--dtype=bool", "--baseline=got", "-n1")
    assert not any(b"private" in path.read_bytes() for path in shell.out.rglob("dump.txt"))
