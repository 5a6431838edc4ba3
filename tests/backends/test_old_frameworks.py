"""Chainer and Caffe2, in the environments that DIFFHARNESS_TEST_ENVIRONMENTS names the folder of.

diffharness setup chainer chainer@6.7.0 caffe2 --dir FOLDER
"""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from support import build, cases, saved

from diffharness.engine.loop import Engine
from diffharness.plan import startup
from diffharness.plan.settings import Settings
from diffharness.store import known_file
from diffharness.workers.executor import Returned

FOLDERS = {"chainer": "chainer-7.8.1", "chainer@6.7.0": "chainer-6.7.0", "caffe2": "caffe2-1.10.2"}
ENTRIES = [entry for entry in known_file.load() if entry.backend in FOLDERS]


def python_of(label):
    folder = os.environ.get("DIFFHARNESS_TEST_ENVIRONMENTS")
    if not folder:
        pytest.skip("DIFFHARNESS_TEST_ENVIRONMENTS is not set")
    python = Path(folder, FOLDERS[label], "bin", "python").absolute()
    if label == "caffe2" and not python.exists():
        pytest.skip("there is no environment of Caffe2, which takes 1.3 GB")
    return str(python)


@pytest.fixture(scope="module", params=FOLDERS)
def backend(request):
    label = request.param
    with startup.started(Settings(backends=[label], pythons={label: python_of(label)})) as (one,):
        yield one


def test_numpy_scalars_fail_in_one_release_of_chainer_and_not_in_the_next(shell):
    both = (f"--backend=chainer@{python_of(label)}" for label in ("chainer", "chainer@6.7.0"))
    plain = "roi_pool-float32-tiny-indexed_yx-inside-normal"
    chosen = (f"--case={plain}{end}" for end in ("", "-int_type=int64", "-scale_type=float32"))
    text = shell("run", *both, *chosen, "--op=roi_pool", "-n1")
    key = "roi_pool/chainer@6.7.0/cpu/float32/forward/TypeError"
    assert (
        "  In chainer@6.7.0 and not in chainer@7.8.1\n"
        f"    {key}  2 checks; known: chainer-numpy-scalars\n"
    ) in text
    assert {each["finding"] for each in saved(shell.out)} == {key, None}


def test_each_op_passes_but_for_known_faults(backend):
    engine, ops = Engine(ENTRIES), backend.supports["cpu"]
    chosen = [
        *cases("roi*-float32-tiny-indexed_yx-*aligned=false", "roi*pool-*-tiny-indexed_yx-[aho]*"),
        *cases("roi*-float32-tiny-batched-[eh]*-normal", "roi*-rejects-*"),
        *cases("max_pool2d-float32-tiny-pa*", "arg*-float32-tiny-nan*", "arg*-rejects-*"),
        *cases("upsample_nearest-float32-tiny-whole-*", "max_pool2d-*-rejects-*"),
    ]
    records = [record for case in chosen for record in engine.run(case, backend, "cpu")]
    assert [(r.case, r.detail) for r in records if r.fails(strict=True)] == []
    passed = {(r.op, r.check) for r in records if r.verdict == "pass"}
    assert passed >= {(op, "forward") for op in ops}
    assert passed >= {(op, "backward") for op in ops if ops[op].backward}


@contextlib.contextmanager
def spoiled(backend, monkeypatch):
    """The first result of every call is 3 less, or 3 where it was not finite."""
    run = backend.executor.run

    def spoiling(*arguments):
        outcome = run(*arguments)
        if not isinstance(outcome, Returned):
            return dataclasses.replace(outcome, message="another error")
        first, *others = outcome.results
        other = np.where(np.abs(first) < 1e4, first - 3, 3).astype(first.dtype)
        return dataclasses.replace(outcome, results=[other, *others])

    with monkeypatch.context() as patch:
        patch.setattr(backend.executor, "run", spoiling)
        yield


def test_each_minimal_input_shows_its_fault_and_excuses_no_other(backend, monkeypatch):
    def statuses():
        found = {entry.name: Engine(ENTRIES).examine(entry, backend, "cpu") for entry in ENTRIES}
        return {name: status for name, status in found.items() if status}

    assert set(statuses().values()) == {"present"}
    with spoiled(backend, monkeypatch):
        unmoved = {name for name, status in statuses().items() if status != "changed"}
    # In these no value is defined.
    assert unmoved <= {"caffe2-roi-align-four-columns", "caffe2-max-pool-window-past-end"}


@pytest.mark.parametrize("backend", ["chainer"], indirect=True)
def test_a_call_too_large_for_chainers_loops_is_unsupported(backend):
    case = build("roi_align-float32-crowded-256-constant-layout=indexed_yx-aligned=false")
    case = case.changed(output_size=(2, 2), sampling_ratio=256, grad_outputs=None)
    (record,) = Engine().run(case, backend, "cpu")
    assert (record.verdict, record.detail[:4]) == ("unsupported", "over")
