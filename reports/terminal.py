"""The closing summary: a table of op, backend and dtype, then the findings, then the verdict."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from diffharness.records import FAILURES
from diffharness.results.baseline import NEW
from diffharness.results.saved import SavedRun
from diffharness.words import count, printable, tally

from . import dumps, findings, outcome, releases
from .findings import Entry
from .outcome import Outcome
from .text import in_dtype_order, reach

_WORDS = {
    **{verdict.value: verdict.value.upper() for verdict in FAILURES},
    "pass": "pass",
    "known": "known",
    "imprecise": "imprecise",
    "inconclusive": "inconcl.",
}


def render(run: SavedRun) -> str:
    entries = findings.entries(run)

    def of_kind(kind: str) -> list[Entry]:
        return [entry for entry in entries if entry.kind == kind]

    sections = (
        _table(run),
        _versions(run),
        _known_findings(of_kind(findings.KNOWN)),
        _causes(run, entries),
        _findings(
            run, "Imprecise findings, which fail only with --strict", of_kind(findings.IMPRECISE)
        ),
        _findings(run, "Findings", of_kind(findings.FAILING)),
        _releases(run),
        _baseline(run, entries),
        _totals(run, Outcome.of(run, entries)),
    )
    lines = ("\n".join(map(printable, section)) for section in sections)
    return "\n\n".join(filter(None, lines))


def _table(run: SavedRun) -> Iterator[str]:
    if not run.cells:
        return
    columns = in_dtype_order(dtype for _, _, dtype in run.cells)
    rows = [["op", "backend", *columns]]
    for op, place in sorted({key[:2] for key in run.cells}):
        cells = (_cell(run.cells.get((op, place, dtype), Counter())) for dtype in columns)
        rows.append([op, place, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _cell(counts: Counter[str]) -> str:
    shown = [f"{counts[verdict]} {word}" for verdict, word in _WORDS.items() if counts[verdict]]
    return ", ".join(shown) or ("unsupported" if counts else "not run")


def _versions(run: SavedRun) -> Iterator[str]:
    labels = [label for label in run.header["backends"] if findings.packages(run.header, label)]
    if labels:
        yield "Versions"
    width = max(map(len, labels), default=0)
    yield from (f"  {label:{width}}  {findings.packages(run.header, label)}" for label in labels)


def _releases(run: SavedRun) -> Iterator[str]:
    if (found := releases.differences(run)) is None:
        return
    yield releases.TITLE + ("" if found else ": none")
    for heading, differences in found.items():
        yield f"  {heading}"
        width = max(len(each.key) for each in differences)
        yield from (f"    {each.key:{width}}  {each.text}" for each in differences)


def _known_findings(known: Sequence[Entry]) -> Iterator[str]:
    if known:
        yield "Known findings"
        width = max(len(entry.key) for entry in known)
        for entry in sorted(known, key=lambda entry: entry.key):
            yield f"  {entry.key:{width}}  {_divergences(entry)}"


def _findings(run: SavedRun, title: str, chosen: Sequence[Entry]) -> Iterator[str]:
    if chosen:
        yield title
    for group in findings.by_cause(chosen):
        yield f"  Cause: {group[0].cause.text}" if group[0].cause else "  Cause unknown"
        for entry in group:
            change = f" ({entry.change}{entry.hint})" if entry.change else ""
            besides = f"; known: {_divergences(entry)}" if entry.known else ""
            yield f"    {entry.key}  {dumps.frequency(entry)}{change}{besides}"
            yield from (f"      {line}" for line in dumps.example_lines(run, entry))
            if command := dumps.replay(run, entry.dump):
                yield f"      {command}"


def _divergences(entry: Entry) -> str:
    return ", ".join(f"{name} ({number})" for name, number in sorted(entry.known.items()))


def _causes(run: SavedRun, entries: Sequence[Entry]) -> Iterator[str]:
    met = {name for entry in entries for name in entry.known}
    if met:
        yield "Causes of the known findings"
        yield from (f"  {name}: {run.header['causes'].get(name, '')}" for name in sorted(met))
    yield from outcome.stale_entries(run.header)


def _baseline(run: SavedRun, entries: Sequence[Entry]) -> Iterator[str]:
    if not run.header.get("baseline"):
        return
    # An imprecise finding does not fail, so it is news only once.
    changed = [
        (entry.status if entry.status == entry.change else f"{NEW} and {entry.status}", entry)
        for entry in entries
        if entry.change in (entry.status, NEW)
    ]
    counts = Counter(label for label, _ in changed)
    summary = ", ".join(f"{number:,} {change}" for change, number in counts.items())
    yield f"Since {outcome.baseline_of(run.header)}: {summary or 'nothing new, nothing fixed'}"
    width = max(map(len, counts), default=0)
    for label, entry in changed:
        yield f"  {label:{width}}  {entry.key}{entry.hint}"
        if entry.kind == findings.ABSENT and (command := dumps.replay(run, entry.dump)):
            yield f"  {'':{width}}  {command}"
    for owner, package, before, after in outcome.version_changes(run.header):
        yield f"  {package} ({owner}): {before} -> {after}"


def _totals(run: SavedRun, verdict: Outcome) -> Iterator[str]:
    totals = outcome.totals(run)
    yield f"{outcome.extent(run)}, {count(totals.total(), 'check')}: {tally(totals) or 'none'}"
    of_verdict: dict[str, Counter[str]] = defaultdict(Counter)
    for (kind, reason, _, _), number in run.reasons.items():
        of_verdict[kind][reason] += number
    for name, reasons in sorted(of_verdict.items()):
        ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
        text = f"{name}: " + ", ".join(f"{reason} ({number:,})" for reason, number in ranked)
        yield from textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")
    coverage = run.header.get("coverage")
    if coverage and coverage["values"][1]:
        yield f"Coverage: {reach(coverage)}"
        yield from (f"  {place}: {reach(each)}" for place, each in coverage["backends"].items())
    yield from (*verdict.notes, *verdict.problems)
    yield f"{verdict.state.upper()}: {verdict.reason}. Results are in {run.path}."
