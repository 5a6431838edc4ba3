"""Makes the dump of each finding, and adds what the whole run tells when it has ended."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..engine.backend import Backend
from ..engine.footprint import Footprint
from ..engine.loop import Engine, Judged
from ..records import Record
from ..store import documents, dump, dump_text, npz
from ..store.dump import Dump, Extent, Shrunk
from ..store.memory_store import Store
from . import exhibit, history, repro
from .diagnosis import Diagnosis
from .history import Reduced

#: The most known divergences of which a dump says why they do not apply.
_MISSES = 2


class Dumper:
    def __init__(
        self,
        engine: Engine,
        store: Store,
        seconds: float,
        peers: Sequence[tuple[Backend, str]] = (),
        by_family: bool = True,
        afresh: bool = True,
    ) -> None:
        """`seconds` are for shrinking one failure, and `peers` are asked for their results on it.

        One key can hide several faults, which mostly show in different families. Unless
        `afresh`, no worker is started to tell whether a failure needs earlier calls.
        """
        self._engine, self._store, self._seconds = engine, store, seconds
        self._peers, self._by_family, self._afresh = peers, by_family, afresh
        self._folders: dict[str, str] = {}
        #: The dumps that this process made, by their folders.
        self.dumps: dict[str, Dump] = {}

    def __call__(self, found: Judged) -> str | None:
        """The folder of the dump that stands for this failure, which is the first of its kind."""
        if found.finding is None:
            return None
        key = f"{found.finding}/{found.known.name}" if found.known else f"{found.finding}"
        name = f"{key}/{found.case.axes.get('family', 'case')}" if self._by_family else key
        if name not in self._folders:
            folder, is_ours, is_first = self._store.claim(name, key)
            self._folders[name] = folder
            if is_ours:
                # A known divergence has its minimal input. A fresh worker costs a framework's
                # import, so each finding gets one.
                reduced = Reduced(None)
                if found.known is None:
                    thorough = is_first and self._afresh
                    reduced = history.reduce(self._engine, found, self._seconds, thorough)
                self._write(folder, found, reduced)
        return self._folders[name]

    def _write(self, folder: str, found: Judged, reduced: Reduced) -> None:
        stored, shown, small = Dump.of(found), found, reduced.smallest
        if found.known is None and reduced.fresh != history.STEADY:
            stored = replace(stored, earlier=found.earlier if small else reduced.earlier)
        misses = () if found.known else itertools.islice(self._engine.near_misses(found), _MISSES)
        stored = replace(stored, clues=[*(small.clues if small else ()), *misses])
        files = {dump.ARRAYS: npz.of_failure(found.case, found.judgement)}
        if small:
            judgement = small.judgement
            shrunk = Shrunk(small.case, reduced.earlier, judgement.relative_error, judgement.misfit)
            shown = replace(found, case=small.case, judgement=judgement)
            extent = Extent([], [], found.footprint | replace(shown.footprint, share=0))
            stored = replace(stored, shrunk=shrunk, extent=extent)
            files[dump.SHRUNK_ARRAYS] = npz.of_failure(small.case, judgement)
        path = self._store.path and self._store.path / folder
        text = dump_text.render(
            stored,
            found.judgement,
            shown.judgement if small else None,
            path,
            reduced.fresh,
        )
        others = exhibit.others(self._engine, shown, self._peers)
        shown_in_reports = exhibit.document(found, shown, reduced, others, stored.clues)
        files |= {
            **dump.files(stored),
            dump.EXHIBIT: dump.json_bytes(shown_in_reports),
            dump.REPRO: repro.script(shown, reduced.earlier).encode(errors="backslashreplace"),
            dump.TEXT: text.encode(errors="backslashreplace"),
        }
        for name, data in files.items():
            self._store.write(f"{folder}/{name}", data)
        if not self._by_family:
            self.dumps[folder] = stored


def unsteady(store: Store, records: Iterable[Record]) -> set[str]:
    """The findings among these whose result was seen to depend on earlier calls."""
    folders = {r.dump: r.finding for r in records if r.dump and r.finding and not r.known}
    return {key for folder, key in folders.items() if exhibit.is_unsteady(store, folder)}


def conclude(store: Store, records: Iterable[Record], diagnoses: Mapping[str, Diagnosis]) -> None:
    """Enters in each dump its cause, and the extent of the checks that it stands for."""
    extents: dict[tuple[str, str], Extent] = {}
    for record in records:
        if record.dump and record.finding and not record.known:
            extent = Extent(
                [record.axes["family"]] if "family" in record.axes else [],
                [] if record.error is None else [record.error],
                Footprint(**record.footprint) if record.footprint else None,
            )
            place = record.dump, record.finding
            extents[place] = extents.get(place, extent) | extent
    for (folder, key), extent in extents.items():
        cause = diagnoses[key].cause if key in diagnoses else None
        case, text = f"{folder}/{dump.CASE}", f"{folder}/{dump.TEXT}"
        with documents.reading(f"dump {folder}"):
            store.write(case, dump.amend(store.read(case), cause, extent))
        store.write(text, dump_text.with_cause(store.read(text), cause))
