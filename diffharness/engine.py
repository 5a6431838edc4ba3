"""The engine: one concrete case on one backend, to records and dumps.

The matrix, outside vectors and dumps are sources of cases; the command line and pytest are fronts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from . import dump, dump_text, known, registry
from .backend import Backend, Earlier
from .case import Case
from .dump import Dump
from .judge import Judge, Judgement
from .known import Divergence, Subject
from .outdir import OutDir
from .records import FAILURES, Record, Verdict

_MAX_DETAIL = 500


class Engine:
    def __init__(self, divergences: Sequence[Divergence] = (), out: OutDir | None = None) -> None:
        self._divergences, self._out = divergences, out
        self._case: Case | None = None
        self._judges: dict[tuple[tuple[str, str], ...], Judge] = {}
        self._dumps: dict[str, str] = {}
        self._statuses: dict[tuple[str, str, str], str | None] = {}

    def run(self, case: Case, backend: Backend, device: str) -> list[Record]:
        """One record for each check. The first finding of its kind in a family is dumped."""
        earlier = backend.earlier
        alone = functools.cache(lambda: self.replay(case, backend, device, ()))
        records = []
        for check, judgement in self.judge(case, backend, device).items():
            entry = folder = None
            if judgement.symptom is not None:
                entry = self.match(case, backend, device, check, judgement)
                if self._out is not None:
                    found = describe(case, backend, device, check, judgement)
                    folder = self._dump(self._out, found, judgement, entry, earlier, alone)
            records.append(_record(case, backend, device, check, judgement, entry, folder))
        return records

    def judge(self, case: Case, backend: Backend, device: str) -> dict[str, Judgement]:
        outcomes = backend.run(case, device)
        judgements = {}
        for check in case.checks:
            if check in outcomes:
                judge = self._judge(case, backend.conventions(case.call.op, device))
                judgements[check] = judge(check, outcomes[check])
            elif reason := backend.lacks(case, device, check):
                judgements[check] = Judgement(Verdict.UNSUPPORTED, reason)
            else:
                judgements[check] = Judgement(Verdict.INCONCLUSIVE, "the forward call failed")
        return judgements

    def replay(
        self, case: Case, backend: Backend, device: str, earlier: Sequence[Earlier]
    ) -> dict[str, Judgement]:
        """Judges the case in a fresh worker, after these earlier cases."""
        with contextlib.closing(backend.fresh()) as fresh:
            for before in earlier:
                fresh.run(*before)
            return self.judge(case, fresh, device)

    def match(
        self, case: Case, backend: Backend, device: str, check: str, judgement: Judgement
    ) -> Divergence | None:
        """A range of error admits many faults, so it counts only while its example is unchanged."""
        entries = list(self._divergences)
        while entry := known.match(entries, _subject(backend, device), case, check, judgement):
            if entry.error is None or self.examine(entry, backend, device) == "present":
                break
            entries = [each for each in entries if each is not entry]
        return entry

    def examine(self, entry: Divergence, backend: Backend, device: str) -> str | None:
        """Runs an entry's minimal input: "present", "fixed" or "changed"; None off its place."""
        key = (entry.name, backend.label, device)
        if key not in self._statuses:
            self._statuses[key] = self._examine(entry, backend, device)
        return self._statuses[key]

    def _examine(self, entry: Divergence, backend: Backend, device: str) -> str | None:
        subject, case = _subject(backend, device), entry.example
        if not entry.concerns(subject):
            return None
        judged = self.judge(case, backend, device)
        judged = {check: each for check, each in judged.items() if check in entry.checks}
        verdicts = {judgement.verdict for judgement in judged.values()}
        if verdicts == {Verdict.UNSUPPORTED}:
            return None
        if verdicts == {Verdict.PASS}:
            return "fixed"
        entries = [entry, *self._divergences]
        matches = (known.match(entries, subject, case, *item) for item in judged.items())
        return "present" if any(match is entry for match in matches) else "changed"

    def _judge(self, case: Case, conventions: Mapping[str, str]) -> Judge:
        """Backends that run the same case under the same conventions share one reference."""
        if case is not self._case:
            self._case, self._judges = case, {}
        key = tuple(conventions.items())
        if key not in self._judges:
            self._judges[key] = Judge(registry.op(case.call.op), case, conventions)
        return self._judges[key]

    def _dump(
        self,
        out: OutDir,
        found: Dump,
        judgement: Judgement,
        entry: Divergence | None,
        earlier: Sequence[Earlier],
        alone: Callable[[], Mapping[str, Judgement]],
    ) -> str:
        key = f"{found.finding}/{entry.name}" if entry else found.finding
        name = f"{key}/{found.case.axes.get('family', 'case')}"
        if name not in self._dumps:
            folder, is_ours, is_first = out.claim(name, key)
            self._dumps[name] = folder
            if is_ours:
                history = ""
                if entry is None and judgement.verdict in FAILURES:
                    # A fresh worker costs a framework's import, so each finding gets one.
                    if is_first and alone()[found.check].symptom == judgement.symptom:
                        history = "fails the same way"
                    else:
                        found = dataclasses.replace(found, earlier=earlier)
                        history = vanished(len(earlier)) if is_first else ""
                text = dump_text.render(found, judgement, out.path / folder, entry, history)
                dump.write(out, folder, found, judgement, text)
        return self._dumps[name]


def vanished(earlier: int) -> str:
    return (
        "does not fail this way, so the result depends on earlier calls or on chance; "
        f"the {earlier} case(s) before it are stored with it"
    )


def places(backends: Sequence[Backend], devices: Sequence[str]) -> Iterator[tuple[Backend, str]]:
    """Each backend with each of its devices that is selected."""
    for backend in backends:
        yield from ((backend, each) for each in backend.supports if not devices or each in devices)


def describe(case: Case, backend: Backend, device: str, check: str, judgement: Judgement) -> Dump:
    assert judgement.symptom is not None
    errors = [error for each in judgement.evidence if (error := each.relative_error) is not None]
    return Dump(
        finding=_key(case, backend, device, check, judgement.symptom),
        backend=backend.label,
        adapter=backend.adapter,
        device=device,
        check=check,
        verdict=judgement.verdict,
        symptom=judgement.symptom,
        detail=judgement.detail,
        versions=backend.versions,
        relative_error=max(errors, default=None),
        misfit=judgement.misfit,
        case=case,
    )


def _key(case: Case, backend: Backend, device: str, check: str, symptom: str) -> str:
    return "/".join([case.call.op, backend.label, device, case.dtype, check, symptom])


def _subject(backend: Backend, device: str) -> Subject:
    return Subject(backend.adapter, next(iter(backend.versions.values()), ""), device)


def _record(
    case: Case,
    backend: Backend,
    device: str,
    check: str,
    judgement: Judgement,
    entry: Divergence | None,
    folder: str | None,
) -> Record:
    symptom, worst = judgement.symptom, judgement.worst
    return Record(
        case=case.id,
        op=case.call.op,
        backend=backend.label,
        device=device,
        dtype=case.dtype,
        check=check,
        verdict=judgement.verdict,
        finding=None if symptom is None else _key(case, backend, device, check, symptom),
        known=entry.name if entry else None,
        axes=case.axes,
        worst=None if worst is None else min(worst, sys.float_info.max),
        detail=judgement.detail[:_MAX_DETAIL],
        dump=folder,
    )
