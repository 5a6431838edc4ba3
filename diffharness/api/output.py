"""The output folder of one call of `check` or `compare`, which has one only with `out=`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from ..plan.settings import Settings
from ..results.restart import restarted
from ..results.saved import SavedRun
from ..results.writer import Share, Writer
from ..spec.matrix import Family


def folder_of(out: object) -> Path | None:
    if out is None:
        return None
    if not isinstance(out, (str, os.PathLike)) or not os.fspath(out):
        raise UsageError(f"out={out!r} is not a path. Name a folder, or leave it out.")
    return Path(out)


def reserved(out: Path | None) -> contextlib.AbstractContextManager[None]:
    return restarted(Settings(out=out)) if out else contextlib.nullcontext()


def save(share: Share, settings: Settings, families: Sequence[Family] = ()) -> None:
    """Writes it as a whole run, with its reports."""
    writer = Writer(settings, families, [], {})
    writer.merge(share)
    writer.finish(complete=True)
    SavedRun.read(settings.out).report()
