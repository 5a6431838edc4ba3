"""A slow backend runs when it is named or on a share of a budget, and holds up no other."""

import json
import os

import pytest
from support import saved

from diffharness import registry
from diffharness.cli import listing
from diffharness.plan import startup
from diffharness.plan.selection import Selection
from diffharness.plan.settings import Settings
from diffharness.run import run

OPS = ["tril", "triu", "argmax", "argmin", "roi_pool", "max_pool2d"]

PLUGIN = """
import time
from diffharness_adapters.numpy_backend import NumpyAdapter
from diffharness import AdapterSpec

class Slow(NumpyAdapter):
    def forward(self, call, device):
        time.sleep(2)
        return super().forward(call, device)

SLOW = AdapterSpec("slow_backend:Slow", is_slow=True)
"""


@pytest.fixture
def budgeted(shell):
    """Runs some ops on a backend that takes two seconds a call, and on those that are named."""
    (shell.folder / "slow_backend.py").write_text(PLUGIN)
    (about := shell.folder / "slow_backend-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: slow_backend\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[diffharness.adapters]\nslow = slow_backend:SLOW\n")
    shell.env["PYTHONPATH"] += f"{os.pathsep}{shell.folder}"
    ops = [f"--op={op}" for op in OPS]
    return lambda *more, **how: shell(
        "run", "--backend=slow", "--dtype=float32", *ops, *more, **how
    )


def test_it_is_left_out_unless_it_is_named_or_there_is_a_budget():
    assert "inductor" not in startup.names(Settings())
    assert "inductor" in startup.names(Settings(budget=60))
    assert startup.names(Settings(backends=["inductor"])) == ["inductor"]
    others = dict.fromkeys(startup.names(Settings()))
    (note,) = run._left_out(Settings(), others)
    assert note.startswith("inductor")
    assert "--budget" in note
    assert any(line.startswith("  inductor: slow") for line in listing._other_backends([]))


def test_the_others_go_first_and_the_run_is_complete_without_all_of_its_ops(shell, budgeted):
    text = budgeted(
        "--backend=numpy", "--backend=scaled", "--budget=10", "--shrink=0", "-n1", status=1
    )
    records = saved(shell.out)
    order = [record["backend"] == "slow" for record in records]
    assert order == sorted(order)
    assert {record["op"] for record in records if record["backend"] == "numpy"} == set(OPS)
    assert 1 <= len({record["op"] for record in records if record["backend"] == "slow"}) < len(OPS)
    assert json.loads((shell.out / "run.json").read_text())["complete"]
    assert f"of {len(OPS)} ops on slow/cpu, a slow backend" in " ".join(text.split())
    # Nor is it asked for its opinion of another backend's failure.
    exhibits = [path.read_text() for path in shell.out.glob("failures/*/exhibit.json")]
    assert any("numpy/cpu" in each for each in exhibits)
    assert not any("slow/cpu" in each for each in exhibits)


def test_it_gets_no_time_that_the_others_need(shell, budgeted):
    assert "on slow" not in budgeted("--backend=numpy", "--budget=0.000001", "-n1", status=2)
    assert {record["backend"] for record in saved(shell.out)} == {"numpy"}


def test_a_merge_counts_the_ops_that_had_no_turn(shell, budgeted):
    for index in "12":
        budgeted("--budget=0.000001", "-n1", f"--shard={index}/2", f"--out={index}")
    assert "ops on slow/cpu, a slow backend" in " ".join(shell("report", "1", "2").split())


def test_each_seed_gives_other_ops_their_turn():
    def firsts(seed):
        selection = Selection(Settings(ops=OPS, dtypes=["float32"], seed=seed))
        batches = list(selection.sample({(op, "float32") for op in registry.ops()}))
        assert len(batches) == len({case for (case,) in batches}) == selection.count
        return [case.partition("-")[0] for (case,) in batches[: len(OPS)]]

    orders = [firsts(seed) for seed in range(6)]
    assert all(sorted(order) == sorted(OPS) for order in orders)
    assert len({order[0] for order in orders}) > 2
