"""`check`, and the examination behind `diffharness check`."""

from __future__ import annotations

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from .. import location, registry
from ..engine.backend import DECLARED, Backend, Origin
from ..errors import UsageError
from ..framework import Function
from ..spec.declaration import Declaration
from ..spec.op import Op
from . import function, output, signature
from .catalogue import CatalogueExamination
from .options import Options
from .plan import claims_of
from .result import Result


def check(
    op: str | Declaration,
    fn: Function,
    *,
    framework: str,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Checks `fn(*inputs, **arguments)` as `op`, forward and backward, in this process.

    `op` is what `diffharness.op` made, or the name of an installed one.
    `framework` is "torch", "jax" or "numpy". With `out`, results, dumps and reports are written
    to that folder. The other options are `backward`, `dtypes`, `layouts`, `devices`,
    `conventions`, `features`, `unsupported`, `rejects`, `strict`, `allow`, `overwrites`,
    `tier`, `seed`, `budget`, `select`, `cases`, `known`, `name` and `shrink`; docs/your-op.md
    describes them.

    Raises `UsageError` for a wrong option, or a function that takes other arguments.
    """
    if "timeout" in options:
        raise UsageError("check() cannot stop a call in its own process. suite() takes a timeout.")
    folder = output.folder_of(out)
    given = Options.of(op, framework, options)
    origin = origin_of(given, fn, sys._getframe(1).f_globals)
    name = signature.label(given.name) or signature.name_of(fn)
    backend = function.in_process(name, claims_of(given), origin, fn, given.own_backward, given.op)
    return examine(given, backend, folder)


def origin_of(options: Options, fn: Function, scope: dict[str, Any]) -> Origin:
    if not callable(fn):
        raise UsageError(f"the second argument must be the function to check, not {fn!r}.")
    backward = None if options.own_backward is None else location.find(options.backward, scope)
    return with_op(Origin(options.framework, location.find(fn, scope), backward), options.op)


def with_op(origin: Origin, op: Op) -> Origin:
    """A dump says where a declared op is, or its name if it is installed."""
    if (source := getattr(op, "source", None)) is None:
        return origin
    place = op.name if registry.installed().get(op.name) is source else source.place()
    return dataclasses.replace(origin, reference=place, reference_framework=DECLARED)


def examine(options: Options, backend: Backend, out: Path | None) -> Result:
    with output.reserved(out):
        examination = CatalogueExamination(options, backend, out)
        for device in options.devices:
            examination.run_all(device)
        if out:
            output.save([examination.share()], options.settings(out), examination.families)
    return output.told(examination.verdict())
