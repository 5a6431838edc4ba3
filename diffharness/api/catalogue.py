"""The examination of a function on the cases of an op's families."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import dtypes, registry
from ..engine.backend import Backend
from ..engine.footprint import kinds_of
from ..engine.loop import CHECKS, FORWARD_CRASHED
from ..errors import Unsupported, UsageError
from ..records import SHOWED_NOTHING, Record, Verdict
from ..spec import shapes
from ..spec.case import Case
from ..spec.matrix import Family, NoCase
from ..triage.diagnosis import Diagnosis
from ..words import count
from ..workers.executor import Raised
from .covered import Covered
from .examination import Examination
from .options import Options
from .plan import REJECTS, Plan
from .result import Result
from .signature import usage

#: A crash costs a framework's import, and a hang the whole timeout. After so many in one dtype and
#: direction, which has failed by then, its other cases are not run.
_CRASHES = 3

#: The exceptions by which a function says that it does not take a dtype.
_DECLINING = (Unsupported.__name__, NotImplementedError.__name__)


@dataclass(frozen=True)
class Portion:
    """The part of a plan that one night or one test runs."""

    seconds: float | None = None
    #: This part, from 1, and how many there are.
    shard: tuple[int, int] | None = None
    #: The failing cases of a baseline, which go first.
    replays: Sequence[Case] = ()

    def of(self, ids: Sequence[str]) -> list[str]:
        index, count = self.shard or (1, 1)
        own = (each[(index + n) % count :: count] for n, each in enumerate(_by_family(ids)))
        kept = set(itertools.chain(*own))
        return [case_id for case_id in ids if case_id in kept]

    def in_turn(self, ids: Sequence[str]) -> Iterator[str]:
        """Under a budget, the next case is of the family that has had the least time so far. Each
        lists its most telling cases first."""
        families = _by_family(ids) if self.seconds else [ids]
        waiting = [(0.0, n, iter(each)) for n, each in enumerate(families)]
        while waiting:
            spent, number, rest = heapq.heappop(waiting)
            if case_id := next(rest, None):
                began = time.monotonic()
                yield case_id
                heapq.heappush(waiting, (spent + time.monotonic() - began, number, rest))


def _by_family(ids: Sequence[str]) -> Sequence[Sequence[str]]:
    """Those of each dtype apart."""
    families: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for case_id in ids:
        families[*case_id.split("-")[1:3]].append(case_id)
    return list(families.values())


class CatalogueExamination(Examination):
    def __init__(self, options: Options, backend: Backend, out: Path | None) -> None:
        super().__init__(options.op, backend, out, options.settings(Path()))
        self._options, self.wants_backward = options, options.backward is False
        #: What a plain call raised, in each dtype that the options do not name.
        self._raised: dict[str, Raised] = {}
        self._passed_over: list[str] = []
        self._given_up: set[str] = set()
        self.families: Sequence[Family] = []
        self._replays: dict[str, Case] = {}
        self._unreached, self._part, self._coverage = 0, "", Covered()

    def build(self, case_id: str) -> Case:
        return self._replays.get(case_id) or self._plan.build(case_id)

    def remember(self, case: Case) -> None:
        """Each can be built again."""

    def run_all(
        self,
        device: str,
        only: str | None = None,
        checks: Collection[str] = CHECKS,
        portion: Portion | None = None,
    ) -> None:
        """Every case on this device, or those of `only` one dtype."""
        budget = self._options.budget
        portion = portion or Portion(budget and budget / len(self._options.devices))
        self._plan = plan = self.plan(device)
        self.families = plan.families
        stored = (registry.bound(case, self.op) for case in portion.replays)
        self._replays = {c.id: c for c in stored if c and c.call.op == self.op.name}
        ids = [*self._replays, *portion.of(plan.ids)]
        ids = [i for i in ids if only in (None, i.split("-")[1]) and _may_have(i, checks)]
        deadline = time.monotonic() + (portion.seconds or math.inf)
        crashes: Counter[tuple[str, str]] = Counter()
        replayed = [case_id for case_id in ids if case_id in self._replays]
        turns = itertools.chain(replayed, portion.in_turn(ids[len(replayed) :]))
        self._part = " ".join(filter(None, [only, *(checks if len(checks) == 1 else ())]))
        for number, case_id in enumerate(turns):
            if self.records and case_id not in self._replays and time.monotonic() > deadline:
                self._unreached += len(ids) - number
                break
            dtype = case_id.split("-")[1]
            spent = {check for (at, check), n in crashes.items() if at == dtype and n >= _CRASHES}
            left = [
                c for c in checks if c not in spent and not (c == "backward" and "forward" in spent)
            ]
            if spent:
                self._given_up |= {f"{dtype} {check}" for check in set(checks) - set(left)}
            try:
                case = self.build(case_id) if _may_have(case_id, left) else None
            except NoCase:
                self._coverage.leave_out(case_id)
                continue
            if case:
                added = self.run(case, device, left)
                self._coverage.add(case, added)
                crashes.update((dtype, r.check) for r in added if _cost_a_worker(r))
        self._passed_over = [dtype for dtype in self._passed_over if only in (None, dtype)]
        self.wants_backward |= "backward" in checks
        for record in self.records:
            raised = self._raised.get(record.dtype)
            if raised and record.finding and record.symptom == raised.exception:
                self.diagnoses[record.finding] = _raises(raised.exception)
        self.conclude(device, only, checks)

    def plan(self, device: str) -> Plan:
        options, backend = self._options, self.backend
        if device not in backend.supports:
            has = ", ".join(backend.supports)
            raise UsageError(f"{options.framework} has no device {device!r} here. It has: {has}.")
        support = backend.supports[device][options.op.name]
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

    def verdict(self) -> Result:
        subject = " as ".join(dict.fromkeys([self.backend.adapter, self.op.name]))
        return self.result(subject, self._options.offered("dtype"))

    def wanted(self) -> list[Record]:
        is_off = self._options.backward is False
        return [r for r in self.records if not (is_off and r.check == "backward")]

    def not_checked(self) -> Iterator[str]:
        whole = [dtype for dtype in self._passed_over if dtype not in dtypes.FLOATS]
        for dtype in (each for each in self._passed_over if each not in whole[1:]):
            raised, names = self._raised[dtype], ", ".join(whole) if dtype in whole else dtype
            why = f"{raised.exception}: {raised.message}".partition("\n")[0][:200]
            yield f"{names}, which is not named in dtypes and raised {why.rstrip('.: ')}"
        ran = {record.dtype for record in self.records if record.verdict != Verdict.UNSUPPORTED}
        forward = (record.dtype for record in self.records if record.check == "forward")
        if declined := [dtype for dtype in dict.fromkeys(forward) if dtype not in ran]:
            yield f"{', '.join(declined)}, in which every call is unsupported"
        if lacking := self.backend.origin(self.op.name).lacking:
            yield f"{' and '.join(lacking)}, which the function has no argument for"
        if self._unreached:
            cases = count(self._unreached, f"{self._part} case".strip())
            yield f"{cases} that the budget left no time for"
        yield from getattr(self.op, "notes", ())
        yield from super().not_checked()

    def remedy(self, smallest: Case, records: Sequence[Record]) -> str:
        """Names a kind of call that all of its failures are of, and a plain call is not."""
        plain = self._plan.plain()
        needs = [record.footprint["needs"] for record in records if record.footprint]
        for kind in kinds_of(smallest):
            if all(kind in each for each in needs) and not (plain and kind in kinds_of(plain)):
                return f'if it is not meant to take such calls, say unsupported=["{kind}"]'
        return ""

    def backward_usage(self) -> str:
        op = self.op
        return usage(
            "fn", op.arguments, [*shapes.upstream_names(op), *op.layouts[self._options.layouts[0]]]
        )

    def notes(self) -> Iterator[str]:
        options, op = self._options, self.op
        inputs, outputs = op.layouts[options.layouts[0]], " and ".join(op.output_names)
        forward = {r.verdict for r in self.records if r.check == "forward"} - set(SHOWED_NOTHING)
        if forward == {Verdict.ERROR}:
            yield (
                "Every call failed. "
                f"The function is called as {usage('fn', op.arguments, inputs)}, with "
                f"{options.framework} arrays, and must return {outputs} as such."
            )
        if self._given_up:
            which = ", ".join(sorted(self._given_up))
            yield f"Not run to the end, after {_CRASHES} crashes: {which}."
        yield from self._coverage.notes()
        yield from super().notes()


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
