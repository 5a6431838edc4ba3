"""`check`, and the examination behind `diffharness check`."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..formats.outdir import OutDir
from ..framework import Function
from ..judging.backend import Backend, Origin
from ..saved.results import SavedRun, Writer
from ..workers import location
from . import function
from .examination import Examination
from .options import Options
from .plan import claims_of
from .result import Result


def check(
    op: str,
    fn: Function,
    *,
    framework: str,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Checks `fn(x, rois, **arguments)` as the op `op`, forward and backward, in this process.

    `framework` is "torch", "jax" or "numpy". With `out`, results, dumps and reports are written
    to that folder. The other options are `backward`, `dtypes`, `layouts`, `devices`,
    `conventions`, `features`, `unsupported`, `rejects`, `strict`, `tier`, `seed`, `select`,
    `cases`, `known`, `name` and `shrink`; docs/your-op.md describes them.

    Raises `UsageError` for a wrong option, or a function that takes other arguments.
    """
    if "timeout" in options:
        raise UsageError("check() cannot stop a call in its own process. suite() takes a timeout.")
    if out is not None and not os.fspath(out):
        raise UsageError("out is empty. Name a folder, or leave it out.")
    given = Options.of(op, framework, options)
    backward = given.backward if callable(given.backward) else None
    origin = origin_of(given, fn, sys._getframe(1).f_globals)
    name = function.label(given.name) or function.name_of(fn)
    backend = function.in_process(name, claims_of(given), origin, fn, backward)
    return examine(given, backend, None if out is None else Path(out))


def origin_of(options: Options, fn: Function, scope: dict[str, Any]) -> Origin:
    if not callable(fn):
        raise UsageError(f"the second argument must be the function to check, not {fn!r}.")
    backward = location.find(options.backward, scope) if callable(options.backward) else None
    return Origin(options.framework, location.find(fn, scope), backward)


def examine(options: Options, backend: Backend, out: Path | None) -> Result:
    examination = Examination(options, backend, out)
    with OutDir(out).reserved() if out else contextlib.nullcontext():
        for device in options.devices:
            examination.run(device)
        if out:
            writer = Writer(options.settings(out), examination.families, [], {})
            writer.merge(examination.share())
            writer.finish(complete=True)
            SavedRun.read(out).report()
    return examination.result()
