"""The case families of a declared op. Listing them runs no reference.

An ID names the sizes that its case fixes. The other dimensions keep their plain sizes, or make
room.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import dtypes, strides
from ..spec.case import Case, arrays_of
from ..spec.form import free_name, leaves, mapped
from ..spec.matrix import Axis, Family, NoCase, Row
from . import notation, values
from .cases import Cases
from .notation import Scope
from .sizes import count
from .values import Rng

#: The sizes that share their cases, and those that get one each: in the quick tier, the most
#: telling first, and what the nightly tier adds. Only the last two axes of an input get _INNER.
_SHARED = (33, 129, 2, 64, 3, 65, 32, 128, 31), (4, 8, 13, 16, 17, 63, 96, 127, 255, 256, 257)
_ALONE = (1025, 1, 0, 4097, 1024), (513, 1023, 2049, 4095, 4096, 16385, 65537)
_INNER = (4097, 1024)

#: The kinds of value that the quick tier gives to inputs but the first, and to all at once.
_FOR_OTHERS, _FOR_ALL = ("masked", "masked_block", "zeros"), ("ties", "large")

_MEMORY = ("transposed", "sliced", "padded", "offset", "channels_last", "narrowed", "expanded")
_SCALARS = {"float": ("float64", "float32"), "int": ("int64", "int32", "uint8", "int8")}


class Families:
    def __init__(self, cases: Cases, tier: str, prepare: Callable[[], object]) -> None:
        """`prepare` is called before a case is made."""
        self._prepare = prepare
        self._cases, self._sizes, self._description = cases, cases.sizes, cases.description
        self._is_quick = tier == "quick"
        self._dtype = Axis("dtype", cases.dtypes, apart=cases.dtypes[1:], reshapes=True)
        #: For each axis of a dimension or an argument: its name in a scope, and its values.
        self._tables: dict[str, tuple[str, dict[str, Any]]] = {}
        self._arguments = [self._axis(*each) for each in self._description.arguments.items()]

    def all(self) -> list[Family]:
        families = [self._shared(), self._values(), self._edges(), self._memory(), self._examples()]
        return [family for family in families if family]

    def _shared(self) -> Family:
        axes = [self._axis(name, self._choices(name)) for name in self._sizes.order]
        pairs = itertools.combinations([*self._arguments, *([] if self._is_quick else axes)], 2)
        return self._family(
            "sizes",
            [*axes, *self._arguments],
            lambda row, rng: self._cases.make(row["dtype"], self._fixed(row), rng),
            lambda row: self._sizes.can_pack(self._fixed(row)),
            [(a, b) for a, b in pairs if self._is_quick or b not in axes or a not in axes],
        )

    def _choices(self, name: str) -> Iterator[Any]:
        own = self._description.dimensions[name]
        if isinstance(own, list):
            yield from own
            return
        for size in self._in_tier(_SHARED):
            yield from filter(None, [self._nearest(name, size)])
        ends = [own[0], own[-1]] if own else []
        yield from (end for end in ends if end and self._sizes.complete({name: end}))
        if name in self._description.variadic:
            yield 2, 3, 4

    def _edges(self) -> Family | None:
        table = dict(self._extremes())
        empty = [label for label, fixed in table.items() if 0 in map(_size, fixed.values())]
        if not table:
            return None
        axis = Axis("edge", list(table), list(table)[1:], shown=True, needs={"empty": empty})

        def fixed(row: Row) -> Scope:
            return {**self._fixed(row), **table[row["edge"]]}

        return self._family(
            "edges",
            [axis, *self._arguments],
            lambda row, rng: self._cases.make(row["dtype"], fixed(row), rng),
            lambda row: self._sizes.complete(fixed(row)) is not None,
            [(axis, each) for each in self._arguments if not self._is_quick],
        )

    def _extremes(self) -> Iterator[tuple[str, Scope]]:
        description, sizes = self._description, self._sizes
        free = [name for name in sizes.order if not sizes.is_listed(name)]
        terms = (term for each in description.inputs.values() for term in (each.terms or ())[-2:])
        inner = {name for term in terms if not term.is_variadic for name in term.names}
        for size in self._in_tier(_ALONE):
            for name in free:
                if (
                    name in inner
                    or not description.terms
                    or not (self._is_quick and size in _INNER)
                ):
                    near = self._nearest(name, size)
                    if near is not None and (size > 1 or count(near) < count(sizes.plain[name])):
                        yield f"{_title(name)}_{_label(near)}", {name: near}
        for name in (n for n in free if n in description.variadic):
            if sizes.complete({name: ()}):
                yield f"{_title(name)}_none", {name: ()}
        for name, each in description.inputs.items():
            flagged = [term for term in each.terms or () if term.flag]
            for term in flagged:
                yield f"{_label(name)}_broadcasts_{_title(term.text)}", {term.flag: notation.ONES}
                if term.is_variadic:
                    yield f"{_label(name)}_lacks_{_title(term.text)}", {term.flag: notation.MISSING}
            if len(flagged) > 1:
                yield f"{_label(name)}_broadcasts", {term.flag: notation.ONES for term in flagged}
        # A kernel's fast path may need all of its sizes aligned, or equal.
        for label, wanted in (("aligned", (32, 16, 48)), ("equal", [4] * len(free))):
            fixed: Scope = {}
            for name, size in zip(free, wanted, strict=False):
                more = {**fixed, name: sizes.nearest(name, size)}
                fixed = more if more[name] and sizes.complete(more) else fixed
            if len(fixed) > 1:
                yield label, fixed

    def _values(self) -> Family | None:
        table = dict(self._recipes())
        if not table:
            return None
        axis = Axis("values", list(table), shown=True)
        # A switch picks other code, which each kind must reach. A number mostly does not.
        switches = [
            each
            for each in self._arguments
            if not self._is_quick or {*map(type, self._tables[each.name][1].values())} != {float}
        ]

        def fixed(row: Row) -> Scope:
            return {**self._fixed(row), **table[row["values"]][2]}

        def make(row: Row, rng: Rng) -> Case:
            return self._cases.make(row["dtype"], fixed(row), rng, *table[row["values"]][:2])

        return self._family(
            "values",
            [axis, *self._arguments],
            make,
            lambda row: self._sizes.complete(fixed(row)) is not None,
            [(axis, each) for each in switches],
        )

    def _recipes(self) -> Iterator[tuple[str, tuple[str, Sequence[str], Scope]]]:
        """Each a kind of values, the inputs that get it, and the sizes that it needs."""
        inputs = self._description.inputs
        kinds = {name: values.kinds_of(each) for name, each in inputs.items()}
        floats = [name for name in inputs if "large" in kinds[name]]
        for name in inputs:
            for kind, made in kinds[name].items():
                if self._is_quick and name in floats[1:] and kind not in _FOR_OTHERS:
                    continue
                long, is_long = self._long(name, made.long_axis == 0), made.long_axis is not None
                yield f"{_label(name)}_{kind}", (kind, [name], long if is_long else {})
                if long and not is_long and (kind == "large" or not self._is_quick):
                    yield f"{_label(name)}_{kind}_long", (kind, [name], long)
        for kind in _FOR_ALL if self._is_quick else values.FLOATS:
            targets = [name for name in floats if kind in kinds[name]]
            if len(targets) > 1 and not kind.startswith("masked"):
                yield f"all_{kind}", (kind, targets, {})

    def _long(self, name: str, is_first: bool) -> Scope:
        """A long first or last axis of this input."""
        terms = self._description.inputs[name].terms or ()
        names = [each for term in (terms[:1] if is_first else terms[-1:]) for each in term.names]
        for dimension in (each for each in names if each in self._sizes.order):
            for size, step in ((1100, 1), (1100, -1), (150, 1)):
                if near := self._sizes.nearest(dimension, size, step):
                    return {dimension: near}
        return {}

    def _memory(self) -> Family:
        """The plain values in other layouts, and with other types of scalar."""
        description = self._description
        names = [name for name, each in description.inputs.items() if each.given is None]
        table: dict[str, Callable[[Case], Case]] = {}
        for memory, name in itertools.product(_MEMORY, [*names, "grad"]):
            if name == "grad" and name not in names:
                if memory != "offset" and description.form("").wrt:
                    memory = "broadcast" if memory == "expanded" else memory
                    table[f"grad_{memory}"] = _laying_out(None, memory)
            elif memory != "expanded" or description.inputs[name].is_drawn:
                table[f"{_label(name)}_{memory}"] = _laying_out(description.names[name], memory)
        strided = [label for label in table if not label.endswith("_offset")]
        typed = {}
        for name in [*description.arguments, *description.passed]:
            for kind in {type(each).__name__ for _, each in leaves(self._sizes.plain[name])}:
                for scalar in _SCALARS.get(kind, ())[: 2 if self._is_quick else None]:
                    typed[f"{_label(name)}_{scalar}"] = _typing(
                        description.names[name], kind, scalar
                    )
        labels = [*table, *typed]
        needs = {"strides": strided, "numpy_scalars": list(typed)}
        axis = Axis("memory", labels, shown=True, needs=needs, keeps_values=True)

        def make(row: Row, rng: Rng) -> Case:
            return (table | typed)[row["memory"]](
                self._cases.make(row["dtype"], self._fixed(row), rng)
            )

        pairs = [(axis, each) for each in self._arguments if not self._is_quick]
        return self._family(
            "memory",
            [axis, *self._arguments],
            make,
            lambda row: self._sizes.complete(self._fixed(row)) is not None,
            pairs,
            singles=[axis],
        )

    def _examples(self) -> Family | None:
        numbers = list(map(str, range(len(self._description.examples))))
        if not numbers:
            return None
        return self._family(
            "examples",
            [Axis("example", numbers, shown=True)],
            lambda row, rng: self._cases.example(int(row["example"]), row["dtype"], rng),
            lambda row: True,
            [],
        )

    def _family(
        self,
        name: str,
        axes: Sequence[Axis],
        make: Callable[[Row, Rng], Case],
        allows: Callable[[Row], bool],
        pairs: Iterable[Sequence[Axis]],
        singles: Sequence[Axis] = (),
    ) -> Family:
        """Each dtype gets every value of the `singles`, by default of all axes, and all `pairs`."""
        groups = [*([each] for each in singles or axes), *pairs]
        interactions = [["dtype", *(axis.name for axis in group)] for group in groups]

        def prepared(row: Row, rng: Rng) -> Case:
            self._prepare()
            return make(row, rng)

        axes = [self._dtype, *axes]
        return Family(self._cases.name, name, axes, prepared, allows, interactions, batch=10)

    def _axis(self, name: str, choices: Iterable[Any]) -> Axis:
        table: dict[str, Any] = {}
        for value in {repr(each): each for each in [self._sizes.plain[name], *choices]}.values():
            label = _label(value)
            table[label + "_" * sum(each.rstrip("_") == label for each in table)] = value
        taken = ["family", "edge", "values", "memory", *self._tables]
        self._tables[title := free_name(_title(name), taken)] = name, table
        return Axis(title, list(table))

    def _fixed(self, row: Row) -> Scope:
        """What is not at its plain value."""
        return {
            name: table[row[title]]
            for title, (name, table) in self._tables.items()
            if row.get(title, first := next(iter(table))) != first
        }

    def _in_tier(self, sizes: Sequence[Sequence[int]]) -> Sequence[int]:
        return sizes[0] if self._is_quick else [*sizes[0], *sizes[1]]

    def _nearest(self, name: str, size: int) -> Any:
        """On the same side of a power of two."""
        return self._sizes.nearest(name, size, -1 if size % 32 == 31 else 1)


def _laying_out(name: str | None, memory: str) -> Callable[[Case], Case]:
    """Of one input, or of the upstream gradients."""

    def change(case: Case) -> Case:
        if name:
            other = case.changed(**{name: strides.lay_out(case.call.inputs[name], memory)})
        else:
            grads = [strides.lay_out(grad, memory) for grad in case.grad_outputs or ()]
            other = case.changed(grad_outputs=grads or None)
        is_masked = memory == "broadcast" and not all(g.all() for g in case.grad_outputs or ())
        if is_masked or not any(map(strides.describe, arrays_of(other))):
            raise NoCase
        return other

    return change


def _typing(name: str, kind: str, scalar: str) -> Callable[[Case], Case]:
    def typed(value: Any, _: object) -> Any:
        if type(value).__name__ != kind:
            return value
        if kind == "int" and not np.iinfo(scalar).min <= value <= np.iinfo(scalar).max:
            raise NoCase
        return dtypes.by_name(scalar).type(value)

    def change(case: Case) -> Case:
        if (scalar, case.dtype) == ("float32", "float64"):  # which rightly costs precision
            raise NoCase
        return case.changed(**{name: mapped(typed, case.call.arguments[name])})

    return change


def _size(value: Any) -> int:
    return 1 if isinstance(value, str) else count(value)


def _title(name: str) -> str:
    return "batch" if name == notation.BATCH else _label(name)


def _label(value: Any) -> str:
    """A word for an ID, which holds no "-"."""
    if isinstance(value, (tuple, list)):
        return "x".join(map(_label, value)) or "none"
    text = str(value)
    if isinstance(value, float) and len(long := np.format_float_positional(value, trim="-")) < 11:
        text = long
    return re.sub(r"[^\w.]+", "_", re.sub(r"^-", "minus", text).replace("e-", "em")) or "empty"
