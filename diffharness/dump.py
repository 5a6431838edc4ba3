"""A dump: one failing check, stored so that it can be read, replayed and accepted.

`dump.txt` is for people, `arrays.npz` for their own analysis, and `case.json` with `buffers.npz`
holds the call exactly, strides and scalar types included.
"""

from __future__ import annotations

import dataclasses
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import codec, documents, dtypes, vectors
from .backend import Earlier
from .case import Case
from .dtypes import Array
from .judge import Judgement
from .outdir import OutDir

FORMAT = "diffharness-dump"
FORMAT_VERSION = 1

TEXT = "dump.txt"
_CASE = "case.json"
_BUFFERS = "buffers.npz"
_ARRAYS = "arrays.npz"

_MAX_BUFFER_BYTES = 8 * codec.MAX_ELEMENTS
_LABELS = ("finding", "backend", "adapter", "device", "check", "verdict", "symptom", "detail")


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


def write(out: OutDir, folder: str, dump: Dump, judgement: Judgement, text: str) -> None:
    buffers: dict[str, Any] = {}

    def put(data: Array) -> str:
        buffers[name := str(len(buffers))] = data
        return name

    def stored(case: Case) -> dict[str, Any]:
        figures = case.figures and vectors.write_figures(case.figures, put)
        return {"id": case.id, "call": documents.write_case(case, put), "figures": figures}

    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        **{name: getattr(dump, name) for name in _LABELS},
        "versions": dict(dump.versions),
        "relative_error": codec.encode(dump.relative_error, put),
        "misfit": codec.encode(dump.misfit, put),
        "case": stored(dump.case),
        "earlier": [{"device": device, **stored(case)} for case, device in dump.earlier],
    }
    with out.writing():
        with out.create(f"{folder}/{_BUFFERS}") as file:
            np.savez(file, **buffers)
        with out.create(f"{folder}/{_ARRAYS}") as file:
            np.savez(file, **_plain_arrays(dump.case, judgement))
        with out.create(f"{folder}/{_CASE}") as file:
            file.write(json.dumps(document, indent=1, allow_nan=False).encode())
        with out.create(f"{folder}/{TEXT}") as file:
            file.write(text.encode(errors="backslashreplace"))


def _plain_arrays(case: Case, judgement: Judgement) -> dict[str, Any]:
    arrays = {}
    for name, value in {**case.call.inputs, "grad_outputs": case.grad_outputs or []}.items():
        parts = enumerate(value) if isinstance(value, (list, tuple)) else [(None, value)]
        for index, array in parts:
            plain = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            arrays[name if index is None else f"{name}_{index}"] = plain
    for each in judgement.evidence:
        arrays[f"{each.name}_got"] = dtypes.widen(each.got)
        arrays[f"{each.name}_expected"] = each.comparison.expected
        arrays[f"{each.name}_bound"] = each.comparison.bound
    return arrays


def folder_of(path: Path) -> Path:
    """A dump is named by its folder or by one of its files."""
    return path.parent if path.name in (TEXT, _CASE, _BUFFERS, _ARRAYS) else path


def read(path: Path) -> Dump:
    folder = folder_of(path)
    with documents.reading(f"dump {folder}"):
        if not (folder / _CASE).is_file():
            raise ValueError(f"there is no {_CASE}. Name one of the folders in a run's failures/.")
    with documents.reading(f"dump {folder / _BUFFERS}"):
        get = _read_buffers(folder / _BUFFERS).__getitem__
    with documents.reading(f"dump {folder / _CASE}"):
        document = documents.read_json(folder / _CASE)
        if document.get("format") != FORMAT:
            raise ValueError("it is not a diffharness dump")
        documents.check_version(document["version"], FORMAT_VERSION)
        dump = Dump(
            **{name: str(document[name]) for name in _LABELS},
            versions={name: str(version) for name, version in document["versions"].items()},
            relative_error=_optional_float(codec.decode(document["relative_error"], get)),
            misfit=float(codec.decode(document["misfit"], get)),
            case=_read_case(document["case"], get),
            earlier=[(_read_case(each, get), str(each["device"])) for each in document["earlier"]],
        )
        if dump.check not in dump.case.checks:
            raise ValueError(f"its case has no check {dump.check!r}")
        return dump


def _optional_float(value: Any) -> float | None:
    return None if value is None else float(value)


def _read_case(stored: Mapping[str, Any], get: codec.Get) -> Case:
    case = documents.read_case(stored["call"], str(stored["id"]), get)
    if stored["figures"] is None:
        return case
    return dataclasses.replace(case, figures=vectors.read_figures(stored["figures"], case, get))


def _read_buffers(path: Path) -> dict[str, Array]:
    buffers = {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_BUFFER_BYTES:
            raise ValueError(f"its contents are past the limit of {_MAX_BUFFER_BYTES:,} bytes")
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise ValueError(f"{member.filename} is encrypted")
            with archive.open(member) as file:
                # The header alone is parsed; what follows is taken as bytes, whatever it claims.
                np.lib.format.read_magic(file)
                np.lib.format.read_array_header_1_0(file)
                buffers[member.filename.removesuffix(".npy")] = np.frombuffer(file.read(), np.uint8)
    return buffers
