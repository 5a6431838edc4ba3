"""`--backend NAME@PYTHON`, and `diffharness setup`, with nothing to download."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import report_support
from playwright.sync_api import expect
from report_support import record, render, save
from support import PLAIN, saved
from toy import toy_environment

from diffharness import UsageError, bootstrap
from diffharness.adapter import AdapterSpec
from diffharness.cli.main import main
from diffharness.plan import labels
from diffharness.workers import interpreter

chromium, browse = report_support.chromium, report_support.browse

TOY = Path(toy_environment.__file__).parent
FEW = (f"--case={PLAIN}", f"--case={PLAIN.replace('float32', 'bfloat16')}", "-n1", "--shrink=0")
KEY = "roi_align/toy@old_one/cpu/float32/forward/value"


@pytest.fixture
def shell(shell):
    shell.env["PYTHONPATH"] += f"{os.pathsep}{TOY}"
    shell.env["DIFFHARNESS_ENVIRONMENTS"] = str(shell.folder / "home")
    return shell


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def header(folder):
    return json.loads((folder / "run.json").read_text())


def test_two_releases_from_run_to_replay_to_the_next_night(shell, browse):
    old = toy_environment.make(shell.folder / "me@work" / "old one", "1.4")
    new = toy_environment.make(shell.folder / "new", "2.0")
    (shell.folder / "stray.py").touch()
    both = (f"--backend=toy@{old}", "--backend=toy@new/bin/python")
    text = shell("run", *both, *FEW, status=1, PYTHONHOME=sys.base_prefix)

    versions = {label: each["versions"] for label, each in header(shell.out)["backends"].items()}
    assert versions == {"toy@old_one": {"toyflow": "1.4"}, "toy@new": {"toyflow": "2.0"}}
    assert str(shell.folder) not in (shell.out / "run.json").read_text()
    records = saved(shell.out)
    assert {each["finding"] for each in records} == {KEY, None}
    assert {each["detail"] for each in records if each["dtype"] == "bfloat16"} == {"no bfloat16"}
    heading = "In toy@old_one (1.4) and not in toy@new (2.0)"
    assert f"  {heading}\n    {KEY}  1 check\n" in text
    assert "constant factor of 1.5" in text
    assert "  toy@new      toyflow 2.0\n" in text
    assert "noise" not in text
    summary = (shell.out / "summary.md").read_text()
    assert f"`{heading}`:\n\n- `{KEY}`: 1 check" in summary
    assert "| `toyflow 1.4` |" in summary
    page = browse(shell.out)
    expect(page.locator("#releases h3")).to_have_text(heading)
    page.locator("#releases .row").click()
    expect(page.locator(".summary")).to_contain_text("toy@old_one/cpu with toyflow 1.4")

    (dump,) = (shell.out / "failures").iterdir()
    assert "old one" not in (dump / "case.json").read_text()
    assert "--backend toy@PYTHON" in shell("replay", dump, status=2)
    assert KEY in shell("replay", dump, both[0], status=1)
    assert "with toy@new (toyflow 2.0)" in shell("replay", dump, both[1])
    for python, status in ((old, 1), (new, 0)):
        done = subprocess.run([python, dump / "repro.py"], capture_output=True, text=True)
        assert (done.returncode, "AssertionError" in done.stderr) == (status, bool(status))

    shell("accept", dump, "--cause=a gain", "--name=gain", "--to=known.toml")
    assert "gain (toy==1.4)" in shell("list", both[0], "--known=known.toml", "--op=roi_align")
    # On another machine the paths differ, and the labels do not.
    moved = toy_environment.make(shell.folder / "elsewhere" / "old one", "1.4")
    night = (*FEW, "--baseline", shell.out, "--retire=toy@new", "--known=known.toml")
    for index, python in enumerate((old, moved), 1):
        shell("run", f"--backend=toy@{python}", *night, f"--shard={index}/2", f"--out={index}")
    shell("report", 1, 2, "--out=merged")
    assert header(shell.folder / "merged")["baseline"]["findings"] == {KEY: "now known"}


def test_the_pytest_options_take_it_and_an_entry_holds_for_its_version_alone(shell):
    for name, release in (("a", "1.4"), ("b", "1.5")):
        toy_environment.make(shell.folder / name, release)
    (shell.folder / "known.toml").write_text(
        'version = 1\n[[divergence]]\nname = "gain"\ncause = "a gain"\nbackend = "toy"\n'
        'versions = "<1.5"\nops = ["roi_align"]\nchecks = ["forward"]\nsymptoms = ["value"]\n'
        'error = [0.4, 0.6]\n[divergence.example]\nop = "roi_align"\ndtype = "float32"\n'
        "x = [[[[1]]]]\nrois = [[0, 0, 0, 1, 1]]\noutput_size = 1\nspatial_scale = 1.0\n"
        "sampling_ratio = 1\naligned = true\n"
    )
    options = (
        "backend=toy@./a",
        "backend=toy@./b",
        f"case={PLAIN}",
        "known=known.toml",
        "shrink=0",
    )
    cases = Path(__file__).parents[2] / "cases"
    arguments = (f"--diffharness-{option}" for option in options)
    text = shell(cases, "-p", "no:cacheprovider", *arguments, module="pytest", status=1)
    assert f"[toy@b-{PLAIN}]" in text
    found = {(each["backend"], each["known"]) for each in saved(shell.out) if each["finding"]}
    assert found == {("toy@a", "gain"), ("toy@b", None)}


def test_a_difference_is_a_check_that_fails_in_one_release_and_passes_in_the_other(tmp_path):
    verdicts = {
        "shared": ("mismatch", "mismatch"),
        "older": ("mismatch", "pass"),
        "untried": ("error", "unsupported"),
    }
    records = [
        record(verdict, case=case, backend=label, symptom="value" if case != "untried" else "Oops")
        for case, pair in verdicts.items()
        for label, verdict in zip(("mine@old", "mine"), pair, strict=True)
    ]
    text = render(save(tmp_path / "two", [*records, record(case="shared", backend="other")]))
    assert text.partition("Differences between releases\n")[2].partition("\n\n")[0] == (
        "  In mine@old (2.0) and not in mine (2.0)\n"
        "    op/mine@old/cpu/float32/forward/value  1 check"
    )
    assert "releases: none" in render(save(tmp_path / "same", records[:2]))
    assert "releases" not in render(save(tmp_path / "one", records[::2]))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["a/.venv/bin/python"], ["venv"]),
        (["numpy-1.26/bin/python", "x/é/../y z@/bin/python"], ["1.26", "y_z"]),
        (["a/env/bin/python", "b/env/bin/python"], ["a-env", "b-env"]),
        (["env/bin/python3.9", "env/bin/pypy"], ["python3.9-env", "pypy-env"]),
        (["env/bin/python", "./env/bin/python", "./env"], ["env"]),
        (["tools/wrapper.sh"], ["wrapper.sh"]),
    ],
)
def test_labels(tmp_path, monkeypatch, given, expected):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, given):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    texts = ["numpy", *(f"numpy@{path}" for path in given)]
    chosen = labels.parse(texts)
    assert list(chosen) == ["numpy", *(f"numpy@{tag}" for tag in expected)]
    assert labels.parse(texts[::-1]) == chosen


def test_a_wrong_interpreter_is_refused_and_the_last_run_is_kept(shell, monkeypatch, capsys):
    monkeypatch.chdir(shell.folder)
    bare = toy_environment.make(shell.folder / "bare", None, numpy=False)
    (shell.folder / "text").write_text("not a program")
    wrong = {
        "": "names no interpreter",
        "no/such/python": "there is no interpreter no/such/python.",
        "python0.1": "there is no interpreter python0.1 on PATH",
        ".": "there is no interpreter",
        "./text": "cannot be run: Permission denied",
        shutil.which("true"): "is no working Python",
        script(Path("./chatty"), "echo usage: chatty").absolute(): "it said 'usage: chatty'",
        script(Path("v/old"), "echo Python 3.8 with NumPy 1.24"): "is Python 3.8, and a worker",
        script(Path("v/stale"), "echo Python 3.9 with NumPy 1.19.5"): "has NumPy 1.19.5, and a",
        bare: "cannot import NumPy (No module named 'numpy')",
    }
    for python, message in wrong.items():
        assert main(["list", f"--backend=numpy@{python}"]) == 2
        assert message in capsys.readouterr().err

    python = toy_environment.make(shell.folder / "plain", None)
    shell.out.mkdir()
    text = shell("run", f"--backend=toy@{python}", *FEW, status=2)
    assert f"'toy@plain' needs toyflow, which is not installed for {python}." in text
    assert not list(shell.out.iterdir())


def test_one_that_never_answers_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreter, "_PROBE_SECONDS", 0.1)
    with pytest.raises(UsageError, match="gave no answer"):
        interpreter.check("numpy@x", str(script(tmp_path / "mute", "sleep 600")))


def test_a_worker_gets_the_adapter_of_a_namespace_but_never_our_framework(tmp_path, monkeypatch):
    for name in ("acme/adapter.py", "acme/engine.py", "whole/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path)

    def importable(spec, module):
        files = interpreter.command("python", spec)[2]
        code = f"import json, runpy; runpy.run_path({bootstrap.__file__!r})['lend']"
        command = [sys.executable, "-S", "-c", f"{code}(json.loads({files!r})); import {module}"]
        return not subprocess.run(command, capture_output=True).returncode

    assert importable(AdapterSpec("acme.adapter:A"), "acme.adapter")
    assert not importable(AdapterSpec("acme.adapter:A"), "acme.engine")
    assert importable(AdapterSpec("whole.adapter:A"), "whole")
    assert not importable(AdapterSpec("whole.adapter:A", requires=["whole"]), "whole")


@pytest.fixture
def conda(shell):
    """Puts a stand-in on PATH, and returns the file in which it notes its arguments."""
    command = shlex.join([sys.executable, toy_environment.__file__])
    shell.env["PATH"] = str(script(shell.folder / "bin/micromamba", f'exec {command} "$@"').parent)
    return shell.folder / "conda.log"


def test_what_setup_made_counts_as_installed(shell, conda):
    def installed():
        code = (
            "from diffharness.plan import settings, startup\n"
            "print(startup.names(settings.Settings()))"
        )
        return "'toy'" in subprocess.check_output(
            [sys.executable, "-c", code], env=shell.env, text=True
        )

    assert not installed()
    assert "diffharness setup toy@1.4" in shell("list", "--backend=toy@1.4", status=2)
    shell("setup", "toy@1.4", "--dir=some where")
    assert not installed()
    assert "Use --backend toy\n" in shell("setup", "toy", "toy@1.4", "--dir=some where")
    assert installed()
    made = conda.read_text().splitlines()
    assert [line.split()[-1] for line in made] == ["toyflow=1.4", "toyflow=2.0"]
    assert all("--override-channels --channel conda-forge python=" in line for line in made)

    text = shell("run", "--backend=toy", "--backend=toy@1.4", *FEW, status=1)
    assert "In toy@1.4 and not in toy (2.0)" in text
    (dump,) = (shell.out / "failures").iterdir()
    assert "/toy@1.4/" in shell("replay", dump, status=1)


def test_a_setup_that_fails_leaves_nothing_to_use(shell, conda):
    folder = shell.folder / "home" / "toy-2.0"
    for words, trouble, message in (
        (["toy", "numpy"], {}, "no recipe for numpy"),
        (["toy@../x"], {}, "expected a release"),
        (["toy"], {"PATH": ""}, "needs one of micromamba, mamba, conda on PATH"),
        (["toy"], {"TROUBLE": "failing"}, "ended with status 3"),
        (["toy"], {"TROUBLE": "incomplete"}, "needs toyflow"),
    ):
        assert message in shell("setup", *words, status=2, **trouble)
        assert not folder.exists()
    folder.mkdir()
    (folder / "mine").touch()
    assert "is in the way" in shell("setup", "toy", status=2)
    assert (folder / "mine").exists()


def test_an_interrupted_setup_is_never_used_and_starts_afresh(shell, conda):
    folder = shell.folder / "home" / "toy-2.0"
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        with shell.start("setup", "toy", TROUBLE="slow") as process:
            assert "waiting\n" in process.stderr
            process.send_signal(number)
            process.communicate()
        assert (process.returncode, folder.exists()) == (status, number == signal.SIGKILL)
    assert "Install it with: diffharness setup toy" in shell("list", "--backend=toy", status=2)
    assert "has not finished" in shell("list", f"--backend=toy@{folder}", status=2)
    shell("setup", "toy")
    assert "toy: toyflow 2.0" in shell("list", "--backend=toy", "--op=roi_pool")
