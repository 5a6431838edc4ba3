"""A run on disk: `run.json`, and `results.jsonl` written as the run goes."""

from __future__ import annotations

import base64
import datetime
import functools
import itertools
import json
import operator
import os
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__, limits, registry
from ..errors import DamagedFile
from ..formats import documents, dump_text
from ..formats.dump import EXHIBIT, TEXT, is_inside
from ..formats.outdir import RESULTS, RUN, InTheWay, OutDir, append
from ..judging.known import Divergence
from ..matrix import Family
from ..planning.settings import MAX_SHARDS, Settings
from ..records import SHOWED_NOTHING, Record, Verdict
from ..study import exhibit
from .coverage import Coverage

FORMAT = "diffharness-run"
FORMAT_VERSION = 1

#: What every `run.json` has.
_HEADER = {
    **{"complete": bool, "started": str, "seed": int, "tier": str, "strict": bool, "known": list},
    **dict.fromkeys(("filters", "versions", "machine", "backends", "causes"), dict),
}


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
        self._began, self._count = time.monotonic(), 0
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
            **({"shard": list(settings.shard)} if settings.shard else {}),
        }
        self.out.clear()
        self.out.write_run(self.header)
        with self.out.writing():
            self._file = self.out.create(RESULTS)

    def add(self, records: Sequence[Record]) -> None:
        """Appends the records of one case."""
        with self.out.writing():
            append(self._file, "".join(record.to_json() + "\n" for record in records).encode())
        self._count += len(records)
        self._coverage.add(records)

    def cover(self, families: Sequence[Family]) -> None:
        """States the coverage of these families, from now on."""
        self._coverage = Coverage(families)

    def merge(self, share: Share) -> None:
        """Of two dumps with one name, the first stays."""
        moved = {}
        for folder, (name, key) in share.claims.items():
            moved[folder], is_ours, _ = self.out.claim(name, key)
            if is_ours:
                paths = {path: path.rpartition("/") for path in share.files}
                files = {name: share.files[p] for p, (at, _, name) in paths.items() if at == folder}
                self.place(moved[folder], files)
        for _, records in itertools.groupby(share.records, lambda record: record.case):
            self.add([replace(each, dump=each.dump and moved[each.dump]) for each in records])
        before = json.dumps(self.header)
        for name, added in share.header.items():
            self.header[name] = merged(self.header.get(name), added)
        if json.dumps(self.header) != before:
            self.out.write_run(self.header)

    def place(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Writes a dump that was made elsewhere."""
        for name, data in files.items():
            data = dump_text.moved_to(data, self.out.path / folder) if name == TEXT else data
            self.out.write(f"{folder}/{name}", data)

    def finish(self, complete: bool, seconds: float | None = None) -> None:
        self.header |= {
            "complete": complete,
            "seconds": round(time.monotonic() - self._began if seconds is None else seconds, 1),
            "records": self._count,
            "coverage": self._coverage.figures(),
        }
        with self.out.writing():
            self._file.close()
        self.out.write_run(self.header)


def merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict):
        return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}
    return [*old, *(each for each in new if each not in old)] if isinstance(old, list) else new


def read_records(path: Path, op: str | None = None) -> Iterator[Record]:
    """Those of the run in this folder, or of one op."""
    mark = f'"op":{json.dumps(op)}' if op else ""
    with documents.reading(path / RESULTS), (path / RESULTS).open(encoding="utf-8-sig") as file:
        lines = iter(functools.partial(file.readline, limits.LINE.most + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > limits.LINE.most:
                raise limits.LINE.refusal(f"line {number:,}")
            # Only a killed run leaves a line without its end.
            if line.endswith("\n") and mark in line:
                try:
                    record = Record.from_json(line)
                except (ValueError, TypeError, KeyError) as error:
                    raise ValueError(f"line {number:,} is damaged: {error}") from error
                yield record


def _read_header(path: Path) -> dict[str, Any]:
    with documents.reading(path / RUN):
        if not (path / RUN).is_file():
            raise ValueError("there is no such file. Name the output folder of a run.")
        header = documents.read_json(path / RUN)
        if header.get("format") != FORMAT:
            raise ValueError("it is not a diffharness run")
        documents.check_version(header["version"], FORMAT_VERSION)
        for name, kind in _HEADER.items():
            if not isinstance(header[name], kind):
                raise ValueError(f"{name} is damaged: it is not a {kind.__name__}")
        for label, each in header["backends"].items():
            if not isinstance(each["versions"], dict) or not isinstance(each["devices"], list):
                raise ValueError(f"the backend {label} is damaged")
        for name in ("baseline", "coverage", "diagnoses"):
            documents.table_at(header, name)
        index, count = header.get("shard", (1, 1))
        if not 1 <= operator.index(index) <= operator.index(count) <= MAX_SHARDS:
            raise ValueError(f"shard is damaged: there is no shard {index}/{count}")
        return header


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
        run, cases, count = SavedRun(path, _read_header(path)), set(), 0
        for record in run.records():
            cases.add(hash(record.case))
            run._count(record)
            count += 1
        run.cases = len(cases)
        expected = run.header.get("records", count or int(run.header["complete"]))
        if count != expected:
            raise DamagedFile(
                f"{path / RESULTS} is damaged: it has {count:,} results, "
                f"and the run wrote {f'{expected:,}' if 'records' in run.header else 'some'}."
            )
        return run

    def records(self) -> Iterator[Record]:
        return read_records(self.path)

    def exhibit(self, folder: str | None) -> dict[str, Any] | None:
        """What a dump has for the reports. None if it is gone, or from before there was any."""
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
