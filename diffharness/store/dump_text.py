"""A failure in words, under the labels that Chainer's `check_backward` uses."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import dtypes, words
from ..bounds import DIFFERENCES
from ..dtypes import Array
from ..engine.evidence import Evidence, Judgement, worst_index
from ..precision import Precision
from ..spec.case import Case
from .dump import Dump

_SHOWN_ELEMENTS = 120
_CAUSE = "likely cause: "
_REPLAY = "replay: diffharness replay "


def render(
    dump: Dump,
    judgement: Judgement | None,
    shrunk: Judgement | None,
    folder: Path | None,
    history: str,
) -> str:
    """The judgements are of the case as found and as shrunk, where it fails."""
    lines = [
        f"verdict: {dump.verdict} ({dump.finding})",
        _CAUSE + (dump.cause or "unknown"),
        *([_REPLAY + shlex.quote(str(folder))] if folder else []),
        *([f"known divergence: {dump.known}"] if dump.known else []),
        *([f"in a fresh worker: {history}"] if history else []),
        *(f"clue: fails {clue}" for clue in dump.clues),
        f"case: {dump.case.id}",
        f"versions: {words.versions(dump.versions)}",
    ]
    if dump.shrunk and shrunk:
        lines += ["", "== Shrunk ==", *_failure(dump, dump.shrunk.case, shrunk)]
    if judgement:
        lines += [
            "",
            *(["== As found =="] if shrunk else []),
            *_failure(dump, dump.case, judgement),
        ]
    return "\n".join(lines) + "\n"


def with_cause(text: bytes, cause: str | None) -> bytes:
    return _with_line(text, _CAUSE, cause or "unknown")


def moved_to(text: bytes, folder: Path) -> bytes:
    return _with_line(text, _REPLAY, shlex.quote(str(folder)))


def _with_line(text: bytes, label: str, value: str) -> bytes:
    before, found, rest = text.partition(f"\n{label}".encode())
    line = value.encode(errors="backslashreplace")
    return before + found + line + b"\n" + rest.partition(b"\n")[2] if found else text


def _failure(dump: Dump, case: Case, judgement: Judgement) -> Iterator[str]:
    call = case.call
    yield (
        f"check_{dump.check} failed (op={call.op} backend={dump.backend} device={dump.device} "
        f"dtype={case.dtype} layout={call.layout})"
    )
    yield from map(words.printable, judgement.detail.split("\n"))
    yield "arguments: " + ", ".join(f"{name}={value!r}" for name, value in call.arguments.items())
    if call.conventions:
        yield "options: " + ", ".join(map("=".join, call.conventions.items()))
    for index, (name, value) in enumerate(call.inputs.items()):
        yield from (f"inputs[{index}]:", *input_lines(name, value))
    for index, grad in enumerate(case.grad_outputs or () if dump.check == "backward" else ()):
        yield from (f"grad_outputs[{index}]:", *input_lines("upstream gradient", grad))
    for evidence in judgement.evidence:
        if not evidence.comparison.ok:
            source = "published" if dump.symptom == "figures" else "reference"
            source = "numeric" if DIFFERENCES in evidence.comparison.parts else source
            yield from comparison_lines(evidence, dump.check, source, case.dtype)
    if judgement.log:
        yield from ("", *map(words.printable, judgement.log.rstrip().split("\n")))


def input_lines(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for index, part in enumerate(value):
            yield from input_lines(f"{name}[{index}]", part)
        return
    strides = "" if value.flags.c_contiguous else f", strides {value.strides} in bytes"
    yield f"# {name}: {value.dtype.name}, shape {value.shape}{strides}"
    yield array_text(dtypes.plain(value))


def array_text(array: Array, digits: int = 8) -> str:
    edge = 3 if array.ndim < 3 else 2
    return np.array2string(
        array, max_line_width=100, precision=digits, threshold=_SHOWN_ELEMENTS, edgeitems=edge
    )


def comparison_lines(evidence: Evidence, check: str, source: str, dtype: str) -> Iterator[str]:
    comparison, got, index = evidence.comparison, evidence.got, worst_index(evidence)
    noun = "gradients" if check == "backward" else "outputs"
    digits = min(8, Precision.of(dtype).stored_bits // 3 + 2) if dtype in dtypes.FLOATS else 8
    with np.errstate(all="ignore"):
        same = (got == comparison.expected) | (np.isnan(got) & np.isnan(comparison.expected))
        error = np.where(same, 0, np.abs(got - comparison.expected))
        if got.dtype.kind != "f":
            error = comparison.error
        relative = np.where(error == 0, 0, error / np.abs(dtypes.widen(comparison.expected)))
    wrong = int(evidence.wrong.sum())
    yield from (f"{noun} ({source}):", array_text(dtypes.exact(comparison.expected), digits))
    yield from (f"{noun} ({check}):", array_text(dtypes.exact(got), digits))
    yield ""
    yield f"Mismatched elements: {wrong} / {got.size} ({100 * wrong / got.size:.3g}%)"
    yield f"Max absolute difference: {error.max():.6g}"
    yield f"Max relative difference: {relative.max():.6g}"
    yield f"worst element of {evidence.name}:"
    yield f"  shape: {comparison.expected.shape} {got.shape}"
    yield f"  dtype: {comparison.expected.dtype} {dtype if got.dtype.kind == 'f' else got.dtype}"
    yield f"  i: {index}"
    yield f"  {source}[i]: {comparison.expected[index].item()!r}"
    yield f"  {check}[i]: {got[index].item()!r}"
    yield f"  relative error[i]: {relative[index]:.6g}"
    yield f"  absolute error[i]: {error[index]:.6g}"
    yield f"  total tolerance: {comparison.bound[index]:.6g}"
    yield from (f"    {name}: {part[index]:.6g}" for name, part in comparison.parts.items())
    if comparison.note:
        yield f"  {comparison.note}"
