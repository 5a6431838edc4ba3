"""`diffharness kernelbench`, on a problem of our own and Triton solutions with planted faults."""

import json
import os
import subprocess
import sys
import time

import pytest
import torch
from diffharness_adapters.kernelbench import isolation, parameters
from diffharness_adapters.kernelbench.problem import Problem
from diffharness_adapters.kernelbench.sizing import Sizing
from torch import nn

from diffharness.cli.main import main
from diffharness.errors import UsageError

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))
        self.shift = nn.Parameter(torch.randn(1))

    def forward(self, x):
        return torch.sigmoid(x) * self.gain + self.shift

size = 2 ** SIZE

def get_inputs():
    return [torch.randn(size)]

def get_init_inputs():
    return []
"""

SOLUTION = """
import os, triton, triton.language as tl
print("a line that is no JSON")

@triton.jit
def kernel(x, y, gain, shift, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n)
    tl.store(y + i, 1 / (1 + tl.exp(-v)) * tl.load(gain) + tl.load(shift), mask=i < n)

class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1))
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x):
        assert x.is_cuda
        y, n = torch.empty_like(x), len(x)
        programs, block = triton.cdiv(n, 1024), 1024
        kernel[(programs,)](x, y, self.gain, self.shift, n, BLOCK=block)
        return y
"""

#: The problem's size as a power of two, and the text that the solution has in place of the right.
PLANTED = {
    "right": (10, "", ""),
    "no_mask": (10, "x + i, mask=i < n", "x + i"),
    "overflow": (10, "1 / (1 + tl.exp(-v))", "tl.exp(v) / (1 + tl.exp(v))"),
    "no_gain": (10, " * tl.load(gain)", ""),
    "scaled": (10, "1 / (1 +", "1.001 / (1 +"),
    "small_grid": (19, "triton.cdiv(n, 1024), 1024", "min(triton.cdiv(n, 2**17), 3), 2**17"),
    "idle": (10, "assert x.is_cuda", "return torch.sigmoid(x) * self.gain + self.shift"),
    "aborts": (10, "assert x.is_cuda", "os.abort()"),
    "unloadable": (10, "print(", "undefined("),
}

#: One process for all, since importing torch takes longer than checking one.
DRIVER = """
import sys, torch._dynamo
from diffharness.cli.main import main
for name in sys.argv[1:]:
    files = [f"{name}_problem.py", f"{name}.py"]
    more = ["--out", name] if name == "overflow" else []
    print(main(["kernelbench", *files, "--json", *more]))
"""


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernelbench")
    for name, (size, old, new) in PLANTED.items():
        assert old in SOLUTION
        (folder / f"{name}_problem.py").write_text(PROBLEM.replace("SIZE", str(size)))
        (folder / f"{name}.py").write_text(SOLUTION.replace(old, new))
    command = [sys.executable, "-c", DRIVER, *PLANTED]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in ran.stderr, ran.stderr
    lines = list(map(json.loads, ran.stdout.splitlines()))
    found = zip(PLANTED, lines[::2], lines[1::2], strict=True)
    return {name: {**verdict, "status": status} for name, verdict, status in found}


def labels(verdict):
    assert (verdict["verdict"], verdict["status"]) == ("fail", 1), verdict
    return [(each["kind"], each["needs"], each["at_own_sizes"]) for each in verdict["failures"]]


def test_each_solution_gets_its_verdict(verdicts):
    """In one test, so that parallel workers do not each pay for the fixture."""
    right = verdicts["right"]
    assert (right["verdict"], right["status"], right["own_sizes"]) == ("pass", 0, "judged"), right
    assert right["checks"]["pass"] > 20
    assert "other values of shift" in right["notes"][0]

    assert labels(verdicts["no_mask"]) == [("out-of-bounds", ["sizes"], False)]
    assert "no_mask.py:8" in verdicts["no_mask"]["failures"][0]["detail"]
    assert labels(verdicts["no_gain"]) == [("value", ["parameters"], True)]
    assert labels(verdicts["aborts"]) == [("crash", [], True)]

    assert labels(verdicts["scaled"]) == [("value", [], True)]
    (scaled,) = verdicts["scaled"]["failures"]
    assert scaled["sizes"] == {"size": 1}
    assert 1e-4 < scaled["error"] < 1e-3

    assert verdicts["small_grid"]["own_sizes"] == "judged"
    assert verdicts["small_grid"]["cut"]["size"] <= 3 * 2**17
    assert labels(verdicts["small_grid"])[0][1:] == ([], True)

    assert labels(verdicts["overflow"]) == [("nan", ["values"], True)]
    (overflow,) = verdicts["overflow"]["failures"]
    assert overflow["sizes"] == {"size": 1}
    ran = subprocess.run([sys.executable, overflow["repro"]], capture_output=True, text=True)
    assert ran.stderr.splitlines()[-1].startswith("AssertionError: y[0]"), ran.stderr

    assert (verdicts["idle"]["verdict"], verdicts["idle"]["status"]) == ("no-kernel", 2)
    assert (verdicts["unloadable"]["verdict"], verdicts["unloadable"]["status"]) == ("error", 2)
    assert "unloadable.py failed at line 3: NameError" in verdicts["unloadable"]["error"]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "status"), [("right", 0), ("overflow", 1), ("no_gain", 1)])
def test_a_gpu_gives_the_same_verdict(shell, name, status):
    size, old, new = PLANTED[name]
    (shell.folder / "problem.py").write_text(PROBLEM.replace("SIZE", str(size)))
    (shell.folder / "solution.py").write_text(SOLUTION.replace(old, new))
    command = "kernelbench problem.py solution.py --json --device".split()
    found = [json.loads(shell(*command, each, status=status)) for each in ("cuda", "cuda-host")]
    real, emulated = ([(f["kind"], f["needs"]) for f in each["failures"]] for each in found)
    assert real == emulated


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (None, [], "cannot read"),
        ("def (", [], "is not Python"),
        ("class Model: ...", [], "does not define get_inputs or get_init_inputs"),
        (PROBLEM.replace("torch.randn(size)", "torch.ones(size)"), [], "nothing to vary"),
        (PROBLEM.replace("torch.sigmoid(x)", "x @ x[1:]"), [], "failed at line 12"),
        (PROBLEM, ["--seconds", "0"], "--seconds must be a positive"),
    ],
)
def test_wrong_use_is_named(tmp_path, capsys, text, options, cause):
    if text:
        (tmp_path / "problem.py").write_text(text.replace("SIZE", "3"))
    threads = torch.get_num_threads()
    assert main(["kernelbench", str(tmp_path / "problem.py"), "solution.py", *options]) == 2
    assert cause in capsys.readouterr().err
    assert torch.get_num_threads() == threads


SIZED = """
import torch

class Model(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(shape))

    def forward(self, a, labels):
        return (a @ a + self.bias).sum() + labels

batch_size, n = 128, 1000 * 4 + 5
bias_shape = (n,)

def get_inputs():
    return [torch.randn(n, n).triu(), torch.randint(0, n, (batch_size, 1))]

def get_init_inputs():
    return [bias_shape]
"""


@pytest.fixture
def problem(tmp_path):
    (tmp_path / "sized.py").write_text(SIZED)
    return Problem(tmp_path / "sized.py", seed=0)


def test_sizes_are_cut_with_their_remainders_and_what_is_derived_from_them(problem):
    sizing = Sizing(problem)
    assert sizing.axes == {"batch_size": [(1, 0)], "n": [(0, 0), (0, 1)]}
    sizes = next(each for each in sizing.ladder() if sizing.work(each) < 2**17)
    assert sizes["n"] < 256
    assert sizes["n"] % 64 == 4005 % 64
    assert problem.model(sizes).bias.shape == (sizes["n"],)


def test_generated_values_keep_the_structure_of_the_inputs(problem):
    draws = [torch.ones(2, 2), torch.tensor([[1], [7]])]
    a, labels = problem.inputs({"n": 2, "batch_size": 2}, draws)
    assert (a.tolist(), labels.tolist()) == ([[1, 1], [0, 1]], [[1], [1]])


def test_parameters_are_matched_by_value_and_then_by_name():
    def model(**values):
        return nn.ParameterDict({k: nn.Parameter(torch.tensor([v])) for k, v in values.items()})

    found = parameters.match(model(a=1.0, b=2.0, c=0.0, d=0.0), model(a=5.0, x=2.0, y=0.0))
    assert found == parameters.Match({"a": "a", "b": "x"}, unequal=["a"], lacking=["c", "d"])
    assert parameters.match(model(a=1.0), model(x=1.001)) == parameters.Match({"a": "x"}, ["a"], [])


def test_a_call_leaves_no_state_behind():
    norm = nn.BatchNorm1d(1)
    with parameters.unchanged(norm):
        norm(torch.ones(2, 1))
        assert norm.running_mean > 0
    assert norm.running_mean == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_step_that_hangs_or_exits_is_told_from_one_that_answers():
    def spin():
        with isolation.cpu_limit(0.02):
            while True:
                pass

    assert isolation.isolated(lambda: {"a": [1]}, 60) == {"a": [1]}
    for step, seconds in ((spin, 60), (lambda: time.sleep(60), 0.05)):
        with pytest.raises(isolation.TooSlow):
            isolation.isolated(step, seconds)
    with pytest.raises(isolation.Crashed, match="exit status 0"):
        isolation.isolated(lambda: os._exit(0), 60)
    with pytest.raises(UsageError, match="a fault in diffharness"):
        isolation.isolated(lambda: 1 / 0, 60)
