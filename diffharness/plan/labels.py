"""`--backend NAME[@PYTHON]`: the interpreter that it names, and its label in keys and reports.

A label is NAME, or NAME@TAG. The tag is the name of the environment's folder, so it outlasts an
upgrade of the framework and a move to another machine.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import registry
from ..errors import UsageError
from ..workers import environments, interpreter

_LONGEST_PART = 40
_SYSTEM = ("/bin", "/usr/bin", "/usr/local/bin")


def adapter_of(label: str) -> str:
    return label.partition("@")[0]


def parse(texts: Sequence[str]) -> dict[str, str | None]:
    """The interpreter under each label; None for a backend that is named without one."""
    chosen: dict[tuple[str, str | None], str] = {}
    for text in texts:
        name, at, given = text.partition("@")
        registry.adapter(name)
        python = _python(name, given) if at else None
        chosen.setdefault((name, python), f"{name}@{_tag(name, given, python)}" if python else name)
    sharing: dict[str, list[str]] = defaultdict(list)
    for (_, python), label in chosen.items():
        sharing[label].append(python or "")
    for label, pythons in sharing.items():
        if len(pythons) > 1:
            name, _, tag = label.partition("@")
            for python, mark in zip(pythons, _marks(pythons), strict=True):
                chosen[name, python] = f"{name}@{mark}-{tag}"
    labelled = {label: python for (_, python), label in chosen.items()}
    if len(labelled) < len(chosen):
        raise UsageError("two backends would get one label. Rename the folder of one environment.")
    return labelled


def _python(name: str, given: str) -> str:
    if not given:
        raise UsageError(f"--backend {name}@ names no interpreter after the @.")
    if found := environments.python(name, given) or interpreter.locate(given):
        return found
    if environments.is_release(given) and registry.adapter(name).recipe:
        raise UsageError(f"{name} {given} is not set up. Run: diffharness setup {name}@{given}")
    where = "" if os.sep in given else " on PATH"
    raise UsageError(f"backend {name!r} cannot start: there is no interpreter {given}{where}.")


def _tag(name: str, given: str, python: str) -> str:
    path = Path(os.path.normpath(python))
    is_command = path.name == given
    in_environment = path.parent.name == "bin" and str(path.parent) not in _SYSTEM
    part = path.parent.parent.name if in_environment and not is_command else path.name
    return _safe(part.removeprefix(f"{name}-"))


def _marks(pythons: Sequence[str]) -> list[str]:
    """The last part in which all these paths differ, or else a digest of each."""

    def candidates() -> Iterator[list[str]]:
        for parts in zip(*(reversed(Path(each).parts) for each in pythons), strict=False):
            yield [*map(_safe, parts)]
        yield [hashlib.sha256(os.fsencode(each)).hexdigest()[:8] for each in pythons]

    return next(marks for marks in candidates() if len(set(marks)) == len(marks))


def _safe(part: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "_", part).strip("._-")[:_LONGEST_PART] or "env"
