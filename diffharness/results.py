"""A run on disk: `run.json`, and `results.jsonl` written as the run goes."""

from __future__ import annotations

import base64
import datetime
import itertools
import json
import os
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import __version__, documents, registry
from .coverage import Coverage
from .dump import EXHIBIT
from .known import Divergence
from .matrix import Family
from .outdir import RESULTS, RUN, OutDir
from .records import SHOWED_NOTHING, Record, Verdict
from .settings import Settings
from .study import exhibit

FORMAT = "diffharness-run"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Share:
    """A part of a run that was made away from its output folder."""

    records: Sequence[Record]
    #: Additions to `run.json`.
    header: Mapping[str, Any]
    #: The name and key of each dump's folder, and the files in them.
    claims: Mapping[str, Sequence[str]]
    files: Mapping[str, bytes]
    is_matrix: bool = False

    def to_json(self) -> str:
        files = {name: base64.b64encode(data).decode() for name, data in self.files.items()}
        records = [record.to_json() for record in self.records]
        return json.dumps({**vars(self), "records": records, "files": files})

    @staticmethod
    def from_json(text: str) -> Share:
        fields = json.loads(text)
        files = {name: base64.b64decode(data) for name, data in fields["files"].items()}
        records = [Record.from_json(line) for line in fields["records"]]
        return Share(**{**fields, "records": records, "files": files})


class Writer:
    """Replaces the last run in a reserved folder. Until `finish`, the run is not complete."""

    def __init__(
        self,
        settings: Settings,
        families: Sequence[Family],
        divergences: Sequence[Divergence],
        backends: Mapping[str, Any],
    ) -> None:
        self.out, self._coverage = OutDir(settings.out), Coverage(families)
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
            "backends": dict(backends),
            "causes": {entry.name: entry.cause for entry in divergences},
            "known": [],
            "diagnoses": {},
        }
        self.out.clear()
        self.out.write_run(self.header)
        with self.out.writing():
            self._file = self.out.create(RESULTS)

    def add(self, records: Sequence[Record]) -> None:
        """Appends the records of one case."""
        with self.out.writing():
            self._file.write("".join(record.to_json() + "\n" for record in records).encode())
            self._file.flush()
        self._coverage.add(records)

    def cover(self, families: Sequence[Family]) -> None:
        """States the coverage of these families, from now on."""
        self._coverage = Coverage(families)

    def merge(self, share: Share) -> None:
        """Of two dumps with one name, the first stays."""
        moved = {}
        for folder, (name, key) in share.claims.items():
            moved[folder], is_ours, _ = self.out.claim(name, key)
            for path, data in share.files.items() if is_ours else ():
                if path.rpartition("/")[0] == folder:
                    if path.endswith(".txt"):  # which has the replay command
                        data = data.replace(folder.encode(), moved[folder].encode(), 1)
                    self.out.write(path.replace(folder, moved[folder], 1), data)
        for _, records in itertools.groupby(share.records, lambda record: record.case):
            self.add([replace(each, dump=each.dump and moved[each.dump]) for each in records])
        before = json.dumps(self.header)
        for name, added in share.header.items():
            self.header[name] = _merged(self.header[name], added)
        if json.dumps(self.header) != before:
            self.out.write_run(self.header)

    def finish(self, complete: bool) -> None:
        self.header |= {
            "complete": complete,
            "seconds": round(time.monotonic() - self._began, 1),
            "coverage": self._coverage.figures(),
        }
        with self.out.writing():
            self._file.close()
        self.out.write_run(self.header)


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict):
        return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}
    return [*old, *(each for each in new if each not in old)] if isinstance(old, list) else new


def read_records(path: Path, op: str | None = None) -> Iterator[Record]:
    """Those of the run in this folder, or of one op."""
    mark = f'"op":{json.dumps(op)}' if op else ""
    with documents.reading(path / RESULTS), (path / RESULTS).open() as lines:
        # Only a killed run leaves a line without its end.
        yield from (Record.from_json(n) for n in lines if n.endswith("\n") and mark in n)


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
        return read_records(self.path)

    def exhibit(self, folder: str | None) -> dict[str, Any] | None:
        """What a dump has for the reports. None if it is gone, or from before there was any."""
        if folder is None or not (path := self.path / folder / EXHIBIT).is_file():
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
            own = self.header["backends"].get(record.backend, {})
            fails = record.fails(self.header["strict"] or own.get("strict", False))
            finding = self.findings.setdefault(record.finding, Finding(record, fails))
            if record.known is None and None not in finding.known:
                finding.example, finding.fails = record, fails
            finding.known[record.known] += 1
