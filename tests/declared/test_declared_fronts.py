"""A declared op in a repository of its own: the commands, pytest, and three nights."""

import json
import os
import subprocess
import sys

import pytest

OPS = """
import numpy as np
import diffharness

@diffharness.op(framework="numpy", inputs={"x": "b n", "w": "n"}, arguments={"eps": [1e-5]})
def rms_norm(x, w, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w
"""
KERNEL = """
import os
import numpy as np

def fused(x, w, eps):
    {more}
    return x * w * (np.square(x[:, :{block}]).sum(-1, keepdims=True) / len(w) + eps) ** -0.5
"""
SUITE = """
import diffharness
from kernel import fused
from ops import rms_norm

test_fused = diffharness.suite(rms_norm, fused, framework="numpy", dtypes="float32", backward=False)
"""
KEY = "rms_norm/test_kernel.test_fused/cpu/float32/forward/value"


class Repository:
    def __init__(self, path):
        self.path = path
        (path / "ops.py").write_text(OPS)
        (path / "test_kernel.py").write_text(SUITE)

    def kernel(self, block=None, more=""):
        (self.path / "kernel.py").write_text(KERNEL.format(block=block, more=more))

    def python(self, *words):
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=self.path,
            capture_output=True,
            text=True,
            env=variables,
        )
        return done.returncode, done.stdout + done.stderr

    def command(self, line):
        return self.python("-m", "diffharness", *line.split())

    def night(self, front, **options):
        prefix = "--diffharness-" * (front != "run") or "--"
        words = [f"{prefix}{name}={value}" for name, value in options.items()]
        if front == "run":
            return self.command(" ".join(["run --ops test_kernel.py --dtype float32 -n 1", *words]))
        return self.python("-m", "pytest", "-q", *["-n2"] * (front == "xdist"), *words)

    def header(self, folder):
        return json.loads((self.path / folder / "run.json").read_text())

    def cases(self, folder):
        lines = (self.path / folder / "results.jsonl").read_text().splitlines()
        return [json.loads(line)["case"] for line in lines]


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.mark.parametrize("front", ["xdist", "run"])
def test_three_nights(repository, front):
    def night(seed):
        return repository.night(front, seed=seed, baseline="nightly", out="nightly", budget=600)

    repository.kernel()
    status, text = night(1)
    assert status == 0, text
    assert "This is the first night" in text
    assert "first night" in (repository.path / "nightly" / "summary.md").read_text()

    repository.kernel(block=1024)
    status, text = night(2)
    assert status == 1, text
    assert "first night" not in text
    assert repository.header("nightly")["baseline"]["findings"] == {KEY: "new"}

    repository.kernel()
    status, text = night(3)
    assert status == 0, text
    assert repository.header("nightly")["baseline"]["findings"] == {KEY: "fixed"}


@pytest.mark.parametrize("front", ["pytest", "run"])
def test_shards_share_the_cases_and_merge(repository, front):
    repository.kernel(block=1024)
    statuses = [repository.night(front, shard=f"{n}/2", out=n, shrink=0)[0] for n in (1, 2)]
    first, second = repository.cases("1"), repository.cases("2")
    assert 1 in statuses
    assert min(len(first), len(second)) > 12
    assert not {*first} & {*second}
    assert repository.command("report 1 2 --out whole")[0] == 1
    assert sorted(repository.cases("whole")) == sorted(first + second)
    assert repository.header("whole")["complete"]


def test_a_finding_of_the_command_replays_and_can_be_accepted(repository):
    repository.kernel(block=1024)
    check = "check kernel.py:fused --op ops.py:rms_norm --framework numpy --dtype float32"
    check += " --case *-edges-n_*"
    status, text = repository.command(check)
    assert status == 1, text
    assert "It fails only when n > 1,024." in text
    (dump,) = (repository.path / "diffharness-out" / "failures").iterdir()
    assert repository.python(dump / "repro.py")[0] == 1
    assert repository.command(f"replay {dump}")[0] == 1
    assert repository.command(f"accept {dump} --cause short --to known.toml")[0] == 0
    status, text = repository.command(f"{check} --known known.toml --out again")
    assert status == 0, text
    assert "Known: " in text
    repository.kernel()
    assert repository.python(dump / "repro.py")[0] == 0
    assert repository.command(f"replay {dump}")[0] == 0


def test_a_crash_costs_one_case(repository):
    repository.kernel(more="x.size or os.abort()")
    status, text = repository.night("pytest")
    assert status == 1
    assert "SIGABRT" in text
    assert 'unsupported=["empty"]' in text
    assert len(repository.cases("diffharness-out")) > 30


def test_implementations_in_two_frameworks_share_a_report(repository):
    repository.kernel(block=8)
    other = """
def in_torch(x, w, eps):
    import torch
    return torch.nn.functional.rms_norm(x, w.shape, w, eps)

test_torch = diffharness.suite(rms_norm, in_torch, framework="torch", dtypes="float32")
"""
    (repository.path / "test_kernel.py").write_text(SUITE + other)
    status, text = repository.night("run", case="rms_norm-float32-sizes")
    assert status == 1, text
    assert [*repository.header("diffharness-out")["backends"]] == [
        "test_kernel.test_fused",
        "test_kernel.test_torch",
    ]
    (exhibit,) = repository.path.glob("diffharness-out/failures/*/exhibit.json")
    (peer,) = json.loads(exhibit.read_text())["others"]
    assert (peer["place"], peer["verdict"]) == ("test_kernel.test_torch/cpu", "pass")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --ops kernel.py", "has no diffharness.op and no diffharness.suite"),
        ("run --ops nowhere.py", "there is no file"),
        ("run --ops test_kernel.py --op rms_nrm", "Did you mean 'rms_norm'?"),
        ("check kernel.py:fused --op kernel.py:fused --framework numpy", "is a plain function"),
    ],
)
def test_wrong_use_is_refused(repository, line, words):
    repository.kernel()
    status, text = repository.command(line)
    assert (status, words in text) == (2, True), text


def test_run_takes_a_suites_own_cases_and_its_selection(repository):
    repository.kernel(block=1024, more="if x.shape == (1, 3): return x")
    own = '{"x": [[1, 2, 3]], "w": [1, 1, 1], "eps": 0.5}'
    suite = SUITE.replace("backward=False", f'backward=False, select="*-sizes", cases=[{own}]')
    (repository.path / "test_kernel.py").write_text(suite)
    status, text = repository.night("run", out="out", shrink=0)
    assert status == 1, text
    assert {*repository.cases("out")} == {"rms_norm-float32-own-0", "rms_norm-float32-sizes"}
