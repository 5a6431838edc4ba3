"""`exhibit.json`: what a report shows of a dump, in a form that needs no op to read."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import registry, strides
from ..dtypes import Array
from ..engine import pattern
from ..engine.backend import Backend
from ..engine.evidence import Evidence, Judgement, spread, worst_index
from ..engine.loop import Engine, Judged
from ..records import Verdict
from ..spec.case import Case
from ..store import dump
from ..store.memory_store import Store
from . import literals
from .history import Reduced

_FORMAT = "diffharness-exhibit"
FORMAT_VERSION = 1

#: The most elements of an array that is spelled out in a summary.
_SPELLED_OUT = 48

#: A line of a kernel's fault that names a place in its source, and the lines shown around that.
_PLACE, _AROUND = re.compile(r"^ *(.*), at (.+):(\d{1,9})$", re.MULTILINE), 3


def document(
    found: Judged, shown: Judged, reduced: Reduced, peers: Sequence[Any], clues: Sequence[str]
) -> dict[str, Any]:
    """`shown` is the failure as shrunk, or else as found."""
    case, small = shown.case.up_to(shown.check), reduced.smallest
    worst, op = _worst(shown.judgement), registry.op_of(case)
    picture = None
    if hasattr(op, "picture") and case.invalid is None:
        conventions = shown.backend.conventions(op, shown.device)
        conventions |= case.call.conventions
        picture = op.picture(case.call, conventions, shown.check, worst and worst_index(worst))
    detail, before = shown.judgement.detail, _worst(found.judgement)
    # A shrunk result is too small to have a pattern.
    if before and pattern.describe(before.wrong) and spread(before) not in detail:
        detail += f"\nIn {before.name} before shrinking, {spread(before)}"
    return plain(f"{shown.finding}", case, shown.judgement) | {
        "detail": detail,
        "layout_as_found": _layout(found.judgement),
        "shrunk": small is not None,
        "out_of_time": small is not None and not small.finished,
        "clues": list(clues),
        "unsteady": reduced.unsteady,
        "fresh_worker": reduced.fresh,
        "arrays": dump.SHRUNK_ARRAYS if small else dump.ARRAYS,
        "picture": picture,
        "others": list(peers),
    }


def plain(finding: str, case: Case, judgement: Judgement) -> dict[str, Any]:
    """Of a failure that was neither shrunk nor drawn. Numbers are text, since JSON has no NaN."""
    worst = _worst(judgement)
    return {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "finding": finding,
        "case": case.id,
        "call": summary(case),
        "detail": judgement.detail,
        "log": judgement.log,
        "arrays": dump.ARRAYS,
        "layout": _layout(judgement),
        "sources": list(_sources(judgement)),
        "worst": worst and _element(worst),
        **{"shrunk": False, "out_of_time": False, "unsteady": False, "fresh_worker": ""},
        **{"clues": [], "picture": None, "others": []},
    }


def is_unsteady(store: Store, folder: str) -> bool:
    return bool(json.loads(store.read(f"{folder}/{dump.EXHIBIT}")).get("unsteady"))


def others(
    engine: Engine, shown: Judged, peers: Sequence[tuple[Backend, str]]
) -> list[dict[str, Any]]:
    """Each other backend's verdict on the case, and its value where this one is worst."""
    worst, rows = _worst(shown.judgement), []
    for backend, device in peers:
        if (backend.label, device) != (shown.backend.label, shown.device):
            judgement = engine.judge(shown.case, backend, device, [shown.check])[shown.check]
            same = [each for each in judgement.evidence if worst and each.name == worst.name]
            value = None
            if worst and same and same[0].got.shape == worst.got.shape:
                value = repr(same[0].got[worst_index(worst)].item())
            detail = "" if judgement.verdict == Verdict.PASS else judgement.detail
            place = f"{backend.label}/{device}"
            rows.append(
                {"place": place, "verdict": judgement.verdict, "value": value, "detail": detail}
            )
    return rows


def summary(case: Case) -> list[str]:
    """The call in a few lines."""
    grads = {f"grad_outputs[{i}]": grad for i, grad in enumerate(case.grad_outputs or ())}
    lines = []
    for name, value in {**case.call.inputs, **grads}.items():
        text = f"[{', '.join(map(_array, value))}]" if isinstance(value, list) else _array(value)
        lines.append(f"{name} = {text}")
    arguments = (f"{name}={literals.scalar(value)}" for name, value in case.call.arguments.items())
    options = ", ".join(f"{name} is {choice}" for name, choice in case.call.conventions.items())
    return [*lines, *filter(None, [", ".join(arguments), options])]


def _array(array: Array) -> str:
    shape = "x".join(map(str, array.shape))
    if 0 < array.size <= _SPELLED_OUT:
        text = literals.nested(array)
    elif array.size and np.all(array == array.flat[0]):
        text = f"<{shape}, all {literals.nested(array.ravel()[:1])[1:-1]}>"
    elif array.size and np.array_equal(array.ravel(), np.arange(1, array.size + 1)):
        text = f"<{shape}, counting from 1>"
    elif 0 < array.size <= _SPELLED_OUT * len(array) and np.all(array == array[0]):
        text = f"{literals.nested(array[:1])} * {len(array)}"
    else:
        text = f"<{shape}>"
    return f"{text} ({kind})" if (kind := strides.describe(array)) else text


def _layout(judgement: Judgement) -> dict[str, Any]:
    return {
        each.name: {
            "axes": pattern.axis_names(each.got.ndim, each.axes),
            "pattern": pattern.describe(each.wrong, each.axes),
        }
        for each in judgement.evidence
    }


def _sources(judgement: Judgement) -> Iterator[dict[str, Any]]:
    """Read now, since a report opens no file outside its run."""
    places = _PLACE.findall(judgement.detail) if judgement.verdict == Verdict.CRASH else []
    for who, file, line in places:
        with contextlib.suppress(OSError, ValueError):
            first = max(1, int(line) - _AROUND)
            lines = Path(file).read_text("utf-8", "replace").rstrip().split("\n")
            around = lines[first - 1 : int(line) + _AROUND]
            yield {"who": who, "file": file, "line": int(line), "first": first, "lines": around}


def _worst(judgement: Judgement) -> Evidence | None:
    return max(judgement.evidence, key=lambda each: each.comparison.worst, default=None)


def _element(evidence: Evidence) -> dict[str, Any]:
    index, comparison = worst_index(evidence), evidence.comparison
    figures = {"got": evidence.got, "expected": comparison.expected, "bound": comparison.bound}
    return {
        "result": evidence.name,
        "index": list(index),
        **{name: repr(array[index].item()) for name, array in figures.items()},
    }
