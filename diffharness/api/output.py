"""Where the results of one call go: to the folder that `out=` names, or to pytest's session.

`check` replaces the run in its folder. A call of `compare` adds to what is there, and replaces only
what the same call wrote when its script or test last ran.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import listeners
from ..engine.backend import Backend
from ..errors import DamagedFile, UsageError
from ..plan.settings import Settings
from ..results.header import CALLS, read_header
from ..results.restart import restarted
from ..results.saved import SavedRun, read_records
from ..results.writer import Share, Writer
from ..spec.matrix import Family
from ..store import dump
from .result import Result

#: How often this process made each call into each folder.
_made: Counter[tuple[Path, str]] = Counter()


def folder_of(out: object) -> Path | None:
    if out is None:
        return None
    if not isinstance(out, (str, os.PathLike)) or not os.fspath(out):
        raise UsageError(f"out={out!r} is not a path. Name a folder, or leave it out.")
    return Path(out)


def reserved(out: Path | None) -> contextlib.AbstractContextManager[None]:
    return restarted(Settings(out=out)) if out else contextlib.nullcontext()


def save(shares: Sequence[Share], settings: Settings, families: Sequence[Family] = ()) -> None:
    """Writes them as a whole run, with its reports."""
    writer = Writer(settings, families, [], {})
    for share in shares:
        writer.merge(share)
    writer.finish(complete=True)
    SavedRun.read(settings.out).report()


def told(result: Result, share: Share | None = None) -> Result:
    if listeners.calls is not None:
        listeners.calls.append((result, share))
    return result


@contextlib.contextmanager
def adding(
    out: Path | None, op: str, backend: Backend, device: str, dtype: str, scope: Mapping[str, Any]
) -> Iterator[Callable[[Share, Settings, Result], object]]:
    """Gives the backend a label that no other call has there, and yields what saves its share."""
    if out is None:
        yield lambda share, settings, result: told(result, share)
        return
    with restarted(Settings(out=out), wait=True):
        header = read_header(out)
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        call = (
            f"{test or sys.argv[0]} {scope.get('__file__')} {op}/{backend.adapter}/{device}/{dtype}"
        )
        _made[out.resolve(), call] += 1
        owner = hashlib.sha256(os.fsencode(f"{call} {_made[out.resolve(), call]}")).hexdigest()[:16]
        owners = header.get(CALLS, {})
        with contextlib.suppress(DamagedFile):  # another kind of run holds its labels too
            owners = {
                f"{r.op}/{r.place}/{r.dtype}": "" for r in read_records(out) if "family" in r.axes
            } | owners
        labels = (backend.adapter + f"-{n}" * (n > 1) for n in itertools.count(1))
        backend.label = next(
            n for n in labels if owners.get(f"{op}/{n}/{device}/{dtype}", owner) == owner
        )
        place = f"{op}/{backend.label}/{device}/{dtype}"

        def add(share: Share, settings: Settings, result: Result) -> None:
            shares = [_kept(out, header, place)]
            shares += [share, Share([], {CALLS: {place: owner}}, {}, {})]
            save(shares, dataclasses.replace(settings, out=out, strict=False))
            told(result)

        yield add


def _kept(out: Path, header: Mapping[str, Any], place: str) -> Share:
    """The run in the folder, without one call's results."""
    records = []
    with contextlib.suppress(DamagedFile):  # A record without a family is of `compare` in 0.3.
        records = [
            r
            for r in read_records(out)
            if f"{r.op}/{r.place}/{r.dtype}" != place and "family" in r.axes
        ]
    claims = {
        r.dump: [r.dump.rpartition("/")[2], r.finding] for r in records if r.dump and r.finding
    }
    files = {f"{at}/{name}": data for at in claims for name, data in dump.copy_of(out, at).items()}
    kept = {n: header[n] for n in (CALLS, "backends", "causes", "allow", "strict") if n in header}
    label = place.split("/")[1]
    kept["diagnoses"] = {
        k: e for k, e in header["diagnoses"].items() if not k.startswith(f"{place}/")
    }
    kept["known"] = [each for each in header["known"] if not each["place"].startswith(f"{label}/")]
    kept["not_checked"] = [
        e for e in header.get("not_checked", []) if not e.startswith(f"for {label},")
    ]
    return Share(records, kept, claims, files)
