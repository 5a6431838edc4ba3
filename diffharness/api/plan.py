"""The cases for one function: its op's families, narrowed to what it takes, and the author's own.

The matrix tests a layout or a dtype beside the defaults. A function may have only that one, so
here the first that it takes becomes the default, and meets every other axis.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import codec, dtypes, limits, registry
from ..adapter import Support
from ..errors import UsageError
from ..plan import covering
from ..spec import shapes
from ..spec.case import Case
from ..spec.matrix import ASKS, Axis, Family, NoCase, Row
from ..spec.op import check_names
from ..store import case_table, documents, spelling
from .function import Claims
from .options import Options

REJECTS = "rejects"
_OWN = "own"


def claims_of(options: Options) -> Claims:
    rejects = options.rejects
    if rejects:
        families = (f for f in registry.families(options.op, "quick") if f.name == REJECTS)
        built = (family.build(row, 0) for family in families for row in covering.cover(family))
        kinds = sorted({case.invalid for case in built if case.invalid})
        rejects = kinds if rejects is True else rejects
        check_names("kind of invalid input", rejects, kinds)
    return Claims(
        options.op.name,
        options.dtypes,
        options.layouts,
        options.features,
        options.unsupported,
        dict(options.conventions),
        options.backward is not False,
        rejects or [],
        options.allow,
        overwrites=options.overwrites,
        devices=options.devices,
    )


class Plan:
    def __init__(self, options: Options, support: Support, taken: Sequence[str]) -> None:
        """`taken` are the dtypes to check."""
        self._options, self.taken = options, taken
        self._wanted = {
            "dtype": taken,
            "layout": [n for n in options.layouts if n in support.layouts],
        }
        optional = {"strides", *options.optional_features}
        self._lacking = {ASKS, *support.unsupported, *(optional - set(support.features))}
        #: The full tier's, which have every axis and give a case the ID that it has in the matrix.
        self._whole = {family.name: family for family in registry.families(options.op, "full")}
        narrowed = map(self._narrowed, registry.families(options.op, options.tier))
        self.families = [f for f in narrowed if f and (f.name != REJECTS or support.rejects)]

    @property
    def ids(self) -> list[str]:
        ids, patterns = [*self._rows, *self._own], self._options.select
        for pattern in patterns:
            if not fnmatch.filter(ids, pattern):
                raise UsageError(f"{pattern!r} selects none of the cases, such as {ids[0]}.")
        return [i for i in ids if any(fnmatch.fnmatchcase(i, p) for p in patterns or ["*"])]

    def build(self, case_id: str) -> Case:
        """Raises `NoCase` where the reference has no right answer."""
        if case_id in self._own:
            return self._own[case_id]
        whole, row = self._rows[case_id]
        return whole.build(row, self._options.seed)

    def plain(self) -> Case | None:
        """The case with every axis at its default."""
        for family in self.families:
            if family.name != REJECTS and (row := family.complete({})):
                whole = self._whole.get(family.name, family)
                with contextlib.suppress(NoCase):
                    return whole.build({**whole.defaults, **row}, self._options.seed)
        return None

    @functools.cached_property
    def _rows(self) -> dict[str, tuple[Family, Row]]:
        rows: dict[str, tuple[Family, Row]] = {}
        for family in self.families:
            whole = self._whole.get(family.name, family)
            for row in covering.cover(family):
                rows[whole.id({**whole.defaults, **row})] = whole, {**whole.defaults, **row}
        return rows

    def _narrowed(self, family: Family) -> Family | None:
        own = {axis.name: axis for axis in family.axes}
        axes = []
        for whole in self._whole.get(family.name, family).axes:
            axis = own.get(whole.name, whole)
            if axis.name in self._wanted:
                values = [value for value in self._wanted[axis.name] if value in whole.values]
                axis = replace(axis, apart=values[1:])
            else:
                values = _without(axis, self._lacking)[: None if axis.name in own else 1]
                axis = replace(axis, apart=[v for v in values[1:] if v in axis.apart])
            if not values:
                return None
            axes.append(replace(axis, values=values))
        return replace(family, axes=axes)

    @functools.cached_property
    def _own(self) -> dict[str, Case]:
        cases: dict[str, Case] = {}
        for number, given in enumerate(self._options.cases):
            if isinstance(given, (str, os.PathLike)):
                with documents.reading(given), documents.edited(Path(given)) as document:
                    cases |= {case.id: case for case in self._read(document, number)}
            else:
                with documents.reading(f"cases[{number}]"):
                    cases |= {case.id: case for case in self._read(_document(given), number)}
        return cases

    def _read(self, document: dict[str, Any], number: int) -> Iterator[Case]:
        options, op = self._options, self._options.op
        documents.check_version(spelling.first(document, "version", 1), 1)
        if str(named := spelling.first(document, "op", op.name)).lower() != op.name.lower():
            raise ValueError(f"its op is {named}, which is not being checked")
        document = case_table.spelled(document, op, ["version"])
        document.pop("version", None)
        document = {"op": op.name, "layout": options.layouts[0], **document}
        first = document.get(op.layouts[options.layouts[0]][0])
        own = spelling.first(first, "dtype") if isinstance(first, dict) else None
        fixed = document.get("dtype") or spelling.known_as(own, dtypes.NAMES)
        for name, value, allowed in (
            ("layout", document["layout"], options.layouts),
            ("dtype", fixed, [None, *self.taken]),
        ):
            if value not in allowed:
                raise ValueError(f"its {name} is {value}, which is not being checked")
        for dtype in [fixed] if fixed else self.taken:
            case_id = f"{op.name}-{dtype}-{_OWN}-{number}"
            case = case_table.read({**document, "dtype": dtype}, case_id, op=op)
            if case.grad_outputs is None and case.invalid is None and dtype in dtypes.FLOATS:
                rng = np.random.default_rng(abs(options.seed))
                upstream = shapes.upstream(op, op.outputs(case.call))
                grads = [
                    rng.standard_normal(each.shape).astype(dtypes.by_name(each.dtype))
                    for each in upstream
                ]
                case = replace(case, grad_outputs=grads or None)
            yield replace(case, axes={"family": _OWN})


def _without(axis: Axis, lacking: Collection[str]) -> list[str]:
    lost = {value for name, values in axis.needs.items() if name in lacking for value in values}
    return [value for value in axis.values if value not in lost]


def _document(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"expected a dict of inputs and arguments, not a {type(given).__name__}")

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            array = np.asarray(value)
            limits.ARRAY.check(array.size, f"the shape {array.shape}")
            return array.copy() if min(array.strides, default=0) < 0 else array
        return value

    def node(value: Any) -> Any:
        is_table = isinstance(value, Mapping) or (
            isinstance(value, list) and not _has_arrays(value)
        )
        return value if is_table else codec.encode(value, codec.put_inline)

    return {name: node(plain(value)) for name, value in given.items()}


def _has_arrays(values: list[Any]) -> bool:
    return any(isinstance(value, (np.ndarray, np.generic)) for value in values)
