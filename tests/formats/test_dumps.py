"""Dumps, `replay` and `accept`."""

import json
import zipfile

import numpy as np
import pytest
from support import PLAIN, build, saved

from diffharness.plan.options import DEFAULT_SHRINK
from diffharness.store import dump

SLICED = "roi_align-bfloat16-tiny-per_image-inside-normal-x_memory=sliced-int_type=int8"


def fail(shell, backend, *patterns, shrink=DEFAULT_SHRINK):
    cases = (f"--case={pattern}" for pattern in patterns)
    shell("run", "--backend", backend, *cases, f"--shrink={shrink}", "-n1", status=1)
    return shell.out / next(record["dump"] for record in saved(shell.out) if record["dump"])


def test_a_dump_holds_the_call_exactly_and_replays(shell):
    folder = fail(shell, "scaled", SLICED)
    stored, case = dump.read(folder).case, build(SLICED)
    assert repr(stored.call) == repr(case.call)
    assert stored.call.inputs["x"].strides == case.call.inputs["x"].strides
    with np.load(folder / "arrays.npz", allow_pickle=False) as arrays:
        assert np.array_equal(arrays["x"], case.call.inputs["x"].astype(np.float32))
        assert (np.abs(arrays["y_got"] - arrays["y_expected"]) > arrays["y_bound"]).any()
    text = (folder / "dump.txt").read_text()
    assert "in a fresh worker: fails the same way" in text
    replayed = shell("replay", folder / "dump.txt", status=1)
    assert replayed.partition("check_forward")[2] == text.partition("check_forward")[2]
    assert "verdict: pass" in shell("replay", folder, GAIN="1")


def test_a_failure_that_needs_earlier_calls_is_stored_with_them(shell):
    folder = fail(shell, "stateful", PLAIN, f"{PLAIN}-ratio=2")
    text = (folder / "dump.txt").read_text()
    assert "depends on earlier calls" in text
    assert "only after the 1 stored earlier" in shell("replay", folder, status=1)
    labels = [
        *("verdict: mismatch", "likely cause:", "replay: diffharness replay"),
        *("check_backward failed (", "inputs[0]:", "inputs[1]:", "grad_outputs[0]:"),
        *("gradients (reference):", "gradients (backward):", "Mismatched elements:"),
        *("Max absolute difference:", "Max relative difference:", "  shape:", "  dtype:", "  i:"),
        *("relative error[i]:", "absolute error[i]:", "total tolerance:", "    summation:"),
    ]
    places = [text.index(label) for label in labels]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        ("scaled", SLICED),
        ("raising", f"{PLAIN}-scale_type=float32"),
        ("segfault", PLAIN.replace("batched", "unbatched")),
    ],
)
def test_an_accepted_finding_is_known(shell, backend, case):
    # Each trial of a crash costs a new worker.
    folder = fail(shell, backend, case, shrink=1 if backend == "segfault" else DEFAULT_SHRINK)
    assert "needs --cause" in shell("accept", folder, "--to", "known.toml", status=2)
    accept = ("accept", folder, "--to", "known.toml", "--cause", 'a "gain" é')
    shell(*accept)
    before = (shell.folder / "known.toml").read_text()
    assert "already" in shell(*accept, status=2)
    assert (shell.folder / "known.toml").read_text() == before
    again = ("run", "--backend", backend, "--case", case, "--known", "known.toml")
    assert 'a "gain" é' in shell(*again)
    shell(*again, "--no-known", "--shrink=0", status=1)
    if backend == "scaled":
        assert "Changed" in shell(*again, "--shrink=0", GAIN="9", status=1)
        assert "Fixed" in shell(*again, GAIN="1")


def test_a_draft_needs_its_cause(shell):
    (shell.folder / "draft.toml").write_text(shell("accept", fail(shell, "scaled", PLAIN)))
    assert "cause must be text" in shell("run", "--known", "draft.toml", status=2)


def edit(folder, **changes):
    document = json.loads((folder / "case.json").read_text())
    (folder / "case.json").write_text(json.dumps(document | changes))


def flip_a_byte(folder):
    data = bytearray((folder / "buffers.npz").read_bytes())
    data[500] ^= 1
    (folder / "buffers.npz").write_bytes(data)


def empty_the_buffers(folder):
    zipfile.ZipFile(folder / "buffers.npz", "w").close()


def test_a_damaged_dump_is_refused(shell):
    folder = fail(shell, "scaled", PLAIN)
    intact = {path: path.read_bytes() for path in folder.iterdir()}
    for damage, message in [
        (lambda f: (f / "case.json").unlink(), "there is no case.json"),
        (lambda f: (f / "case.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "buffers.npz").write_bytes(b"PK"), "not a zip file"),
        (flip_a_byte, "CRC"),
        (empty_the_buffers, "missing"),
        (lambda f: edit(f, version=2), "upgrade diffharness"),
        (lambda f: edit(f, case=[]), "case.json"),
        (lambda f: edit(f, check="sideways"), "no check 'sideways'"),
        (lambda f: edit(f, adapter="os:system"), "unknown backend"),
    ]:
        damage(folder)
        (line,) = shell("replay", folder, status=2).splitlines()
        assert message in line
        for path, data in intact.items():
            path.write_bytes(data)
