"""Shrinking from a description: smaller dimensions, plainer arguments and plainer values."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from .. import dtypes, strides
from ..dtypes import Array
from ..errors import InvalidInput
from ..spec.case import Case
from ..spec.matrix import NoCase
from ..spec.op import Step
from ..triage.steps import simpler_values
from . import notation, values
from .cases import Cases
from .description import SHAPE, SIZES, Input
from .notation import Scope
from .sizes import count

#: Which part of an axis is kept: from its start at 0 to its end at 1, or else both ends.
HEAD, TAIL, ENDS = 0.0, 1.0, -1.0

#: Up to this size each element of an axis is tried alone.
_FEW = 8


class Steps:
    def __init__(self, cases: Cases) -> None:
        self._cases, self._sizes, self._description = cases, cases.sizes, cases.description

    def all(self) -> list[Step]:
        description, part = self._description, functools.partial
        flags = [term for term in description.terms if term.flag]
        needed = {n for each in description.inputs.values() if each.maker for n in each.maker.names}
        drawn = [n for n, each in description.inputs.items() if each.is_drawn and n not in needed]
        return [
            Step(self._all_at_once, leaps=True),
            *(Step(part(self._smaller, name), leaps=True) for name in reversed(self._sizes.order)),
            *(Step(part(self._whole, t.flag), part(self._flag_clue, t.flag)) for t in flags),
            *(
                Step(part(self._other_choice, name), part(self._choice_clue, name))
                for name in description.arguments
            ),
            *(Step(part(self._simpler, name), part(self._values_clue, name)) for name in drawn),
            Step(self._simpler_upstream),
        ]

    def scope(self, case: Case) -> Scope | None:
        """Its sizes and arguments. Those of an example or a stored case are read off its shapes."""
        description = self._description
        arguments = dict(
            zip(
                [*description.arguments, *description.passed],
                case.call.arguments.values(),
                strict=True,
            )
        )
        if case.sizes is not None:
            return {**case.sizes, **arguments}
        scope, arrays = dict(arguments), self._cases.arrays(case)
        for name, each in description.inputs.items():
            rest, shape = len(each.terms or ()) - 1, arrays[name].shape
            for place, term in enumerate(each.terms or ()):
                taken = len(shape) - rest + place if term.is_variadic else 1
                sides, shape = shape[:taken], shape[taken:]
                if term.is_name and not term.flag and (sides or term.is_variadic):
                    scope.setdefault(term.text, sides if term.is_variadic else sides[0])
        fits = {*self._sizes.order} <= {*scope} and all(
            each.terms is not None and notation.shape_of(each.terms, scope) == arrays[name].shape
            for name, each in description.inputs.items()
        )
        return scope if fits else None

    def resized(
        self, case: Case, new: Scope | None, part: float = HEAD, fresh: bool = False
    ) -> Iterator[Case]:
        """The case at other sizes, if any. A longer axis repeats, or gets `fresh` values."""
        if new is None or (old := self.scope(case)) is None:
            return
        description, arrays, rng = self._description, dict(self._cases.arrays(case)), _rng(part)
        with contextlib.suppress(InvalidInput):
            made = values.made_together(description, new, rng) if description.maker else {}
            for name, each in description.inputs.items():
                x = arrays[name]
                if name in made:
                    array = values.cast(made[name], each, case.dtype)
                elif each.maker and not _can_cut(each, old, new):
                    array = values.make(name, each, new, case.dtype, rng, arrays)
                elif each.terms is None:
                    array = x
                else:
                    array = self._cut(x, each, old, new, part)
                    if fresh and each.is_drawn and array.size > x.size:
                        other = values.draw(name, each, new, case.dtype, rng, values.Recipe())
                        is_old = self._cut(np.ones(x.shape, bool), each, old, new, part, pad=True)
                        array = np.where(is_old, array, other)
                arrays[name] = _like(array, x)
            yield from self.changed(case, arrays, new, part)

    def changed(
        self, case: Case, arrays: Mapping[str, Array], scope: Scope, part: float = HEAD
    ) -> Iterator[Case]:
        """With these inputs and arguments, if the reference has an answer for them."""
        call = self._description.call(case.call.op, arrays, scope)
        sizes = scope if {*self._sizes.order} <= {*scope} else None
        with contextlib.suppress(InvalidInput, NoCase):
            made = self._cases.finish(call, case.dtype, sizes, _rng(part))
            grads = [
                _like(np.where(new == 0, new, _fitted(old, new.shape, part)), old)
                for old, new in zip(case.grad_outputs or (), made.grad_outputs or (), strict=False)
            ]
            yield dataclasses.replace(case, call=call, grad_outputs=grads or None, sizes=sizes)

    def with_input(self, case: Case, name: str, array: Array) -> Iterator[Case]:
        scope, each = self._known(case), self._description.inputs[name]
        with contextlib.suppress(NameError, KeyError):  # its range names a size that is not known
            if not values.is_outside(array, each, scope).any():
                yield from self.changed(case, {**self._cases.arrays(case), name: array}, scope)

    def _known(self, case: Case) -> Scope:
        names = [*self._description.arguments, *self._description.passed]
        return self.scope(case) or dict(zip(names, case.call.arguments.values(), strict=True))

    def _cut(
        self, x: Array, each: Input, old: Scope, new: Scope, part: float, pad: bool = False
    ) -> Array:
        assert each.terms is not None
        for axis, term in enumerate(each.terms):
            before, after = term.sides(old), term.sides(new)
            rest = x.shape[axis + len(before) :]
            if len(before) == len(after):
                x = _fitted(x, (*x.shape[:axis], *after, *rest), part, pad)
            x = x.reshape(*x.shape[:axis], math.prod(x.shape[axis : x.ndim - len(rest)]), *rest)
            x = _fitted(x, (*x.shape[:axis], math.prod(after), *rest), part, pad)
        x = x.reshape(notation.shape_of(each.terms, new))
        if pad or not each.is_drawn or each.is_float or each.dtype == "bool":
            return x
        # An index follows the element that it names.
        (low, high), (_, was) = each.ends(new), each.ends(old)
        if low == 0 and 0 < high < was < np.inf:
            kept = _kept(int(was), int(high), part)
            moved = np.searchsorted(kept, x).clip(0, len(kept) - 1).astype(x.dtype)
            x = np.where((x >= 0) & (x < was), moved, x)
        return values.inside(x, each, new)

    def _all_at_once(self, case: Case) -> Iterator[Case]:
        scope = self.scope(case)
        for floor in (1, 2) if scope else ():
            assert scope is not None
            lowest = self._sizes.lowered(scope, self._sizes.order, floor, False)
            if lowest != scope:
                yield from self.resized(case, lowest)

    def _smaller(self, name: str, case: Case) -> Iterator[Case]:
        scope = self.scope(case)
        for new in _distinct(self._scopes(scope, name)) if scope else ():
            assert scope is not None
            size, kept = count(scope[name]), count(new[name])
            parts = [HEAD] if size == kept or size < 2 else [HEAD, TAIL]
            if kept == 1 and size <= _FEW:
                parts = [place / max(size - 1, 1) for place in range(size or 1)]
            elif 1 < kept < size <= 8 * _FEW:
                parts.append(ENDS)
            for part in parts:
                yield from self.resized(case, new, part)

    def _scopes(self, scope: Scope, name: str) -> Iterator[Scope | None]:
        """With this dimension smaller, the boldest first."""
        sizes, now = self._sizes, scope[name]
        if isinstance(now, tuple) and not sizes.is_listed(name):
            shapes = [shape for shape in [(), (count(now),)] if len(shape) < len(now)]
            for axis, side in enumerate(now):
                shapes += [(*now[:axis], less, *now[axis + 1 :]) for less in _below(side)]
            yield from (sizes.changed(scope, {name: shape}) for shape in shapes)
            return
        for size in _below(count(now)):
            new = sizes.moved(scope, name, size)
            if new is None or count(new[name]) >= count(now):
                new = sizes.changed(scope, {name: size})
            if new and all(count(new[each]) <= count(scope[each]) for each in sizes.order):
                yield new

    def _whole(self, flag: str, case: Case) -> Iterator[Case]:
        if (scope := self.scope(case)) and flag in scope:
            yield from self.resized(case, {k: v for k, v in scope.items() if k != flag})

    def _flag_clue(self, flag: str, case: Case) -> str:
        name, _, dimension = flag.partition("#")
        return f"only when {name} is broadcast along {dimension}" * (flag in (case.sizes or ()))

    def _other_choice(self, name: str, case: Case) -> Iterator[Case]:
        known, first = self._known(case), self._sizes.plain[name]
        if known[name] != first:
            if (scope := self.scope(case)) is None:
                yield from self.changed(case, self._cases.arrays(case), {**known, name: first})
            elif self._sizes.allows(new := {**scope, name: first}):
                yield from self.resized(case, new)

    def _choice_clue(self, name: str, case: Case) -> str:
        value, first = case.call.arguments[self._description.names[name]], self._sizes.plain[name]
        return "" if value == first else f"only with {name}={value!r}, not {first!r}"

    def _simpler(self, name: str, case: Case) -> Iterator[Case]:
        x = self._cases.arrays(case)[name]
        options = simpler_values(x) if self._description.inputs[name].is_float else []
        if x.dtype.kind in "iu" and x.any():
            options = [strides.like(np.zeros(x.shape), x)]
        for array in options if x.size else ():
            yield from self.with_input(case, name, array)

    def _values_clue(self, name: str, case: Case) -> str:
        x = dtypes.widen(self._cases.arrays(case)[name])
        return f"only with an infinity in {name}" * bool(np.isinf(x).any())

    def _simpler_upstream(self, case: Case) -> Iterator[Case]:
        grads = list(case.grad_outputs or ())
        for place, grad in enumerate(grads):
            ones = strides.like(grad != 0, grad)  # 0 stays, where an output is not finite
            for array in (simpler_values(grad) if grad.all() else [ones]) if grad.size else ():
                yield case.changed(grad_outputs=[*grads[:place], array, *grads[place + 1 :]])


def _can_cut(each: Input, old: Scope, new: Scope) -> bool:
    """Of what a function made. Rows of floats, such as boxes, are taken to stand alone."""
    assert each.maker is not None
    changed = {name for name in new if old.get(name) != new[name]}
    if each.maker.takes_all or not {*each.maker.names} <= {*new, SHAPE} - {SIZES}:
        return False
    rows = [name for term in (each.terms or ())[:-1] for name in term.names if each.is_float]
    others = {
        name for term in (each.terms or ())[-1 if each.is_float else 0 :] for name in term.names
    }
    shorter = {n for n in rows if count(new[n]) <= count(old[n]) and n not in others}
    return not (changed - shorter) & {*each.maker.names, *rows, *others}


def _below(size: int) -> Iterator[int]:
    """Repeated, this is a binary search for the least size that fails."""
    yield from (less for less in (1, 2) if less < size)
    cut = size // 2
    while cut:
        yield size - cut
        cut //= 2


def _distinct(scopes: Iterable[Scope | None]) -> Iterator[Scope]:
    seen: list[Scope] = []
    for scope in scopes:
        if scope is not None and scope not in seen:
            seen.append(scope)
            yield scope


def _kept(old: int, new: int, part: float) -> Array:
    places = np.arange(new)
    if new >= old:
        return places % old
    if part == ENDS:
        return np.where(places < new // 2, places, places + old - new)
    return places + round(part * (old - new))


def _fitted(x: Array, shape: Sequence[int], part: float, pad: bool = False) -> Array:
    """Cut or repeated along each axis, or padded with zeros. Leading axes merge or split."""
    if not x.size:
        return np.ones(shape, x.dtype)
    if x.ndim != len(shape):
        shared = min(x.ndim, len(shape))
        rest, wanted = x.shape[x.ndim - shared + 1 :], shape[len(shape) - shared + 1 :]
        if len(shape) < x.ndim and math.prod(shape) == x.size:
            return x.reshape(shape)
        rows = math.prod(shape[: len(shape) - len(wanted)])
        return _fitted(x.reshape(-1, *rest), (rows, *wanted), part).reshape(shape)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            x = np.take(x, _kept(old, new, part), axis)
            if pad:
                x.swapaxes(0, axis)[old:] = 0
    return x


def _like(array: Array, old: Array) -> Array:
    """In its memory layout, if it has as many axes."""
    is_alike = array.ndim == old.ndim and array.dtype == old.dtype
    return strides.like(array, old) if is_alike else np.array(array, order="C")


def _rng(part: float) -> np.random.Generator:
    return np.random.default_rng(round(100 * abs(part + 2)))
