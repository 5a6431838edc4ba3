"""The examination of a function on the cases of an op's families."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from .. import dtypes, registry
from ..engine.backend import Backend
from ..engine.loop import CHECKS, FORWARD_CRASHED
from ..errors import Unsupported, UsageError
from ..records import SHOWED_NOTHING, Record, Verdict
from ..spec import shapes
from ..spec.case import Case
from ..spec.matrix import Family
from ..triage.diagnosis import Diagnosis
from ..workers.executor import Raised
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


class CatalogueExamination(Examination):
    def __init__(self, options: Options, backend: Backend, out: Path | None) -> None:
        super().__init__(registry.op(options.op), backend, out, options.settings(Path()))
        self._options, self.wants_backward = options, options.backward is False
        #: What a plain call raised, in each dtype that the options do not name.
        self._raised: dict[str, Raised] = {}
        self._passed_over: list[str] = []
        self._given_up: set[str] = set()
        self.families: Sequence[Family] = []

    def build(self, case_id: str) -> Case:
        return self._plan.build(case_id)

    def run_all(
        self, device: str, only: str | None = None, checks: Collection[str] = CHECKS
    ) -> None:
        """Every case on this device, or those of `only` one dtype."""
        self._plan = plan = self.plan(device)
        self.families = plan.families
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
                added = self.run(plan.build(case_id), device, left)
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
        yield from super().not_checked()

    def backward_usage(self) -> str:
        op = self.op
        return usage("fn", op, [*shapes.upstream_names(op), *op.layouts[self._options.layouts[0]]])

    def notes(self) -> Iterator[str]:
        options, op = self._options, self.op
        inputs, outputs = op.layouts[options.layouts[0]], " and ".join(op.output_names)
        forward = {r.verdict for r in self.records if r.check == "forward"} - set(SHOWED_NOTHING)
        if forward == {Verdict.ERROR}:
            yield (
                f"Every call failed. The function is called as {usage('fn', op, inputs)}, with "
                f"{options.framework} arrays, and must return {outputs} as such."
            )
        if self._given_up:
            which = ", ".join(sorted(self._given_up))
            yield f"Not run to the end, after {_CRASHES} crashes: {which}."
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
