"""The results of a run's checks, had again and judged under a hypothesis.

A run stores no results, so its cases are run again, and the small ones are kept.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .. import dtypes, variants
from ..dtypes import Array
from ..engine.backend import Backend
from ..engine.evidence import Judgement
from ..engine.judge import Judge
from ..engine.loop import Judged
from ..records import Record
from ..spec import shapes
from ..spec.case import Case
from ..spec.op import Hypothesis, Op
from ..workers.executor import Returned

_RIGHT = Hypothesis("right", "")


#: A hypothesis that leaves more of a result wrong is not saved by a rounded bin edge.
_IMPRECISE_SHARE = 0.2


_KEPT_RESULTS = 1024
_KEPT_BYTES = 2**17


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Observed:
    case: Case
    #: As `dtypes.exact` gives them. None if the call no longer returns.
    results: Sequence[Array] | None


class Rerunner:
    """For one op on one backend and device. After so many `seconds` it raises `OutOfTime`."""

    def __init__(
        self, op: Op, backend: Backend, device: str, build: Callable[[str], Case], seconds: float
    ) -> None:
        self.op, self.backend, self.device, self.build = op, backend, device, build
        self.conventions = backend.conventions(op, device)
        self._deadline = time.monotonic() + seconds
        self._seen: dict[tuple[str, str], Observed] = {}

    def remember(self, judged: Judged) -> None:
        """Saves running a small case again."""
        case, check, judgement = judged.case, judged.check, judged.judgement
        if judgement.evidence and judgement.variant != variants.INTERLEAVED:
            results = [each.got for each in judgement.evidence]
            self._keep(case.id, check, Observed(case.up_to(check), results))

    def see(self, record: Record) -> Observed:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        if (record.case, record.check) in self._seen:
            return self._seen[record.case, record.check]
        case = self.build(record.case).up_to(record.check)
        seen = {record.check: Observed(case, None)}
        for check, outcome in self.backend.run(case, self.device).outcomes.items():
            if isinstance(outcome, Returned):
                results = outcome.variants.get(variants.TRACKED, outcome.results)
                seen[check] = Observed(case.up_to(check), list(map(dtypes.exact, results)))
        for check, each in seen.items():
            self._keep(record.case, check, each)
        return seen[record.check]

    def judge(
        self, seen: Observed, check: str, hypothesis: Hypothesis = _RIGHT, kind: type[Judge] = Judge
    ) -> Judgement | None:
        """None if the results do not even have the shapes that the hypothesis gives them."""
        case, op = seen.case, self.backend.op_for(seen.case, self.device)
        chosen = {**self.conventions, **hypothesis.conventions}
        upstream = [grad.shape for grad in case.grad_outputs or ()]
        if upstream and upstream != [
            each.shape for each in shapes.upstream(op, op.outputs(case.call))
        ]:
            return None
        conventions = {name: chosen.get(name, each[0]) for name, each in op.conventions.items()}
        judge = kind(op, case, conventions, hypothesis.reference)
        restored = (hypothesis.restore(got, check) for got in seen.results or ())
        arrays = [array for array in restored if array is not None]
        if [array.shape for array in arrays] != [result.shape for result in judge.results(check)]:
            return None
        return judge.compare_values(check, arrays, 1 if hypothesis is _RIGHT else _IMPRECISE_SHARE)

    def _keep(self, case_id: str, check: str, seen: Observed) -> None:
        if seen.case.bytes <= _KEPT_BYTES:
            self._seen[case_id, check] = seen
            if len(self._seen) > _KEPT_RESULTS:
                del self._seen[next(iter(self._seen))]
