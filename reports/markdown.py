"""`summary.md`: the verdict and what changed, short enough for a CI job's summary page.

Whatever a run supplies is set as code, the one place where Markdown, HTML, links, mentions and
emoji codes all stay text.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from diffharness.records import FAILURES
from diffharness.results.baseline import FIXED, NEW, NOT_RERUN, NOW_KNOWN, STILL_FAILING
from diffharness.results.saved import SavedRun
from diffharness.store.outdir import REPORTS, OutDir
from diffharness.words import count, printable, tally

from . import dumps, findings, outcome, releases
from .findings import Entry
from .outcome import Outcome
from .text import cut, reach

_NAME = "summary.md"

# With these, a summary stays under the 1 MiB at which GitHub drops it.
_MOST_CAUSES = 10
_MOST_ITEMS = 20
_MOST_EXAMPLE_LINES = 12
_LINE = 300
_MOST_CHARACTERS = 250_000

#: Words, figures, and dots and underscores inside names, which no dialect takes for markup.
_PLAIN = re.compile(
    r"(?:[A-Za-z0-9 ,;'%=()/+-]|[.:](?= |$)|(?<=\d):(?=\d)"
    r"|(?<!www)\.(?=\w)|(?<=[^\W_])_(?=[^\W_]))*"
)


def render(run: SavedRun) -> str:
    entries = findings.entries(run)
    of_status: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        of_status[entry.status].append(entry)
    blocks = [
        *_verdict(run, Outcome.of(run, entries)),
        *_causes(run, "New", of_status[NEW]),
        *_versions(run),
        *_releases(run),
        *_causes(run, "Still failing", of_status[STILL_FAILING]),
        *_causes(run, "Failing", of_status[findings.FAILING]),
        *_keys("Fixed", of_status[FIXED]),
        *_keys("Not re-run", of_status[NOT_RERUN]),
        *_keys("Now known", of_status[NOW_KNOWN]),
        *_keys("Imprecise", of_status[findings.IMPRECISE]),
        *_known(run, entries),
        *_backends(run),
    ]
    ends = itertools.accumulate(map(len, blocks))
    kept = [block for block, end in zip(blocks, ends, strict=True) if end <= _MOST_CHARACTERS]
    if len(kept) < len(blocks):
        kept.append("The rest is left out for its length.")
    kept.append("The run's folder has `report.html`, with a page for each finding.")
    OutDir(run.path).write(_NAME, (f"{REPORTS[_NAME]}\n" + "\n\n".join(kept) + "\n").encode())
    return ""


def _verdict(run: SavedRun, verdict: Outcome) -> Iterator[str]:
    yield "## diffharness"
    yield f"**{_prose(verdict.sentence)}**"
    for sentences in filter(None, [verdict.problems, verdict.notes]):
        yield _list(map(_prose, sentences))
    totals = outcome.totals(run)
    checks = ": ".join(filter(None, [count(totals.total(), "check"), tally(totals)]))
    lines = [f"{_prose(outcome.extent(run))}, {checks}."]
    if (coverage := run.header.get("coverage")) and coverage["values"][1]:
        lines.append(f"Coverage: {reach(coverage)}.")
    if run.header.get("baseline"):
        lines.append(f"Compared with {_prose(outcome.baseline_of(run.header))}.")
    yield " ".join(lines)


def _causes(run: SavedRun, title: str, chosen: Sequence[Entry]) -> Iterator[str]:
    if chosen:
        yield f"### {title} ({len(chosen):,})"
    groups = findings.by_cause(chosen)
    for group in groups[:_MOST_CAUSES]:
        first = group[0]
        cause = f"Cause: {_prose(first.cause.text)}" if first.cause else "Cause unknown"
        places = len({entry.place for entry in group})
        others = f" and {places - 1:,} more" if places > 1 else ""
        yield f"**{_code(findings.owner(run.header, first))}{others}.** {cause}."
        if first.cause and first.cause.remedy:
            yield f"Remedy: {_prose(first.cause.remedy)}."
        yield _list(f"{_code(entry.key)}: {dumps.frequency(entry)}{entry.hint}" for entry in group)
        lines = dumps.example_lines(run, first)[:_MOST_EXAMPLE_LINES]
        yield _fenced("text", [cut(line, _LINE) for line in lines])
        if command := dumps.replay(run, first.dump):
            yield _fenced("sh", [command])
    if left := sum(map(len, groups[_MOST_CAUSES:])):
        yield f"{count(left, 'more finding')} left out."


def _keys(title: str, chosen: Sequence[Entry]) -> Iterator[str]:
    if chosen:
        yield f"### {title} ({len(chosen):,})"
        yield _list(
            _code(each.key) + (f" (new{each.hint})" if each.change == NEW else "")
            for each in chosen
        )


def _versions(run: SavedRun) -> Iterator[str]:
    if changes := outcome.version_changes(run.header):
        yield "### Versions that changed"
        yield _table(["Of", "Package", "Before", "Now"], [[*map(_cell, row)] for row in changes])


def _releases(run: SavedRun) -> Iterator[str]:
    if (found := releases.differences(run)) is None:
        return
    yield f"### {releases.TITLE}"
    if not found:
        yield "None."
    for heading, differences in found.items():
        yield f"{_prose(heading)}:"
        yield _list(f"{_code(each.key)}: {_prose(each.text)}" for each in differences)


def _known(run: SavedRun, entries: Sequence[Entry]) -> Iterator[str]:
    met: Counter[str] = Counter()
    for entry in entries:
        met.update(entry.known)
    stale = list(outcome.stale_entries(run.header))
    if met or stale:
        yield "### Known divergences"
        seen = (f"{_code(name)}: {count(n, 'check')}" for name, n in sorted(met.items()))
        yield _list([*map(_prose, stale), *seen])


def _backends(run: SavedRun) -> Iterator[str]:
    places: dict[str, Counter[str]] = defaultdict(Counter)
    for (_, place, _), counts in run.cells.items():
        places[place].update(counts)
    columns = ["pass", *FAILURES, "imprecise", "known", "inconclusive", "unsupported"]
    columns = [name for name in columns if any(counts[name] for counts in places.values())]
    ranked = sorted(places, key=lambda place: (not any(places[place][v] for v in FAILURES), place))
    if ranked:
        yield "### Checks"
        rows = [[_cell(p), *(f"{places[p][name]:,}" for name in columns)] for p in ranked]
        for place, row in zip(ranked, rows, strict=True):
            row.append(_cell(findings.packages(run.header, place.rpartition("/")[0])))
        yield _table(["Backend", *columns, "Versions"], rows)


def _list(items: Iterable[str]) -> str:
    lines = list(items)
    if len(lines) > _MOST_ITEMS:
        lines[_MOST_ITEMS:] = [f"and {len(lines) - _MOST_ITEMS:,} more"]
    return "\n".join(f"- {line}" for line in lines)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = [heads, ["---"] * len(heads), *rows[:_MOST_ITEMS]]
    table = "\n".join(f"| {' | '.join(row)} |" for row in shown)
    left = len(rows) - _MOST_ITEMS
    return f"{table}\n\n{count(left, 'more row')} left out." if left > 0 else table


def _prose(text: str) -> str:
    """As it is, if nothing in it could be markup."""
    is_plain = len(text) <= _LINE and text[:1].isalnum() and not re.match(r"\d+[.)] ", text)
    return text if is_plain and _PLAIN.fullmatch(text) else _code(text)


def _code(text: str) -> str:
    text = printable(cut(text, _LINE)) or " "
    marks = _backticks(text, 1)
    space = " " if text.strip() and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{marks}{space}{text}{space}{marks}"


def _cell(text: str) -> str:
    """A table is split at its bars before code is looked for."""
    return _code(text).replace("|", "\\|")


def _fenced(language: str, lines: Sequence[str]) -> str:
    text = "\n".join(map(printable, lines))
    marks = _backticks(text, 3)
    return f"{marks}{language}\n{text}\n{marks}"


def _backticks(text: str, least: int) -> str:
    """More of them than stand in a row anywhere in the text."""
    return "`" * max([least, *(len(row) + 1 for row in re.findall("`+", text))])
