"""A run deletes and overwrites only what a run wrote."""

import json

import pytest
from earlier import earlier
from support import PLAIN, saved

FAILING = ("run", "--backend", "scaled", "--case", PLAIN, "--shrink=0")
PASSING = ("run", "--backend", "numpy", "--case", PLAIN)


def files(folder):
    return {str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file()}


def test_the_last_run_goes_and_the_users_files_stay(shell):
    shell(*FAILING, status=1)
    folder = saved(shell.out)[0]["dump"]
    theirs = {"notes.txt", "failures/mine/dump.txt", f"{folder}/notes.txt"}
    for name in theirs:
        (shell.out / name).parent.mkdir(exist_ok=True)
        (shell.out / name).write_text("mine")
    shell(*FAILING, status=1)
    assert saved(shell.out)[0]["dump"] == f"{folder}-2"
    shell(*PASSING)
    ours = {"run.json", "results.jsonl", "report.html", "junit.xml", "summary.md"}
    assert files(shell.out) == theirs | ours | {".diffharness-files"}
    assert {(shell.out / name).read_text() for name in theirs} == {"mine"}


@pytest.mark.parametrize("name", ["run.json", "results.jsonl", "failures", ".diffharness-files"])
def test_a_file_in_the_way_is_left_alone(shell, name):
    shell.out.mkdir()
    (shell.out / name).write_text("mine\n")
    assert name in shell(*FAILING, status=2)
    assert files(shell.out) == {name}
    assert (shell.out / name).read_text() == "mine\n"


@pytest.mark.parametrize("name", ["run.json", "results.jsonl"])
def test_a_result_replaced_by_the_users_file_is_left_alone(shell, name):
    earlier(shell)
    (shell.out / name).write_text('{"mine": 1}\n')
    assert name in shell(*PASSING, status=2)
    assert (shell.out / name).read_text() == '{"mine": 1}\n'


def test_nothing_outside_the_folder_is_removed(shell):
    earlier(shell)
    (shell.folder / "outside").write_text("mine")
    with (shell.out / ".diffharness-files").open("a") as ledger:
        ledger.write(json.dumps({"kind": "file", "path": "../outside"}) + "\n")
    shell(*PASSING)
    assert (shell.folder / "outside").read_text() == "mine"


def test_spaces_and_other_letters_in_the_path(shell):
    text = shell(*FAILING, "--out", "mes résultats", status=1)
    assert "diffharness replay 'mes résultats/failures/" in text


def test_someone_elses_file_with_the_name_of_a_report_stays(shell):
    earlier(shell)
    (shell.out / "junit.xml").write_text("<testsuites/>")
    assert "junit.xml is not diffharness's" in shell(*PASSING)
    assert (shell.out / "junit.xml").read_text() == "<testsuites/>"


def test_a_run_copied_without_its_hidden_files_still_gets_its_reports(shell):
    earlier(shell)
    (shell.out / ".diffharness-files").unlink()
    (shell.out / "summary.md").unlink()
    for _ in range(2):
        shell("report", shell.out)
    assert "Passed" in (shell.out / "summary.md").read_text()
