"""Baselines, shards and `diffharness report`."""

import json
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from earlier import earlier
from support import OPS, PLAIN, saved

from diffharness.plan.selection import Selection
from diffharness.plan.settings import Settings

ROOT = Path(__file__).parents[2]
KEY = "roi_align/scaled/cpu/float32/forward/value"
FEW = ("--backend=scaled", "--case=roi_*-float32-tiny-batched-inside-normal-map=????", "-n1")
ALIGN = (*FEW, "--op=roi_align")


def header(folder):
    return json.loads((folder / "run.json").read_text())


def labels(folder):
    return header(folder)["baseline"]["findings"]


def test_four_nights(shell):
    def night(number, gain, status):
        before = [f"--baseline={number - 1}"] if number > 1 else []
        shell(
            "run", *ALIGN, f"--seed={number}", f"--out={number}", *before, GAIN=gain, status=status
        )
        return shell.folder / str(number)

    assert "baseline" not in header(night(1, "1", 0))
    assert labels(night(2, "1.5", 1)) == {KEY: "new"}
    third = night(3, "1.5", 1)
    assert labels(third) == {KEY: "still failing"}
    assert saved(third)[0]["axes"]["replay"] == "baseline"
    assert header(third)["diagnoses"][KEY]["cause"].endswith("constant factor of 1.5")
    fourth = night(4, "1", 0)
    assert labels(fourth) == {KEY: "fixed"}
    assert not list(fourth.glob("failures/*"))
    assert labels(night(5, "1", 0)) == {}


def test_a_finding_that_is_not_run_again_is_handed_on_and_not_called_fixed(shell):
    again = ("--baseline", shell.out)
    shell("run", *ALIGN, status=1)
    for _ in range(2):
        shell("run", *FEW, "--op=roi_pool", *again, GAIN="1")
        assert labels(shell.out) == {KEY: "not re-run"}
    shell("replay", shell.out / header(shell.out)["baseline"]["dumps"][KEY], status=1)
    # Tonight's own cases would not show it.
    shell("run", "--backend=scaled", f"--case={PLAIN.replace('32', '64')}", *again, status=1)
    assert labels(shell.out)[KEY] == "still failing"


def test_a_baseline_without_its_dumps_is_replayed_from_its_seed(shell):
    shell("run", *ALIGN, "--seed=5", "--out=old", status=1)
    shutil.rmtree(shell.folder / "old" / "failures")
    shell("run", *ALIGN, "--baseline=old", status=1)
    assert saved(shell.out)[0]["detail"] == saved(shell.folder / "old")[0]["detail"]


def test_a_finding_entered_as_known_stops_failing(shell):
    shell("run", *ALIGN, status=1)
    shell("accept", shell.out / saved(shell.out)[0]["dump"], "--to=known.toml", "--cause=a gain")
    shell("run", *ALIGN, "--seed=1", "--baseline", shell.out, "--known=known.toml")
    assert labels(shell.out) == {KEY: "now known"}


def test_a_backend_that_is_gone_fails_and_changed_versions_show(shell):
    shell("run", *ALIGN, "--backend=numpy", "--out=old", GAIN="1")
    old = header(shell.folder / "old")
    old["backends"]["numpy"]["versions"]["numpy"] = "1.0"
    (shell.folder / "old" / "run.json").write_text(json.dumps(old))
    shell("run", "--backend=numpy", f"--case={PLAIN}", "--baseline=old", status=1)
    baseline = header(shell.out)["baseline"]
    assert baseline["missing"] == ["scaled/cpu"]
    assert [(each["owner"], each["before"]) for each in baseline["versions"]] == [("numpy", "1.0")]
    again = ("run", "--backend=numpy", f"--case={PLAIN}", "--baseline", shell.out)
    shell(*again, status=1)
    assert "Did you mean 'scaled'" in shell(*again, "--retire=scale", status=2)
    shell(*again, "--retire=scaled")
    shell(*again)


def test_three_shards_merged_equal_the_whole_run(shell):
    selection = ("--backend=scaled", "--backend=numpy", "--case=*-float32-tiny-*-normal")
    selection += ("--op=roi_pool", "--op=ps_roi_pool", "--shrink=0")
    shell("run", *selection, "--out=whole", "-n1", status=1)
    for index in "123":
        shell("run", *selection, f"--shard={index}/3", f"--out={index}", "-n1", status=1)
    shell("report", 3, 1, 2, status=1)
    whole = shell.folder / "whole"
    merged, alone = (
        sorted(json.dumps(each | {"seconds": 0}) for each in saved(run))
        for run in (shell.out, whole)
    )
    assert merged == alone
    for name in ("complete", "coverage", "diagnoses", "planned", "records", "backends"):
        assert header(shell.out)[name] == header(whole)[name]
    folder = next(record["dump"] for record in saved(shell.out) if record["dump"])
    assert f"replay diffharness-out/{folder}\n" in (shell.out / folder / "dump.txt").read_text()
    shell("replay", shell.out / folder, status=1)


def test_shards_share_a_baseline(shell):
    shell("run", *ALIGN, "--out=old", status=1)
    for index in "12":
        shell("run", *ALIGN, f"--shard={index}/2", f"--out={index}", "--baseline=old", GAIN="1")
    assert labels(shell.folder / "2") == {KEY: "not re-run"}
    for path in shell.folder.glob("2/failures/*/case.json"):
        path.write_text("{")
    shell("report", 1, 2)
    assert labels(shell.out) == {KEY: "fixed"}


def test_wrong_shards_are_named(shell):
    numpy = ("run", "--backend=numpy", f"--case={PLAIN}")
    for index in "13":  # the last has no case
        shell(*numpy, f"--shard={index}/3", f"--out={index}")
    shell(*numpy, "--shard=2/3", "--out=other", "--seed=9")
    shutil.copytree(shell.folder / "1", shell.folder / "copy")
    assert "shard 1/3 is repeated" in shell("report", 1, "copy", 3, status=2)
    assert "from another run than 1: its seed is 9" in shell("report", 1, "other", 3, status=2)
    assert "one of the runs to merge" in shell("report", 1, 3, "--out=1", status=2)
    assert not shell.out.exists()
    assert "Missing: shard 2/3, 3/3" in shell("report", 1, status=2)
    assert "Missing: shard 2/3" in shell("report", 1, 3, status=2)
    assert not header(shell.out)["complete"]
    for wrong in ("0/3", "4/3", "1", "a/b"):
        assert "--shard takes" in shell(*numpy, f"--shard={wrong}", status=2)


@pytest.mark.parametrize("tier", ["quick", "nightly"])
def test_shards_are_a_partition_of_like_parts(tier):
    def ids(**more):
        batches = Selection(Settings(tier=tier, ops=["roi_pool", "ps_roi_pool"], **more)).batches()
        return [case_id for batch in batches for case_id in batch]

    parts = [ids(shard=(index, 2)) for index in (1, 2)]
    assert sorted(parts[0] + parts[1]) == sorted(ids())
    assert max(map(len, parts)) < 2 * min(map(len, parts))


def test_a_budget_is_spread_over_ops_and_families_and_differs_by_seed():
    def order(seed):
        batches = Selection(Settings(seed=seed, ops=OPS)).batches(evenly=True)
        return [case_id for batch in batches for case_id in batch]

    first, second = order(1), order(2)
    assert sorted(first) == sorted(second)
    assert set(first[:600]) != set(second[:600])
    families = {tuple(case_id.split("-")[:3:2]) for case_id in first}
    assert {tuple(case_id.split("-")[:3:2]) for case_id in first[:600]} == families
    ops = Counter(case_id.partition("-")[0] for case_id in first[:1500])
    assert max(ops.values()) < 2 * min(ops.values())


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("results.jsonl", lambda text: "{]\n" + text, "line 1 is damaged"),
        ("results.jsonl", lambda text: text.replace('"op":"roi_align"', '"op":7'), "wrong type"),
        ("results.jsonl", lambda text: text[:-5], "it has 1 results, and the run wrote 2"),
        ("run.json", lambda text: text.replace('"version": 1', '"version": 2'), "upgrade"),
        ("run.json", lambda text: text.replace('"seed"', '"deed"'), "'seed' is missing"),
        ("run.json", lambda text: text.replace('"known": []', '"known": 3'), "known is damaged"),
        ("run.json", lambda text: text[:50], "not valid JSON"),
    ],
)
def test_a_damaged_run_gets_one_message(shell, name, damage, message):
    earlier(shell)
    path = shell.out.rename(shell.folder / "old") / name
    path.write_text(damage(path.read_text()))
    for command in (["report", "old"], ["run", "--baseline=old"]):
        (line,) = shell(*command, status=2).splitlines()
        assert message in line


def test_make_nightly_takes_the_last_night_as_its_baseline(shell):
    def make(*variables):
        command = ["make", "--dry-run", "--old-file=.venv/.installed", "nightly", *variables]
        text = subprocess.check_output(command, cwd=ROOT, text=True).replace("\\\n", "")
        return shlex.split(text[text.index("diffharness run") :].partition("\n")[0])[1:]

    variables = (
        f"OUT={shell.folder / 'a night'}",
        "BUDGET=1",
        "ARGS=--backend=numpy --op=roi_pool",
    )
    assert "first night" in shell(*make(*variables))
    shell(*make(*variables, "SEED=7", "SHARD=1/2"))
    run = header(shell.folder / "a night")
    assert (run["seed"], run["shard"], run["complete"]) == (7, [1, 2], True)
    assert run["baseline"]["seed"] != 7
    assert run["coverage"]["pairs"][0] < run["coverage"]["pairs"][1]
