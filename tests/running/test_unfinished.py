"""A run that is stopped, or that runs out of time, is not green, and loses no earlier finding."""

import json
import os
import signal
import time

import psutil
import pytest
from earlier import earlier
from support import PLAIN, saved

KEY = "roi_align/scaled/cpu/float32/forward/value"
SCALED = ("run", "--backend=scaled", f"--case={PLAIN}", "--shrink=0", "-n1")
UNBATCHED = PLAIN.replace("batched", "unbatched")

STUCK = """
import os, subprocess, time

def wait():
    child = subprocess.Popen(["sleep", "600"])
    with open("pids", "w") as file:
        file.write(f"{os.getpid()} {child.pid}\\n")
    time.sleep(600)

def lower(x, k):
    wait()

class Adapter:
    def __init__(self):
        wait()
"""
STOPPED = {
    "check": ("diffharness", "check", "stuck.py:lower", "--op=tril", "--framework=numpy"),
    "pytest": ("pytest", "-p", "no:cacheprovider", "test_stuck.py"),
    "start of a run": ("diffharness", "run", "--backend=stuck", "-n1"),
    "case of a run": ("diffharness", "run", "--backend=hang", f"--case={UNBATCHED}", "-n1"),
}


def header(folder):
    return json.loads((folder / "run.json").read_text())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop(shell, command, how):
    """Stops it while it waits, and sees that none of its processes is left."""
    (shell.folder / "stuck.py").write_text(STUCK)
    (shell.folder / "test_stuck.py").write_text(
        "import diffharness, stuck\n"
        "test_op = diffharness.suite('tril', stuck.lower, framework='numpy')\n"
        "SPEC = diffharness.AdapterSpec('stuck:Adapter')\n"
    )
    (info := shell.folder / "stuck-1.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: stuck\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[diffharness.adapters]\nstuck = test_stuck:SPEC\n")
    (pids := shell.folder / "pids").unlink(missing_ok=True)
    path = f"{shell.env['PYTHONPATH']}:{shell.folder}"
    process = shell.start(*command[1:], module=command[0], PID_FILE=str(pids), PYTHONPATH=path)
    wait_until(lambda: pids.exists() and pids.read_text().endswith("\n"))
    os.kill(process.pid, how)
    process.communicate(timeout=120)
    wait_until(lambda: not any(map(is_alive, pids.read_text().split())))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.parametrize("command", STOPPED.values(), ids=STOPPED)
def test_the_last_pass_does_not_stand(shell, command, how):
    earlier(shell)
    stop(shell, command, how)
    assert not header(shell.out)["complete"]
    for name in ("summary.md", "junit.xml", "report.html"):
        assert "Incomplete: " in (shell.out / name).read_text()
    assert "incomplete" in shell("report", shell.out, status=2)


@pytest.mark.parametrize("names", [["check"], ["case of a run", "start of a run", "case of a run"]])
def test_last_nights_findings_are_still_the_baseline(shell, names):
    shell(*SCALED, status=1)
    for name in names:
        stop(shell, STOPPED[name], signal.SIGKILL)
    shell(*SCALED, "--seed=1", "--baseline", shell.out, GAIN="1")
    assert header(shell.out)["baseline"]["findings"] == {KEY: "fixed"}
    assert not [path for path in shell.out.iterdir() if path.is_dir() and any(path.iterdir())]


def test_a_run_that_is_refused_changes_nothing(shell):
    refused = ("run", "--backend=numpy", "--device=tpu", "-n1")
    shell(*refused, status=2)
    assert not shell.out.exists()
    earlier(shell)
    before = {path: path.read_bytes() for path in shell.out.iterdir()}
    shell(*refused, status=2)
    assert {path: path.read_bytes() for path in shell.out.iterdir()} == before


def test_a_budget_that_does_not_reach_every_op_is_incomplete(shell):
    run = ("run", "--backend=numpy", "--op=tril", "--op=triu", "--op=argmax", "--budget=0.000001")
    assert "Not reached: " in shell(*run, "-n1", status=2)
    assert "Incomplete: the budget ran out" in (shell.out / "summary.md").read_text()
    assert "Not reached: " in shell(*run, "-n1", "--shard=1/1", status=2)
    for index in "12":
        shell(*run, "-n1", f"--shard={index}/2", f"--out={index}")
    assert "Not reached: " in shell("report", "1", "2", status=2)
    shell(*run, "-n3")


def test_an_op_that_has_no_kernel_in_the_selected_dtypes_is_not_left_for_a_larger_budget(shell):
    run = ("run", "--backend=torchvision", "--op=log_ndtr", "--op=tril", "--op=exp", "-n1")
    run += ("--tier=full", "--dtype=bfloat16", "--shrink=0")
    text = shell(*run, "--budget=5")
    assert "log_ndtr on torchvision/cpu, which declined each selected dtype" in text


def test_a_budget_is_not_spent_on_what_a_backend_lacks(shell):
    pytest.importorskip("onnxruntime")
    run = ("run", "--backend=onnxruntime", "--tier=full", "--budget=2", "-n1")
    text = shell(*run, "--op=ps_roi_pool", "--op=roi_align")
    assert "Not checked: ps_roi_pool on onnxruntime/cpu" in text
    assert not {"no ps_roi_pool", "no bfloat16"} & {record["detail"] for record in saved(shell.out)}
    assert "nothing was shown" in shell(*run, "--op=ps_roi_pool", status=2)
