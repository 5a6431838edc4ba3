"""One function through its cases: to records, dumps and diagnoses, and from them to a `Result`."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import dtypes, registry, shapes
from ..errors import UsageError
from ..formats import dump, known_file
from ..formats.shelf import Shelf
from ..judging.backend import Backend
from ..judging.engine import CHECKS, FORWARD_CRASHED, Engine, Judged
from ..matrix import Family
from ..records import SHOWED_NOTHING, Record, Verdict
from ..saved.writer import Share
from ..study import dumper
from ..study.diagnose import Diagnoser, Diagnosis
from ..workers.executor import Raised
from .options import Options
from .plan import REJECTS, Plan
from .result import Finding, Result
from .signature import usage

_NO_BACKWARD = "no backward"
_OUT_OF_TIME = "(Shrinking ran out of time. The option shrink gives it more seconds.)"

#: A crash costs a framework's import, and a hang the whole timeout. After so many in one dtype and
#: direction, which has failed by then, its other cases are not run.
_CRASHES = 3


class Examination:
    def __init__(self, options: Options, backend: Backend, out: Path | None) -> None:
        self._options, self._backend, self._shelf = options, backend, Shelf(out)
        self._divergences = known_file.load(options.known, built_in=False)
        self._engine = Engine(self._divergences)
        self._dumper = dumper.Dumper(self._engine, self._shelf, options.shrink, by_family=False)
        self._diagnoses: dict[str, Diagnosis] = {}
        self._statuses: list[dict[str, str]] = []
        #: Why each dtype that was passed over was.
        self._refused: dict[str, str] = {}
        self._given_up: set[str] = set()
        self.records: list[Record] = []
        self.families: Sequence[Family] = []

    def run(self, device: str, only: str | None = None, checks: Collection[str] = CHECKS) -> None:
        """Every case on this device, or those of `only` one dtype."""
        options, backend = self._options, self._backend
        plan = self.plan(device)
        self.families, records = plan.families, []
        diagnoser = Diagnoser(options.op, backend, device, plan.build, math.inf)

        def keep(judged: Judged) -> str | None:
            diagnoser.remember(judged)
            return self._dumper(judged)

        crashes: Counter[tuple[str, str]] = Counter()
        for case_id in plan.ids:
            dtype = case_id.split("-")[1]
            if only not in (None, dtype) or not _may_have(case_id, checks):
                continue
            spent = {check for (at, check), n in crashes.items() if at == dtype and n >= _CRASHES}
            left = [
                c for c in checks if c not in spent and not (c == "backward" and "forward" in spent)
            ]
            if spent:
                self._given_up |= {f"{dtype} {check}" for check in set(checks) - set(left)}
            if _may_have(case_id, left):
                added = self._engine.run(plan.build(case_id), backend, device, keep, left)
                crashes.update((dtype, r.check) for r in added if _cost_a_worker(r))
                records += added
        if only:
            self._refused = {only: self._refused[only]} if only in self._refused else {}
        self._diagnoses |= diagnoser.run(records, dumper.unsteady(self._shelf, records))
        dumper.conclude(self._shelf, records, self._diagnoses)
        self.records += records
        self._statuses += [
            {"name": entry.name, "place": f"{backend.label}/{device}", "status": status}
            for entry in self._divergences
            if only in (None, entry.example.dtype) and set(checks) & set(entry.checks)
            if entry.example.call.op == options.op
            if (status := self._engine.examine(entry, backend, device))
        ]

    def plan(self, device: str) -> Plan:
        options, backend = self._options, self._backend
        if device not in backend.supports:
            has = ", ".join(backend.supports)
            raise UsageError(f"{options.framework} has no device {device!r} here. It has: {has}.")
        support = backend.supports[device][options.op]
        offered = [dtype for dtype in options.offered("dtype") if dtype in support.dtypes]
        refused = {}
        for dtype in () if options.dtypes else offered:
            if case := Plan(options, support, [dtype]).plain():
                outcome = backend.run(case.up_to("forward"), device).outcomes.get("forward")
                if isinstance(outcome, Raised):
                    refused[dtype] = f"{outcome.exception}: {outcome.message}".partition("\n")[0]
        # If it raises on every dtype, that is a finding.
        taken = [dtype for dtype in offered if dtype not in refused] or offered[:1]
        self._refused |= {dtype: why for dtype, why in refused.items() if dtype not in taken}
        return Plan(options, support, taken)

    def share(self) -> Share:
        """What goes into the output folder."""
        backend, devices = self._backend, sorted({record.device for record in self.records})
        described = {
            "adapter": backend.adapter,
            "versions": dict(backend.versions),
            "devices": devices,
            "strict": self._options.strict,
        }
        header: dict[str, Any] = {
            "backends": {backend.label: described},
            "causes": {entry.name: entry.cause for entry in self._divergences},
            "known": self._statuses,
            "diagnoses": {key: vars(each) for key, each in self._diagnoses.items()},
        }
        return Share(self.records, header, self._shelf.claims, self._shelf.files)

    def result(self) -> Result:
        failing: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            if record.finding and not record.known:
                failing[record.finding].append(record)
        order = self._options.offered("dtype")
        findings = [self._finding(key, records) for key, records in failing.items()]
        findings.sort(
            key=lambda each: (
                each.check != "forward",
                each.symptom != "value",
                order.index(each.dtype),
            )
        )
        counts = Counter("known" if r.known else str(r.verdict) for r in self._wanted())
        subject = " as ".join(dict.fromkeys([self._backend.adapter, self._options.op]))
        return Result(subject, findings, dict(counts), list(self._notes()))

    def _wanted(self) -> list[Record]:
        is_off = self._options.backward is False
        return [r for r in self.records if not (is_off and r.check == "backward")]

    def _finding(self, key: str, records: Sequence[Record]) -> Finding:
        first, shelf, diagnosis = records[0], self._shelf, self._diagnoses.get(key)
        assert first.dump is not None
        stored = self._dumper.dumps[first.dump]
        case = (stored.shrunk or stored).case.up_to(first.check)
        exhibit = json.loads(shelf.read(f"{first.dump}/{dump.EXHIBIT}"))
        return Finding(
            key=key,
            verdict=str(first.verdict),
            device=first.device,
            dtype=first.dtype,
            check=first.check,
            symptom=stored.symptom,
            fails=first.fails(self._options.strict),
            cases=[record.case for record in records],
            detail=exhibit["detail"],
            cause=diagnosis.cause if diagnosis else None,
            remedy=diagnosis.remedy if diagnosis else "",
            clues=list(stored.clues),
            call=case.call,
            grad_outputs=case.grad_outputs,
            dump=shelf.read(f"{first.dump}/{dump.TEXT}").decode(),
            repro=shelf.read(f"{first.dump}/{dump.REPRO}").decode(),
            folder=shelf.path / first.dump if shelf.path else None,
            summary=[*exhibit["call"], *[_OUT_OF_TIME] * exhibit["out_of_time"]],
        )

    def _notes(self) -> Iterator[str]:
        options, op = self._options, registry.op(self._options.op)
        inputs, outputs = op.layouts[options.layouts[0]], " and ".join(op.output_names)
        forward = {r.verdict for r in self.records if r.check == "forward"} - set(SHOWED_NOTHING)
        if forward == {Verdict.ERROR}:
            yield (
                f"Every call failed. The function is called as {usage('fn', op, inputs)}, with "
                f"{options.framework} arrays, and must return {outputs} as such."
            )
        whole = [dtype for dtype in self._refused if dtype not in dtypes.FLOATS]
        for dtype, why in self._refused.items():
            if dtype not in whole[1:]:
                names = ", ".join(whole) if dtype in whole else dtype
                yield f"Not checked: {names}, which is not named in dtypes and raised {why[:300]}"
        if lacking := self._backend.origin(op.name).lacking:
            yield f"Not checked: {' and '.join(lacking)}, which the function has no argument for."
        if self._given_up:
            which = ", ".join(sorted(self._given_up))
            yield f"Not run to the end, after {_CRASHES} crashes: {which}."
        reasons = Counter(r.detail for r in self._wanted() if r.verdict == Verdict.UNSUPPORTED)
        if reasons.pop(_NO_BACKWARD, 0):
            call = usage("fn", op, [*shapes.upstream_names(op), *inputs])
            yield f"Not checked: the backward, which is missing. Give it as backward={call}."
        if reasons:
            commonest = ", ".join(f"{why} ({n:,})" for why, n in reasons.most_common(8))
            yield f"Unsupported: {commonest}."
        causes = {entry.name: entry.cause for entry in self._divergences}
        for name, count in Counter(r.known for r in self.records if r.known).items():
            yield f"Known: {name}, in {count:,} of the checks: {causes[name]}"
        for each in self._statuses:
            if each["status"] != "present":
                yield f"The known divergence {each['name']} is {each['status']} on {each['place']}."


def _cost_a_worker(record: Record) -> bool:
    is_new_crash = record.verdict == Verdict.CRASH and not record.known
    return is_new_crash or record.detail == FORWARD_CRASHED


def _may_have(case_id: str, checks: Collection[str]) -> bool:
    """Saves building the cases of another check."""
    is_invalid = case_id.split("-")[2] == REJECTS
    return any((check == "rejects") == is_invalid for check in checks)
