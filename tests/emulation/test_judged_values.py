"""Values are judged in every autotune configuration, and behind a race that is known."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import diffharness
from diffharness.cli.main import main
from diffharness.errors import UsageError

KERNELS = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"SKEW": skew}) for skew in SKEWS], key=[])
@triton.jit
def scale(x, y, SKEW: tl.constexpr):
    i = tl.arange(0, 4)
    tl.store(y + i, tl.load(x + i) * (2 + SKEW))

def scaled(x):
    scale[(1,)](x.contiguous(), y := torch.empty(4))
    return y

class Tuned(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2 * x)
    backward = staticmethod(lambda context, grad: scaled(grad))

@triton.jit
def count(x, y, calls, GAIN: tl.constexpr, WRONG: tl.constexpr):
    i = tl.program_id(0)
    tl.store(calls, i + 1)
    tl.store(y + i, tl.load(x + i) * GAIN)
    if WRONG:
        tl.store(calls + 1, i + 1)

def racing(x):
    count[(len(x),)](x.contiguous(), y := torch.empty(len(x)), torch.zeros(2), GAIN, WRONG)
    return y

def double(x):
    return 2 * x
"""


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Writes the file with these constants, and compares one of its functions."""

    monkeypatch.setattr(sys, "path", sys.path[:])

    def run(name, constants, seed=0, **options):
        path = tmp_path / "judged_kernels.py"
        path.write_text(f"SKEWS, GAIN, WRONG = [0], 2, False; {constants}{KERNELS}")
        module = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location(path.stem, path)
        )
        exec(compile(path.read_text(), path, "exec"), vars(module))  # with no stale bytecode
        monkeypatch.setitem(sys.modules, module.__name__, module)
        function = module.Tuned.apply if name == "Tuned" else getattr(module, name)
        x = np.random.default_rng(seed).standard_normal(4, np.float32)
        options |= {"device": "cuda-host", "wrt": None if name == "Tuned" else [], "shrink": 0}
        options |= {"framework": "torch", "reference_framework": "torch", "unsupported": "strides"}
        return diffharness.compare(function, module.double, [x], **options)

    return run


def failure_of(finding):
    script = [sys.executable, "-c", finding.repro]
    return subprocess.run(script, capture_output=True, text=True).stderr.splitlines()[-1]


@pytest.mark.parametrize("skews", [[0.01, 0, 1e-7], [0, 0.01, 1e-7], [0, 1e-7, 0.01]])
def test_one_wrong_configuration_fails_on_every_input(judge, skews):
    for seed in range(3):
        assert judge("scaled", f"SKEWS = {skews}", seed).counts == {"mismatch": 1}


def test_configurations_that_round_differently_pass(judge):
    assert judge("scaled", "SKEWS = [0, 2e-7]").counts == {"pass": 1}


def test_a_wrong_configuration_of_the_backward_is_named_and_reproduced(judge):
    (finding,) = judge("Tuned", "SKEWS = [0, 0.01]").findings
    assert finding.check == "backward"
    assert "in the autotune configuration {'SKEW': 0.01} of scale" in finding.detail
    assert failure_of(finding).startswith("AssertionError: grad_x")


@pytest.fixture
def known(judge, tmp_path):
    (race,) = judge("racing", "", out=tmp_path / "first").findings
    path = tmp_path / "known.toml"
    assert main(["accept", str(race.folder), "--cause", "nobody reads it", "--to", str(path)]) == 0
    assert 'harmless_race = "judged_kernels.py:21"' in path.read_text()
    return path


def test_a_known_race_stays_listed(judge, known):
    result = judge("racing", "", known=known)
    assert result.ok
    assert result.counts == {"known": 1}
    assert not any("is changed" in note or "is fixed" in note for note in result.notes)


def test_the_values_behind_a_known_race_are_judged(judge, known, tmp_path, capsys):
    (finding,) = judge("racing", "GAIN = 3", known=known, out=tmp_path / "second").findings
    assert (finding.symptom, finding.fails) == ("value", True)
    assert failure_of(finding).startswith("AssertionError: y[")
    assert main(["replay", str(finding.folder)]) == 1
    assert "race fault" not in capsys.readouterr().out


def test_a_known_race_hides_no_other(judge, known):
    (finding,) = judge("racing", "WRONG = True", known=known).findings
    assert finding.symptom == "race"
    assert "judged_kernels.py:24" in finding.detail


@pytest.mark.parametrize(
    ("old", "new", "words"), [(".py:21", ".py", "a place such as"), ('"race"', '"trap"', "alone")]
)
def test_a_wrong_entry_is_refused(judge, known, old, new, words):
    known.write_text(known.read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        judge("racing", "", known=known)
