"""Drafts a known-divergence entry from a dump, and adds it to a file."""

from __future__ import annotations

import fcntl
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import InvalidVersion, Version

from .. import codec, dtypes, races
from ..engine.footprint import ELEMENT_KINDS, SIZE_KINDS
from ..errors import UsageError
from . import case_table, documents, known_file, outdir
from .dump import Dump

#: The largest array that a draft spells out; a larger one is kept as bytes.
_READABLE_ELEMENTS = 64

#: A draft's range of error reaches this factor to either side of the dump's.
_DRAFT_MARGIN = 2


def draft(dump: Dump, name: str | None, cause: str) -> str:
    """An entry as narrow as the checks that the dump stands for: their inputs and errors."""
    import tomli_w  # only here, so that a machine without it can still run

    case, smallest = dump.case, dump.shrunk if dump.shrunk and not dump.shrunk.earlier else dump
    entry: dict[str, Any] = {
        "name": name or f"{dump.finding.replace('/', '-')}-{case.axes.get('family', 'case')}",
        "cause": cause,
        "backend": dump.adapter,
        "versions": _only(next(iter(dump.versions.values()), "")),
        "ops": [case.call.op],
        "dtypes": [case.dtype],
        "devices": [dump.device],
        "checks": [dump.check],
        "symptoms": [dump.symptom],
        "where": {axis: [case.axes[axis]] for axis in ("family", "fault") if axis in case.axes},
    }
    errors = [each.relative_error for each in (dump, smallest) if each.relative_error is not None]
    if dump.extent:
        errors += [
            math.inf if error == sys.float_info.max else error for error in dump.extent.errors
        ]
        entry["where"] |= {"family": dump.extent.families} if dump.extent.families else {}
    if dump.extent and (found := dump.extent.footprint):
        entry |= {"symptoms": found.symptoms, "needs": found.needs}
        # If no element is wrong, they are of every kind.
        has_wrong = errors or {"nan", "inf"} & set(found.symptoms)
        kinds = ELEMENT_KINDS if has_wrong else SIZE_KINDS
        entry["elements"] = [kind for kind in found.elements if kind in kinds]
        # Halfway to all of them, on a scale of ratios; unless the input alone decides how many.
        if (has_wrong or found.share) and "at_non_finite_input" not in entry["elements"]:
            entry["share"] = math.ceil(1000 * math.sqrt(found.share)) / 1000
    if errors:
        ends = (min(errors) / _DRAFT_MARGIN, max(errors) * _DRAFT_MARGIN)
        entry["error"] = [float(f"{end:.2g}") for end in ends]
        entry["example_misfit"] = float(f"{smallest.misfit:.6g}")
    if dump.verdict == "error":
        entry["message"] = dump.detail.partition(": ")[2].partition("\n")[0]
    elif dump.symptom == races.RACE and (place := races.place_of(dump.detail)):
        entry["harmless_race"] = place
    elif dump.verdict == "crash":
        entry["message"] = ""
    example = case_table.write(smallest.case, codec.put_inline)
    del example["axes"]
    # TOML has no None, which is an argument's default wherever it is valid.
    given = {key: node for key, node in example.items() if node is not None}
    entry["example"] = {key: n if key == "asks" else _readable(n) for key, n in given.items()}
    # With an example in it, the entry is always written as a [[divergence]] table.
    return tomli_w.dumps({"divergence": [entry]})


def append(path: Path, entry: str) -> None:
    """Adds a drafted entry to a file, whole or not at all, unless the result would not load."""
    with documents.reading(f"known divergences {path}"):
        entry = entry.encode(errors="surrogateescape").decode()  # a cause typed in an ASCII locale
        if not path.exists():
            known_file.parse(with_header(entry))
        with path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = documents.read_text(path)
            added = f"\n{entry}" if before.strip() else with_header(entry)
            added = added.replace("\n", "\r\n") if "\r\n" in before else added
            names = [each.name for each in known_file.parse(before + added)]
            if names[-1] in names[:-1]:
                raise UsageError(
                    f"it has an entry named {names[-1]!r} already. Give another --name."
                )
            file.seek(0)
            if not json.detect_encoding(file.read(4)).startswith("utf-8"):
                raise UsageError("it is in UTF-16 or UTF-32. Save it as UTF-8 first.")
            outdir.append(file, added.encode())


def with_header(entry: str) -> str:
    return f"version = {known_file.FORMAT_VERSION}\n\n{entry}"


def _only(version: str) -> str:
    try:
        return f"=={Version(version).public}"
    except InvalidVersion:
        return ""


def _readable(node: Any) -> Any:
    value = codec.decode(node, codec.get_inline)
    small = isinstance(value, np.ndarray) and math.prod(value.shape) <= _READABLE_ELEMENTS
    if not small or not value.flags.c_contiguous:
        return node
    values = value if value.dtype.kind in "iu" else dtypes.widen(value)
    return {"dtype": value.dtype.name, "shape": value.shape, "values": values.ravel().tolist()}
