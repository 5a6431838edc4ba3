"""Outside vectors: inputs with the figures that someone else published for them."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import codec, dtypes, registry
from ..errors import DamagedFile
from ..spec import shapes
from ..spec.case import Case, Figures
from ..spec.op import INDEX, conventions_of
from . import case_table, documents, spelling

_FORMAT_VERSION = 1

#: Published inputs do not survive rounding to a half type, so their figures would not apply.
_DEFAULT_DTYPES = ("float32", "float64")
_PRINTED = {"forward": "forward_atol", "backward": "backward_atol"}
_SPELLED_OUT = {"(R, 5): batch index, x1, y1, x2, y2": "batched"}


class Vectors:
    """Those at the given paths, or else the installed ones.

    A `diffharness.vectors` entry point names a path, or a function that makes the cases of one op.
    Such a function may be slow, so it is called only for an op whose vectors are asked for.
    """

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        is_installed = registry.ops() is registry.installed()  # as the ops of those vectors are
        sources: list[Any] = list(
            paths or (registry.load("vectors").values() if is_installed else ())
        )
        self._makers = [each for each in sources if callable(each)]
        self._read = {case.id: case for case in load(p for p in sources if not callable(p))}
        self._made: dict[str, dict[str, Case]] = {}

    def get(self, case_id: str) -> Case | None:
        if case_id in self._read or case_id.split("-")[2:3] != ["vectors"]:
            return self._read.get(case_id)
        return self._of(case_id.partition("-")[0]).get(case_id)

    def ids(self, ops: Iterable[str], patterns: Sequence[str] = ()) -> list[str]:
        """At least those of these ops that one of the patterns, if there are any, matches."""
        heads = [re.split(r"[*?[]", pattern)[0] for pattern in patterns] or [""]

        def may_match(op: str) -> bool:
            stems = (f"{op}-{dtype}-vectors-" for dtype in dtypes.NAMES)
            return any(s.startswith(head) or head.startswith(s) for s in stems for head in heads)

        return [*self._read, *(case_id for op in ops if may_match(op) for case_id in self._of(op))]

    def _of(self, op: str) -> dict[str, Case]:
        if op not in self._made:
            self._made[op] = {case.id: case for make in self._makers for case in make(op)}
        return self._made[op]


def load(paths: Iterable[Path]) -> list[Case]:
    """The cases of these files, and of the `*.json` files in these folders."""
    cases: dict[str, Case] = {}
    for path in dict.fromkeys(paths):
        with documents.reading(f"vectors {path}"):
            files = documents.files_in(path, ".json")
            if not files:
                raise ValueError("the folder has no *.json file")
        for file in files:
            with documents.reading(f"vectors {file}"), documents.edited(file) as document:
                found = list(_cases(document, re.sub(r"\W", "_", file.stem)))
            for case in found:
                if cases.setdefault(case.id, case) is not case:
                    raise DamagedFile(f"vectors {file}: another file has this name. Rename one.")
    return list(cases.values())


def _cases(document: dict[str, Any], name: str) -> Iterator[Case]:
    documents.check_version(spelling.first(document, "version", _FORMAT_VERSION), _FORMAT_VERSION)
    op = case_table.op_of(document)
    keys = ["version", "source", "conventions", *_PRINTED.values()]
    keys += [*op.output_names, *op.gradient_names]
    document = case_table.spelled(document, op, [*keys, "roi_layout"])
    if "roi_layout" in document:
        layout = spelling.known_as(document.pop("roi_layout"), _SPELLED_OUT)
        document["layout"] = _SPELLED_OUT.get(layout, layout)
    if "invalid" in document:
        raise ValueError("a vector is a valid call, so it takes no key 'invalid'")
    for dtype in [document["dtype"]] if "dtype" in document else _DEFAULT_DTYPES:
        case_id = f"{op.name}-{dtype}-vectors-{name}"
        case = case_table.read({**document, "dtype": dtype}, case_id, other_keys=keys)
        figures = _read_figures(document, case)
        yield dataclasses.replace(case, axes={"family": "vectors"}, figures=figures)


def _read_figures(
    document: Mapping[str, Any], case: Case, get: codec.Get = codec.get_inline
) -> Figures:
    op = registry.op(case.call.op)
    named = case_table.conventions_at(document, "conventions", op)
    conventions = conventions_of(op, {**case.call.conventions, **named})
    arrays, printed = {}, {}
    for check, results in (
        ("forward", shapes.outputs(op, case.call, conventions)),
        ("backward", op.gradients(case.call)),
    ):
        accuracy = document.get(_PRINTED[check], 0)
        if type(accuracy) not in (int, float) or not 0 <= accuracy < math.inf:
            raise ValueError(f"{_PRINTED[check]} must be a number, 0 or more, not {accuracy!r}")
        printed[check] = float(accuracy)
        for name, result in ((r.name, r) for r in results if r.name in document):
            if check not in case.checks:
                raise ValueError(f"{name} needs its upstream gradient, grad_{op.output_names[0]}")
            exact = "float64" if result.dtype in dtypes.FLOATS else result.dtype
            array = case_table.read_array(document, name, "int64" if exact == INDEX else exact, get)
            arrays[name] = case_table.check_shape(name, array, result.shape)
    if not arrays:
        names = " or ".join([*op.output_names, *op.gradient_names])
        raise ValueError(f"it has no expected figures: give {names}")
    return Figures(arrays, printed, conventions, str(document.get("source", "")))


def _write_figures(figures: Figures, put: codec.Put) -> dict[str, Any]:
    return {
        "source": figures.source,
        "conventions": dict(figures.conventions),
        **{_PRINTED[check]: accuracy for check, accuracy in figures.printed.items()},
        **{name: codec.encode(array, put) for name, array in figures.arrays.items()},
    }


def write_stored(case: Case, put: codec.Put) -> dict[str, Any]:
    """Any case, with its figures if it has some."""
    figures = case.figures and _write_figures(case.figures, put)
    return {"id": case.id, "call": case_table.write(case, put), "figures": figures}


def read_stored(stored: Mapping[str, Any], get: codec.Get = codec.get_inline) -> Case:
    case = case_table.read(stored["call"], str(stored["id"]), get)
    if stored["figures"] is None:
        return case
    figures = _read_figures(stored["figures"], case, get)
    # Unlike a vector's file, a stored case names every convention that its figures depend on.
    named = documents.table_at(stored["figures"], "conventions")
    return dataclasses.replace(case, figures=dataclasses.replace(figures, conventions=named))
