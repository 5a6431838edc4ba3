"""What becomes of a finding of `compare`: its dump, script, replay, known divergence and report."""

import collections
import json
import runpy
import sys

import jax
import numpy as np
import pytest
import torch
from any_ops import normal

import diffharness
from diffharness.cli.main import main
from diffharness.results.saved import SavedRun

X, W = normal(6, 4), normal(4, seed=1)

#: The fault of each function here, which a test can repair.
GAIN = [1.5]


def _off(w):
    return w * GAIN[0] - (w * GAIN[0] - w).detach()


def scaled(x, w, eps=0.0):
    return (x + eps) * w


def wrong_for_w(x, w, eps=0.0):
    return scaled(x, _off(w), eps)


def wrong_in_jax(x, w, eps=0.0):
    return (x + eps) * (w * GAIN[0] - jax.lax.stop_gradient(w * GAIN[0] - w))


def nested(pair, *, eps):
    return {"y": scaled(*pair, eps), "top": pair[0].argmax(), "z": torch.fft.rfft(pair[0])}


def wrong_nested(pair, *, eps):
    return dict(reversed(nested([pair[0], _off(pair[1])], eps=eps).items()))


Pair = collections.namedtuple("Pair", ["x", "w"])


def keyed(pair, flat):
    return {2: scaled(pair.x, pair.w), 1: torch.complex(pair.x, flat[0]).conj()}


def wrong_keyed(pair, flat):
    return dict(reversed(keyed(Pair(pair.x, _off(pair.w)), flat).items()))


def product(x, w):
    return x @ w


def wrong_product(x, w):
    return x @ w * GAIN[0]


def own_backward(grad, x, w):
    return grad * w, (grad * x).sum(0) * GAIN[0]


def slightly_scaled(x, w):
    return scaled(x, w) * (1 + (GAIN[0] - 1) / 30)


class Layer(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.linear(x, _off(self.weight), self.bias)


LAYER, LINEAR = Layer(4, 3), torch.nn.Linear(4, 3)
HALVES = [normal(64, 8, dtype="bfloat16"), normal(8, dtype="bfloat16", seed=1)]

CALLS = {
    "two gradients": (wrong_for_w, scaled, [X, W, 0.5], {}),
    "jax": (wrong_in_jax, scaled, [X, W], {"framework": "jax"}),
    "nested": (wrong_nested, nested, [[X, W]], {"kwargs": {"eps": 0.5}}),
    "own backward": (scaled, scaled, [X, W], {"framework": "numpy", "backward": own_backward}),
    "named tuple": (wrong_keyed, keyed, [Pair(X, W), {0: X}], {"wrt": 0}),
    "autocast": (wrong_product, product, [X, X.T], {"wrt": []}),
    "module": (LAYER, LINEAR, [X], {}),
    "a sum": (slightly_scaled, scaled, HALVES, {"wrt": []}),
}


def run(name, **more):
    fn, reference, inputs, options = CALLS[name]
    options = {"framework": "torch", "reference_framework": "torch", **options, **more}
    with torch.autocast("cpu", enabled=name == "autocast"):
        return diffharness.compare(fn, reference, inputs, **options)


@pytest.fixture
def repair(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda: GAIN.__setitem__(0, 1.0)
    GAIN[0] = 1.5


@pytest.mark.parametrize("name", CALLS)
def test_the_script_and_the_replay_fail_until_the_function_is_repaired(name, tmp_path, repair):
    (finding,) = run(name, out=tmp_path).findings
    assert (finding.folder / "dump.txt").read_text() == finding.dump
    assert "import diffharness" not in finding.repro
    with pytest.raises(AssertionError, match="expected"):
        runpy.run_path(str(finding.folder / "repro.py"))
    assert main(["replay", str(finding.folder)]) == 1
    repair()
    runpy.run_path(str(finding.folder / "repro.py"))
    assert main(["replay", str(finding.folder)]) == 0


def test_a_failure_is_shrunk_to_one_row():
    (finding,) = run("two gradients").findings
    assert finding.call.inputs["x"].shape == (1, 4)
    assert finding.call.arguments == {"eps": 0.5}


def test_a_script_or_a_replay_that_lacks_a_function_says_so(tmp_path, capsys, repair):
    result = diffharness.compare(
        lambda x, w: 2 * x * w, lambda x, w: x * w, [X, W], framework="torch", wrt=[], out=tmp_path
    )
    folder = str(result.findings[0].folder)
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(f"{folder}/repro.py")
    assert (stop.value.code, "Fill in yours" in capsys.readouterr().err) == (2, True)
    function, reference = (f"--{option}={__file__}:scaled" for option in ("function", "reference"))
    assert main(["replay", folder, function]) == 2
    assert "--reference" in capsys.readouterr().err
    assert main(["replay", folder, function, reference]) == 0


@pytest.mark.parametrize("name", ["two gradients", "nested"])
def test_an_accepted_finding_is_known_and_a_worse_one_is_not(name, tmp_path, repair):
    (finding,) = run(name, out=tmp_path / "out").findings
    known = tmp_path / "known.toml"
    assert main(["accept", str(finding.folder), "--cause", "examined", "--to", str(known)]) == 0
    result = run(name, known=known)
    assert (result.ok, result.counts["known"] > 0) == (True, True)
    assert not run("module", known=known).ok
    GAIN[0] = 1.6
    assert not run(name, known=known).ok
    repair()
    assert "is fixed" in str(run(name, known=known))


def test_calls_into_one_folder_add_up(tmp_path):
    def call(fn):
        return diffharness.compare(
            fn, np.sin, [X], framework="torch", wrt=[], shrink=0, out=tmp_path
        )

    first, second = call(lambda x: x.cos()), call(lambda x: x.tan())
    assert call(lambda x: x.sin()).ok
    saved = SavedRun.read(tmp_path)
    assert list(saved.findings) == [first.findings[0].key, second.findings[0].key]
    assert len(saved.header["backends"]) == 3
    for finding in (*first.findings, *second.findings):
        assert json.loads((finding.folder / "case.json").read_text())["finding"] == finding.key


def test_a_call_keeps_the_findings_of_check_in_its_folder(tmp_path):
    options = {"framework": "numpy", "out": tmp_path, "shrink": 0}
    wrong = diffharness.check(
        "triu", lambda m, k: m + 0, dtypes="int32", select="*-tiny-*", **options
    )
    assert diffharness.compare(np.sin, np.sin, [X], **options).ok
    assert list(SavedRun.read(tmp_path).findings) == [each.key for each in wrong.findings] != []


SCRIPT = """
import sys, numpy as np, diffharness
def {name}(x):
    return np.sin(x) * {gain}
diffharness.compare({name}, np.sin, [np.float32([1, 2])], framework="numpy", out="out")
"""


def test_a_script_that_runs_again_replaces_only_its_own_results(shell):
    def findings(script, gain):
        (shell.folder / f"{script}.py").write_text(SCRIPT.format(name="port", gain=gain))
        shell(module=script)
        return len(SavedRun.read(shell.folder / "out").findings)

    assert [findings("a", 2), findings("b", 1), findings("b", 3), findings("a", 1)] == [1, 1, 2, 1]


TESTS = """
import numpy as np, diffharness

def check(fn):
    result = diffharness.compare(fn, np.sin, [np.float32([1, 2])], framework="numpy")
    assert result.ok, result

def test_wrong():
    check(lambda x: np.sin(x) + x // 2)

def test_right():
    check(lambda x: np.sin(x))
"""


def test_a_pytest_session_has_one_report_and_shows_the_wrong_element(shell):
    (shell.folder / "test_ops.py").write_text(TESTS)
    printed = shell("-n", "2", module="pytest", status=1)
    assert "AssertionError: FAILED: float32 forward: y[1] is 1.9093, expected 0.909297" in printed
    assert "With this float32 input" in printed
    saved = SavedRun.read(shell.out)
    assert sorted(saved.header["backends"]) == ["test_ops.test_right", "test_ops.test_wrong"]
    (finding,) = saved.findings.values()
    assert saved.exhibit(finding.example.dump)["worst"]["index"] == [1]


def test_a_pytest_session_leaves_another_kind_of_run_alone(shell):
    (shell.folder / "test_ops.py").write_text(TESTS)
    options = {"framework": "numpy", "dtypes": "int32", "select": "*-tiny-*"}
    diffharness.check("triu", lambda m, k: np.triu(m, int(k)), out=shell.out, **options)
    before = (shell.out / "results.jsonl").read_text()
    assert "holds another run" in shell("-k", "right", module="pytest")
    assert (shell.out / "results.jsonl").read_text() == before
