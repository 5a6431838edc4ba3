"""A run on disk: `run.json`, and `results.jsonl` written as the run goes."""

from __future__ import annotations

import datetime
import os
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from . import __version__, documents, registry
from .coverage import Coverage
from .known import Divergence
from .matrix import Family
from .outdir import RESULTS, RUN, OutDir
from .records import SHOWED_NOTHING, Record, Verdict
from .settings import Settings

FORMAT = "diffharness-run"
FORMAT_VERSION = 1


class Writer:
    """Replaces the last run in a reserved folder. Until `finish`, the run is not complete."""

    def __init__(
        self,
        settings: Settings,
        families: Sequence[Family],
        divergences: Sequence[Divergence],
        backends: Mapping[str, Any],
    ) -> None:
        self._out, self._coverage = OutDir(settings.out), Coverage(families)
        self._began = time.monotonic()
        filters = ("ops", "backends", "dtypes", "devices", "cases", "vectors")
        self.header: dict[str, Any] = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "complete": False,
            "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "seed": settings.seed,
            "tier": settings.tier,
            "strict": settings.strict,
            "filters": {name: [str(each) for each in getattr(settings, name)] for name in filters},
            "versions": {
                "diffharness": __version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
            },
            "machine": {
                "system": platform.system(),
                "architecture": platform.machine(),
                "cpus": os.cpu_count(),
            },
            "backends": backends,
            "causes": {entry.name: entry.cause for entry in divergences},
            "known": [],
        }
        self._out.clear()
        self._out.write_run(self.header)
        with self._out.writing():
            self._file = self._out.create(RESULTS)

    def add(self, records: Sequence[Record]) -> None:
        """Appends the records of one case."""
        with self._out.writing():
            self._file.write("".join(record.to_json() + "\n" for record in records).encode())
            self._file.flush()
        self._coverage.add(records)

    def finish(self, complete: bool) -> None:
        self.header |= {
            "complete": complete,
            "seconds": round(time.monotonic() - self._began, 1),
            "coverage": self._coverage.figures(),
        }
        with self._out.writing():
            self._file.close()
        self._out.write_run(self.header)


@dataclass
class Finding:
    """The records that share a key."""

    #: The first that fails the run, or else the first.
    example: Record
    fails: bool
    #: How many there are of each known divergence, and of none.
    known: Counter[str | None] = field(default_factory=Counter)


@dataclass
class SavedRun:
    """A run read back and added up. This is what a report is given."""

    path: Path
    header: Mapping[str, Any]
    #: For each (op, place, dtype): how many checks had each verdict, "known" being one.
    cells: dict[tuple[str, str, str], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    findings: dict[str, Finding] = field(default_factory=dict)
    #: For each verdict that showed nothing: how often for each reason.
    reasons: dict[Verdict, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    cases: int = 0

    @staticmethod
    def read(path: Path) -> SavedRun:
        with documents.reading(path / RUN):
            header = documents.read_json(path / RUN)
            documents.check_version(header["version"], FORMAT_VERSION)
        run, cases = SavedRun(path, header), set()
        for record in run.records():
            cases.add(hash(record.case))
            run._count(record)
        run.cases = len(cases)
        return run

    def records(self) -> Iterator[Record]:
        with documents.reading(self.path / RESULTS), (self.path / RESULTS).open() as lines:
            # Only a killed run leaves a line without its end.
            yield from (Record.from_json(line) for line in lines if line.endswith("\n"))

    @property
    def showed_nothing(self) -> bool:
        return all(verdict in SHOWED_NOTHING for cell in self.cells.values() for verdict in cell)

    @property
    def failed(self) -> bool:
        return any(finding.fails for finding in self.findings.values())

    def report(self) -> str:
        """Runs every registered report, and returns what they have for the terminal."""
        return "\n".join(
            filter(None, (render(self) for render in registry.load("reports").values()))
        )

    def _count(self, record: Record) -> None:
        verdict = "known" if record.known else record.verdict
        self.cells[record.op, record.place, record.dtype][verdict] += 1
        if record.verdict in SHOWED_NOTHING:
            self.reasons[record.verdict][record.detail] += 1
        if record.finding is not None:
            fails = record.fails(self.header["strict"])
            finding = self.findings.setdefault(record.finding, Finding(record, fails))
            if record.known is None and None not in finding.known:
                finding.example, finding.fails = record, fails
            finding.known[record.known] += 1
