"""Known-divergence files: reading them, and drafting an entry from a dump."""

from __future__ import annotations

import fcntl
import itertools
import math
import re
import sys
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from .. import codec, dtypes, registry
from ..errors import UsageError
from ..judging.known import Divergence
from . import documents, outdir, spelling, written
from .dump import Dump

FORMAT_VERSION = 1

#: The largest array that a draft spells out; a larger one is kept as bytes.
_READABLE_ELEMENTS = 64

#: A draft's range of error reaches this factor to either side of the dump's.
_DRAFT_MARGIN = 2

_KEYS = [
    *("name", "cause", "backend", "versions", "ops", "dtypes", "devices", "checks", "where"),
    *("symptoms", "error", "example_misfit", "message", "model", "example"),
]

_ENTRY = re.compile(r"^[ \t]*\[\[[ \t]*divergence[ \t]*\]\]", re.IGNORECASE | re.MULTILINE)
_TABLE = re.compile(r"^([ \t]*\[+[ \t]*)divergence(?=[ \t]*[.\]])", re.IGNORECASE | re.MULTILINE)


def load(extra: Sequence[Path] = (), *, built_in: bool = True) -> list[Divergence]:
    """The built-in entries, then those of the extra files."""
    entries: dict[str, Divergence] = {}
    sources = registry.load("known").values() if built_in else ()
    files = (documents.files_in(Path(each), ".toml") for each in sources)
    for path in dict.fromkeys([*itertools.chain(*files), *extra]):
        with documents.reading(f"known divergences {path}"):
            for entry in parse(documents.read_text(path)):
                if entries.setdefault(entry.name, entry) is not entry:
                    raise ValueError(f"two entries are named {entry.name!r}")
    return list(entries.values())


def parse(text: str) -> list[Divergence]:
    # To TOML, [[Divergence]] and [divergence.example] would be two lists.
    document = tomllib.loads(_TABLE.sub(r"\1divergence", text))
    with spelling.located(text):
        documents.check_version(spelling.required(document, "version"), FORMAT_VERSION)
        tables = spelling.keyed(document, ("version", "divergence")).get("divergence", [])
    if not isinstance(tables, list):
        raise ValueError("each entry starts with [[divergence]], in double brackets")
    written.check_size(document)
    starts = [match.start() for match in _ENTRY.finditer(text)]
    spans = list(itertools.pairwise([*starts, len(text)]))
    entries = []
    for number, table in enumerate(tables):
        span = spans[number] if len(spans) == len(tables) else (0, len(text))
        name = spelling.first(table, "name", number + 1)
        with spelling.located(text, *span), documents.reading(f"entry {name!r}"):
            entries.append(_entry(spelling.keyed(table, _KEYS)))
    return entries


def _entry(table: Mapping[str, Any]) -> Divergence:
    for key in ("name", "cause", "backend"):
        if not isinstance(table[key], str) or not table[key].strip():
            raise ValueError(f"{key} must be text, and not empty")
    if not isinstance(table.get("message", ""), str):
        raise ValueError("message must be text")
    example = table["example"]
    with documents.reading("example"):
        example = documents.read_case(example, f"example of {table['name']}")
    ops = _names("op", table["ops"], registry.ops())
    axes = {a.name for op in ops for f in registry.families(op, "full") for a in f.axes}
    where = spelling.keyed(documents.table_at(table, "where"), ["family", *sorted(axes)])
    entry = Divergence(
        name=table["name"],
        cause=table["cause"],
        backend=spelling.known_as(table["backend"], registry.adapters()),
        versions=SpecifierSet(table["versions"]),
        ops=ops,
        checks=_names("check", table["checks"], ("forward", "backward", "rejects")),
        symptoms=_names("symptom", table["symptoms"]),
        example=example,
        dtypes=_names("dtype", table.get("dtypes", []), dtypes.NAMES),
        devices=_names("device", table.get("devices", [])),
        where={axis: _names(axis, values) for axis, values in where.items()},
        error=_range(table["error"]) if "error" in table else None,
        example_misfit=float(table["example_misfit"]) if "example_misfit" in table else None,
        message=table.get("message", ""),
        model=_model(table["model"]) if "model" in table else None,
    )
    if "value" in entry.symptoms and entry.error is None and entry.model is None:
        raise ValueError("the symptom 'value' needs an error range or a model")
    if not any(entry.covers(example, check) for check in example.checks):
        raise ValueError("its example is outside its ops, dtypes or checks")
    return entry


def _names(kind: str, names: Any, choices: Collection[str] | None = None) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"expected a list of {kind} names in quotes, found {names!r}")
    if choices is None:
        return spelling.Names(names)
    return [spelling.one_of(kind, name, choices) for name in names]


def _range(ends: Any) -> tuple[float, float]:
    is_pair = isinstance(ends, list) and len(ends) == 2
    if not is_pair or not all(type(end) in (int, float) for end in ends) or not ends[0] <= ends[1]:
        raise ValueError(f"error must be [lowest, highest], not {ends!r}")
    return ends[0], ends[1]


def _model(text: Any) -> tuple[str, str]:
    models = registry.load("models")
    choices = [f"{name}:{flaw}" for name, model in models.items() for flaw in model.flaws]
    name, _, flaw = spelling.one_of("model", text, choices).partition(":")
    return name, flaw


def draft(dump: Dump, name: str | None, cause: str) -> str:
    """An entry as narrow as the checks that the dump stands for: their families and errors."""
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
    if errors:
        ends = (min(errors) / _DRAFT_MARGIN, max(errors) * _DRAFT_MARGIN)
        entry["error"] = [float(f"{end:.2g}") for end in ends]
        entry["example_misfit"] = float(f"{smallest.misfit:.6g}")
    if dump.verdict == "error":
        entry["message"] = dump.detail.partition(": ")[2].partition("\n")[0]
    example = documents.write_case(smallest.case, codec.put_inline)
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
            parse(with_header(entry))
        with path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = documents.read_text(path)
            added = f"\n{entry}" if before.strip() else with_header(entry)
            added = added.replace("\n", "\r\n") if "\r\n" in before else added
            names = [each.name for each in parse(before + added)]
            if names[-1] in names[:-1]:
                raise UsageError(
                    f"it has an entry named {names[-1]!r} already. Give another --name."
                )
            file.seek(0)
            if file.read(2) in (b"\xff\xfe", b"\xfe\xff"):
                raise UsageError("it is in UTF-16. Save it as UTF-8 first.")
            outdir.append(file, added.encode())


def with_header(entry: str) -> str:
    return f"version = {FORMAT_VERSION}\n\n{entry}"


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
