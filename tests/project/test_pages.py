"""The generated pages, and the script that writes them."""

import contextlib
import dataclasses
import re
from pathlib import Path

import pytest
from diffharness_adapters.numpy_backend import NumpyAdapter
from markdown_it import MarkdownIt
from support import Altered, in_process, times

from diffharness import registry
from diffharness.store import known_file
from docs.generate import __main__ as command
from docs.generate import conventions, faults, markdown

DOCS = Path(__file__).parents[2] / "docs"

ENTRY = """
version = 1
[[divergence]]
name = "doubled"
cause = "it gives 2 * y | <b>twice</b> `that`"
backend = "tested"
versions = ""
ops = ["roi_pool"]
checks = ["forward"]
symptoms = ["value"]
error = [0.9, 1.1]
[divergence.example]
op = "roi_pool"
dtype = "float32"
x = [[[[1, 3]]]]
rois = [[0, 0, 0, 1, 0]]
output_size = 1
spatial_scale = 1.0
"""


def argmax_only(**changes):
    adapter = Altered()
    support = dataclasses.replace(NumpyAdapter().supports()["cpu"]["argmax"], **changes)
    adapter.supports = lambda: {"cpu": {"argmax": support}}
    return adapter


def generate(monkeypatch, folder, adapter):
    started = contextlib.nullcontext([in_process(adapter)])
    monkeypatch.setattr(command.startup, "started", lambda settings: started)
    return command.main(["--to", str(folder)])


def test_the_page_of_faults_names_every_cause_and_no_other():
    named = re.findall(r"^\| \*\*(.*?)\*\*", (DOCS / "faults.md").read_text(), re.MULTILINE)
    entries = [first.name for first, *_ in faults.causes(known_file.load())]
    assert sorted(named) == sorted(entries), "run: python -m docs.generate"


def test_every_choice_has_a_meaning_and_every_fault_a_rule():
    for op in registry.ops().values():
        for name, choices in getattr(op, "conventions", {}).items():
            assert set(choices) <= set(markdown.WORDING["meanings"][name])
    for entry in known_file.load():
        assert faults.why(entry.example, entry.checks[0], entry.symptoms[0]), entry.name


def test_the_page_has_what_was_measured(monkeypatch, tmp_path):
    adapter = argmax_only(conventions={"nan": "either"}, unsupported=["default_axis"])
    assert generate(monkeypatch, tmp_path, adapter) == 0
    row = "| `tested` | \N{EN DASH} | `ordered` | `wins` here; `either` in general |"
    assert row in (tmp_path / "conventions.md").read_text()


def test_a_wrong_declaration_fails_and_writes_nothing(monkeypatch, tmp_path, capsys):
    assert generate(monkeypatch, tmp_path, argmax_only(conventions={"nan": "skipped"})) == 1
    assert "tested's argmax declares nan=skipped, but measures as wins" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_backend_that_is_right_under_no_convention_is_not_measured():
    adapter = argmax_only()
    adapter.after = lambda indices: indices + 1
    (measured,) = conventions.measure_all([in_process(adapter)], [])
    assert "is right in only" in measured.problem


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--backend", "nunpy"], "unknown backend"), (["--to", "nowhere"], "a folder that exists")],
)
def test_wrong_use_is_named(arguments, cause, capsys):
    assert command.main(arguments) == 2
    assert cause in capsys.readouterr().err


def test_a_fault_is_shown_as_it_ran_and_its_cause_stays_text():
    (entry,) = known_file.parse(ENTRY)
    shown = faults.show(entry, [entry], [in_process(Altered(after=times(2)))])
    assert (shown.gives, shown.right, shown.problem) == ("`y = 6`", "`3`", "")
    html = MarkdownIt().enable("table").render(faults.page([[entry]], [shown]))
    assert "it gives 2 * y | &lt;b&gt;twice&lt;/b&gt; `that`" in html
    assert html.rpartition("<table>")[2].count("<td>") == 5
    assert "is fixed on tested/cpu" in faults.show(entry, [entry], [in_process(Altered())]).problem
