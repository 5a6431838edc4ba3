"""What `compare` writes, what it leaves alone, and what it refuses."""

import json
import runpy
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from diffharness import UsageError, check_backward, compare
from diffharness.results.saved import SavedRun

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def test_the_output_folder_has_the_run_and_a_script_that_fails_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = compare(torch.sinh, np.sin, [X.T], framework="torch", seed=3, out=tmp_path)
    lines = (tmp_path / "results.jsonl").read_text().splitlines()
    assert [json.loads(line)["finding"] for line in lines] == [each.key for each in result.findings]
    run = SavedRun.read(tmp_path)
    assert run.failed
    assert run.header["seed"] == 3
    assert "sinh/torch/cpu/float32/backward/value" in run.report()

    forward, backward = result.findings
    assert (forward.folder / "dump.txt").read_text() == forward.dump
    assert "check_forward failed" in forward.dump
    with np.load(forward.folder / "arrays.npz") as arrays:
        assert np.array_equal(arrays["y_expected"], np.sin(X.T.astype(float)))
    with np.load(backward.folder / "arrays.npz") as arrays:
        assert arrays["directions_0"].shape == arrays["grad_outputs_0"].shape == (4, 3)
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(forward.folder / "repro.py"))
    assert stop.value.code == 1

    assert compare(torch.sin, np.sin, [X], framework="torch", out=tmp_path).ok
    assert not forward.folder.exists()


def test_no_file_and_no_global_state_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def state():
        generators = np.random.get_state()[1].tobytes(), torch.get_rng_state().numpy().tobytes()
        return generators, np.geterr(), jax.config.jax_enable_x64, torch.is_grad_enabled()

    with torch.inference_mode(), np.errstate(all="raise"):
        before = state()
        first, second = (
            compare(jnp.sinh, torch.sin, [X], framework="jax", reference_framework="torch")
            for _ in range(2)
        )
        assert check_backward(torch.sin, [X], framework="torch", double_backward=True).ok
        assert state() == before
    assert not first.ok
    assert [each.dump for each in first.findings] == [each.dump for each in second.findings]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fn": X}, "cannot be called"),
        ({"reference": None}, "reference is a NoneType"),
        ({"backward": X}, "backward is a ndarray"),
        ({"inputs": X}, "not a list"),
        ({"inputs": []}, "no array"),
        ({"inputs": [torch.ones(3)]}, "is a torch.Tensor. Give a NumPy array"),
        ({"inputs": [X.astype(complex)]}, "complex128"),
        ({"framework": "pytorch"}, "Did you mean 'torch'"),
        ({"reference_framework": "scipy"}, "unknown framework"),
        ({"device": "tpu"}, "unknown torch device"),
        ({"wrt": [1]}, r"wrt names inputs\[1\]"),
        ({"wrt": "x"}, "not a list of positions"),
        ({"inputs": [X.astype(int)], "wrt": 0}, "only a floating array"),
        ({"seed": -1}, "not a seed"),
        ({"out": ""}, "not a path"),
    ],
)
def test_wrong_use(changes, words):
    given = {"fn": torch.sin, "reference": np.sin, "inputs": [X], "framework": "torch"}
    with pytest.raises(UsageError, match=words):
        compare(**(given | changes))
