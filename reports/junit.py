"""`junit.xml`: a suite for each backend and device, with a test for each op and dtype.

Test names do not depend on the seed or on what failed, so a CI server can follow them from night to
night. One more test stands for the run itself, and is in error unless the run can be believed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from diffharness.records import SHOWED_NOTHING, Verdict
from diffharness.results.saved import SavedRun
from diffharness.store.outdir import REPORTS, OutDir
from diffharness.words import count, printable, tally

from . import dumps, findings, outcome
from .findings import Entry
from .outcome import Outcome
from .text import cut, visible

_NAME = "junit.xml"

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_MOST_FINDINGS_OF_A_TEST = 20
_MESSAGE = 500


def render(run: SavedRun) -> str:
    entries = findings.entries(run)
    of_cell: dict[tuple[str, str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.example:
            of_cell[entry.op, entry.place, entry.dtype].append(entry)
    root = Element("testsuites", name="diffharness", time=str(run.header.get("seconds") or 0))
    root.append(_run_suite(run, Outcome.of(run, entries)))
    suites: dict[str, Element] = {}
    for (op, place, dtype), counts in sorted(run.cells.items(), key=lambda c: (c[0][1], c[0])):
        if place not in suites:
            suites[place] = SubElement(root, "testsuite", name=printable(place))
        names = {"classname": printable(place), "name": printable(f"{op}[{dtype}]")}
        test = SubElement(suites[place], "testcase", names)
        if (op, place, dtype) in run.seconds:  # older results have no times
            test.set("time", f"{run.seconds[op, place, dtype]:.6f}")
        _describe(run, test, counts, of_cell[op, place, dtype])
    for suite in root if run.seconds else ():
        suite.set("time", f"{sum(float(test.get('time', 0)) for test in suite):.6f}")
    for element in [*root, root]:
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//testcase/{tag}"))))
    ElementTree.indent(root)
    text = f"{REPORTS[_NAME]}\n{ElementTree.tostring(root, encoding='unicode')}\n"
    OutDir(run.path).write(_NAME, text.encode())
    return ""


def _run_suite(run: SavedRun, verdict: Outcome) -> Element:
    suite = Element("testsuite", name="diffharness")
    properties = SubElement(suite, "properties")
    facts = {name: run.header[name] for name in ("started", "seed", "tier")}
    for name, value in {**facts, **run.header["versions"], "verdict": verdict.sentence}.items():
        SubElement(properties, "property", name=printable(name), value=printable(str(value)))
    test = SubElement(suite, "testcase", classname="diffharness", name="run completed", time="0")
    if verdict.problems:
        kind = "missing backend" if verdict.state == outcome.FAILED else verdict.state
        error = SubElement(test, "error", type=kind, message=printable(verdict.sentence))
        error.text = "\n".join(map(printable, verdict.problems))
    if verdict.notes:
        SubElement(test, "system-out").text = "\n".join(map(printable, verdict.notes))
    return suite


def _describe(run: SavedRun, test: Element, counts: Counter[str], found: Sequence[Entry]) -> None:
    failing = [entry for entry in found if entry.kind == findings.FAILING]
    if failing:
        first = failing[0]
        assert first.example is not None
        more = f" (and {count(len(failing) - 1, 'more finding')})" if failing[1:] else ""
        summary = cut(first.cause.text if first.cause else first.example.detail, _MESSAGE)
        message = printable(f"{first.status}{first.hint}: {first.check}: {summary}{more}")
        failure = SubElement(test, "failure", type=str(first.example.verdict), message=message)
        failure.text = visible("\n".join(_accounts(run, failing)))
    elif not counts[Verdict.PASS]:
        shown = "nothing was shown" if counts.keys() <= {*SHOWED_NOTHING} else "no check passed"
        SubElement(test, "skipped", message=f"{shown}: {tally(counts)}")
    excused = [entry for entry in found if entry.kind != findings.FAILING]
    lines = [tally(counts), *_accounts(run, excused)]
    SubElement(test, "system-out").text = visible("\n".join(lines))


def _accounts(run: SavedRun, chosen: Sequence[Entry]) -> Iterator[str]:
    for entry in chosen[:_MOST_FINDINGS_OF_A_TEST]:
        yield f"{entry.key} ({entry.status}{entry.hint}): {dumps.frequency(entry)}"
        yield f"  cause: {entry.cause.text if entry.cause else 'unknown'}"
        if entry.cause and entry.cause.remedy:
            yield f"  remedy: {entry.cause.remedy}"
        if entry.kind != findings.KNOWN:
            yield from (f"  {line}" for line in dumps.example_lines(run, entry))
        if command := dumps.replay(run, entry.dump):
            yield f"  {command}"
    if left := chosen[_MOST_FINDINGS_OF_A_TEST:]:
        yield f"{count(len(left), 'more finding')} left out; results.jsonl has them all."
