"""The dump of a trial, under the labels of the catalogue's dumps and of Chainer's."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .. import dtypes
from ..case import Case
from ..dtypes import Array
from ..dump_text import printable
from ..judge import Evidence, worst_index
from .examination import Trial

_SHOWN_ELEMENTS = 120


def render(trial: Trial, case: Case, key: str, seed: int, script: Path | None) -> str:
    judgement, subject = trial.ruling.judgement, trial.subject
    versions = ", ".join(f"{name} {each}" for name, each in subject.framework.versions().items())
    again = f"python {shlex.quote(str(script))}" if script else f"the same call, with seed={seed}"
    op, backend, *_ = key.split("/")
    lines = [
        f"verdict: {judgement.verdict} ({key})",
        f"likely cause: {judgement.cause or 'unknown'}",
        f"replay: {again}",
        f"case: {case.id}",
        f"versions: {versions}",
        "",
        f"check_{trial.check} failed (op={op} backend={backend} device={subject.device} "
        f"dtype={case.dtype} memory={trial.memory})",
        *map(printable, trial.detail.split("\n")),
    ]
    if case.call.arguments:
        named = (f"{name}={value!r}" for name, value in case.call.arguments.items())
        lines.append(f"arguments: {', '.join(named)}")
    for position, (name, array) in zip(subject.positions, case.call.inputs.items(), strict=True):
        lines += [f"inputs[{position}]:", *_input(name, array)]
    for number, grad in enumerate(case.grad_outputs or ()):
        lines += [f"grad_outputs[{number}]:", *_input("upstream gradient", grad)]
    for position, direction in trial.ruling.directions.items():
        lines += [f"directions[{position}]:", _array(direction)]
    for evidence in judgement.evidence:
        if not evidence.comparison.ok:
            lines += _comparison(evidence, trial, case.dtype)
    if judgement.log:
        lines += ["", *map(printable, judgement.log.rstrip().split("\n"))]
    return "\n".join(lines) + "\n"


def _input(name: str, array: Array) -> Iterator[str]:
    strides = "" if array.flags.c_contiguous else f", strides {array.strides} in bytes"
    yield f"# {name}: {array.dtype.name}, shape {array.shape}{strides}"
    yield _array(array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


def _array(array: Array) -> str:
    edge = 3 if array.ndim < 3 else 2
    return np.array2string(array, max_line_width=100, threshold=_SHOWN_ELEMENTS, edgeitems=edge)


def _comparison(evidence: Evidence, trial: Trial, dtype: str) -> Iterator[str]:
    comparison, got, index = evidence.comparison, evidence.got, worst_index(evidence)
    noun = "gradients" if trial.check == "backward" else "outputs"
    source, expected = "numeric" if trial.numeric else "reference", comparison.expected
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    error = np.where(same, 0, np.abs(got - expected))
    relative = np.where(error == 0, 0, error / np.abs(expected))
    wrong = int(evidence.wrong.sum())
    yield from (f"{noun} ({source}):", _array(dtypes.widen(expected)))
    yield from (f"{noun} ({trial.check}):", _array(dtypes.widen(got)))
    yield ""
    yield f"Mismatched elements: {wrong} / {got.size} ({100 * wrong / got.size:.3g}%)"
    yield f"Max absolute difference: {error.max():.6g}"
    yield f"Max relative difference: {relative.max():.6g}"
    yield f"worst element of {comparison.note or evidence.name}:"
    yield f"  shape: {expected.shape} {got.shape}"
    yield f"  dtype: float64 {dtype}"
    yield f"  i: {index}"
    yield f"  {source}[i]: {float(expected[index])!r}"
    yield f"  {trial.check}[i]: {float(got[index])!r}"
    yield f"  relative error[i]: {relative[index]:.6g}"
    yield f"  absolute error[i]: {error[index]:.6g}"
    yield f"  total tolerance: {comparison.bound[index]:.6g}"
    yield from (f"    {name}: {part[index]:.6g}" for name, part in comparison.parts.items())
