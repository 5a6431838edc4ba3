"""A dump: one failing check, stored so that it can be read, replayed and accepted.

`case.json` with `buffers.npz` holds the call exactly, strides and scalar types included, as found
and as shrunk. `triage.dumper` adds the files that are for people and for the reports.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import codec, limits, registry
from ..dtypes import Array
from ..engine.backend import Earlier, Origin
from ..engine.footprint import Footprint
from ..engine.loop import Judged
from ..spec.case import Case
from . import authorship, documents, npz, vectors
from .outdir import FAILURES

_FORMAT = "diffharness-dump"
_FORMAT_VERSION = 1

TEXT = "dump.txt"
CASE = "case.json"
ARRAYS = "arrays.npz"
SHRUNK_ARRAYS = "shrunk.npz"
EXHIBIT = "exhibit.json"
REPRO = "repro.py"
_BUFFERS = "buffers.npz"
_FILES = (_BUFFERS, ARRAYS, SHRUNK_ARRAYS, CASE, EXHIBIT, REPRO, TEXT)

_LABELS = ("finding", "backend", "adapter", "device", "check", "verdict", "symptom", "detail")


@dataclass(frozen=True)
class Shrunk:
    case: Case
    #: The calls that it needs before it.
    earlier: Sequence[Earlier]
    relative_error: float | None
    misfit: float


@dataclass(frozen=True)
class Extent:
    """All the checks of a run that a dump stands for."""

    families: Sequence[str]
    #: The lowest and highest of their relative errors.
    errors: Sequence[float]
    footprint: Footprint | None = None

    def __or__(self, other: Extent) -> Extent:
        errors, ours, theirs = [*self.errors, *other.errors], self.footprint, other.footprint
        return Extent(
            sorted({*self.families, *other.families}),
            errors and [min(errors), max(errors)],
            ours | theirs if ours and theirs else ours or theirs,
        )


@dataclass(frozen=True)
class Dump:
    finding: str
    backend: str
    adapter: str
    device: str
    check: str
    verdict: str
    symptom: str
    detail: str
    versions: Mapping[str, str]
    #: The largest finite error over the result's scale.
    relative_error: float | None
    misfit: float
    case: Case
    #: What the worker ran before, unless the failure is known not to need it.
    earlier: Sequence[Earlier] = ()
    conventions: Mapping[str, str] = field(default_factory=dict)
    allow: Sequence[str] = ()
    #: The places of the known races that were let pass.
    harmless: Sequence[str] = ()
    #: An author's function, and whether this user made the dump of it.
    function: Origin | None = None
    is_own: bool = False
    #: For a backend's dump, what `--ops` named.
    sources: Sequence[str] = ()
    shrunk: Shrunk | None = None
    clues: Sequence[str] = ()
    cause: str | None = None
    #: The name of the known divergence that accounts for it.
    known: str = ""
    extent: Extent | None = None

    @staticmethod
    def of(found: Judged) -> Dump:
        backend, judgement = found.backend, found.judgement
        assert found.finding is not None
        assert judgement.symptom is not None
        return Dump(
            finding=found.finding,
            backend=backend.label,
            adapter=backend.adapter,
            device=found.device,
            check=found.check,
            verdict=judgement.verdict,
            symptom=judgement.symptom,
            detail=judgement.detail,
            versions=backend.versions,
            relative_error=judgement.relative_error,
            misfit=judgement.misfit,
            case=found.case,
            conventions=backend.conventions(registry.op_of(found.case), found.device),
            allow=backend.allow,
            harmless=judgement.harmless,
            function=backend.function and backend.origin(found.case.call.op),
            sources=() if backend.function else registry.sources(),
            cause=found.known.cause if found.known else None,
            known=found.known.name if found.known else "",
            extent=Extent([], [], found.footprint),
        )


def files(dump: Dump) -> dict[str, bytes]:
    """The files that `read` reads."""
    buffers: dict[str, Any] = {}

    def put(data: Array) -> str:
        buffers[name := str(len(buffers))] = data
        return name

    def stored(case: Case) -> dict[str, Any]:
        return vectors.write_stored(case, put)

    def failure(each: Dump | Shrunk) -> dict[str, Any]:
        return {
            "relative_error": codec.encode(each.relative_error, put),
            "misfit": codec.encode(each.misfit, put),
            "case": stored(each.case),
            "earlier": [{"device": device, **stored(case)} for case, device in each.earlier],
        }

    document = {
        "format": _FORMAT,
        "version": _FORMAT_VERSION,
        **{name: getattr(dump, name) for name in _LABELS},
        "versions": dict(dump.versions),
        "cause": dump.cause,
        "clues": list(dump.clues),
        "conventions": dict(dump.conventions),
        "allow": list(dump.allow),
        **({"harmless_races": list(dump.harmless)} if dump.harmless else {}),
        **({"known": dump.known} if dump.known else {}),
        **({"sources": list(dump.sources)} if dump.sources else {}),
        "function": dump.function and vars(dump.function),
        **failure(dump),
        "shrunk": dump.shrunk and failure(dump.shrunk),
        "extent": dump.extent and asdict(dump.extent),
    }
    if dump.function:
        document["signature"] = authorship.signature(document, buffers)
    return {_BUFFERS: npz.pack(buffers), CASE: json_bytes(document)}


def amend(stored: bytes, cause: str | None, extent: Extent) -> bytes:
    """`case.json` with what only the whole run can tell."""
    document = json.loads(stored)
    extent |= _extent(document) or extent
    return json_bytes(document | {"cause": cause, "extent": asdict(extent)})


def json_bytes(document: Any) -> bytes:
    return json.dumps(document, indent=1, allow_nan=False).encode()


def folder_of(path: Path) -> Path:
    """A dump is named by its folder or by one of its files."""
    return path.parent if path.name in _FILES else path


def is_inside(run: Path, folder: str) -> bool:
    """A run's files say where its dumps are, and may come from anywhere."""
    return bool(folder) and (run / folder).resolve().parent == run.resolve() / FAILURES


def copy_of(run: Path, folder: str) -> dict[str, bytes]:
    """Those of a dump's files that are there."""
    paths = [run / folder / name for name in _FILES] if is_inside(run, folder) else []
    with documents.reading(f"dump {run / folder}"):
        paths = [path for path in paths if path.is_file() and not path.is_symlink()]
        for path in paths:
            limit = limits.DUMP if path.suffix == ".npz" else limits.FILE
            limit.check(path.stat().st_size, path.name)
        return {path.name: path.read_bytes() for path in paths}


def read(path: Path) -> Dump:
    folder = folder_of(path)
    with documents.reading(f"dump {folder}"):
        if (
            not (folder / CASE).is_file()
            and not (folder / _BUFFERS).exists()
            and (folder / REPRO).is_file()
        ):
            raise ValueError(
                f"it is a dump of compare() in 0.3, which has no case. Run its {REPRO}."
            )
        if not (folder / CASE).is_file():
            raise ValueError(f"there is no {CASE}. Name one of the folders in a run's failures/.")
    with documents.reading(f"dump {folder / _BUFFERS}"):
        buffers = npz.read_buffers(folder / _BUFFERS)
        get = buffers.__getitem__

    def failure(stored: Mapping[str, Any]) -> dict[str, Any]:
        earlier = [
            (vectors.read_stored(each, get), str(each["device"])) for each in stored["earlier"]
        ]
        return {
            "relative_error": _optional_float(codec.decode(stored["relative_error"], get)),
            "misfit": float(codec.decode(stored["misfit"], get)),
            "case": vectors.read_stored(stored["case"], get),
            "earlier": earlier,
        }

    with documents.reading(f"dump {folder / CASE}"):
        document = documents.read_json(folder / CASE)
        if document.get("format") != _FORMAT:
            raise ValueError("it is not a diffharness dump")
        documents.check_version(document["version"], _FORMAT_VERSION)
        function, shrunk, cause = document["function"], document["shrunk"], document["cause"]
        dump = Dump(
            **{name: str(document[name]) for name in _LABELS},  # type: ignore[arg-type]
            **failure(document),
            versions={name: str(version) for name, version in document["versions"].items()},
            conventions=documents.table_at(document, "conventions"),
            allow=[str(name) for name in document.get("allow", [])],
            harmless=[str(place) for place in document.get("harmless_races", [])],
            function=function and _origin(function),
            is_own=bool(function) and authorship.is_own(document, buffers),
            sources=[str(each) for each in document.get("sources", [])],
            shrunk=shrunk and Shrunk(**failure(shrunk)),
            clues=[str(clue) for clue in document["clues"]],
            cause=cause and str(cause),
            known=str(document.get("known", "")),
            extent=_extent(document),
        )
        if any(each and dump.check not in each.case.checks for each in (dump, dump.shrunk)):
            raise ValueError(f"its case has no check {dump.check!r}")
        return dump


def _extent(document: Mapping[str, Any]) -> Extent | None:
    if not (stored := document.get("extent")):
        return None
    footprint = stored.get("footprint") and Footprint(**stored["footprint"])
    return Extent([*map(str, stored["families"])], [*map(float, stored["errors"])], footprint)


def _origin(stored: Mapping[str, Any]) -> Origin:
    backward = None if stored["backward"] is None else str(stored["backward"])
    names = str(stored["framework"]), str(stored["forward"])
    return Origin(
        *names,
        backward,
        bool(stored["inputs_first"]),
        overwrites=[str(name) for name in stored.get("overwrites", ())],
        reference=str(stored.get("reference", "")),
        reference_framework=str(stored.get("reference_framework", "")),
    )


def _optional_float(value: Any) -> float | None:
    return None if value is None else float(value)
