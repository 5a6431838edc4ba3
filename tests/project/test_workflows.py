"""The GitHub workflows: valid, and made of commands that these tests run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PLAIN

ROOT = Path(__file__).parents[2]
WORKFLOWS = ROOT / ".github" / "workflows"

ALL = [*WORKFLOWS.glob("*.yml"), ROOT / "examples" / "nightly.yml"]


def commands(name):
    return re.findall(r"^ +(?:- )?run: (.*)", (WORKFLOWS / name).read_text(), re.MULTILINE)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_them_and_refuses_a_broken_one(tmp_path):
    subprocess.run(["actionlint", *ALL], check=True)
    text = (WORKFLOWS / "nightly.yml").read_text()
    (tmp_path / "broken.yml").write_text(text.replace("needs: shard", "needs: shards"))
    assert subprocess.run(["actionlint", tmp_path / "broken.yml"], capture_output=True).returncode


def test_every_action_runs_on_node_24():
    first = {"checkout": 5, "setup-python": 6, "cache": 5}
    first |= {"upload-artifact": 6, "download-artifact": 7}
    text = "".join(path.read_text() for path in ALL)
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", text)
    assert len(used) == text.count("uses:")
    assert [(name, major) for name, major in used if int(major) < first[name]] == []


@pytest.fixture
def step(shell):
    """Runs a command of a workflow, with the runner's part played by the test."""
    shutil.copy(ROOT / "Makefile", shell.folder)
    for name in ("pyproject.toml", "constraints.txt", ".venv/.installed", ".venv/bin/diffharness"):
        (shell.folder / name).parent.mkdir(exist_ok=True)
        (shell.folder / name).write_text(f'#!/bin/sh\nexec {sys.executable} -m diffharness "$@"\n')
        (shell.folder / name).chmod(0o755)

    def step(command, **env):
        path = f"{shell.folder}/.venv/bin:{os.environ['PATH']}"
        given = {"PATH": path, "ARGS": f"--backend=scaled --case={PLAIN} -n1", "MAKEFLAGS": ""}
        env = {**shell.env, **given, "GITHUB_STEP_SUMMARY": "step.md", **env}
        return subprocess.run(["bash", "-c", command], cwd=shell.folder, env=env).returncode

    return step


def test_the_gpu_job_installs_for_a_gpu_and_fails_without_one(step, capfd):
    *_, install, forget, night, _ = commands("nightly.yml")
    assert forget.startswith("rm -f diffharness-out/summary.md")
    assert install == "make install-gpu"
    assert step(f"{install} --dry-run") == 0
    assert re.findall(r"--backend (\w+)", night) == ["cuda", "torchvision", "jax"]
    assert step(night, CUDA_VISIBLE_DEVICES="") != 0
    assert "the device 'cuda'" in capfd.readouterr().err


def test_the_nightly_workflow_runs_for_two_nights(shell, step):
    room, backends, shard, install, merge, summary, *_, again = commands("nightly.yml")
    assert backends == "make install-all"
    assert (install, again) == ("pip install .", summary)
    assert commands("pull-request.yml") == [room, ".ci/run", summary]
    for seed, gain, status in (("1", "2", 1), ("2", "1", 0)):
        for index in "123":
            step(shard.replace("${{ matrix.index }}", index), SEED=seed, GAIN=gain)
        assert step(merge) == status
        assert step(summary) == 0
        shutil.rmtree(shell.folder / "shards")
    assert "fixed" in (shell.folder / "step.md").read_text().lower()
