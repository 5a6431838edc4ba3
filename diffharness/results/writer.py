"""Writes `run.json`, and `results.jsonl` as the run goes."""

from __future__ import annotations

import base64
import itertools
import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..engine.known import Divergence
from ..plan.settings import Settings
from ..records import SHOWED_NOTHING, Record, Verdict
from ..spec.matrix import Family
from ..store import dump_text
from ..store.dump import TEXT
from ..store.outdir import PREVIOUS, RESULTS, OutDir, append
from .coverage import Coverage
from .header import new_header
from .restart import keep_previous

#: The most ops and backends that a sentence lists.
_NAMED = 12

#: For each backend and device: the selected ops that it has, each with those dtypes.
Due = Mapping[str, Mapping[str, Sequence[str]]]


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

    def relabelled(self, label: str) -> Share:
        """Of its one backend."""

        def key(old: str) -> str:
            op, _, rest = old.split("/", 2)
            return f"{op}/{label}/{rest}"

        header, ((_, backend),) = self.header, self.header["backends"].items()
        return Share(
            [replace(r, backend=label, finding=r.finding and key(r.finding)) for r in self.records],
            {
                **header,
                "backends": {label: backend},
                "diagnoses": {key(old): each for old, each in header["diagnoses"].items()},
                "known": [
                    e | {"place": f"{label}/{backend['devices'][0]}"} for e in header["known"]
                ],
            },
            {folder: [*map(key, names)] for folder, names in self.claims.items()},
            self.files,
        )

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
        self._showed = False
        #: Each op and place that had a check, apart from the baseline's.
        self._reached: set[tuple[str, str]] = set()
        #: Each op, place and dtype for which it turned out that there is no kernel.
        self._declined: set[tuple[str, str, str]] = set()
        causes = {entry.name: entry.cause for entry in divergences}
        self.header: dict[str, Any] = new_header(settings)
        self.header |= {"backends": dict(backends), "causes": causes}
        keep_previous(self.out)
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
        self._showed |= any(record.verdict not in SHOWED_NOTHING for record in records)
        if "replay" not in records[0].axes:
            self._reached |= {(r.op, r.place) for r in records if r.verdict != Verdict.UNSUPPORTED}
            lacking = (r for r in records if r.verdict == Verdict.UNSUPPORTED)
            self._declined |= {(r.op, r.place, r.dtype) for r in lacking if r.dtype in r.detail}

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

    def missed(self, due: Due, slow: bool) -> list[tuple[str, str]]:
        """The ops that have had no check yet and may get one, each with its place, slow or not."""
        backends = self.header["backends"]
        places = (at for at in due if ("slow" in backends.get(at.rpartition("/")[0], ())) == slow)
        done = self._reached | {*self._lacking(due)}
        return [(op, at) for at in places for op in due[at] if (op, at) not in done]

    def _lacking(self, due: Due) -> list[tuple[str, str]]:
        """Those that were declined in each of their dtypes. No budget would reach them."""
        return [
            (op, at)
            for at, ops in due.items()
            for op, dtypes in ops.items()
            if (op, at) not in self._reached and self._declined >= {(op, at, d) for d in dtypes}
        ]

    def reached_all(self) -> bool:
        """Whether each op that was `due` on a backend ran there. If not, the header says so.

        A slow backend is not expected to reach all in one run.
        """
        due = self.header.get("due", {})
        if lacking := _named(self._lacking(due)):
            self.header.setdefault("not_checked", []).append(
                f"{lacking}, which declined each selected dtype"
            )
        for at, count in Counter(at for _, at in self.missed(due, slow=True)).items():
            self.header.setdefault("not_checked", []).append(
                f"{count} of {len(due[at])} ops on {at}, a slow backend, which declined or did "
                "not reach them. It takes its ops in another order with each seed"
            )
        if missed := _named(self.missed(due, slow=False)):
            problem = f"Not reached: {missed}. Give a larger --budget."
            self.header |= {"unfinished": "the budget ran out", "problems": [problem]}
        return not missed

    def finish(self, complete: bool, seconds: float | None = None) -> None:
        self.header |= {
            "complete": complete,
            "seconds": round(time.monotonic() - self._began if seconds is None else seconds, 1),
            "records": self._count,
            "coverage": self._coverage.figures(),
        }
        with self.out.writing():
            self._file.close()
        if complete and self._showed:
            self.out.remove(PREVIOUS)
        self.out.write_run(self.header)


def _named(pairs: Sequence[tuple[str, str]]) -> str:
    more = f" and {len(pairs) - _NAMED:,} more" if pairs[_NAMED:] else ""
    return ", ".join(f"{op} on {at}" for op, at in pairs[:_NAMED]) + more


def merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict):
        return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}
    return [*old, *(each for each in new if each not in old)] if isinstance(old, list) else new
