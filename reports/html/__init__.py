"""`report.html`: one file that needs no network.

The run goes into the file as JSON, and the scripts beside this module build the page from it. They
set a run's text only as text nodes, and the file's policy lets it run no other script and fetch
nothing. Each finding's page is a JSON block of its own, parsed only when it is opened.
"""

from __future__ import annotations

import base64
import hashlib
import html
import string
from collections.abc import Iterable
from importlib import resources

from diffharness.results.saved import SavedRun
from diffharness.store.outdir import OutDir
from diffharness.words import printable

from .content import Content

_NAME = "report.html"

_STYLES = ("base.css", "overview.css", "finding.css")
_SCRIPTS = (
    *("dom.js", "list.js", "grid.js", "skipped.js", "margins.js", "overview.js"),
    *("maps.js", "inputs.js", "results.js", "finding.js", "main.js"),
)


def render(run: SavedRun) -> str:
    content = Content.of(run)
    style, script = _joined(_STYLES), '"use strict";\n' + _joined(_SCRIPTS)
    blocks = {"run": content.run, **content.blocks}
    page = string.Template(_joined(["page.html"])).substitute(
        sentence=html.escape(printable(content.sentence)),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data="\n".join(
            f'<script type="application/json" id="data-{name}">{text}</script>'
            for name, text in blocks.items()
        ),
    )
    OutDir(run.path).write(_NAME, page.encode())
    return ""


def _joined(names: Iterable[str]) -> str:
    return "\n".join((resources.files(__name__) / name).read_text("utf-8") for name in names)


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
