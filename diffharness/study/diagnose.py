"""Diagnosis: a cause is named only if it explains every failing case of a finding, and
contradicts no case that passed.

A run stores no results, so its cases are run again. Most hypotheses fall at the first case.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import dtypes, registry, shapes, variants
from ..case import Case
from ..dtypes import Array, arrays_in
from ..errors import InvalidInput
from ..formats import known_file
from ..judging import known
from ..judging.backend import Backend
from ..judging.engine import Judged
from ..judging.judge import HALF_ARITHMETIC, INCONSISTENT, INCONSISTENT_CAUSE, Judge, Judgement
from ..judging.known import Divergence
from ..op import Hypothesis
from ..precision import Precision
from ..records import Record, Verdict
from ..workers.executor import Returned
from . import hypotheses

#: Symptoms that say what is wrong by themselves.
_WITHOUT_VALUES = ("changed-input", "dtype", "accepted", "figures")

_RIGHT = Hypothesis("right", "")

#: A factor is fitted to the worst of so many failing cases.
_SURVEYED = 40

#: A hypothesis that leaves more of a result wrong is not saved by a rounded bin edge.
_LAPSED_SHARE = 0.2
_EARLY = 6

_KEPT_RESULTS = 1024
_KEPT_BYTES = 2**17


@dataclass(frozen=True)
class Diagnosis:
    #: Findings whose causes have one name are shown together.
    name: str
    cause: str
    remedy: str = ""


UNSTEADY = Diagnosis(
    "state",
    "the result depends on earlier calls or on chance: look for a buffer that is not cleared, "
    "a stale cache, unwritten memory or a race",
)
_OUTLIVED = Diagnosis(
    "shared-state",
    "calls share their state: a later one overwrites the result, or what the backward needs",
)
_ADJOINT = Diagnosis(
    "adjoint", "the backward is not the adjoint of its own forward, which is right on these inputs"
)
_MISSING = Diagnosis(
    "missing-backward",
    "the backward is missing or broken: the forward call returns, and every backward call raises",
    "give it one, or check the forward alone with backward=False",
)


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class _Seen:
    case: Case
    #: As `dtypes.exact` gives them. None if the call no longer returns.
    results: Sequence[Array] | None


class Diagnoser:
    """For one op on one backend and device."""

    def __init__(
        self, op: str, backend: Backend, device: str, build: Callable[[str], Case], seconds: float
    ) -> None:
        self._conventions = backend.conventions(op, device)
        self._backend, self._device, self._build = backend, device, build
        self._deadline = time.monotonic() + seconds
        self._seen: dict[tuple[str, str], _Seen] = {}
        #: What was named for another finding needs no proof of its own in values that say little.
        self._named: list[Hypothesis] = []

    def remember(self, judged: Judged) -> None:
        """Saves running a small case again."""
        case, check, judgement = judged.case, judged.check, judged.judgement
        if judgement.evidence and judgement.variant != variants.INTERLEAVED:
            results = [each.got for each in judgement.evidence]
            self._keep(case.id, check, _Seen(case.up_to(check), results))

    def run(self, records: Iterable[Record], unsteady: Collection[str]) -> dict[str, Diagnosis]:
        """The cause of each finding that is not known, where one can be named."""
        failing: dict[str, list[Record]] = defaultdict(list)
        cells: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in records:
            cells[record.dtype, record.check].append(record)
            if record.finding and not record.known:
                failing[record.finding].append(record)
        diagnoses = dict.fromkeys(failing.keys() & unsteady, UNSTEADY)
        for key in sorted(failing.keys() - unsteady, key=lambda key: _clearest(failing[key][0])):
            first = failing[key][0]
            try:
                if diagnosis := self._diagnose(failing[key], cells[first.dtype, first.check]):
                    diagnoses[key] = diagnosis
            except _OutOfTime:
                break
        return diagnoses

    def _diagnose(self, failing: Sequence[Record], cell: Sequence[Record]) -> Diagnosis | None:
        first = failing[0]
        passing = [record for record in cell if record.verdict == Verdict.PASS]
        if first.verdict == Verdict.ERROR:
            returned = any(r.verdict in (Verdict.PASS, Verdict.MISMATCH) for r in cell)
            is_missing = first.check == "backward" and not returned
            return _MISSING if is_missing and self._forward_is_right(first) else None
        when = variants.WHEN.get((variants.INTERLEAVED, first.check))
        if when and all(record.detail.startswith(when) for record in failing):
            return _OUTLIVED
        if first.symptom == INCONSISTENT:
            return Diagnosis("adjoint:choice", INCONSISTENT_CAUSE)
        if first.verdict == Verdict.CRASH or first.symptom in _WITHOUT_VALUES:
            return None
        with np.errstate(all="ignore"):
            diagnosis = self._by_hypothesis(failing, passing) or self._by_model(failing, passing)
            if diagnosis is None and first.verdict == Verdict.IMPRECISE:
                return self._by_lapse(first, cell)
            is_backward = first.check == "backward" and first.verdict == Verdict.MISMATCH
            if not is_backward or not all(map(self._forward_is_right, failing)):
                return diagnosis
        if diagnosis is None:
            return _ADJOINT
        if diagnosis.name in ("zeros", "strides", "precision") or diagnosis.name.startswith("like"):
            return diagnosis
        cause = (
            f"the backward is not the adjoint of its own forward. In it alone, {diagnosis.cause}"
        )
        return Diagnosis(f"adjoint:{diagnosis.name}", cause)

    def _by_hypothesis(
        self, failing: Sequence[Record], passing: Sequence[Record]
    ) -> Diagnosis | None:
        first = max(failing[:_SURVEYED], key=lambda record: record.worst or 0)
        seen, op = self._see(first), registry.op(first.op)
        judgement = self._judge(seen, first.check)
        evidence = judgement.evidence if judgement else ()
        candidates = hypotheses.candidates(op, seen.case, first.check, self._conventions, evidence)
        if first.symptom == "value" and len(failing) > len(passing):
            candidates = itertools.chain(candidates, hypotheses.loosest(seen.case))
        if first.verdict == Verdict.IMPRECISE and first.symptom != HALF_ARITHMETIC:
            # The judge has an exact account. Only a fault named beside it can be a better one.
            candidates = iter(())
        for hypothesis in itertools.chain(list(self._named), candidates):
            if self._explains(hypothesis, failing, passing):
                if hypothesis not in self._named and hypothesis.name != "precision":
                    self._named.append(hypothesis)
                return Diagnosis(hypothesis.name, hypothesis.cause, hypothesis.remedy)
        return None

    def _explains(
        self, hypothesis: Hypothesis, failing: Sequence[Record], passing: Sequence[Record]
    ) -> bool:
        predicted = False
        # A failure of the large cases alone is slow to judge, so a few small passes go before it.
        is_large = bool(passing) and failing[0].axes.get("family") != passing[0].axes.get("family")
        early = list(itertools.islice(_spread(passing), _EARLY * is_large))
        for record in itertools.chain(early, _spread(failing), _spread(passing)):
            seen = self._see(record)
            try:
                if (case := hypothesis.rewrite(seen.case)) is None:
                    continue
                if _changes_nothing(hypothesis, seen, case, record.check):
                    if record.finding:
                        return False
                    continue
                judgement = self._judge(_Seen(case, seen.results), record.check, hypothesis)
            except InvalidInput:
                return False
            if judgement is None or not self._agrees(hypothesis, judgement, record):
                return False
            predicted |= record.finding is not None
        return predicted or hypothesis in self._named

    def _agrees(self, hypothesis: Hypothesis, judgement: Judgement, record: Record) -> bool:
        is_named = hypothesis in self._named
        if judgement.verdict == Verdict.IMPRECISE and judgement.symptom != record.symptom:
            return (
                judgement.symptom != HALF_ARITHMETIC or is_named or hypothesis.name == "precision"
            )
        for each in (evidence.comparison for evidence in judgement.evidence):
            near = (each.ratio <= hypothesis.slack) | (is_named & np.isnan(each.expected))
            # A copied value has no bound, but such a fault rounds it.
            if hypothesis.slack > 1 and record.dtype in dtypes.FLOATS:
                rounding = Precision.of(record.dtype).half_ulp(np.abs(each.expected))
                near |= each.error <= hypothesis.slack * rounding
            if not near.all():
                return False
        return True

    def _judge(self, seen: _Seen, check: str, hypothesis: Hypothesis = _RIGHT) -> Judgement | None:
        """None if the results do not even have the shapes that the hypothesis gives them."""
        case, op = seen.case, registry.op(seen.case.call.op)
        chosen = {**self._conventions, **hypothesis.conventions}
        upstream = [grad.shape for grad in case.grad_outputs or ()]
        if upstream and upstream != [
            each.shape for each in shapes.upstream(op, op.outputs(case.call))
        ]:
            return None
        conventions = {name: chosen.get(name, each[0]) for name, each in op.conventions.items()}
        judge = Judge(op, case, conventions, hypothesis.reference)
        restored = (hypothesis.restore(got, check) for got in seen.results or ())
        arrays = [array for array in restored if array is not None]
        if [array.shape for array in arrays] != [result.shape for result in judge.results(check)]:
            return None
        return judge.weigh(check, arrays, 1 if hypothesis is _RIGHT else _LAPSED_SHARE)

    def _by_model(self, failing: Sequence[Record], passing: Sequence[Record]) -> Diagnosis | None:
        """Kernels are copied from one another, and so are their faults."""
        check = failing[0].check
        entries = _modelled(self._backend.adapter)

        def blamed(record: Record) -> Divergence | None:
            seen = self._see(record)
            judgement = self._judge(seen, check)
            if judgement is None:
                return None
            return known.by_model(entries, seen.case, check, judgement, self._device)

        def flaw(record: Record) -> tuple[str, str] | None:
            return entry.model if (entry := blamed(record)) else None

        def predicts_a_pass(record: Record) -> bool:
            case = self._see(record).case
            simulated = registry.load("models")[model].simulate(case, check, [name], self._device)
            if not simulated or any(slack.any() for _, slack in simulated):
                return True  # not modelled, or the order of its additions decides
            results = [dtypes.exact(array) for array, _ in simulated]
            judgement = self._judge(_Seen(case, results), check)
            return judgement is not None and judgement.symptom is None

        if (entry := blamed(failing[0])) is None or entry.model is None:
            return None
        model, name = entry.model
        if all(flaw(r) == entry.model for r in failing) and all(map(predicts_a_pass, passing)):
            if any(blamed(record) is not entry for record in failing):
                entry = [each for each in entries if each.model == entry.model][-1]
            whose = "" if entry.backend == self._backend.adapter else f"as in {entry.backend}, "
            return Diagnosis(f"like:{entry.name}", whose + entry.cause)
        return None

    def _by_lapse(self, first: Record, cell: Sequence[Record]) -> Diagnosis | None:
        """The judge's own explanation, unless a fault beside it may have caused the same values."""
        if first.symptom == HALF_ARITHMETIC or any(record.fails(strict=False) for record in cell):
            return None
        judgement = self._judge(self._see(first), first.check)
        if judgement is None or judgement.cause is None:
            return None
        return Diagnosis(f"lapse:{first.symptom}", judgement.cause)

    def _forward_is_right(self, record: Record) -> bool:
        seen = self._see(replace(record, check="forward"))
        judgement = self._judge(seen, "forward")
        return judgement is not None and judgement.verdict == Verdict.PASS

    def _see(self, record: Record) -> _Seen:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        if (record.case, record.check) in self._seen:
            return self._seen[record.case, record.check]
        case = self._build(record.case).up_to(record.check)
        seen = {record.check: _Seen(case, None)}
        for check, outcome in self._backend.run(case, self._device).items():
            if isinstance(outcome, Returned):
                results = outcome.variants.get(variants.TRACKED, outcome.results)
                seen[check] = _Seen(case.up_to(check), list(map(dtypes.exact, results)))
        for check, each in seen.items():
            self._keep(record.case, check, each)
        return seen[record.check]

    def _keep(self, case_id: str, check: str, seen: _Seen) -> None:
        if seen.case.bytes <= _KEPT_BYTES:
            self._seen[case_id, check] = seen
            if len(self._seen) > _KEPT_RESULTS:
                del self._seen[next(iter(self._seen))]


@functools.cache
def _modelled(adapter: str) -> list[Divergence]:
    """A model knows the calls of its own backend. One with an `origin` takes any call."""
    models = registry.load("models")
    return [
        entry
        for entry in known_file.load()
        if entry.model and entry.backend in (adapter, getattr(models[entry.model[0]], "origin", ""))
    ]


def _changes_nothing(hypothesis: Hypothesis, seen: _Seen, case: Case, check: str) -> bool:
    """Then the case's own verdict is the hypothesis's."""

    def arrays(each: Case) -> list[Array]:
        return [a for v in [*each.call.inputs.values(), each.grad_outputs] for a in arrays_in(v)]

    old, new = seen.case, case
    return (
        not hypothesis.conventions
        and hypothesis.reference is None
        and hypothesis.slack == 1
        and (old.call.op, old.dtype, old.call.arguments)
        == (new.call.op, new.dtype, new.call.arguments)
        and all(hypothesis.restore(got, check) is got for got in seen.results or ())
        and all(
            one.dtype == other.dtype and np.array_equal(one, other)
            for one, other in zip(arrays(old), arrays(new), strict=True)
        )
    )


def _clearest(record: Record) -> tuple[bool, bool, bool, str | None]:
    """A wrong shape says the most, then plain wrong values in a wide dtype, so they go first."""
    return (
        record.symptom != "shape",
        record.symptom != "value",
        record.dtype in dtypes.HALVES,
        record.finding,
    )


def _spread(records: Sequence[Record]) -> Iterator[Record]:
    """All of them, in an order that reaches unlike cases early."""
    stride = 16
    return (record for start in range(stride) for record in records[start::stride])
