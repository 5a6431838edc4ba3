"""The dump of a trial, under the labels of the catalogue's dumps and of Chainer's."""

from __future__ import annotations

import shlex
from pathlib import Path

from .. import words
from ..spec.case import Case
from ..store.dump_text import array_text, comparison_lines, input_lines
from .trial import Trial


def render(trial: Trial, case: Case, key: str, seed: int, script: Path | None) -> str:
    judgement, subject = trial.ruling.judgement, trial.subject
    again = f"python {shlex.quote(str(script))}" if script else f"the same call, with seed={seed}"
    op, backend, *_ = key.split("/")
    lines = [
        f"verdict: {judgement.verdict} ({key})",
        f"likely cause: {judgement.cause or 'unknown'}",
        f"replay: {again}",
        f"case: {case.id}",
        f"versions: {words.versions(subject.framework.versions())}",
        "",
        f"check_{trial.check} failed (op={op} backend={backend} device={subject.device} "
        f"dtype={case.dtype} memory={trial.memory})",
        *map(words.printable, trial.detail.split("\n")),
    ]
    if case.call.arguments:
        named = (f"{name}={value!r}" for name, value in case.call.arguments.items())
        lines.append(f"arguments: {', '.join(named)}")
    for position, (name, array) in zip(subject.positions, case.call.inputs.items(), strict=True):
        lines += [f"inputs[{position}]:", *input_lines(name, array)]
    for number, grad in enumerate(case.grad_outputs or ()):
        lines += [f"grad_outputs[{number}]:", *input_lines("upstream gradient", grad)]
    for position, direction in trial.ruling.directions.items():
        lines += [f"directions[{position}]:", array_text(direction)]
    source = "numeric" if trial.numeric else "reference"
    for evidence in judgement.evidence:
        if not evidence.comparison.ok:
            lines += comparison_lines(evidence, trial.check, source, case.dtype)
    if judgement.log:
        lines += ["", *map(words.printable, judgement.log.rstrip().split("\n"))]
    return "\n".join(lines) + "\n"
