"""The terminal summary, junit.xml and summary.md, and the verdict that all reports share."""

import os
import subprocess
from pathlib import Path

import pytest
import report_support
from diffharness_reports.reasons import explain
from diffharness_reports.text import quoted
from report_support import CRASH, GAIN, OUT, baseline, junit, markdown, record, render, save
from support import PLAIN

from diffharness import registry
from diffharness.spec.op import traits_of

real = report_support.real

PASS, WRONG = record(), record("mismatch")


@pytest.mark.parametrize(
    ("records", "header", "sentence"),
    [
        ([PASS], {}, "Passed: 1 check passed, with no finding."),
        (
            [PASS, record("imprecise"), record("mismatch", symptom="nan", known="entry")],
            {},
            "Passed: 1 check passed; of 2 findings, 1 imprecise and 1 known.",
        ),
        (
            [PASS],
            {"baseline": baseline({WRONG.finding: "fixed"})},
            "Passed: 1 check passed, and 1 finding is fixed.",
        ),
        ([PASS, WRONG], {}, "Failed: 1 finding in mine."),
        ([record("imprecise")], {"strict": True}, "Failed: 1 finding in mine."),
        (
            [WRONG],
            {"baseline": baseline({WRONG.finding: "still failing"})},
            "Failed: 1 finding still failing in mine, and none new.",
        ),
        (
            [PASS],
            {"baseline": baseline(missing=["jax/cpu"])},
            "Failed: jax/cpu ran in the baseline and not now.",
        ),
        ([PASS], {"complete": False}, "Incomplete: stopped early, with no finding so far."),
        (
            [PASS],
            {"complete": False, "shards": 3, "problems": ["Missing: shard 2/3."]},
            "Incomplete: a shard is missing or unfinished, with no finding so far.",
        ),
        (
            [PASS],
            {"complete": False, "problems": ["test_op could not run."]},
            "Incomplete: a test could not run, with no finding so far.",
        ),
        ([record("unsupported")], {}, "Nothing shown: every check is unsupported or inconclusive."),
        ([], {}, "Nothing shown: no check ran."),
    ],
)
def test_all_four_reports_give_one_verdict(tmp_path, records, header, sentence):
    out = save(tmp_path / "run", records, **header)
    state, _, reason = sentence.partition(": ")
    terminal, summary = render(out), (out / "summary.md").read_text()
    assert terminal.splitlines()[-1].startswith(f"{state.upper()}: {reason}")
    assert f"**{sentence}**" in summary
    assert f"<title>{sentence}</title>" in (out / "report.html").read_text()
    root = junit(out)
    assert (root.get("failures") == root.get("errors") == "0") == (state == "Passed")
    for problem in header.get("problems", []):
        assert problem in terminal
        assert problem in summary
        assert problem in root.find(".//error").text


def test_the_account_of_a_baseline(tmp_path):
    new, old = record("mismatch", backend="a"), record("crash", backend="b")
    excused, loose = record("error", known="entry"), record("imprecise", op="loose")
    fixed, waiting = "x/y/c/cpu/float16/forward/nan", "op/d/cpu/float16/forward/nan"
    labels = {
        **{new.finding: "new", old.finding: "still failing", excused.finding: "now known"},
        **{loose.finding: "new", fixed: "fixed", waiting: "not re-run"},
    }
    versions = [{"owner": "a", "package": "torch", "before": "2.1", "after": None}]
    header = {"baseline": baseline(labels, versions=versions), "shard": [2, 3]}
    out = save(tmp_path / "run", [PASS, old, new, excused, loose], **header)
    lines = [" ".join(line.split()) for line in render(out).splitlines()]
    start = next(i for i, line in enumerate(lines) if line.startswith("Since the baseline of 2026"))
    assert lines[start + 1 : start + 8] == [
        f"new {new.finding}",
        f"still failing {old.finding}",
        f"not re-run {waiting}",
        f"new and imprecise {loose.finding}",
        f"fixed {fixed}",
        f"now known {excused.finding}",
        "torch (a): 2.1 -> absent",
    ]
    assert lines[-1].startswith("FAILED: 1 new finding in a, and 1 still failing.")
    parts = dict(part.split("\n", 1) for part in (out / "summary.md").read_text().split("### "))
    assert "shard 2 of 3" in parts["<!-- diffharness report -->"]
    assert "| `a` | `torch` | `2.1` | `absent` |" in parts["Versions that changed"]
    del labels[loose.finding]
    assert all(key in parts[f"{label.capitalize()} (1)"] for key, label in labels.items())
    messages = [failure.get("message") for failure in junit(out).iter("failure")]
    assert [message.partition(":")[0] for message in messages] == ["new", "still failing"]


def test_junit_has_a_test_for_each_cell(tmp_path):
    records = [
        *(PASS, PASS, record("mismatch", known="entry")),
        *(record("mismatch", op="wrong"), record("crash", op="wrong", check="backward")),
        *(record("unsupported", op="absent"), record("error", op="excused", known="entry")),
        record(backend="other", dtype="complex64"),
    ]
    out = save(tmp_path / "run", records)
    assert "complex64" in render(out)
    root = junit(out)
    tests = {
        (test.get("classname"), test.get("name")): [e.tag for e in test if e.tag != "system-out"]
        for test in root.iter("testcase")
    }
    assert tests == {
        ("diffharness", "run completed"): [],
        ("mine/cpu", "op[float32]"): [],
        ("mine/cpu", "wrong[float32]"): ["failure"],
        ("mine/cpu", "absent[float32]"): ["skipped"],
        ("mine/cpu", "excused[float32]"): ["skipped"],
        ("other/cpu", "op[complex64]"): [],
    }
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == [*"6102"]
    assert all(each.finding in root.find(".//failure").text for each in records[3:5])


def test_junit_has_each_tests_time(real, tmp_path):
    records = [record(seconds=0.25), record("mismatch", seconds=1.5), record(op="b", seconds=2)]
    render(out := save(tmp_path / "run", records))
    suite = junit(out).find("testsuite[@name='mine/cpu']")
    assert [float(each.get("time")) for each in (suite, *suite)] == [3.75, 2, 1.75]
    times = [float(test.get("time")) for test in junit(real).iter("testcase")]
    assert len(times) == 5
    assert all(0 < time < 600 for time in times[1:])


def test_a_finding_that_the_baseline_knew_says_so(shell):
    known = record("mismatch", op="roi_align", backend="scaled", known="gain")
    before = save(shell.folder / "before", [known])
    run = ("run", "--backend=scaled", f"--case={PLAIN}", "-n1", "--shrink=0")
    terminal = shell(*run, "--no-known", "--baseline", before, status=1)
    assert "FAILED: 1 new finding in scaled (1 was known last night)." in terminal
    assert f"new  {GAIN}, was known last night" in terminal
    assert "1 case, was known last night" in (shell.out / "summary.md").read_text()
    assert junit(shell.out).find(".//failure").get("message").startswith("new, was known last")


def test_a_known_finding_has_the_cause_of_its_example(tmp_path):
    records = [record("mismatch", known=name) for name in ("rare", "common", "common")]
    render(out := save(tmp_path / "run", records, causes={"rare": "one", "common": "two"}))
    assert "cause: one" in junit(out).find("testsuite[2]//system-out").text


def test_each_report_says_that_cuda_host_is_no_gpu(tmp_path):
    for device in ("cuda", "cuda-host"):
        terminal = render(out := save(tmp_path / device, [record(device=device)]))
        for text in (terminal, *((out / name).read_text() for name in ("summary.md", "junit.xml"))):
            assert ("cuda-host is not a GPU" in text) == (device == "cuda-host")


def test_each_kind_of_call_of_the_built_in_ops_has_words():
    for op in map(registry.op, registry.ops()):
        layouts = [f"{name} layout" for name in op.layouts if len(op.layouts) > 1]
        for name in (*traits_of(op), *layouts, "strides", "float32_rois", "backward", op.name):
            assert "“" not in explain("unsupported", f"no {name}", op.name)
    assert explain("unsupported", "no odd_k", "op") == "It does not take calls of the kind “odd_k”"
    assert explain("unsupported", "too \\1 big", "op") == "It refused the call: too \\1 big"


def test_a_real_run_has_its_cause_input_and_command_in_each(shell, real):
    terminal = shell("report", OUT, status=1)
    failures = "\n".join(failure.text for failure in junit(real).iter("failure"))
    folder = quoted(Path(OUT, "failures", f"{GAIN.replace('/', '-')}-tiny"))
    for text in (terminal, failures, (real / "summary.md").read_text()):
        for part in (GAIN, CRASH, "constant factor of 1.5", "x = [[[[", f"replay {folder}"):
            assert part in text


def test_a_runs_text_is_never_markup(tmp_path):
    marked = (
        "<b>x</b> *y* _z_ [l](u) `t` ```\n# h | a \\| ~~s~~ &amp; ]]> é日\x00\x1b[2J\ud800\uffff"
    )
    shown = marked.replace("\n", "\\n").partition("\x00")[0] + "\\x00\\x1b[2J\\ud800\\uffff"
    wrong = record("error", op=marked, backend=marked.replace("/", ""), detail=marked, case=marked)
    versions = [{"owner": marked, "package": "`", "before": "|", "after": "1"}]
    out = save(
        tmp_path / "run",
        [wrong],
        diagnoses={wrong.finding: {"name": "n", "cause": marked, "remedy": "1. *x*"}},
        baseline=baseline({wrong.finding: "new"}, versions=versions, missing=[marked]),
    )
    terminal = render(out)
    assert shown in terminal
    assert terminal.replace("\n", "").isprintable()
    assert junit(out).find("testsuite[2]/testcase").get("name") == f"{shown}[float32]"
    tokens = markdown(out)
    kinds = {token.type.removesuffix("_open").removesuffix("_close") for token in tokens[1:]}
    assert not kinds & {"html_inline", "html_block", "em", "s", "link", "ordered_list"}
    assert "h1" not in {token.tag for token in tokens}
    code = [token.content for token in tokens if token.type == "code_inline"]
    assert code.count(shown) == 2  # the cause, and a cell of the table of versions
    assert {"`", "|", "1. *x*"} <= {*code}
    assert [token.content for token in tokens if token.type == "fence"] == [f"{shown}\n" * 2]


def test_the_summary_of_many_findings_stays_short_and_says_so(tmp_path):
    records = [record("error", backend=f"b{n}", detail="語" * 5000) for n in range(300)]
    render(out := save(tmp_path / "run", records))
    summary = (out / "summary.md").read_text()
    assert len(summary.encode()) < 20_000
    assert "290 more findings left out" in summary
    assert "280 more rows left out" in summary


@pytest.mark.parametrize("name", ["a b", "it's $HOME", "-n", "é", "a\nb'\\", "\udcff"])
def test_a_quoted_path_is_one_argument(name):
    argument = quoted(Path(name))
    assert argument.isprintable()
    printed = os.fsdecode(subprocess.check_output(["bash", "-c", f"printf '%s\\0' {argument}"]))
    assert printed == (f"./{name}\0" if name[0] == "-" else f"{name}\0")
