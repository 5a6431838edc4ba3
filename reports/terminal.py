"""The closing summary: a table of op, backend and dtype, then the findings, then the verdict."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from diffharness import dtypes
from diffharness.dump_text import printable
from diffharness.records import FAILURES, Verdict
from diffharness.results import Finding, SavedRun

_WORDS = {
    **{verdict.value: verdict.value.upper() for verdict in FAILURES},
    "pass": "pass",
    "known": "known",
    "imprecise": "imprecise",
    "inconclusive": "inconcl.",
}


def render(run: SavedRun) -> str:
    sections = (
        _table(run),
        _known_findings(run),
        _causes(run),
        _findings(run, "Imprecise findings, which fail only with --strict", failing=False),
        _findings(run, "Findings", failing=True),
        _totals(run),
    )
    lines = ("\n".join(map(printable, section)) for section in sections)
    return "\n\n".join(filter(None, lines))


def _table(run: SavedRun) -> Iterator[str]:
    if not run.cells:
        return
    present = {dtype for _, _, dtype in run.cells}
    columns = [name for name in dtypes.NAMES if name in present]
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


def _known_findings(run: SavedRun) -> Iterator[str]:
    known = {key: each for key, each in sorted(run.findings.items()) if None not in each.known}
    if known:
        yield "Known findings"
        width = max(map(len, known))
        yield from (f"  {key:{width}}  {_entries(finding)}" for key, finding in known.items())


def _findings(run: SavedRun, title: str, *, failing: bool) -> Iterator[str]:
    new = ((key, each) for key, each in sorted(run.findings.items()) if None in each.known)
    chosen = {key: finding for key, finding in new if finding.fails == failing}
    if chosen:
        yield title
    diagnoses = run.header.get("diagnoses", {})
    causes = {key: diagnoses.get(key, {}).get("cause") for key in chosen}
    groups: dict[str | None, list[str]] = {}
    for key in sorted(chosen, key=lambda key: causes[key] is None):
        groups.setdefault(causes[key], []).append(key)
    for cause, keys in groups.items():
        yield f"  Cause: {cause}" if cause else "  Cause unknown"
        for key in keys:
            yield from _finding(run, key, chosen[key])


def _finding(run: SavedRun, key: str, finding: Finding) -> Iterator[str]:
    example, shown = finding.example, run.exhibit(finding.example.dump) or {}
    besides = f"; known: {entries}" if (entries := _entries(finding)) else ""
    yield f"    {key}  {example.verdict} in {_count(finding.known[None], 'case')}{besides}"
    if shown.get("shrunk"):
        yield from (f"      {line}" for line in [*shown["call"], shown["detail"]])
        yield from (f"      It fails {clue}." for clue in shown["clues"])
    else:
        yield from (f"      {example.case}", f"      {example.detail}")
    if example.dump:
        yield f"      diffharness replay {shlex.quote(str(run.path / example.dump))}"


def _entries(finding: Finding) -> str:
    counts = sorted((name, count) for name, count in finding.known.items() if name)
    return ", ".join(f"{name} ({count})" for name, count in counts)


def _causes(run: SavedRun) -> Iterator[str]:
    met = {name for finding in run.findings.values() for name in finding.known if name}
    if met:
        yield "Causes of the known findings"
        yield from (f"  {name}: {run.header['causes'][name]}" for name in sorted(met))
    for entry in run.header["known"]:
        who = f"{entry['name']} on {entry['place']}"
        if entry["status"] == "fixed":
            yield f"Fixed: the minimal input of {who} now passes. End the entry's version range."
        elif entry["status"] == "changed":
            yield f"Changed: the minimal input of {who} no longer fails as the entry says."


def _totals(run: SavedRun) -> Iterator[str]:
    header = run.header
    totals = sum(run.cells.values(), Counter[str]())
    counts = [f"{totals[name]:,} {name}" for name in [*Verdict, "known"] if totals[name]]
    cases, checks = _count(run.cases, "case"), _count(totals.total(), "check")
    if header.get("planned") not in (None, run.cases):
        cases += f" of {header['planned']:,}"
    source = "vectors" if header["filters"]["vectors"] else f"{header['tier']} tier"
    yield f"{cases} ({source}, seed {header['seed']}), {checks}: {', '.join(counts)}"
    for verdict, reasons in sorted(run.reasons.items()):
        ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
        text = f"{verdict}: " + ", ".join(f"{reason} ({count:,})" for reason, count in ranked)
        yield from textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")
    coverage = header.get("coverage")
    if coverage and coverage["values"][1]:
        yield f"Coverage: {_reach(coverage)}"
        yield from (f"  {place}: {_reach(each)}" for place, each in coverage["backends"].items())
    failing = sum(finding.fails for finding in run.findings.values())
    if not header["complete"]:
        verdict_line = f"INCOMPLETE: stopped early, with {_count(failing, 'new finding')} so far"
    elif failing:
        verdict_line = f"FAILED: {_count(failing, 'finding')} that no known divergence explains"
    else:
        verdict_line = "NOTHING SHOWN" if run.showed_nothing else "PASSED"
    yield f"{verdict_line}. Results are in {run.path}."


def _reach(coverage: Mapping[str, Sequence[int]]) -> str:
    values, pairs = (100 * coverage[kind][0] // coverage[kind][1] for kind in ("values", "pairs"))
    return f"{values}% of axis values, {pairs}% of their pairs"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
