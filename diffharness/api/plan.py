"""The cases for one function: its op's families, narrowed to what it takes, and the author's own.

The matrix tests a layout or a dtype beside the defaults. A function may have only that one, so
here the first that it takes becomes the default, and meets every other axis.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from .. import registry
from ..adapter import Support
from ..errors import UsageError
from ..plan import covering
from ..spec.case import Case
from ..spec.matrix import ASKS, Axis, Family, NoCase, Row
from ..spec.op import check_names
from . import own_cases
from .function import Claims
from .options import Options

REJECTS = "rejects"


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
        return own_cases.read(self._options, self.taken)


def _without(axis: Axis, lacking: Collection[str]) -> list[str]:
    lost = {value for name, values in axis.needs.items() if name in lacking for value in values}
    return [value for value in axis.values if value not in lost]
