"""Case families: axes of named values, and a way to build the case for one row of them.

A row is light. Its ID spells it out, and its arrays depend on that ID and the seed alone.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import UsageError
from .case import Case

Row = Mapping[str, str]

#: The need of a call that asks for a convention. An author's function has no argument for that.
ASKS = "asks"


class NoCase(Exception):
    """Raised in place of making a case, for a row to which the reference has no right answer."""


@dataclass(frozen=True)
class Axis:
    name: str
    #: The default comes first. A value holds no "-" or "=".
    values: Sequence[str]
    #: Values that would hide the rest of a row: a backend may not support them, or they leave
    #: nothing to see. They appear only in the rows that are there to test them.
    apart: Collection[str] = ()
    #: Whether the ID always shows the value; other axes show only when not at their default.
    shown: bool = False
    #: Whether it changes shapes or dtypes, for which a backend may have to compile.
    reshapes: bool = False
    #: For each kind of call that a function may lack, the values that make such a call.
    needs: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: Whether rows that differ only here draw the same numbers, and so can share their bounds.
    keeps_values: bool = False


@dataclass(frozen=True)
class Family:
    op: str
    name: str
    #: One of them is "dtype". An axis may have fewer values in a lower tier, with the same default.
    axes: Sequence[Axis]
    #: Makes a row's case; its ID and axes are filled in afterwards.
    make: Callable[[Row, np.random.Generator], Case]
    #: False for rows that are impossible, or the same test as another row.
    allows: Callable[[Row], bool] = lambda row: True
    #: The groups of axes whose every combination this tier covers, besides every single value.
    interactions: Sequence[Sequence[str]] = ()
    #: How many of its cases make about a second of work.
    batch: int = 50

    @functools.cached_property
    def defaults(self) -> Row:
        return {axis.name: axis.values[0] for axis in self.axes}

    def complete(self, fixed: Row) -> Row | None:
        """An allowed row with these values: defaults elsewhere, but for one axis if need be."""
        row = {**self.defaults, **fixed}
        if self.allows(row):
            return row
        for axis in self.axes:
            if axis.name not in fixed:
                for value in axis.values[1:]:
                    if self.allows(changed := {**row, axis.name: value}):
                        return changed
        return None

    def id(self, row: Row) -> str:
        axes = [axis for axis in self.axes if axis.name != "dtype"]
        shown = [row[axis.name] for axis in axes if axis.shown]
        changed = [
            f"{axis.name}={row[axis.name]}"
            for axis in axes
            if not axis.shown and row[axis.name] != axis.values[0]
        ]
        return "-".join([self.op, row["dtype"], self.name, *shown, *changed])

    def parse(self, case_id: str) -> Row | None:
        """The row with this ID, if the family has one."""
        words = case_id.split("-")
        if len(words) < 3 or (words[0], words[2]) != (self.op, self.name):
            return None
        shown = [axis.name for axis in self.axes if axis.shown and axis.name != "dtype"]
        row = {**self.defaults, "dtype": words[1], **dict(zip(shown, words[3:], strict=False))}
        row.update(word.partition("=")[::2] for word in words[3 + len(shown) :])
        known = all(row[axis.name] in axis.values for axis in self.axes)
        return row if known and self.id(row) == case_id and self.allows(row) else None

    def build(self, row: Row, seed: int) -> Case:
        case_id = self.id(row)
        alike = {axis.name: axis.values[0] for axis in self.axes if axis.keeps_values}
        digest = hashlib.sha256(f"{seed} {self.id({**row, **alike})}".encode()).digest()
        try:
            case = self.make(row, np.random.default_rng(int.from_bytes(digest)))
            if not isinstance(case, Case):
                raise TypeError(f"it returned a {type(case).__name__}, not a Case")
            if (case.call.op, case.dtype) != (self.op, row["dtype"]):
                raise ValueError(f"it made a case of {case.call.op} in {case.dtype}")
        except Exception as error:
            if type(error) in (NoCase, UsageError, MemoryError):
                raise
            raise UsageError(
                f"the family {self.name} cannot make {case_id}: {type(error).__name__}: {error}"
            ) from error
        return replace(case, id=case_id, axes={"family": self.name, **row})
