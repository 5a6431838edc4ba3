"""A run that starts in the folder of an earlier one.

From the first moment the folder says that it is incomplete. Until a run ends there with something
shown, the earlier run's findings are kept, so that it can still be a baseline.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..errors import DamagedFile, UsageError
from ..plan.settings import Settings
from ..store import dump
from ..store.outdir import PREVIOUS, RESULTS, RUN, OutDir
from .header import new_header, read_header
from .saved import NO_FINDING, SavedRun, read_records

_STARTING = "killed or still running"


@contextlib.contextmanager
def restarted(settings: Settings, wait: bool = False) -> Iterator[None]:
    """Holds the output folder. If the run is refused, or ends, before a `Writer` takes over, the
    folder is as it was."""
    out, is_new = OutDir(settings.out), not settings.out.exists()
    with out.reserved(wait):
        before, marked = out.snapshot(), None

        def undo() -> None:
            if marked is None or marked == out.snapshot()[RUN]:
                out.restore(before)
                if is_new:
                    with contextlib.suppress(OSError):
                        settings.out.rmdir()

        try:
            marked = _mark(out, settings)
            yield
        except UsageError:
            undo()
            raise
        undo()


def _mark(out: OutDir, settings: Settings) -> bytes:
    fresh = new_header(settings)
    header = fresh | {"unfinished": _STARTING}
    with contextlib.suppress(DamagedFile):
        last = read_header(out.path)
        problem = f"The run of {fresh['started']} has no results yet. These are the last run's."
        header = last | {"complete": False, "unfinished": _STARTING, "problems": [problem]}
    if not (out.path / RESULTS).exists():
        out.write(RESULTS, b"")
    out.write_run(header)
    SavedRun(out.path, fresh).report()
    return out.read(RUN)


def previous(path: Path) -> Path | None:
    """The kept part of an earlier run in this folder, itself a run's folder."""
    kept = path / PREVIOUS
    return kept if not kept.is_symlink() and (kept / RUN).is_file() else None


def keep_previous(out: OutDir) -> None:
    """Copies what a baseline needs of the run in the folder, unless an earlier one is kept."""
    if previous(out.path):
        return
    out.remove(PREVIOUS)  # what a killed run left of a copy
    try:
        header = read_header(out.path)
        records = [each for each in read_records(out.path, without=NO_FINDING) if each.finding]
    except DamagedFile:
        return
    if not header["backends"]:
        return
    folders = {record.dump for record in records if record.dump and not record.known}
    for each in header.get("baseline", {}).get("open", {}).values():
        folders.update(each["folders"])
    lines = "".join(record.to_json() + "\n" for record in records)
    out.write(f"{PREVIOUS}/{RESULTS}", lines.encode())
    for folder in sorted(folders):
        with contextlib.suppress(DamagedFile):  # its case can still be built from its seed
            for name, data in dump.copy_of(out.path, folder).items():
                out.write(f"{PREVIOUS}/{folder}/{name}", data)
    out.write(f"{PREVIOUS}/{RUN}", dump.json_bytes(header | {"records": len(records)}))
