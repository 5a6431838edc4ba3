"""What the page needs from the records themselves, gathered in one pass that keeps few of them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from diffharness.records import SHOWED_NOTHING, Record, Verdict

from .. import findings
from ..findings import Entry
from ..text import cut

MOST_CASES = 20
_MOST_DUMPS = 12
_MOST_AXES = 32
_MOST_VALUES = 24
_DETAIL = 300

#: The histogram of error over bound, on each side of 1: how many decades, and bins to a decade.
WITHIN, BEYOND = (4, 6), (12, 1)

_Values = Counter[tuple[str, str]]


@dataclass
class Margin:
    """The worst error over bound of each check of one backend in one dtype."""

    passes: list[int] = field(default_factory=lambda: [0] * math.prod(WITHIN))
    findings: list[int] = field(default_factory=lambda: [0] * math.prod(BEYOND))
    closest: float | None = None
    closest_case: str = ""

    def add(self, record: Record, worst: float) -> None:
        decades = math.log10(min(max(worst, 1e-99), 1e99))
        if record.verdict == Verdict.PASS:
            _drop(self.passes, (decades + WITHIN[0]) * WITHIN[1])
            if self.closest is None or worst > self.closest:
                self.closest, self.closest_case = worst, f"{record.case} ({record.check})"
        elif record.finding is not None:
            _drop(self.findings, decades * BEYOND[1])


@dataclass
class Trail:
    """The records of one finding."""

    entry: Entry
    values: _Values = field(default_factory=Counter)
    cases: list[list[str]] = field(default_factory=list)
    #: Each dump's folder, and the first record that it stands for. Each cause has one at least.
    dumps: dict[str, Record] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        if record.dump is not None and record.dump not in self.dumps:
            is_first = all(record.known != each.known for each in self.dumps.values())
            if is_first or len(self.dumps) < _MOST_DUMPS:
                self.dumps[record.dump] = record
        if record.known and self.entry.kind != findings.KNOWN:
            return
        self.values.update(record.axes.items())
        if len(self.cases) < MOST_CASES:
            self.cases.append([cut(record.case, _DETAIL), cut(record.detail, _DETAIL)])


class Survey:
    def __init__(self, records: Iterable[Record], followed: Sequence[Entry]) -> None:
        self.margins: dict[tuple[str, str], Margin] = defaultdict(Margin)
        self.trails = {entry.key: Trail(entry) for entry in followed}
        self._passed: dict[tuple[str, ...], _Values] = {_cell(e): Counter() for e in followed}
        for record in records:
            if record.verdict in SHOWED_NOTHING:
                continue
            if record.worst is not None and not math.isnan(record.worst):
                self.margins[record.place, record.dtype].add(record, record.worst)
            if record.finding in self.trails:
                self.trails[record.finding].add(record)
            elif record.verdict == Verdict.PASS and (cell := _cell(record)) in self._passed:
                self._passed[cell].update(record.axes.items())

    def axes(self, entry: Entry) -> list[dict[str, Any]]:
        """For each axis that varies: how often each value has this finding, and how often it passes
        the same check. The axis that best tells the two apart comes first."""
        failed, passed = self.trails[entry.key].values, self._passed[_cell(entry)]
        axes: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        for pair in sorted({*failed, *passed}, key=str):
            axes[pair[0]].append((cut(str(pair[1]), 60), failed[pair], passed[pair]))
        ranked = sorted(axes.items(), key=lambda axis: -_separation(axis[1]))
        return [
            {
                "name": name,
                "values": sorted(values, key=lambda v: -v[1] / (v[1] + v[2]))[:_MOST_VALUES],
                "more": max(0, len(values) - _MOST_VALUES),
            }
            for name, values in ranked
            if len(values) > 1
        ][:_MOST_AXES]


def _cell(of: Record | Entry) -> tuple[str, ...]:
    return of.op, of.backend, of.device, of.dtype, of.check


def _drop(bins: list[int], position: float) -> None:
    bins[min(max(math.floor(position), 0), len(bins) - 1)] += 1


def _separation(values: Sequence[tuple[str, int, int]]) -> float:
    """The share of the variance of failing that the values explain, less what so many would explain
    by chance."""
    failing, total = sum(v[1] for v in values), sum(v[1] + v[2] for v in values)
    if failing in (0, total):
        return -1.0
    within = sum(failed * passed / (failed + passed) for _, failed, passed in values)
    return 1 - within / (failing * (total - failing) / total) - (len(values) - 1) / total
