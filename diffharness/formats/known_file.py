"""Reads known-divergence files."""

from __future__ import annotations

import itertools
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from .. import dtypes, registry
from ..judging.engine import CHECKS
from ..judging.known import Divergence
from . import case_table, documents, spelling, written

FORMAT_VERSION = 1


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
        example = case_table.read(example, f"example of {table['name']}")
    ops = _names("op", table["ops"], registry.ops())
    axes = {a.name for op in ops for f in registry.families(op, "full") for a in f.axes}
    where = spelling.keyed(documents.table_at(table, "where"), ["family", *sorted(axes)])
    entry = Divergence(
        name=table["name"],
        cause=table["cause"],
        backend=spelling.known_as(table["backend"], registry.adapters()),
        versions=SpecifierSet(table["versions"]),
        ops=ops,
        checks=_names("check", table["checks"], CHECKS),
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
