"""Saved runs for the tests of the reports, and a Chromium to open them in."""

import contextlib
import functools
import json
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

from diffharness.plan.settings import Settings
from diffharness.records import FAILURES, Record, Verdict
from diffharness.results.saved import SavedRun
from diffharness.results.writer import Writer

GAIN = "roi_align/scaled/cpu/float32/forward/value"
STATE = "roi_align/stateful/cpu/float32/backward/value"
CRASH = "roi_align/segfault/cpu/float32/backward/SIGSEGV"

#: A folder's name that a shell would split.
OUT = "last night's"

_MADE = {}

expect.set_options(timeout=60_000)


@pytest.fixture
def real(shell, tmp_path_factory):
    """A copy of one real run, of a right backend and three faulty ones."""
    if "real" not in _MADE:
        backends = (f"--backend={name}" for name in ("numpy", "scaled", "stateful", "segfault"))
        cases = (
            "--case=roi_align-float32-tiny-batched-inside-normal-map=*",
            "--case=roi_align-float32-tiny-unbatched-inside-normal",
            "--case=roi_align-float32-tiny-batched-inside-normal",
            "--case=roi_align-float32-tiny-batched-outside-normal",
        )
        shell("run", *backends, *cases, "-n1", "--out", OUT, status=1)
        _MADE["real"] = shutil.move(shell.folder / OUT, tmp_path_factory.mktemp("real"))
    return shutil.copytree(_MADE["real"], shell.folder / OUT)


def record(verdict="pass", *, symptom="value", **fields):
    fields = {
        **{"case": "a-case", "op": "op", "backend": "mine", "device": "cpu", "dtype": "float32"},
        **{"check": "forward", "known": None, "axes": {}, "worst": 0.5, "detail": "", "dump": None},
        **fields,
    }
    key = "/".join(fields[name] for name in ("op", "backend", "device", "dtype", "check"))
    is_finding = verdict in (*FAILURES, Verdict.IMPRECISE)
    return Record(
        verdict=Verdict(verdict), finding=f"{key}/{symptom}" if is_finding else None, **fields
    )


def save(folder, records, **header):
    """Writes a run that has these records."""
    folder.mkdir()
    own = {"adapter": "numpy", "versions": {"numpy": "2.0"}, "devices": ["cpu"]}
    writer = Writer(Settings(out=folder), [], [], {each.backend: own for each in records})
    writer.header |= header
    for each in records:
        writer.add([each])
    writer.finish(header.get("complete", True))
    return folder


def baseline(findings=(), **more):
    before = {"started": "2026-01-01T03:00:00+00:00", "seed": 41, "findings": dict(findings)}
    return {**before, "versions": [], "missing": [], "dumps": {}, **more}


def render(folder):
    """Writes the reports, and returns the terminal's."""
    return SavedRun.read(folder).report()


def junit(folder):
    return ElementTree.parse(folder / "junit.xml").getroot()


def markdown(folder):
    """The summary as a GitHub-like dialect reads it: every token, the inline ones too."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    blocks = parser.parse((folder / "summary.md").read_text())
    return [token for block in blocks for token in block.children or [block]]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


@pytest.fixture(scope="module")
def chromium():
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def browse(chromium):
    """Opens a run's report. The test fails if the page logs anything or asks for anything."""
    complaints = []

    def open_(stack, folder, address="", **options):
        url = (folder / "report.html").resolve().as_uri()
        permissions = ["clipboard-read", "clipboard-write"]
        context = chromium.new_context(permissions=permissions, offline=True, **options)
        page = stack.enter_context(context).new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda r: r.url.partition("#")[0] == url or complaints.append(r.url))
        page.goto(url + address)
        return page

    with contextlib.ExitStack() as stack:
        yield functools.partial(open_, stack)
    assert not complaints
