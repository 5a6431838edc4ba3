"""From trials to a `Result`, and to the output folder that `check` and `run` write too."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..adapter import Call
from ..api import output
from ..api.result import Finding, Result
from ..dtypes import FLOATS
from ..plan.settings import Settings
from ..records import MAX_DETAIL, SHOWED_NOTHING, Record, Verdict, capped
from ..results.writer import Share
from ..spec.case import Case
from ..store import dump, npz
from ..store.memory_store import MemoryStore
from ..triage import exhibit
from . import text
from .function import is_float
from .probe import coarsest
from .repro import Invocation
from .trial import AS_GIVEN, Trial


class Report:
    def __init__(self, op: str, framework: str, seed: int, out: Path | None) -> None:
        self._op, self._framework, self._seed, self._out = op, framework, seed, out
        self._trials: list[Trial] = []
        self._records: list[Record] = []
        self._findings: dict[str, Finding] = {}
        self._store = MemoryStore(out)

    def add(self, trials: Iterable[Trial], invocation: Invocation | None) -> None:
        for trial in trials:
            self._trials.append(trial)
            judgement, device = trial.ruling.judgement, trial.subject.device
            case = self._case(trial)
            backend = "reference" if trial.ruling.against_reference else self._framework
            key = folder = None
            if judgement.symptom is not None:
                place = [self._op, backend, device, case.dtype, trial.check, judgement.symptom]
                key = "/".join(place)
                folder, is_first, _ = self._store.claim(key, key)
                if is_first:
                    self._findings[key] = self._finding(trial, case, key, folder, invocation)
                cases = [*self._findings[key].cases, case.id]
                self._findings[key] = dataclasses.replace(self._findings[key], cases=cases)
            self._records.append(
                Record(
                    case=case.id,
                    op=self._op,
                    backend=backend,
                    device=device,
                    dtype=case.dtype,
                    check=trial.check,
                    verdict=judgement.verdict,
                    finding=key,
                    known=None,
                    axes=case.axes,
                    worst=capped(trial.ruling.worst),
                    detail=trial.detail[:MAX_DETAIL],
                    dump=folder,
                    error=capped(judgement.relative_error) if key else None,
                )
            )

    def result(self, subject: str) -> Result:
        counts = Counter(str(record.verdict) for record in self._records)
        findings, notes = list(self._findings.values()), list(self._notes())
        return Result(subject, findings, dict(counts), notes, self._is_forward_only())

    def _is_forward_only(self) -> bool:
        """A forward pass that fails ends the comparison, whether or not there is a backward."""
        checked = {r.check for r in self._records if r.verdict != Verdict.UNSUPPORTED}
        is_float = any(record.dtype in FLOATS for record in self._records)
        return (
            is_float
            and checked == {"forward"}
            and not any(f.fails for f in self._findings.values())
        )

    def save(self) -> None:
        if self._out is None:
            return
        subject = self._trials[0].subject
        described = {
            "adapter": self._framework,
            "versions": dict(subject.framework.versions()),
            "devices": [subject.device],
            "strict": False,
            "has_gradient": any(record.dtype in FLOATS for record in self._records),
        }
        causes = {key: finding.cause for key, finding in self._findings.items() if finding.cause}
        header = {
            "backends": {record.backend: described for record in self._records},
            "diagnoses": {k: {"name": c, "cause": c, "remedy": ""} for k, c in causes.items()},
        }
        # The writer takes the records of one case together.
        order = list(dict.fromkeys(record.case for record in self._records))
        records = sorted(self._records, key=lambda record: order.index(record.case))
        share = Share(records, header, self._store.claims, self._store.files)
        output.save(share, Settings(seed=self._seed, out=self._out))

    def _case(self, trial: Trial) -> Case:
        subject, count = trial.subject, len(trial.subject.positions)
        arrays, upstream = trial.arrays[:count], trial.arrays[count:]
        floats = [array.dtype.name for array in arrays if is_float(array)]
        dtype = coarsest(*floats) if floats else arrays[0].dtype.name
        inputs = {f"x{n}": array for n, array in zip(subject.positions, arrays, strict=True)}
        call = Call(self._op, inputs, {f"x{n}": each for n, each in subject.constants.items()})
        axes = {"dtype": dtype, "memory": trial.memory}
        return Case(f"{self._op}-{dtype}-{trial.memory}", call, dtype, upstream or None, axes)

    def _finding(
        self, trial: Trial, case: Case, key: str, folder: str, invocation: Invocation | None
    ) -> Finding:
        judgement, path = trial.ruling.judgement, self._out and self._out / folder
        assert judgement.symptom is not None
        script = ""
        if path and invocation:
            given = self._trials[0]
            script = invocation.script(given.subject, given.arrays, self._seed)
        words = text.render(trial, case, key, self._seed, path / dump.REPRO if path else None)
        if path:
            shown = exhibit.plain(key, case.up_to("forward"), judgement)
            files = {
                dump.TEXT: words.encode(errors="backslashreplace"),
                dump.REPRO: script.encode(errors="backslashreplace"),
                dump.ARRAYS: _arrays(trial, case),
                dump.EXHIBIT: dump.json_bytes(shown | {"detail": trial.detail}),
            }
            for name, data in files.items():
                self._store.write(f"{folder}/{name}", data)
        return Finding(
            key=key,
            verdict=str(judgement.verdict),
            device=trial.subject.device,
            dtype=case.dtype,
            check=trial.check,
            symptom=judgement.symptom,
            fails=judgement.verdict != Verdict.IMPRECISE,
            cases=[],
            detail=trial.detail,
            cause=judgement.cause,
            call=case.call,
            grad_outputs=case.grad_outputs,
            dump=words,
            repro=script,
            folder=path,
            summary=_summary(case),
        )

    def _notes(self) -> Iterator[str]:
        refused = {}
        for trial in self._trials:
            verdict, detail = trial.ruling.judgement.verdict, trial.ruling.judgement.detail
            check = "double backward" if trial.order == 2 else trial.check
            if trial.memory == AS_GIVEN and verdict == Verdict.PASS:
                yield f"The {check} check {detail}."
            elif trial.memory == AS_GIVEN and verdict in SHOWED_NOTHING:
                yield f"The {check} check is {verdict}: {detail}."
            elif verdict == Verdict.UNSUPPORTED:
                refused[trial.memory] = detail.partition("\n")[0][:200]
        yield from (f"Not checked: {detail}" for detail in refused.values())


def _summary(case: Case) -> list[str]:
    """The upstream gradients are left to the dump: they are seldom what matters."""
    return exhibit.summary(case.up_to("forward"))


def _arrays(trial: Trial, case: Case) -> bytes:
    more = {f"directions_{n}": direction for n, direction in trial.ruling.directions.items()}
    call = dataclasses.replace(case.call, inputs={**case.call.inputs, **more})
    return npz.of_failure(dataclasses.replace(case, call=call), trial.ruling.judgement)
