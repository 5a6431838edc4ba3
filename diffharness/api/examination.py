"""One function through its cases: to records, dumps and diagnoses, and from them to a `Result`."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import dtypes
from ..engine.backend import Backend
from ..engine.loop import CHECKS, Engine, Judged
from ..plan.settings import Settings
from ..records import Record, Verdict
from ..results.writer import Share
from ..spec.case import Case
from ..spec.op import Op
from ..store import dump, known_file
from ..store.memory_store import MemoryStore
from ..triage import dumper
from ..triage.diagnose import Diagnoser
from ..triage.diagnosis import Diagnosis
from .result import Finding, Result

NO_BACKWARD = "no backward"
_STATUSES = {
    "fixed": "its example passes now",
    "changed": "its example fails in another way now, so look at it again",
}
_FAR_WORSE = 10
_OUT_OF_TIME = "(Shrinking ran out of time. The option shrink gives it more seconds.)"


class Examination:
    def __init__(self, op: Op, backend: Backend, out: Path | None, settings: Settings) -> None:
        self.op, self.backend, self._store = op, backend, MemoryStore(out)
        self._strict = settings.strict
        entries = known_file.load(settings.known_files, built_in=False)
        self._divergences = known_file.bound(entries, op)
        self._engine = Engine(self._divergences)
        self._dumper = dumper.Dumper(self._engine, self._store, settings.shrink, by_family=False)
        self._diagnosers: dict[str, Diagnoser] = {}
        self._cases: dict[str, Case] = {}
        self._statuses: list[dict[str, str]] = []
        self.diagnoses: dict[str, Diagnosis] = {}
        self.records: list[Record] = []
        self.wants_backward = True

    def build(self, case_id: str) -> Case:
        return self._cases[case_id]

    def remember(self, case: Case) -> None:
        self._cases[case.id] = case

    def run(self, case: Case, device: str, checks: Collection[str] = CHECKS) -> list[Record]:
        if device not in self._diagnosers:
            self._diagnosers[device] = Diagnoser(
                self.op, self.backend, device, self.build, math.inf
            )

        def keep(judged: Judged) -> str | None:
            self._diagnosers[device].remember(judged)
            return self._dumper(judged)

        self.remember(case)
        records = self._engine.run(case, self.backend, device, keep, checks)
        self.records += records
        return records

    def conclude(
        self, device: str, only: str | None = None, checks: Collection[str] = CHECKS
    ) -> None:
        """After the last case on this device, which were `only` of one dtype if that is given."""
        records = [record for record in self.records if record.device == device]
        if diagnoser := self._diagnosers.pop(device, None):
            found = diagnoser.run(records, dumper.unsteady(self._store, records))
            self.diagnoses = found | self.diagnoses
        dumper.conclude(self._store, records, self.diagnoses)
        self._statuses += [
            {"name": entry.name, "place": f"{self.backend.label}/{device}", "status": status}
            for entry in self._divergences
            if only in (None, entry.example.dtype) and set(checks) & set(entry.checks)
            if entry.example.call.op == self.op.name
            if (status := self._engine.examine(entry, self.backend, device))
        ]

    def share(self) -> Share:
        """What goes into the output folder."""
        backend, devices = self.backend, sorted({record.device for record in self.records})
        described = {
            "adapter": backend.adapter,
            "versions": dict(backend.versions),
            "devices": devices,
            "strict": self._strict,
        }
        if self._has_gradient():
            described["has_gradient"] = True
        header: dict[str, Any] = {
            "backends": {backend.label: described},
            "causes": {entry.name: entry.cause for entry in self._divergences},
            "known": self._statuses,
            "not_checked": [f"for {backend.label}, {what}" for what in self.not_checked()],
            "allow": list(backend.allow),
            "diagnoses": {key: vars(each) for key, each in self.diagnoses.items()},
        }
        return Share(self.records, header, self._store.claims, self._store.files)

    def result(self, subject: str, order: Sequence[str] = dtypes.STORED) -> Result:
        """`order` is that of the findings' dtypes."""
        failing: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            if record.finding and not record.known:
                failing[record.finding].append(record)
        findings = [self._finding(key, records) for key, records in failing.items()]
        findings.sort(
            key=lambda f: (f.check != "forward", f.symptom != "value", order.index(f.dtype))
        )
        counts = Counter("known" if r.known else str(r.verdict) for r in self.wanted())
        floats = (r for r in self.records if r.dtype in dtypes.FLOATS)
        checks = {r.check for r in floats if r.verdict != Verdict.UNSUPPORTED} - {"rejects"}
        forward_only = self.wants_backward and self._has_gradient() and checks == {"forward"}
        return Result(subject, findings, dict(counts), list(self.notes()), forward_only)

    def wanted(self) -> list[Record]:
        return self.records

    def not_checked(self) -> Iterator[str]:
        if any(record.detail == NO_BACKWARD for record in self.wanted()):
            yield f"the backward, which is missing. Give it as backward={self.backward_usage()}"

    def remedy(self, smallest: Case, records: Sequence[Record]) -> str:
        """For a finding whose cause has none."""
        return ""

    def backward_usage(self) -> str:
        return "fn(*grad_outputs, *inputs)"

    def notes(self) -> Iterator[str]:
        for check in CHECKS[:2]:
            passed = [r for r in self.records if r.check == check and r.verdict == Verdict.PASS]
            if (
                passed
                and passed[0].detail
                and not any(r.finding for r in self.records if r.check == check)
            ):
                yield f"The {check} check {passed[0].detail}."
        yield from (f"Not checked: {what}." for what in self.not_checked())
        reasons = Counter(r.detail for r in self.wanted() if r.verdict == Verdict.UNSUPPORTED)
        reasons.pop(NO_BACKWARD, 0)
        unclear = Counter(r.detail for r in self.records if r.verdict == Verdict.INCONCLUSIVE)
        for title, whys in (("Unsupported", reasons), ("Inconclusive", unclear)):
            if whys:
                yield f"{title}: {', '.join(f'{why} ({n:,})' for why, n in whys.most_common(8))}."
        causes = {entry.name: entry.cause for entry in self._divergences}
        for name, count in Counter(r.known for r in self.records if r.known).items():
            yield f"Known: {name}, in {count:,} of the checks: {causes[name]}"
        for each in self._statuses:
            if meaning := _STATUSES.get(each["status"]):
                name, status, place = each["name"], each["status"], each["place"]
                yield f"The known divergence {name} is {status} on {place}: {meaning}."

    def _has_gradient(self) -> bool:
        could = self.op.gradient_names or hasattr(self.op, "wrt")
        return bool(could) and any(record.dtype in dtypes.FLOATS for record in self.records)

    def _finding(self, key: str, records: Sequence[Record]) -> Finding:
        first, store, diagnosis = records[0], self._store, self.diagnoses.get(key)
        assert first.dump is not None
        stored = self._dumper.dumps[first.dump]
        case = (stored.shrunk or stored).case.up_to(first.check)
        exhibit = json.loads(store.read(f"{first.dump}/{dump.EXHIBIT}"))
        return Finding(
            key=key,
            verdict=str(first.verdict),
            device=first.device,
            dtype=first.dtype,
            check=first.check,
            symptom=stored.symptom,
            fails=first.fails(self._strict),
            cases=[record.case for record in records],
            detail=exhibit["detail"] + _worst(records, (stored.shrunk or stored).relative_error),
            cause=diagnosis.cause if diagnosis else None,
            remedy=(diagnosis.remedy if diagnosis else "") or self.remedy(case, records),
            clues=list(stored.clues),
            call=case.call,
            grad_outputs=case.grad_outputs,
            dump=store.read(f"{first.dump}/{dump.TEXT}").decode(),
            repro=store.read(f"{first.dump}/{dump.REPRO}").decode(),
            folder=store.path / first.dump if store.path else None,
            summary=[*exhibit["call"], *[_OUT_OF_TIME] * exhibit["out_of_time"]],
        )


def _worst(records: Sequence[Record], shown: float | None) -> str:
    """The smallest failing input may be the one on which the fault matters least."""
    worst = max(records, key=lambda record: record.error or 0)
    if not shown or (worst.error or 0) < _FAR_WORSE * shown:
        return ""
    return f"\nThe largest error is in {worst.case}: {worst.detail}"
