"""All that one process needs to run its share of a run: cases, backends and an engine."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .. import registry
from ..engine.backend import Backend
from ..engine.known import Divergence
from ..engine.loop import Engine, places
from ..plan import startup
from ..plan.selection import Selection
from ..plan.settings import Settings
from ..records import Record
from ..spec.declaration import Declaration
from ..spec.matrix import NoCase
from ..store import known_file
from ..store.memory_store import Store
from ..triage.diagnose import Diagnoser
from ..triage.diagnosis import Diagnosis
from ..triage.dumper import Dumper
from . import suites

#: For each backend and device: each op that it has, with each of its dtypes.
Supported = dict[str, set[tuple[str, str]]]


def divergences(settings: Settings) -> list[Divergence]:
    return (
        known_file.load(settings.known_files, ops=registry.select(settings.ops))
        if settings.use_known
        else []
    )


class Runner:
    def __init__(self, settings: Settings, backends: Sequence[Backend], store: Store) -> None:
        self._settings, self._backends = settings, backends
        # Making a declared op imports its framework, so only what may be met is made.
        ours = {name.casefold() for each in backends for name in (each.adapter, each.built_on)}
        ops = {*(settings.ops or registry.ops())}
        met = [e for e in divergences(settings) if e.backend.casefold() in ours and ops & {*e.ops}]
        selection = Selection(settings)
        met = [e for e in met if e.example.op is None or selection.ops & {*e.ops}]
        self.divergences = known_file.bound(met)
        self._engine = Engine(self.divergences)
        self._places = list(places(backends, settings.devices))
        peers = [place for place in self._places if not startup.is_slow(place[0].label)]
        is_hurried = settings.budget is not None and not settings.shrink
        self._dumper = Dumper(self._engine, store, settings.shrink, peers, afresh=not is_hurried)
        self._build = functools.lru_cache(maxsize=1)(selection.build)

    @staticmethod
    @contextlib.contextmanager
    def started(settings: Settings, store: Store) -> Iterator[Runner]:
        with suites.started(settings) as own, startup.started(settings, own) as backends:
            yield Runner(settings, backends, store)

    def describe(self) -> dict[str, Any]:
        """Each backend's versions and devices, for `run.json`."""
        described: dict[str, Any] = {}
        for each, device in self._places:
            blank: dict[str, Any] = {
                "adapter": each.adapter,
                "versions": dict(each.versions),
                "devices": [],
            }
            blank |= {"strict": True} if each.is_strict else {}
            blank |= {"slow": True} if startup.is_slow(each.label) else {}
            described.setdefault(each.label, blank)["devices"].append(device)
        return described

    def supported(self) -> Supported:
        return {
            f"{each.label}/{device}": {
                (op, dtype)
                for op, support in each.supports[device].items()
                for dtype in support.dtypes
            }
            for each, device in self._places
        }

    def run(self, case_id: str, *labels: str) -> list[Record]:
        """The case on these backends, or else on all."""
        op = case_id.partition("-")[0]
        # Only the lack of a built-in op is a record, and no budget goes to that.
        is_listed = self._settings.budget is None and not self._settings.sources
        is_listed = is_listed and not isinstance(registry.ops().get(op), Declaration)
        chosen = [
            (each, device)
            for each, device in self._places
            if (not labels or each.label in labels) and (is_listed or op in each.supports[device])
            if case_id in self._settings.replays or _selects(each, case_id)
        ]
        try:
            case = self._build(case_id) if chosen else None
        except NoCase:
            return []
        runs = (
            self._engine.run(case, each, device, self._dumper) for each, device in chosen if case
        )
        return [record for records in runs for record in records]

    def diagnose(
        self, records: Sequence[Record], unsteady: Collection[str], seconds: float
    ) -> dict[str, Diagnosis]:
        """The records are of one op on one backend and device."""
        first = records[0]
        (subject,) = (each for each in self._backends if each.label == first.backend)
        diagnoser = Diagnoser(registry.op(first.op), subject, first.device, self._build, seconds)
        return diagnoser.run(records, unsteady)

    def examine_known(self) -> list[dict[str, str]]:
        """Whether each known divergence of the selected backends and ops is still there. Under a
        budget a timeout is not tried, since each run would have to wait it out."""
        return [
            {"name": entry.name, "place": f"{each.label}/{device}", "status": status}
            for entry in self.divergences
            if self._settings.wants(entry.example.call.op, entry.example.dtype)
            if self._settings.budget is None or "timeout" not in entry.symptoms
            for each, device in self._places
            if (status := self._engine.examine(entry, each, device))
        ]


def _selects(backend: Backend, case_id: str) -> bool:
    return any(fnmatch.fnmatchcase(case_id, pattern) for pattern in backend.select or ["*"])
