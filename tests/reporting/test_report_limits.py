"""report.html on runs that are damaged, old, odd or huge."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import report_support
from playwright.sync_api import expect
from report_support import GAIN, baseline, record, render, save
from support import saved

real, chromium, browse = report_support.real, report_support.chromium, report_support.browse

DUMP = f"failures/{GAIN.replace('/', '-')}-tiny"
PARTS = ("got", "expected", "bound", "ratio")
NO_ELEMENT = {"result": "y", "index": [9], "got": "1", "expected": "2"}


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def amend(**fields):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def pickled(path):
    np.savez(path, **{f"y_{part}": np.array([{}]) for part in PARTS})


def elsewhere(path):
    path.symlink_to(shutil.move(path, path.parents[2].with_name("outside")))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("", shutil.rmtree, "the folder is missing"),
        ("exhibit.json", halve, "not valid JSON"),
        ("exhibit.json", amend(version=2), "upgrade diffharness"),
        ("exhibit.json", amend(others=[7]), "exhibit.json is damaged"),
        ("exhibit.json", amend(sources=[{"line": "x"}]), "exhibit.json is damaged"),
        ("exhibit.json", amend(worst=NO_ELEMENT), "shrunk.npz"),
        ("exhibit.json", amend(arrays="../../../other.npz"), "outside the run's folder"),
        ("exhibit.json", elsewhere, "outside the run's folder"),
        ("dump.txt", elsewhere, "dump.txt: it is outside the run's folder"),
        ("shrunk.npz", halve, "shrunk.npz: File is not a zip file"),
        ("shrunk.npz", pickled, "does not hold real numbers"),
        ("repro.py", Path.unlink, "repro.py: it is missing"),
    ],
)
def test_a_damaged_dump_is_named_on_its_page(real, browse, name, damage, message):
    damage(real / DUMP / name)
    assert GAIN in render(real)
    page = browse(real, f"#finding={GAIN}")
    expect(page.locator(".notice")).to_contain_text([message])
    expect(page.locator(".summary")).to_contain_text("constant factor of 1.5")
    expect(page.locator(".command")).to_have_count(1 if name else 0)


def test_a_dump_outside_the_run_is_not_read(real, tmp_path, browse):
    names = [str(real / DUMP), f"../{real.name}/{DUMP}", "\0"]
    records = [record("mismatch", symptom=str(n), dump=name) for n, name in enumerate(names)]
    out = save(tmp_path / "run", records)
    assert "diffharness replay" not in render(out)
    assert "Mismatched elements" not in (out / "report.html").read_text()
    expect(browse(out, f"#finding={records[1].finding}").locator(".notice")).to_contain_text(
        "outside"
    )


@pytest.mark.parametrize(
    ("shape", "index"),
    [((), ()), ((500,), (321,)), ((300, 200), (299, 7)), ((2, 3, 2, 4, 5), (1, 2, 0, 3, 1))],
)
def test_an_array_of_any_rank_opens_at_its_worst_element(tmp_path, browse, shape, index):
    wrong = record("mismatch", dump="dump")
    out = save(tmp_path / "run", [wrong])
    expected, bound = np.ones(shape), np.full(shape, 2.0**-52)
    got, ratio = expected.copy(), np.zeros(shape)
    got[index], ratio[index] = 1 + 2.0**-51, 1.0001
    (out / "dump").mkdir()
    results = {"out_got": got, "out_expected": expected, "out_bound": bound, "out_ratio": ratio}
    np.savez(out / "dump" / "arrays.npz", mask=got > 1, none=np.zeros((0, 3)), **results)
    render(out)
    page = browse(out, f"#finding={wrong.finding}")
    expect(page.locator("#results .readout b")).to_have_text(
        [f"out{list(index) or '[()]'}", "1", "1.0000000000000004", "2.22e-16", "1.0001"]
    )
    expect(page.locator("#input figcaption")).to_contain_text(["mask"])


def test_a_runs_text_is_never_markup(tmp_path, browse):
    marked = "</script><!--<script><img src=x onerror=alert(1)> $style &amp; \"'#%&+ é日😀"
    text, shown = f"{marked}\x00\x1b\ud800\u202e", f"{marked}\\x00\\x1b\\ud800\\u202e"
    names = {"op": text, "backend": "<i>", "case": text}
    wrong = record("error", detail=text, axes={text: text}, dump="dump", **names)
    records = [wrong, record(axes={text: "__proto__"}, **names), record("unsupported", detail=text)]
    labels = {wrong.finding: "new", text: "fixed"}
    out = save(tmp_path / "run", records, baseline=baseline(labels, missing=[text]))
    (out / "dump").mkdir()
    (out / "dump" / "dump.txt").write_bytes(marked.encode() + b"\xff\x07")
    render(out)
    page = browse(out)
    expect(page).to_have_title(
        f"Failed: 1 new finding in <i>; {shown} ran in the baseline and not now."
    )
    page.get_by_label("Filter by op").select_option(shown)
    page.reload()
    expect(page.locator("img, h1 i")).to_have_count(0)
    page.locator("#findings .row", has_text="new").click()
    page.reload()
    expect(page.locator("h1")).to_have_text(f"{shown} forward in float32 on <i>/cpu")
    expect(page.locator(".symptom")).to_have_text(shown)
    expect(page.locator("#files pre")).to_have_text(f"{marked}\\xff\\x07")
    expect(page.locator("img, h1 i")).to_have_count(0)


def test_a_clean_run_and_a_link_to_a_finding_that_it_lacks(tmp_path, browse):
    render(out := save(tmp_path / "run", [record()]))
    page = browse(out, f"#finding={GAIN}")
    expect(page.locator("h1")).to_have_text("No such finding in this report")
    page.keyboard.press("Escape")
    expect(page.locator("h1")).to_have_text("Passed: 1 check passed, with no finding.")


def test_ten_thousand_findings_fit_and_the_new_one_is_kept(real, tmp_path, browse):
    records = [
        record("mismatch", op=f"op{n}", backend=f"b{n % 50}", detail="<語" * 40, dump=dump)
        for n, dump in enumerate([*[None] * 9, "dump"] * 1000)
    ]
    labels = {each.finding: "still failing" for each in records} | {records[-1].finding: "new"}
    out = save(tmp_path / "run", records, baseline=baseline(labels))
    shutil.copytree(real / DUMP, out / "dump")
    (out / "dump" / "dump.txt").write_text("<" * 100_000)
    render(out)
    assert (out / "report.html").stat().st_size < 10_000_000
    page = browse(out)
    expect(page.locator("h1")).to_have_text(
        "Failed: 1 new finding in b49, and 9,999 still failing."
    )
    listed = page.evaluate("run.findings.length")
    expect(page.locator("#left-out li")).to_contain_text(
        [f"{10_000 - listed:,} findings not listed", "without cases"]
    )
    assert page.locator("*").count() < 20_000
    page.locator("#new a").click()
    expect(page.locator("#results .map")).to_have_count(3)
    last = page.evaluate("run.findings.at(-1).key")
    expect(browse(out, f"#finding={last}").locator(".notice")).to_contain_text("left out")


@pytest.mark.parametrize("name", ["run", "check", "compare", "index"])
def test_what_release_0_3_stored_is_drawn_whole(browse, tmp_path, name):
    render(out := shutil.copytree(Path(__file__).parents[1] / "stored/0.3" / name, tmp_path / name))
    first = next(each for each in saved(out) if each["finding"])
    worst = json.loads((out / first["dump"] / "exhibit.json").read_text())["worst"]
    page = browse(out, f"#finding={first['finding']}")
    expect(page.locator("#results .readout").first).to_contain_text(
        f"{worst['result']}{worst['index']}"
    )
    expect(page.locator("#files .file")).to_have_count(2)
    expect(page.locator("main > .notice")).to_have_count(0)
