"""The engine: one concrete case on one backend, to records.

The matrix, outside vectors, dumps and the shrinker are sources of cases; the command line, pytest
and `check` are fronts.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from .. import races
from ..records import MAX_DETAIL, Record, Verdict, capped
from ..spec.case import Case
from ..workers.executor import Crashed
from . import known
from .backend import Answer, Backend, Earlier
from .evidence import Judgement
from .footprint import Footprint
from .half import HalfJudge, in_half
from .judge import Judge
from .known import Divergence, Target

CHECKS = ("forward", "backward", "rejects")

#: Why a backward that is checked alone showed nothing.
FORWARD_CRASHED = "the forward call crashed"


@dataclass(frozen=True)
class Judged:
    """One check of one case on one backend."""

    case: Case
    backend: Backend
    device: str
    check: str
    judgement: Judgement
    known: Divergence | None = None
    #: What the backend ran before.
    earlier: Sequence[Earlier] = ()

    @property
    def finding(self) -> str | None:
        if (symptom := self.judgement.symptom) is None:
            return None
        case, label = self.case, self.backend.label
        return "/".join([case.call.op, label, self.device, case.dtype, self.check, symptom])

    @property
    def footprint(self) -> Footprint:
        return Footprint.of(self.case, self.check, self.judgement)

    def record(self, dump: str | None, seconds: float | None = None) -> Record:
        judgement = self.judgement
        return Record(
            case=self.case.id,
            op=self.case.call.op,
            backend=self.backend.label,
            device=self.device,
            dtype=self.case.dtype,
            check=self.check,
            verdict=judgement.verdict,
            finding=self.finding,
            known=self.known.name if self.known else None,
            axes=self.case.axes,
            worst=capped(judgement.worst),
            detail=judgement.detail[:MAX_DETAIL],
            dump=dump,
            error=capped(judgement.relative_error) if self.finding else None,
            footprint=vars(self.footprint) if self.finding and not self.known else None,
            seconds=seconds,
        )


class Engine:
    def __init__(
        self, divergences: Sequence[Divergence] = (), harmless: Sequence[str] = ()
    ) -> None:
        """`harmless` has places of races that are let pass without an entry."""
        self._divergences, self._harmless = divergences, harmless
        self._own = functools.cache(lambda target: [e for e in divergences if e.concerns(target)])
        self._case: Case | None = None
        self._judges: dict[object, Judge] = {}
        self._statuses: dict[tuple[str, str, Target], str | None] = {}

    def run(
        self,
        case: Case,
        backend: Backend,
        device: str,
        keep: Callable[[Judged], str | None] | None = None,
        checks: Collection[str] = CHECKS,
    ) -> list[Record]:
        """One record for each check. `keep` is given each, and says where a finding's dump is."""
        began = time.perf_counter()
        answer, records = self._ask(case, backend, device, checks), []
        judgements = self._judgements(case, backend, device, answer, checks)
        seconds = round((time.perf_counter() - began) / max(1, len(judgements)), 6)
        for check, judgement in judgements.items():
            entry = self.match(case, backend, device, check, judgement)
            judged = Judged(case, backend, device, check, judgement, entry, answer.earlier)
            records.append(judged.record(keep(judged) if keep else None, seconds))
        return records

    def judge(
        self, case: Case, backend: Backend, device: str, checks: Collection[str] = CHECKS
    ) -> dict[str, Judgement]:
        answer = self._ask(case, backend, device, checks)
        return self._judgements(case, backend, device, answer, checks)

    def _ask(self, case: Case, backend: Backend, device: str, checks: Collection[str]) -> Answer:
        """A backward call always follows its forward call, which may have saved what it needs.

        After a race that is known to be harmless, the case runs again with that one let pass.
        """
        asked = case if "backward" in checks else case.up_to("forward")
        harmless, raced = list(self._harmless), dict[str, Crashed]()
        while (answer := backend.run(asked, device, harmless)).crashed:
            check, outcome = list(answer.outcomes.items())[-1]
            assert isinstance(outcome, Crashed)
            crash = Judgement(Verdict.CRASH, outcome.message, outcome.cause)
            target = _target(backend, device)
            entries = [e for e in self._own(target) if e.harmless_race not in ("", *harmless)]
            if outcome.cause != races.RACE or not (
                entry := known.match(entries, target, case, check, crash)
            ):
                break
            harmless = [*harmless, entry.harmless_race]
            raced.setdefault(check, outcome)
        return replace(answer, raced=raced) if raced else answer

    def _judgements(
        self, case: Case, backend: Backend, device: str, answer: Answer, checks: Collection[str]
    ) -> dict[str, Judgement]:
        outcomes, judgements = answer.outcomes, {}
        for check in (each for each in case.checks if each in checks):
            if check in answer.lacks:
                judgements[check] = Judgement(Verdict.UNSUPPORTED, answer.lacks[check])
                continue
            judge = self._judge(case, backend, device)
            if check in outcomes:
                judgements[check] = judge(check, outcomes[check], outcomes.get("forward"))
                if check in answer.raced and not judgements[check].symptom:  # it stays listed
                    judgements[check] = judge(check, answer.raced[check])
                elif answer.harmless:
                    judgements[check] = replace(judgements[check], harmless=answer.harmless)
                continue
            forward = judge("forward", outcomes["forward"])
            crashed = forward.verdict == Verdict.CRASH and "forward" not in checks
            why = FORWARD_CRASHED if crashed else "the forward call failed"
            failed = Judgement(Verdict.INCONCLUSIVE, why)
            judgements[check] = forward if forward.verdict == Verdict.UNSUPPORTED else failed
        return judgements

    def match(
        self, case: Case, backend: Backend, device: str, check: str, judgement: Judgement
    ) -> Divergence | None:
        """Many faults fit one description of wrong elements, so such an entry counts only while
        its example is unchanged. That goes for those of the backend that it is built on, too."""
        if judgement.symptom is None:
            return None

        def passes_in_half() -> bool:
            op, results = backend.op_for(case, device), [each.got for each in judgement.evidence]
            judge = HalfJudge(op, case, backend.conventions(op, device))
            return bool(results) and judge.compare_values(check, results, 0).symptom is None

        for target in _targets(backend, device):
            entries = self._own(target)
            while entry := known.match(entries, target, case, check, judgement):
                is_described = judgement.failed and entry.model is None
                if not is_described or self._status(entry, backend, target) == "present":
                    if not entry.within_half_arithmetic or passes_in_half():
                        return entry
                entries = [each for each in entries if each is not entry]
        return None

    def near_misses(self, found: Judged) -> Iterator[str]:
        """For a finding that is not known: why each entry that describes its like is not it."""
        for target in _targets(found.backend, found.device):
            for entry in self._divergences:
                if entry.model is None and entry.is_near(found.case, found.check):
                    if why := self._objection(entry, target, found):
                        yield f"outside the known divergence {entry.name}, whose {why}"

    def _objection(self, entry: Divergence, target: Target, found: Judged) -> str:
        if not entry.concerns(target):
            is_ours = replace(entry, versions=SpecifierSet()).concerns(target)
            return f"versions lacks {target.version}" if is_ours else ""
        if why := entry.objection(found.case, found.check, found.judgement):
            return why
        if self._status(entry, found.backend, target) != "present":
            return f"example does not fail that way on {found.backend.label}"
        return "within_half_arithmetic does not hold" if entry.within_half_arithmetic else ""

    def examine(self, entry: Divergence, backend: Backend, device: str) -> str | None:
        """Runs an entry's minimal input: "present", "fixed" or "changed"; None off its place."""
        return self._status(entry, backend, _target(backend, device))

    def _status(self, entry: Divergence, backend: Backend, target: Target) -> str | None:
        key = (entry.name, backend.label, target)
        if key not in self._statuses:
            self._statuses[key] = self._examine(entry, backend, target)
        return self._statuses[key]

    def _examine(self, entry: Divergence, backend: Backend, target: Target) -> str | None:
        device, case = target.device, entry.example
        if not entry.concerns(target):
            return None
        answer = self._ask(case, backend, device, entry.checks)
        if entry.harmless_race in answer.harmless:
            return "present"
        judged = self._judgements(case, backend, device, answer, entry.checks)
        verdicts = {judgement.verdict for judgement in judged.values()}
        if verdicts == {Verdict.UNSUPPORTED}:
            return None
        if in_half(case, backend.allow) and not any(each.symptom for each in judged.values()):
            return None  # it may be allowed, and not fixed
        if verdicts == {Verdict.PASS}:
            return "fixed"
        entries = [entry, *(each for each in self._own(target) if each.model)]  # flaws combine
        matches = (known.match(entries, target, case, *item) for item in judged.items())
        return "present" if any(match is entry for match in matches) else "changed"

    def _judge(self, case: Case, backend: Backend, device: str) -> Judge:
        """Backends that run the same case under the same conventions share one reference. An op
        that is made of a function shares its own."""
        if case is not self._case:
            self._case, self._judges = case, {}
        op = backend.op_for(case, device)
        conventions = backend.conventions(op, device)
        kind = HalfJudge if in_half(case, backend.allow) else Judge
        key = (kind, *conventions.items(), case.op and (backend, device))
        if key not in self._judges:
            self._judges[key] = kind(op, case, conventions)
        return self._judges[key]


def places(backends: Sequence[Backend], devices: Sequence[str]) -> Iterator[tuple[Backend, str]]:
    """Each backend with each of its devices that is selected."""
    for backend in backends:
        yield from ((backend, each) for each in backend.supports if not devices or each in devices)


def _target(backend: Backend, device: str) -> Target:
    return Target(backend.adapter, next(iter(backend.versions.values()), ""), device)


def _targets(backend: Backend, device: str) -> Iterator[Target]:
    """Its own, and that of the backend that it is built on."""
    yield _target(backend, device)
    if name := backend.built_on:
        yield Target(name, backend.versions.get(name, ""), device)
