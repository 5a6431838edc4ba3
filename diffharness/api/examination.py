"""One function through its cases: to records, dumps and diagnoses, and from them to a `Result`."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import dtypes, registry
from ..engine.backend import Backend
from ..engine.loop import CHECKS, FORWARD_CRASHED, Engine, Judged
from ..errors import Unsupported, UsageError
from ..records import SHOWED_NOTHING, Record, Verdict
from ..results.writer import Share
from ..spec import shapes
from ..spec.matrix import Family
from ..store import dump, known_file
from ..store.memory_store import MemoryStore
from ..triage import dumper
from ..triage.diagnose import Diagnoser, Diagnosis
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

#: The exceptions by which a function says that it does not take a dtype.
_DECLINING = (Unsupported.__name__, NotImplementedError.__name__)


class Examination:
    def __init__(self, options: Options, backend: Backend, out: Path | None) -> None:
        self._options, self._backend, self._store = options, backend, MemoryStore(out)
        self._divergences = known_file.load(options.known, built_in=False)
        self._engine = Engine(self._divergences)
        self._dumper = dumper.Dumper(self._engine, self._store, options.shrink, by_family=False)
        self._diagnoses: dict[str, Diagnosis] = {}
        self._statuses: list[dict[str, str]] = []
        #: What a plain call raised, in each dtype that the options do not name.
        self._raised: dict[str, Raised] = {}
        self._passed_over: list[str] = []
        self._has_gradient = bool(registry.op(options.op).gradient_names)
        self._wants_backward = options.backward is False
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
        self._passed_over = [dtype for dtype in self._passed_over if only in (None, dtype)]
        self._wants_backward |= "backward" in checks
        self._diagnoses |= diagnoser.run(records, dumper.unsteady(self._store, records))
        for record in records:
            raised = self._raised.get(record.dtype)
            if raised and record.finding and record.symptom == raised.exception:
                self._diagnoses[record.finding] = _raises(raised.exception)
        dumper.conclude(self._store, records, self._diagnoses)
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
        for dtype in () if options.dtypes else offered:
            if case := Plan(options, support, [dtype]).plain():
                outcome = backend.run(case.up_to("forward"), device).outcomes.get("forward")
                if isinstance(outcome, Raised):
                    self._raised[dtype] = outcome
        declined = [
            dtype for dtype, raised in self._raised.items() if raised.exception in _DECLINING
        ]
        # If it declines every dtype, it is not the dtype that it declines.
        taken = [dtype for dtype in offered if dtype not in declined] or offered
        self._passed_over = [dtype for dtype in offered if dtype not in taken]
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
        if self._has_gradient and any(record.dtype in dtypes.FLOATS for record in self.records):
            described["has_gradient"] = True
        header: dict[str, Any] = {
            "backends": {backend.label: described},
            "causes": {entry.name: entry.cause for entry in self._divergences},
            "known": self._statuses,
            "not_checked": [f"for {backend.label}, {what}" for what in self._not_checked()],
            "allow": list(backend.allow),
            "diagnoses": {key: vars(each) for key, each in self._diagnoses.items()},
        }
        return Share(self.records, header, self._store.claims, self._store.files)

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
        return Result(subject, findings, dict(counts), list(self._notes()), self._is_forward_only())

    def _is_forward_only(self) -> bool:
        floats = (r for r in self.records if r.dtype in dtypes.FLOATS)
        checks = {record.check for record in floats if record.verdict != Verdict.UNSUPPORTED}
        return self._wants_backward and self._has_gradient and checks - {"rejects"} == {"forward"}

    def _wanted(self) -> list[Record]:
        is_off = self._options.backward is False
        return [r for r in self.records if not (is_off and r.check == "backward")]

    def _finding(self, key: str, records: Sequence[Record]) -> Finding:
        first, store, diagnosis = records[0], self._store, self._diagnoses.get(key)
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
            fails=first.fails(self._options.strict),
            cases=[record.case for record in records],
            detail=exhibit["detail"],
            cause=diagnosis.cause if diagnosis else None,
            remedy=diagnosis.remedy if diagnosis else "",
            clues=list(stored.clues),
            call=case.call,
            grad_outputs=case.grad_outputs,
            dump=store.read(f"{first.dump}/{dump.TEXT}").decode(),
            repro=store.read(f"{first.dump}/{dump.REPRO}").decode(),
            folder=store.path / first.dump if store.path else None,
            summary=[*exhibit["call"], *[_OUT_OF_TIME] * exhibit["out_of_time"]],
        )

    def _not_checked(self) -> Iterator[str]:
        op = registry.op(self._options.op)
        whole = [dtype for dtype in self._passed_over if dtype not in dtypes.FLOATS]
        for dtype in (each for each in self._passed_over if each not in whole[1:]):
            raised, names = self._raised[dtype], ", ".join(whole) if dtype in whole else dtype
            why = f"{raised.exception}: {raised.message}".partition("\n")[0][:200]
            yield f"{names}, which is not named in dtypes and raised {why.rstrip('.: ')}"
        ran = {record.dtype for record in self.records if record.verdict != Verdict.UNSUPPORTED}
        forward = (record.dtype for record in self.records if record.check == "forward")
        if declined := [dtype for dtype in dict.fromkeys(forward) if dtype not in ran]:
            yield f"{', '.join(declined)}, in which every call is unsupported"
        if lacking := self._backend.origin(op.name).lacking:
            yield f"{' and '.join(lacking)}, which the function has no argument for"
        if any(record.detail == _NO_BACKWARD for record in self._wanted()):
            call = usage(
                "fn", op, [*shapes.upstream_names(op), *op.layouts[self._options.layouts[0]]]
            )
            yield f"the backward, which is missing. Give it as backward={call}"

    def _notes(self) -> Iterator[str]:
        options, op = self._options, registry.op(self._options.op)
        inputs, outputs = op.layouts[options.layouts[0]], " and ".join(op.output_names)
        forward = {r.verdict for r in self.records if r.check == "forward"} - set(SHOWED_NOTHING)
        if forward == {Verdict.ERROR}:
            yield (
                f"Every call failed. The function is called as {usage('fn', op, inputs)}, with "
                f"{options.framework} arrays, and must return {outputs} as such."
            )
        yield from (f"Not checked: {what}." for what in self._not_checked())
        if self._given_up:
            which = ", ".join(sorted(self._given_up))
            yield f"Not run to the end, after {_CRASHES} crashes: {which}."
        reasons = Counter(r.detail for r in self._wanted() if r.verdict == Verdict.UNSUPPORTED)
        reasons.pop(_NO_BACKWARD, 0)
        unclear = Counter(r.detail for r in self.records if r.verdict == Verdict.INCONCLUSIVE)
        for title, whys in (("Unsupported", reasons), ("Inconclusive", unclear)):
            if whys:
                yield f"{title}: {', '.join(f'{why} ({n:,})' for why, n in whys.most_common(8))}."
        causes = {entry.name: entry.cause for entry in self._divergences}
        for name, count in Counter(r.known for r in self.records if r.known).items():
            yield f"Known: {name}, in {count:,} of the checks: {causes[name]}"
        for each in self._statuses:
            if each["status"] != "present":
                yield f"The known divergence {each['name']} is {each['status']} on {each['place']}."


def _raises(exception: str) -> Diagnosis:
    return Diagnosis(
        f"raises:{exception}",
        f"even a plain call raises {exception}",
        "if it is not meant to take such a dtype, name those that it takes in dtypes= or --dtype, "
        "or raise NotImplementedError",
    )


def _cost_a_worker(record: Record) -> bool:
    is_new_crash = record.verdict == Verdict.CRASH and not record.known
    return is_new_crash or record.detail == FORWARD_CRASHED


def _may_have(case_id: str, checks: Collection[str]) -> bool:
    """Saves building the cases of another check."""
    is_invalid = case_id.split("-")[2] == REJECTS
    return any((check == "rejects") == is_invalid for check in checks)
