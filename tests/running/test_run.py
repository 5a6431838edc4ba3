"""`diffharness run` and its workers, as a user meets them."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from earlier import earlier
from support import PLAIN, saved

UNBATCHED = PLAIN.replace("batched", "unbatched")
LAYOUTS = ("--case", "roi_align-float32-tiny-*-inside-normal")
CASES = Path(__file__).parents[2] / "cases"
NUMPY = ("--backend", "numpy")


def header(shell):
    return json.loads((shell.out / "run.json").read_text())


def test_a_clean_run(shell):
    text = shell("run", "--backend", "noisy", *LAYOUTS, "--seed", 7)
    assert text.splitlines()[2].split() == ["roi_align", "noisy/cpu", "12", "pass"]
    assert "PASSED" in text
    assert "\0" not in text
    run = header(shell)
    assert (run["version"], run["seed"], run["complete"]) == (1, 7, True)
    assert 0 < run["coverage"]["values"][0] < run["coverage"]["values"][1]
    record = next(record for record in saved(shell.out) if record["case"] == PLAIN)
    assert (record["finding"], record["known"], record["axes"]["layout"]) == (None, None, "batched")
    assert 0 < record["worst"] < 1


def test_one_line_for_each_finding(shell):
    text = shell("run", "--backend", "scaled", *LAYOUTS, status=1)
    assert text.count("roi_align/scaled/cpu/float32/forward/value  mismatch in 6 cases") == 1
    assert len(list((shell.out / "failures").iterdir())) == 1


def test_imprecise_fails_only_when_strict(shell):
    arguments = ("run", "--backend=torchvision", "--case=roi_pool-float32-sweep", "--no-known")
    assert "Imprecise findings" in shell(*arguments, "--shrink=0")
    assert (shell.out / saved(shell.out)[0]["dump"] / "dump.txt").exists()
    shell(*arguments, "--shrink=0", "--strict", status=1)


@pytest.mark.parametrize(
    ("backend", "finding"), [("segfault", "backward/SIGSEGV"), ("hang", "forward/timeout")]
)
def test_a_crash_is_one_verdict_and_the_run_goes_on(shell, backend, finding):
    shell("run", "--backend", backend, *LAYOUTS, "--timeout", 3, "--shrink=1", "-n1", status=1)
    records = saved(shell.out)
    (crash,) = (record for record in records if record["verdict"] == "crash")
    assert (crash["case"], crash["finding"].endswith(finding)) == (UNBATCHED, True)
    assert records[-1]["case"] != UNBATCHED
    assert {record["verdict"] for record in records if record["case"] != UNBATCHED} == {"pass"}
    text = shell("replay", shell.out / crash["dump"], "--timeout", 3, status=1)
    assert ("last words" in text) == (backend == "segfault")


def test_no_budget_goes_to_the_example_of_a_known_timeout(shell):
    hangs = ("run", "--backend=hang", "--timeout=2", "-n1")
    shell(*hangs, "--case", UNBATCHED, status=1)
    shell("accept", shell.out / saved(shell.out)[0]["dump"], "--cause=a loop", "--to=known.toml")
    for budget, tried in (([], ["present"]), (["--budget=60"], [])):
        shell(*hangs, "--case", PLAIN, "--known=known.toml", *budget)
        assert [each["status"] for each in header(shell)["known"]] == tried


def test_an_exception_stays_text(shell):
    text = shell("run", "--backend", "raising", "--case", f"{PLAIN}-scale_type=float32", status=1)
    assert r"TypeError: scale must be a float \x1b[2J[bold]<é>" in text


def test_one_seed_gives_one_result_on_every_front(shell):
    selection = {"backend": "scaled", "case": "roi_*pool-float16-tiny-batched-*", "seed": 3}

    def result(*arguments, prefix="", **more):
        options = (f"--{prefix}{name}={value}" for name, value in selection.items())
        shell(*arguments, *options, status=1, **more)
        assert header(shell)["complete"]
        records = (record | {"seconds": None} for record in saved(shell.out))
        return sorted(map(json.dumps, records)), header(shell)["coverage"]

    alone = result("run", "-n1")
    assert len(alone[0]) > 100
    assert result("run", "-n2") == alone
    matrix = (CASES, "-p", "no:cacheprovider")
    assert result(*matrix, "-n2", prefix="diffharness-", module="pytest") == alone
    assert result(*matrix, prefix="diffharness-", module="pytest") == alone


def test_a_budget_ends_the_full_tier(shell):
    assert "full tier" in shell("run", *NUMPY, "--op=RoI ops", "--tier=full", "--budget=3")
    assert header(shell)["complete"]


def test_a_budget_is_checked_after_every_case(shell):
    hangs = ("--backend=hang", "--case=roi_align-float32-tiny-unbatched-*", "--timeout=2", "-n1")
    shell("run", *hangs, "--budget=1", status=1)
    assert len({record["case"] for record in saved(shell.out)}) == 1


def test_pytest_keeps_the_last_results_unless_it_runs_a_case(shell):
    earlier(shell)
    matrix = (CASES, "-p", "no:cacheprovider", "--diffharness-backend=numpy")
    for more in (["--setup-plan"], ["-k", "known"]):
        shell(*matrix, f"--diffharness-case={UNBATCHED}", *more, module="pytest")
        assert saved(shell.out)[0]["case"] == PLAIN


def test_a_budget_holds_while_nothing_more_matches(shell):
    shell("run", *NUMPY, "--tier=full", "--budget=2", "--case=*roi*-rejects-zero_height", "-n1")
    assert {record["check"] for record in saved(shell.out)} == {"rejects"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--op", "roi_aling"], "Did you mean 'roi_align'?"),
        (["--dtype", "flaot32"], "Did you mean 'float32'?"),
        (["--backend", "torchvison"], "Did you mean 'torchvision'?"),
        (["--tier", "nighty"], "Did you mean 'nightly'?"),
        (["--case", PLAIN, "--backend", "absent"], "Install it with: pip install absent-framework"),
        (["--case", PLAIN, "--backend", "incomplete"], "has no method supports()"),
        ([*NUMPY, "--case", PLAIN, "--device", "cuda"], "device 'cuda'"),
        (["--case", "nothing*"], "select no case"),
        (["--case", "nothing*", "--tier", "full"], "select no case"),
        (["--case", PLAIN, "--case", "nothing*"], "'nothing*' selects no case"),
        (["--op", "roi_align", "--dtype", "int32"], "select no case"),
        (["--vectors", "missing.json"], "missing.json: No such file"),
        (["--known", "missing.toml"], "missing.toml: No such file"),
        ([*NUMPY, "--out", "diffharness-out/run.json/below"], "cannot write results"),
        (["-n", "0"], "-n takes"),
        (["--timeout", "nan"], "timeout must be"),
        (["--budget", "-1"], "budget must be"),
    ],
)
def test_wrong_use_gets_one_message_and_loses_nothing(shell, arguments, message):
    earlier(shell)
    before = saved(shell.out)
    (line,) = shell("run", *arguments, status=2).splitlines()
    assert message in line
    assert saved(shell.out) == before


def test_a_run_that_shows_nothing_is_no_pass(shell):
    case = PLAIN.replace("batched", "counted")
    assert "nothing was shown" in shell("run", "--backend", "jax", "--case", case, status=2)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_readable_results_and_no_worker(shell, how):
    pids = shell.folder / "pids"
    process = shell.start("run", "--backend", "hang", *LAYOUTS, "-n1", PID_FILE=str(pids))
    wait_until(lambda: pids.exists() and pids.read_text().endswith("\n") and saved(shell.out))
    assert "another run is writing" in shell("run", *NUMPY, "--case", PLAIN, status=2)
    os.killpg(process.pid, how)
    out, err = process.communicate(timeout=120)
    wait_until(lambda: not any(map(alive, pids.read_text().split())))
    assert {record["verdict"] for record in saved(shell.out)} == {"pass"}
    assert not header(shell)["complete"]
    if how != signal.SIGKILL:
        assert (process.returncode, "INCOMPLETE" in out, "Traceback" in err) == (130, True, False)


def test_list(shell):
    text = shell("list", *NUMPY, "--backend", "torchvision")
    assert "ps_roi_align(x, rois, output_size, spatial_scale, sampling_ratio)" in text
    assert "float16, float32, float64, batched, per_image, strides" in text
    assert "torchvision-pool-bin-edges" in text
    assert shell("list", "--cases", *LAYOUTS).split()[:1] == [PLAIN]
