"""What goes into the report, most urgent first until its room is used, and what was left out."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from diffharness import dtypes
from diffharness.results.saved import UNSUPPORTED, SavedRun
from diffharness.words import count

from .. import dumps, findings, outcome, releases
from ..findings import Entry
from ..outcome import Outcome
from ..text import cut, in_dtype_order
from . import evidence, survey
from .room import Room, encode
from .survey import Survey

# Bytes. Together with the scripts they keep a report under 10 MB.
_LIST_ROOM = 3_000_000
_PAGE_ROOM = 5_000_000
_GRID_ROOM = 600_000
_PLOT_ROOM = 200_000
_RELEASE_ROOM = 100_000

_MOST_PAGES = 500
_MOST_REASONS = 12
_DETAIL = 600

_COPIED = ("started", "seconds", "budget", "strict", "filters", "versions", "machine", "coverage")


@dataclass(frozen=True)
class Content:
    sentence: str
    #: JSON: the overview, and by name the blocks that the findings' pages read.
    run: str
    blocks: dict[str, str]

    @staticmethod
    def of(run: SavedRun) -> Content:
        entries = findings.entries(run)
        verdict = Outcome.of(run, entries)
        listed = Room(_LIST_ROOM).fitting(_listing(run, entry) for entry in entries)
        surveyed = Survey(
            run.records(without=UNSUPPORTED), entries[: min(len(listed), _MOST_PAGES)]
        )
        pages = _Pages(run, surveyed)
        cells = Room(_GRID_ROOM).fitting(_cells(run, entries))
        margins = Room(_PLOT_ROOM).fitting(_margins(surveyed))
        compared = releases.differences(run)
        differing = [
            {"heading": heading, **vars(each)}
            for heading, differences in (compared or {}).items()
            for each in differences
        ]
        differences = Room(_RELEASE_ROOM).fitting(iter(differing))
        left_out = [
            (len(entries) - len(listed), "finding", "not listed"),
            (len(listed) - pages.pages, "listed finding", "without cases, axis values and dumps"),
            (pages.dumps_left_out, "dump", "not drawn"),
            (pages.cases_left_out, "check", f"past the first {survey.MOST_CASES} of a finding"),
            (len(run.cells) - len(cells), "cell", "not in the grid"),
            (len(surveyed.margins) - len(margins), "row", "not in the plot"),
            (len(differing) - len(differences), "difference", "between releases not listed"),
        ]
        document = {
            **_facts(run),
            "verdict": vars(verdict),
            "counts": _counts(entries),
            "findings": listed,
            "releases": None if compared is None else differences,
            "cells": cells,
            "wholeGrid": len(cells) == len(run.cells),
            "margins": margins,
            "scale": {"within": survey.WITHIN, "beyond": survey.BEYOND},
            "leftOut": [f"{count(n, noun)} {how}" for n, noun, how in left_out if n],
        }
        return Content(verdict.sentence, encode(document), pages.blocks)


class _Pages:
    """Failing findings come before the others, and the first dump of each before any second."""

    def __init__(self, run: SavedRun, surveyed: Survey) -> None:
        self._run, self._survey, self._room = run, surveyed, Room(_PAGE_ROOM)
        self.blocks: dict[str, str] = {}
        self.pages = self.dumps_left_out = self.cases_left_out = 0
        numbered = enumerate(trail.entry for trail in surveyed.trails.values())
        for _, group in itertools.groupby(numbered, lambda pair: pair[1].kind == findings.FAILING):
            later = [dump for number, entry in group for dump in self._add(number, entry)]
            for name, folder in later:
                self._add_dump(name, folder)

    def _add(self, number: int, entry: Entry) -> list[tuple[str, str]]:
        """Adds a page and its first dump, and returns the others."""
        if self._room.is_full:
            return []
        trail = self._survey.trails[entry.key]
        labels = {} if entry.dump is None else {entry.dump: "dump"}
        for folder, record in trail.dumps.items():
            labels[folder] = record.axes.get("family", "case")
            if len(entry.known) > 1 and record.known:
                labels[folder] += f" · {record.known}"
        tabs = [
            {"label": label, "folder": folder, "replay": dumps.replay(self._run, folder)}
            for folder, label in labels.items()
        ]
        page = {"axes": self._survey.axes(entry), "cases": trail.cases, "dumps": tabs}
        if (text := self._room.take(page)) is None:
            return []
        self.blocks[f"page-{number}"] = text
        self.pages += 1
        self.cases_left_out += entry.checks - len(trail.cases)
        named = [(f"dump-{number}-{index}", folder) for index, folder in enumerate(labels)]
        if named:
            self._add_dump(*named[0])
        return named[1:]

    def _add_dump(self, name: str, folder: str) -> None:
        text = None if self._room.is_full else self._room.take(evidence.document(self._run, folder))
        if text is None:
            self.dumps_left_out += 1
        else:
            self.blocks[name] = text


def _listing(run: SavedRun, entry: Entry) -> dict[str, Any]:
    labels = ("key", "op", "backend", "device", "dtype", "check", "symptom", "kind", "status")
    listing = {name: getattr(entry, name) for name in (*labels, "change", "checks", "known")}
    listing |= {"cause": entry.cause and vars(entry.cause), "replay": dumps.replay(run, entry.dump)}
    if example := entry.example:
        listing["verdict"] = example.verdict
        listing |= {"case": cut(example.case, _DETAIL), "detail": cut(example.detail, _DETAIL)}
    return {name: value for name, value in listing.items() if value or name in labels}


def _counts(entries: Iterable[Entry]) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    for entry in entries:
        counts[entry.status] += 1
    return counts


def _cells(run: SavedRun, entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    failing: dict[tuple[str, str, str], int] = defaultdict(int)
    for entry in entries:
        if entry.kind == findings.FAILING:
            failing[entry.op, entry.place, entry.dtype] += entry.checks
    for key in sorted(run.cells, key=lambda key: (key not in failing, key[1], key)):
        op, place, dtype = key
        counts = {"counts": run.cells[key], "failing": failing.get(key, 0)}
        yield {"op": op, "place": place, "dtype": dtype, **counts}


def _margins(surveyed: Survey) -> Iterator[dict[str, Any]]:
    order = in_dtype_order(dtype for _, dtype in surveyed.margins)
    for place, dtype in sorted(surveyed.margins, key=lambda key: (key[0], order.index(key[1]))):
        yield {"place": place, "dtype": dtype, **vars(surveyed.margins[place, dtype])}


def _facts(run: SavedRun) -> dict[str, Any]:
    header, baseline = run.header, run.header.get("baseline")
    reasons = {
        verdict: {
            "top": [(cut(text, _DETAIL), n) for text, n in counts.most_common(_MOST_REASONS)],
            "more": max(0, len(counts) - _MOST_REASONS),
        }
        for verdict, counts in sorted(run.reasons.items())
    }
    return {
        **{name: header.get(name) for name in _COPIED},
        "selection": outcome.selection(header),
        "extent": outcome.extent(run),
        "totals": outcome.totals(run),
        "reasons": reasons,
        "dtypes": in_dtype_order([*dtypes.FLOATS, *(dtype for _, _, dtype in run.cells)]),
        "backends": [
            {"label": label, "versions": own.get("versions", {}), "devices": own.get("devices", [])}
            for label, own in header["backends"].items()
        ],
        "stale": list(outcome.stale_entries(header)),
        "baseline": baseline
        and {
            "started": baseline["started"],
            "seed": str(baseline["seed"]),
            "missing": baseline.get("missing", []),
            "versions": outcome.version_changes(header),
        },
    }
