"""Reads known-divergence files."""

from __future__ import annotations

import builtins
import difflib
import functools
import itertools
import math
import re
import signal
import tomllib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from .. import dtypes, races, registry
from ..engine import footprint
from ..engine.known import Divergence
from ..engine.loop import CHECKS
from ..errors import UnknownName
from ..spec.case import Case
from ..spec.op import Op
from . import case_table, documents, spelling, written

FORMAT_VERSION = 1

_ENTRY = re.compile(r"^[ \t]*\[\[[ \t]*divergence[ \t]*\]\]", re.IGNORECASE | re.MULTILINE)

_DEVICES = ("cpu", "cuda", "cuda-host")
_SYMPTOMS = (
    *("value", "nan", "inf", "factor", "shape", "dtype", "changed-input", "accepted", "figures"),
    *("inconsistent", "bin-edge", "sample-count", "source-cell", "like-reference"),
    *("exit", "timeout", "signal"),
    *("out-of-bounds", "race", "barrier", "misaligned", "uninitialised", "trap", "autotune"),
    "device-fault",
)
_EXCEPTIONS = [name for name in vars(builtins) if name.endswith("Error")]

#: The symptoms of format version 1 that have another name now.
_RENAMED = {"half-arithmetic": "value"}


def load(
    extra: Sequence[Path] = (), *, built_in: bool = True, ops: Collection[str] = ()
) -> list[Divergence]:
    """The installed entries, then those of the extra files. With `ops`, ours for others are not
    read."""
    sources = registry.load("known") if built_in else {}
    readers: dict[Path, Callable[[str], list[Divergence]]] = {}
    ours = functools.partial(_parse_ours, ops or registry.ops())
    for name, source in sources.items():
        files = documents.files_in(Path(source), ".toml")
        readers |= dict.fromkeys(files, ours if name == "builtin" else parse)
    entries: dict[str, Divergence] = {}
    for path, read in (readers | dict.fromkeys(extra, parse)).items():
        with documents.reading(f"known divergences {path}"):
            for entry in read(documents.read_text(path)):
                if entries.setdefault(entry.name, entry) is not entry:
                    raise ValueError(f"two entries are named {entry.name!r}")
    return list(entries.values())


def bound(entries: Sequence[Divergence], op: Op | None = None) -> list[Divergence]:
    """Those whose examples are cases of this op, or of the ones that they name."""
    examples = ((entry, registry.bound(entry.example, op)) for entry in entries)
    return [replace(entry, example=case) for entry, case in examples if case]


def parse(text: str) -> list[Divergence]:
    from . import known_schema  # only here, so that a machine without msgspec can still run

    document = tomllib.loads(text)
    with spelling.located(text):
        documents.check_version(spelling.required(document, "version"), FORMAT_VERSION)
        keys = [spelling.one_of("key", key, ("version", "divergence")) for key in document]
    lists = [value for key, value in zip(keys, document.values(), strict=True) if key != "version"]
    if not all(isinstance(each, list) for each in lists):
        raise ValueError(
            "each entry starts with [[divergence]], in double brackets, and its own tables such "
            "as [divergence.example] spell that word in the same letter case"
        )
    written.check_size(document)
    tables = list(itertools.chain(*lists))
    spans = list(itertools.pairwise([*(each.start() for each in _ENTRY.finditer(text)), len(text)]))
    if len(lists) > 1 or len(spans) != len(tables):
        spans = [(0, len(text))] * len(tables)
    entries = []
    for number, (table, span) in enumerate(zip(tables, spans, strict=True), 1):
        name = spelling.first(table, "name", number) if isinstance(table, dict) else number
        with spelling.located(text, *span), documents.reading(f"entry {name!r}"):
            entries.append(_entry(known_schema.checked(table)))
    return entries


def _parse_ours(ops: Collection[str], text: str) -> list[Divergence]:
    """The project's tests hold these to the schema."""
    own = {name for name, op in registry.ops().items() if op is registry.installed().get(name)}
    wanted = [op for op in ops if op in own and f'"{op}"' in text]
    tables = tomllib.loads(text)["divergence"] if wanted else []
    return [_entry(t) for t in tables if own >= {*t["ops"]} and {*t["ops"]} & {*wanted}]


def _entry(table: Mapping[str, Any]) -> Divergence:
    def names(key: str, kind: str, choices: Collection[str]) -> list[str]:
        return [spelling.one_of(kind, name, choices) for name in table.get(key, ())]

    for key in ("name", "cause", "backend"):
        if not table[key].strip():
            raise ValueError(f"{key} must be text, and not empty")
    with documents.reading("example"):
        example = case_table.read(table["example"], f"example of {table['name']}")
    ops = names("ops", "op", [example.op.name] if example.op else registry.ops())
    kinds = [kind for op in ops for kind in footprint.input_kinds(example.op or registry.op(op))]
    symptoms = [_symptom(name, "message" in table) for name in table["symptoms"]]
    needs = names("needs", "kind of call", kinds)
    if not {"needs", "model"} & table.keys() and {"nan", "inf"} & set(symptoms):
        needs = _unusual(example)
    in_half = table.get("within_half_arithmetic", False)
    entry = Divergence(
        name=table["name"],
        cause=table["cause"],
        backend=spelling.known_as(table["backend"], registry.adapters()),
        versions=SpecifierSet(table["versions"]),
        ops=ops,
        checks=names("checks", "check", CHECKS),
        symptoms=spelling.Names(symptoms),
        example=example,
        dtypes=names("dtypes", "dtype", dtypes.STORED),
        devices=spelling.Names(_open("device", n, _DEVICES) for n in table.get("devices", ())),
        where=table.get("where", {}) if example.op else _where(table.get("where", {}), ops),
        needs=needs,
        elements=names("elements", "kind of element", footprint.ELEMENT_KINDS),
        share=table.get("share", 1.0),
        error=table.get("error", (0, math.inf) if in_half else None),
        example_misfit=table.get("example_misfit"),
        message=table.get("message", ""),
        loses_precision=table.get("loses_precision", in_half),
        within_half_arithmetic=in_half,
        model=_model(table["model"]) if "model" in table else None,
        harmless_race=table.get("harmless_race", ""),
    )
    if "harmless_race" in table and not races.is_place(entry.harmless_race):
        raise ValueError(
            f'harmless_race must be a place such as "softmax.cu:41", not {entry.harmless_race!r}'
        )
    if entry.harmless_race and (symptoms != [races.RACE] or entry.model):
        raise ValueError("harmless_race goes with the symptom 'race' alone, and with no model")
    if entry.error and not entry.error[0] <= entry.error[1]:
        raise ValueError(f"error must be [lowest, highest], not {list(entry.error)}")
    if "value" in entry.symptoms and entry.error is None and entry.model is None:
        raise ValueError("the symptom 'value' needs an error range or a model")
    if not any(entry.covers(example, check) for check in example.checks):
        raise ValueError("its example is outside its ops, dtypes, checks or needs")
    return entry


def _unusual(example: Case) -> list[str]:
    """The kinds of call that it is of, and its op's plainest case is not. A NaN has no size of
    error, so without these an entry would excuse it on any input."""
    plain: list[str] = []
    for family in [] if example.op else registry.families(example.call.op, "quick")[:1]:
        plain = footprint.kinds_of(family.build(family.complete({}) or family.defaults, 0))
    return [kind for kind in footprint.kinds_of(example) if kind not in plain]


def _where(table: Mapping[str, Sequence[str]], ops: Sequence[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = defaultdict(list, family=["own", "vectors"])
    for family in (each for op in ops for each in registry.families(op, "full")):
        axes["family"].append(family.name)
        for axis in family.axes:
            axes[axis.name] += axis.values
    return {
        axis: [spelling.one_of(f"value of {axis}", value, axes[axis]) for value in values]
        for axis, values in spelling.keyed(table, axes).items()
    }


def _symptom(name: str, has_message: bool) -> str:
    """An exception or a plug-in's fault may have any name, and comes with its `message`."""
    listed = [*_SYMPTOMS, *_RENAMED, *_EXCEPTIONS, *signal.Signals.__members__]
    name = _open("symptom", name, listed)
    if name not in listed and not has_message and not re.search("(?i).(error|exception)$", name):
        raise UnknownName("symptom", name, _SYMPTOMS)
    return _RENAMED.get(name, name)


def _open(kind: str, name: str, usual: Collection[str]) -> str:
    """A name from a set that plug-ins add to. One that is a slip away from a usual one is that."""
    name = spelling.known_as(name, usual)
    for each in () if name in usual else usual:
        ours, theirs = name.lower(), each.lower()
        alike = difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks()
        slips = max(len(ours), len(theirs)) - sum(block.size for block in alike)
        # Another letter tells "tpu" from "cpu" and OpError from OSError, as may a prefix.
        may_differ = len(ours) == len(theirs) and (len(theirs) <= 3 or each in _EXCEPTIONS)
        is_near = slips <= 1 and not may_differ and not ours.endswith(theirs)
        if is_near or sorted(ours) == sorted(theirs):
            raise UnknownName(kind, name, [each])
    return name


def _model(text: str) -> tuple[str, str]:
    models = registry.load("models")
    choices = [f"{name}:{flaw}" for name, model in models.items() for flaw in model.flaws]
    name, _, flaw = spelling.one_of("model", text, choices).partition(":")
    return name, flaw
