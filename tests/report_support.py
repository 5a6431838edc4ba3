"""Saved runs for the tests of the reports, and the browsers to open them in."""

import contextlib
import functools
import http.server
import json
import shutil
import threading
import urllib.parse
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import Error, expect, sync_playwright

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


def _launch(playwright, name):
    programs = {"chromium": ["chromium"], "firefox": ["firefox-esr", "firefox"]}[name]
    if (executable := next(filter(None, map(shutil.which, programs)), None)) is None:
        pytest.skip(f"there is no {name} on the PATH")
    if name == "chromium":
        return playwright.chromium.launch(executable_path=executable)
    # This channel drives Mozilla's own build, over WebDriver BiDi.
    return playwright.firefox.launch(executable_path=executable, channel="moz-firefox")


@pytest.fixture(scope="module")
def chromium():
    """The page for each set of options, which the tests share, since a new one is slow."""

    @functools.cache
    def page(options):
        permissions = ["clipboard-read", "clipboard-write"]
        return browser.new_page(permissions=permissions, offline=True, **json.loads(options))

    with sync_playwright() as playwright:
        browser = _launch(playwright, "chromium")
        yield lambda **options: page(json.dumps(options))


@pytest.fixture
def browse(chromium):
    """Opens a run's report. The test fails if the page logs anything or asks for anything."""
    complaints = []

    def open_(stack, folder, address="", **options):
        url, page = (folder / "report.html").resolve().as_uri(), chromium(**options)
        stack.close()
        listeners = {
            "console": lambda message: complaints.append(message.text),
            "pageerror": lambda error: complaints.append(error.stack),
            "request": lambda r: r.url.partition("#")[0] == url or complaints.append(r.url),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        stack.callback(page.goto, "about:blank")
        page.goto(url + address)
        stack.callback(page.evaluate, "localStorage.clear()")
        return page

    with contextlib.ExitStack() as stack:
        yield functools.partial(open_, stack)
    assert not complaints


class _Artifacts(http.server.SimpleHTTPRequestHandler):
    """Serves runs as a CI server does its artifacts. Some do so in a sandbox."""

    def end_headers(self):
        self.server.asked.append(self.path)
        self.send_header("Cache-Control", "no-store")
        if self.path.endswith("?sandbox"):
            self.send_header("Content-Security-Policy", "sandbox allow-scripts")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    handler = functools.partial(_Artifacts, directory=tmp_path_factory.getbasetemp())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as started:
        started.asked = []
        threading.Thread(target=started.serve_forever, args=[0.05], daemon=True).start()
        yield started
        started.shutdown()


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request):
    """One page for a whole module, since a new one costs Firefox a second."""
    with sync_playwright() as playwright:
        try:
            page = _launch(playwright, request.param).new_page()
        except Error as error:
            if "unknown command" not in error.message:
                raise
            pytest.skip("this Playwright cannot drive this Firefox; constraints.txt names one")
        page.complaints = []
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        yield page
        page.context.browser.close()


@pytest.fixture
def visit(tab, server, tmp_path_factory):
    """Opens a run's report over HTTP. The test fails if the page throws or fetches anything."""

    def open_(folder, address="", width=1280):
        path = urllib.parse.quote(str(folder.relative_to(tmp_path_factory.getbasetemp())))
        # A new query makes it a new load, where a new fragment alone would not.
        query = "" if address.startswith("?") else f"?{len(server.asked)}"
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(f"http://127.0.0.1:{server.server_port}/{path}/report.html{query}{address}")
        return tab

    tab.complaints.clear()
    yield open_
    assert not tab.complaints
    assert all("/report.html?" in path for path in server.asked)
