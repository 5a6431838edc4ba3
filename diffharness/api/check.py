"""`check`, and the examination behind `diffharness check`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from ..engine.backend import Backend, Origin
from ..errors import UsageError
from ..framework import Function
from ..workers import location
from . import function, output, signature
from .catalogue import CatalogueExamination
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
    `conventions`, `features`, `unsupported`, `rejects`, `strict`, `allow`, `overwrites`,
    `tier`, `seed`, `select`, `cases`, `known`, `name` and `shrink`; docs/your-op.md describes them.

    Raises `UsageError` for a wrong option, or a function that takes other arguments.
    """
    if "timeout" in options:
        raise UsageError("check() cannot stop a call in its own process. suite() takes a timeout.")
    folder = output.folder_of(out)
    given = Options.of(op, framework, options)
    origin = origin_of(given, fn, sys._getframe(1).f_globals)
    name = signature.label(given.name) or signature.name_of(fn)
    backend = function.in_process(name, claims_of(given), origin, fn, given.own_backward)
    return examine(given, backend, folder)


def origin_of(options: Options, fn: Function, scope: dict[str, Any]) -> Origin:
    if not callable(fn):
        raise UsageError(f"the second argument must be the function to check, not {fn!r}.")
    backward = None if options.own_backward is None else location.find(options.backward, scope)
    return Origin(options.framework, location.find(fn, scope), backward)


def examine(options: Options, backend: Backend, out: Path | None) -> Result:
    with output.reserved(out):
        examination = CatalogueExamination(options, backend, out)
        for device in options.devices:
            examination.run_all(device)
        if out:
            output.save([examination.share()], options.settings(out), examination.families)
    return output.told(examination.verdict())
