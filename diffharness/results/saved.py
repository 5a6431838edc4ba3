"""A run on disk: `run.json` and `results.jsonl`, read back and added up."""

from __future__ import annotations

import array
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import limits, registry
from ..errors import DamagedFile
from ..records import SHOWED_NOTHING, Record, Verdict
from ..store import documents
from ..store.dump import EXHIBIT, is_inside
from ..store.outdir import RESULTS, InTheWay
from ..triage import exhibit
from .header import read_header

#: Marks of lines, for `read_records`. No string has them, since it escapes its quotation marks.
NO_FINDING, UNSUPPORTED = '"finding":null,"known":null', '"verdict":"unsupported","finding":null'


def read_records(path: Path, op: str | None = None, *, without: str = "") -> Iterator[Record]:
    """Those of the run in this folder, or of one op.

    `without` is a mark of lines that the caller has no use for. Most of those are never parsed.
    """
    mark = f'"op":{json.dumps(op)}' if op else ""
    with documents.reading(path / RESULTS), (path / RESULTS).open(encoding="utf-8-sig") as file:
        lines = iter(functools.partial(file.readline, limits.LINE.most + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > limits.LINE.most:
                raise limits.LINE.refusal(f"line {number:,}")
            # Only a killed run leaves a line without its end.
            if line.endswith("\n") and mark in line and not (without and without in line):
                try:
                    record = Record.from_json(line)
                except (ValueError, TypeError, KeyError) as error:
                    raise ValueError(f"line {number:,} is damaged: {error}") from error
                yield record


@dataclass
class FindingRecords:
    """The records that share a key."""

    #: The first of each known divergence, and of none.
    firsts: dict[str | None, Record] = field(default_factory=dict)
    #: How many there are of each.
    known: Counter[str | None] = field(default_factory=Counter)
    fails: bool = False

    @property
    def example(self) -> Record:
        """The first that is not known, or else the first."""
        return self.firsts.get(None) or next(iter(self.firsts.values()))


@dataclass
class SavedRun:
    """A run read back and added up. This is what a report is given."""

    path: Path
    header: Mapping[str, Any]
    #: For each (op, place, dtype): how many checks had each verdict, "known" being one.
    cells: dict[tuple[str, str, str], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    findings: dict[str, FindingRecords] = field(default_factory=dict)
    #: For each cell whose records state their time.
    seconds: dict[tuple[str, str, str], float] = field(default_factory=lambda: defaultdict(float))
    #: How many checks showed nothing, for each (verdict, reason, place, op).
    reasons: Counter[tuple[Verdict, str, str, str]] = field(default_factory=Counter)
    cases: int = 0
    #: For each (place, check): whether any of its kind was supported.
    checks: dict[tuple[str, str], bool] = field(default_factory=lambda: defaultdict(bool))

    @staticmethod
    def read(path: Path) -> SavedRun:
        run, cases, count = SavedRun(path, read_header(path)), array.array("q"), 0
        for record in read_records(path):
            if not cases or cases[-1] != hash(record.case):
                cases.append(hash(record.case))
            run._count(record)
            count += 1
        run.cases = np.unique(cases).size
        expected = run.header.get("records", count or int(run.header["complete"]))
        if count != expected:
            raise DamagedFile(
                f"{path / RESULTS} is damaged: it has {count:,} results, "
                f"and the run wrote {f'{expected:,}' if 'records' in run.header else 'some'}."
            )
        return run

    def records(self, without: str = "") -> Iterator[Record]:
        return read_records(self.path, without=without) if self.cells else iter(())

    def exhibit(self, folder: str | None) -> dict[str, Any] | None:
        """What a dump has for the reports. None if it is gone."""
        if not folder or not is_inside(self.path, folder):
            return None
        if not (path := self.path / folder / EXHIBIT).is_file():
            return None
        with documents.reading(path):
            document = documents.read_json(path)
            documents.check_version(document["version"], exhibit.FORMAT_VERSION)
            return document

    @property
    def showed_nothing(self) -> bool:
        return all(verdict in SHOWED_NOTHING for cell in self.cells.values() for verdict in cell)

    @property
    def failed(self) -> bool:
        lost_a_backend = bool(self.header.get("baseline", {}).get("missing"))
        return lost_a_backend or any(finding.fails for finding in self.findings.values())

    def report(self) -> str:
        """Runs every registered report, and returns what they have for the terminal."""
        texts = []
        for render in registry.load("reports").values():
            try:
                texts.append(render(self))
            except InTheWay as error:
                texts.append(str(error))
        return "\n".join(filter(None, texts))

    def _count(self, record: Record) -> None:
        verdict = "known" if record.known else record.verdict
        cell = record.op, record.place, record.dtype
        self.cells[cell][verdict] += 1
        if record.seconds is not None:
            self.seconds[cell] += record.seconds
        self.checks[record.place, record.check] |= record.verdict != Verdict.UNSUPPORTED
        if record.verdict in SHOWED_NOTHING:
            self.reasons[record.verdict, record.detail, record.place, record.op] += 1
        if record.finding is not None:
            own = self.header["backends"].get(record.backend, {})
            finding = self.findings.setdefault(record.finding, FindingRecords())
            finding.fails |= record.fails(self.header["strict"] or own.get("strict", False))
            finding.firsts.setdefault(record.known, record)
            finding.known[record.known] += 1
