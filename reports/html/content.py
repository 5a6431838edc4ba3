"""What goes into the report, most urgent first until its room is used, and what was left out."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from diffharness.records import Record
from diffharness.results.saved import UNSUPPORTED, SavedRun
from diffharness.words import count

from .. import dumps, findings, outcome, releases
from ..findings import Entry
from ..outcome import Outcome
from ..text import cut, in_dtype_order
from . import evidence, figures, survey
from .coverage import Grid
from .room import Room, encode
from .survey import Survey

# Bytes. Together with the scripts they keep a report under 10 MB. The pages also get what the
# list leaves.
_LIST_ROOM = 2_500_000
_PAGE_ROOM = 4_000_000
_CAUSE_ROOM = 300_000
_GRID_ROOM = 1_500_000
_REASON_ROOM = 500_000
_PLOT_ROOM = 200_000
_RELEASE_ROOM = 100_000

#: Elements with figures: of all the dumps that are not known, and the least and most of one dump.
_ELEMENTS, _FEWEST, _MOST = 60_000, 300, 8_000

_MOST_PAGES = 500
_DETAIL = 600

_COPIED = ("started", "seconds", "budget", "strict", "filters", "versions", "machine", "coverage")

_Tab = dict[str, Any]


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
        list_room = Room(_LIST_ROOM)
        listed = list_room.fitting(_listing(run, entry) for entry in entries)
        surveyed = Survey(
            run.records(without=UNSUPPORTED), entries[: min(len(listed), _MOST_PAGES)]
        )
        pages = _Pages(run, surveyed, Room(_PAGE_ROOM + list_room.left))
        grid = Grid(run, entries)
        cells, reasons = Room(_GRID_ROOM).fitting(grid.cells()), grid.reasons()
        told = Room(_REASON_ROOM).fitting(reasons)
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
            (len(reasons) - len(told), "rare reason", "for checks that did not run"),
            (len(surveyed.margins) - len(margins), "row", "not in the plot"),
            (len(differing) - len(differences), "difference", "between releases not listed"),
        ]
        document = {
            **_facts(run),
            "verdict": vars(verdict),
            "counts": _counts(entries),
            "findings": listed,
            "releases": None if compared is None else differences,
            "causes": Room(_CAUSE_ROOM).fitting(_causes(run, entries[: len(listed)])),
            "grid": {**grid.names(), "cells": cells, "whole": len(cells) == len(run.cells)},
            "reasons": told,
            "margins": margins,
            "scale": {"within": survey.WITHIN, "beyond": survey.BEYOND},
            "leftOut": [f"{count(n, noun)} {how}" for n, noun, how in left_out if n],
        }
        return Content(verdict.sentence, encode(document), pages.blocks)


class _Pages:
    """Failing findings come before the others, and the first dump of each before any second."""

    def __init__(self, run: SavedRun, surveyed: Survey, room: Room) -> None:
        self._run, self._survey, self._room = run, surveyed, room
        self.blocks: dict[str, str] = {}
        self.pages = self.dumps_left_out = self.cases_left_out = 0
        # Few findings get more figures each. A known one is seldom studied.
        dumped = (record for trail in surveyed.trails.values() for record in trail.dumps.values())
        share = _ELEMENTS // max(1, sum(not record.known for record in dumped))
        self._elements = min(max(share, _FEWEST), _MOST)
        numbered = enumerate(trail.entry for trail in surveyed.trails.values())
        for _, group in itertools.groupby(numbered, lambda pair: pair[1].kind == findings.FAILING):
            later = [dump for number, entry in group for dump in self._add(number, entry)]
            for name, tab in later:
                self._add_dump(name, tab)

    def _add(self, number: int, entry: Entry) -> list[tuple[str, _Tab]]:
        """Adds a page and its first dump, and returns the others."""
        if self._room.is_full:
            return []
        trail = self._survey.trails[entry.key]
        records: dict[str, Record | None] = {} if entry.dump is None else {entry.dump: None}
        records |= trail.dumps
        tabs = [self._tab(folder, record) for folder, record in records.items()]
        page = {"axes": self._survey.axes(entry), "cases": trail.cases, "dumps": tabs}
        if (text := self._room.take(page)) is None:
            return []
        self.blocks[f"page-{number}"] = text
        self.pages += 1
        self.cases_left_out += entry.checks - len(trail.cases)
        named = [(f"dump-{number}-{index}", tab) for index, tab in enumerate(tabs)]
        if named:
            self._add_dump(*named[0])
        return named[1:]

    def _tab(self, folder: str, record: Record | None) -> _Tab:
        """A dump that the baseline handed on has no record."""
        return {
            "label": record.axes.get("family", "case") if record else "dump",
            "known": record.known if record else None,
            "folder": folder,
            "replay": dumps.replay(self._run, folder, from_its_folder=True),
        }

    def _add_dump(self, name: str, tab: _Tab) -> None:
        text, elements = None, _FEWEST if tab["known"] else self._elements
        if not self._room.is_full:
            text = self._room.take(evidence.document(self._run, tab["folder"], elements))
        if text is None:
            self.dumps_left_out += 1
        else:
            self.blocks[name] = text


def _listing(run: SavedRun, entry: Entry) -> dict[str, Any]:
    labels = ("key", "op", "backend", "device", "dtype", "check", "symptom", "kind", "status")
    listing = {name: getattr(entry, name) for name in (*labels, "change", "checks")}
    listing["hint"] = entry.was_known and findings.WAS_KNOWN
    if entry.kind != findings.KNOWN:
        listing |= _example(run, entry.example, entry.dump)
        listing["cause"] = entry.cause and vars(entry.cause)
    if entry.example:
        firsts = run.findings[entry.key].firsts
        listing["known"] = [
            {"name": name, "checks": checks, **_example(run, firsts[name], firsts[name].dump)}
            for name, checks in entry.known.items()
        ]
    return {name: value for name, value in listing.items() if value or name in labels}


def _example(run: SavedRun, record: Record | None, dump: str | None) -> dict[str, Any]:
    example = {"replay": dumps.replay(run, dump, from_its_folder=True)}
    if record is None:
        return example
    texts = {name: cut(getattr(record, name), _DETAIL) for name in ("verdict", "case", "detail")}
    return example | texts


def _causes(run: SavedRun, entries: Iterable[Entry]) -> list[tuple[str, str]]:
    """Of the known divergences that were met."""
    names = sorted({name for entry in entries for name in entry.known})
    return [(name, cut(findings.known_cause(run, name).text, _DETAIL)) for name in names]


def _counts(entries: Iterable[Entry]) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    for entry in entries:
        counts[entry.status] += 1
    return counts


def _margins(surveyed: Survey) -> Iterator[dict[str, Any]]:
    order = in_dtype_order(dtype for _, dtype in surveyed.margins)
    for place, dtype in sorted(surveyed.margins, key=lambda key: (key[0], order.index(key[1]))):
        margin = surveyed.margins[place, dtype]
        closest = None if margin.closest is None else figures.ratio(margin.closest)
        yield {"place": place, "dtype": dtype, **vars(margin), "closest": closest}


def _facts(run: SavedRun) -> dict[str, Any]:
    header, baseline = run.header, run.header.get("baseline")
    return {
        **{name: header.get(name) for name in _COPIED},
        "selection": outcome.selection(header),
        "extent": outcome.extent(run),
        "totals": outcome.totals(run),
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
