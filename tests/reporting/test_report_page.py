"""report.html in Chromium, on a real run."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import report_support
from playwright.sync_api import expect
from report_support import CRASH, GAIN, OUT, STATE, junit, render, strict_json
from support import saved

real, chromium, browse = report_support.real, report_support.chromium, report_support.browse

WAYS = ("down", "across")


def clipboard(page, button):
    button.click()
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def dump_of(folder, key):
    return folder / next(each["dump"] for each in saved(folder) if each["finding"] == key)


def test_filter_open_follow_the_link_copy_the_command_and_run_it(shell, real, browse):
    page = browse(real)
    expect(page.locator("h1")).to_have_text("Failed: 3 findings in scaled, segfault and stateful.")
    rows = page.locator("#findings .row")
    expect(rows).to_have_count(3)
    page.get_by_label("Filter by check").select_option("backward")
    expect(rows).to_have_count(2)
    page.get_by_label("Search findings").fill("Constant factor")
    expect(page.locator("#findings")).to_contain_text("No finding matches")
    page.get_by_label("Filter by check").select_option("forward")
    page.reload()
    expect(rows).to_have_count(1)
    rows.click()
    link = clipboard(page, page.get_by_label("Copy the link"))
    assert link.endswith(f"report.html#finding={GAIN}&q=Constant+factor&check=forward")

    page = browse(real, link[link.index("#") :])
    expect(page.locator(".summary")).to_contain_text("constant factor of 1.5")
    expect(page.locator(".summary")).to_contain_text("passes on numpy/cpu")
    command = clipboard(page, page.get_by_label("Copy the replay command"))
    script = clipboard(page, page.get_by_label("Copy repro.py"))
    assert script == (dump_of(real, GAIN) / "repro.py").read_text()
    (real / "pasted.py").write_text(script)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for pasted, words in ((command, f"mismatch ({GAIN})"), ("python pasted.py", "AssertionError")):
        for gain, status in (("1.5", 1), ("1", 0)):
            env = {**shell.env, "PATH": path, "GAIN": gain}
            done = subprocess.run(
                pasted, shell=True, cwd=real, env=env, capture_output=True, text=True
            )
            assert (done.returncode, words in done.stdout + done.stderr) == (status, bool(status))


@pytest.mark.parametrize(("key", "name"), [(GAIN, "y"), (STATE, "grad_x")])
def test_the_maps_show_the_figures_of_the_dump(real, browse, key, name):
    page = browse(real, f"#finding={key}")
    arrays = np.load(dump_of(real, key) / "arrays.npz")
    card = page.locator("#found .result")
    card.get_by_role("combobox").select_option(index=1)

    def shown():
        index, *figures = card.locator(".readout b").all_inner_texts()
        index = tuple(json.loads(index.removeprefix(name)))
        stored = [arrays[f"{name}_{part}"][index] for part in ("expected", "got", "bound", "ratio")]
        figures = [float(text.replace("∞", "inf")) for text in figures]
        assert figures[:2] == pytest.approx(stored[:2], rel=1e-5)
        assert figures[2:] == pytest.approx(stored[2:], rel=1e-2)
        return index[2:]

    card.locator(".map").nth(1).locator('[data-cell="0,0"]').hover()
    top, left = (int(card.locator(f".maps .ticks.{way} span").first.inner_text()) for way in WAYS)
    assert shown() == (top, left)
    card.locator(".map").nth(2).press("ArrowDown")
    assert shown() == (min(top + 1, arrays[f"{name}_got"].shape[2] - 1), left)


def test_the_picture_the_other_backends_and_a_crash(real, browse):
    exhibit = json.loads((dump_of(real, GAIN) / "exhibit.json").read_text())
    page = browse(real, f"#finding={GAIN}")
    (box,), (point, *_) = exhibit["picture"]["boxes"], exhibit["picture"]["points"]
    drawn = "e => { const b = e.getBBox(); return [b.y, b.x, b.y + b.height, b.x + b.width] }"
    assert page.locator("#input path.box").evaluate(drawn) == pytest.approx(box, abs=1e-3)
    assert page.locator("#input path.point").evaluate(drawn)[:2] == pytest.approx(point, abs=1e-3)
    expect(page.locator("#input path.bin")).to_have_count(len(exhibit["picture"]["bins"]))
    numpy = page.locator("#others tr", has_text="numpy/cpu")
    expect(numpy).to_contain_text(f"pass{exhibit['others'][0]['value']}")

    page = browse(real, f"#finding={CRASH}")
    expect(page.locator("#log")).to_contain_text("last words")
    expect(page.locator("#axes .axis-row").first).to_have_text(
        re.compile(r"layoutunbatched 1/1batched 0/\d+")
    )
    expect(page.locator("#files")).to_contain_text("check_backward failed")


def test_the_grid_and_the_plot(real, browse):
    page = browse(real)
    scaled = page.locator("#failing-ops .tile", has_text="scaled/cpu")
    wrong = sum(each["finding"] == GAIN for each in saved(real))
    expect(scaled).to_contain_text(f"float32{wrong} of ")
    expect(page.locator("#grid summary h3")).to_have_text("RoI ops")
    scaled.click()
    expect(page.locator("#findings .row")).to_have_count(1)
    expect(page.get_by_label("Filter by backend")).to_have_value("scaled/cpu")
    page.get_by_text("Clear the filters").click()
    expect(page.locator("#findings .row")).to_have_count(3)
    closest = max(each["worst"] for each in saved(real) if each["backend"] == "numpy")
    row = page.locator(".margins", has_text="numpy/cpu")
    assert float(row.locator("summary .closest").inner_text()) == pytest.approx(closest, rel=0.01)


def test_the_keyboard_alone(real, browse):
    page = browse(real)
    page.keyboard.press("/")
    page.keyboard.type("backward")
    for key in ("Enter", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_title(STATE)
    page.keyboard.press("j")
    expect(page).to_have_title(CRASH)
    page.keyboard.press("c")
    expect(page.get_by_label("Copy the replay command")).to_have_text("Copied")
    assert "SIGSEGV" in page.evaluate("navigator.clipboard.readText()")
    page.keyboard.press("Escape")
    expect(page.locator("#findings .row").last).to_be_focused()
    expect(page.get_by_label("Search findings")).to_have_value("backward")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_light_and_dark_on_a_phone(real, browse):
    def lightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.findall(r"\d+", colour)[0])

    for address in ("", f"#finding={GAIN}", f"#finding={CRASH}"):
        page = browse(real, address, color_scheme="dark", viewport={"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert lightness() < 50
    page.get_by_role("button", name="Theme").click()
    assert lightness() > 200


def test_the_top_bar_fits_a_phone_in_a_wide_font(real, browse):
    page = browse(real, viewport={"width": 360, "height": 700})
    page.locator(".top").evaluate("bar => bar.style.letterSpacing = '3px'")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.get_by_role("button", name="Theme")).to_be_in_viewport(ratio=1)


def test_copying_without_the_clipboard_api(real, browse):
    page = browse(real, f"#finding={GAIN}")
    page.evaluate("navigator.clipboard.writeText = undefined")
    command = clipboard(page, page.get_by_label("Copy the replay command"))
    assert command == page.locator(".command code").inner_text()


def test_four_labels_and_a_dump_that_is_handed_on(shell, real, browse):
    case = "--case=roi_align-float32-tiny-batched-inside-normal"
    backends = (f"--backend={name}" for name in ("numpy", "scaled", "segfault"))
    shell("run", *backends, case, "--baseline", OUT, "--seed=1", "-n1", GAIN="1", status=1)
    page = browse(shell.out)
    expect(page.locator("h1")).to_have_text(
        "Failed: 1 finding still failing in segfault, and none new; "
        "stateful/cpu ran in the baseline and not now."
    )
    expect(page.locator(".stat")).to_contain_text(["0new", "1still failing", "1fixed", "1not re"])
    expect(page.locator("#fixed")).to_contain_text("scaled/cpu")
    expect(page.locator("#skipped")).to_contain_text("stateful/cpu did not run, though it ran")
    page.locator("#not-re-run .row").click()
    expect(page.locator("#results .map")).to_have_count(3)
    expect(page.locator(".command")).to_contain_text("diffharness replay failures/")


def test_a_killed_run_is_not_a_pass(shell, browse):
    pids = shell.folder / "pids"
    cases = (f"--case=roi_align-float32-tiny-{n}batched-inside-normal" for n in ("", "un"))
    process = shell.start("run", "--backend=hang", *cases, "-n1", PID_FILE=str(pids))
    while not (pids.exists() and saved(shell.out)):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    for _ in ("as the run left it", "rebuilt"):
        page = browse(shell.out)
        expect(page.locator("h1")).to_contain_text("Incomplete: killed or still running")
        assert junit(shell.out).get("errors") == "1"
        assert "**Incomplete: " in (shell.out / "summary.md").read_text()
        assert "INCOMPLETE" in render(shell.out)


def test_every_json_file_and_block_is_strict(shell, browse):
    case = "--case=roi_align-float32-tiny-batched-inside-normal"
    for gain, word in (("nan", "NaN"), ("inf", "∞")):
        shell("run", "--backend=scaled", case, GAIN=gain, status=1)
        page = browse(shell.out)
        page.locator(".brief a").click()
        expect(page.locator("#results .readout")).to_contain_text(re.compile(f"got .?{word}"))
        expect(page.locator("#results .map").nth(1)).to_contain_text(word)
        texts = [
            *page.locator("script[type]").all_text_contents(),
            *(path.read_text() for path in shell.out.rglob("*.json")),
            *(shell.out / "results.jsonl").read_text().splitlines(),
        ]
        assert len([strict_json(text) for text in texts]) >= 8


def test_a_pytest_suite_writes_the_reports(shell, browse):
    (shell.folder / "test_a_module_with_a_rather_long_name.py").write_text(
        "import numpy as np, diffharness\n"
        "def zeros(x, rois, output_size, **arguments):\n"
        "    return np.zeros((len(rois), x.shape[1], *np.broadcast_to(output_size, 2)), x.dtype)\n"
        "test_zeros = diffharness.suite(\n"
        "    'roi_pool', zeros, framework='numpy', backward=False, dtypes=['float32'],\n"
        "    select=['*-tiny-batched-inside-normal'],\n"
        ")\n"
    )
    shell("-p", "no:cacheprovider", module="pytest", status=1)
    assert junit(shell.out).get("failures") == "1"
    page = browse(shell.out, viewport={"width": 360, "height": 700})
    expect(page.locator("h1")).to_contain_text("rather_long_name.test_zeros")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".brief a").click()
    expect(page.locator("#results .readout")).to_contain_text("got 0 ")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
