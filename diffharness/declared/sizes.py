"""Sizes and arguments that meet a description: with some of them fixed, the rest are chosen."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..errors import UsageError
from . import notation
from .description import SIZES, Description
from .notation import Scope

#: The plain sizes, for the innermost dimension first: of an op with few dimensions, and with many.
_FEW, _MANY = (19, 7, 5), (11, 7, 5, 3, 2, 13, 17, 4, 6, 9, 10)

#: What a dimension tries when a rule needs another size of it.
_OTHERS = (*range(1, 21), 24, 32, 40, 48, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096)

#: The elements of an input: the most that several chosen sizes may add up to, and that one may.
_LIGHT, _HEAVY = 4400, 2**20 + 2**16

#: How many combinations are tried before a rule counts as unmet.
_TRIES = 200_000


class Sizes:
    def __init__(self, description: Description) -> None:
        self._description = description
        inward = (reversed(each.terms or ()) for each in description.inputs.values())
        named = (name for terms in inward for term in terms for name in term.names)
        #: The dimensions, the innermost of the first input first.
        self.order = [
            n
            for n in dict.fromkeys([*named, *description.dimensions])
            if n in description.dimensions
        ]
        self._computed = [term for term in description.terms if not term.is_name]
        tied = {name for term in self._computed for name in term.names}
        for rule in description.rules:
            tied |= {*self.order} if rule.takes_all or SIZES in rule.names else {*rule.names}
        self._tied = tied
        self._completed: dict[tuple[str, bool], Scope | None] = {}

    @functools.cached_property
    def plain(self) -> Scope:
        """Distinct primes, and the first choice of each argument, as far as the rules allow."""
        description = self._description
        scope = {name: choices[0] for name, choices in description.arguments.items()}
        primes = itertools.cycle(_FEW if len(self.order) <= len(_FEW) else _MANY)
        for name in self.order:
            prime = next(primes)
            wanted = (2, prime) if name in description.variadic else prime
            scope[name] = self._nearest_choice(name, wanted)
        found = self._repaired(scope, [*self.order, *description.arguments], 3)
        if found is None:
            sizes = ", ".join(f"{name}={value!r}" for name, value in scope.items())
            raise UsageError(
                f"no sizes were found that meet where= and the shapes. The first try was {sizes}. "
                "If there are some, name them in sizes=."
            )
        return found

    def complete(self, fixed: Scope, least: bool = False) -> Scope | None:
        """The others are plain, and smaller where the inputs would be large, or if `least`."""
        key = repr(fixed), least
        if key not in self._completed:
            if len(self._completed) > 2**14:
                self._completed.clear()
            self._completed[key] = self._complete(fixed, least)
        return self._completed[key]

    def can_pack(self, fixed: Scope) -> bool:
        """Whether one case can have all of these: they are distinct, and not too much together."""
        ours = [fixed[name] for name in self.order if name in fixed and not self.is_listed(name)]
        sides = [side for size in ours for side in {*sides_of(size)}]
        if len(ours) > 1 and len({*sides}) < len(sides):
            return False
        scope = self.complete(fixed)
        return scope is not None and (len(ours) < 2 or self._load(scope) <= self._light)

    def is_listed(self, name: str) -> bool:
        return isinstance(self._description.dimensions[name], list)

    def nearest(self, name: str, size: int, step: int = 1) -> Any:
        """The first size from this one on, upward or downward, that some case can have."""
        for near in self._around(name, size, step):
            if self.complete({name: near}) is not None:
                return near
        return None

    def moved(self, scope: Scope, name: str, size: int, step: int = 1) -> Scope | None:
        """With that dimension at the nearest size that the others allow."""
        tried = ({**scope, name: near} for near in self._around(name, size, step))
        return next(filter(self.allows, tried), None)

    def changed(self, scope: Scope, fixed: Scope) -> Scope | None:
        """With one more dimension changed, if a rule needs that."""
        return self._repaired({**scope, **fixed}, [n for n in self.order if n not in fixed], 1)

    def lowered(self, scope: Scope, names: Collection[str], floor: int, apart: bool) -> Scope:
        """These are as small as they can be, down to `floor`. If `apart`, no two become equal."""
        for name in [*names, *(n for n in names if n in self._tied)]:
            used = {s for n in self.order if n != name and apart for s in sides_of(scope[n])}
            listed = self._description.dimensions[name] if self.is_listed(name) else None
            ours = [self._as(name, size) for size in _OTHERS if size >= floor and size not in used]
            smaller = (
                e for e in sorted(listed or ours, key=count) if 0 < count(e) < count(scope[name])
            )
            scope = next(filter(self.allows, ({**scope, name: e} for e in smaller)), scope)
        return scope

    def allows(self, scope: Scope) -> bool:
        description = self._description
        for name, choices in description.dimensions.items():
            if choices is not None and scope[name] not in choices:
                return False
        try:
            for term in self._computed:
                term.sides(scope)
            return all(rule(sizes=scope) for rule in description.rules)
        except ArithmeticError:  # such as h % g where g is 0
            return False
        except Exception as error:
            raise UsageError(
                f"where= or a shape raises {type(error).__name__}: {error}, at {dict(scope)}."
            ) from error

    def _complete(self, fixed: Scope, least: bool) -> Scope | None:
        own = self._description.dimensions
        if any(size not in (own.get(name) or [size]) for name, size in fixed.items()):
            return None
        free = [name for name in self.order if name not in fixed]
        scope = {**self.plain, **fixed}
        taken = {side for name in self.order if name in fixed for side in sides_of(fixed[name])}
        for name in (
            n for n in free if sides_of(scope[n])[-1:] and sides_of(scope[n])[-1] in taken
        ):
            others = ({**scope, name: size} for size in self._others(name, scope))
            scope = scope if self.is_listed(name) else next(filter(self.allows, others), scope)
        found = self._repaired(scope, free, 2)
        if found is None:
            return None
        ours = [fixed[name] for name in self.order if name in fixed and not self.is_listed(name)]
        limit = 0 if least else max(self._light, 8 * max(map(count, ours), default=0))
        for floor, apart in ((2, True), (2, False), (1, False)):
            if self._load(found) > limit:
                found = self.lowered(found, free, floor, apart)
        return None if ours and self._load(found) > max(_HEAVY, self._light) else found

    def _repaired(self, scope: Scope, free: Sequence[str], most: int) -> Scope | None:
        """With as few of the `free` ones changed as the rules need."""
        if self.allows(scope):
            return scope
        options = {name: self._others(name, scope) for name in free if name in self._tied}
        tries = itertools.islice(self._changes(options, most), _TRIES if most > 2 else 600)
        return next(filter(self.allows, ({**scope, **change} for change in tries)), None)

    def _changes(self, options: dict[str, list[Any]], most: int) -> Iterator[Scope]:
        for row in itertools.zip_longest(*([{n: v} for v in each] for n, each in options.items())):
            yield from filter(None, row)
        for number in range(2, most + 1):
            for names in itertools.combinations(options, number):
                for values in itertools.product(*(options[name] for name in names)):
                    yield dict(zip(names, values, strict=True))

    def _others(self, name: str, scope: Scope) -> list[Any]:
        """The best first: near its size, and unlike the others."""
        description = self._description
        if name in description.arguments or self.is_listed(name):
            return list(description.arguments.get(name) or description.dimensions[name] or ())
        used = {side for other in self.order if other != name for side in sides_of(scope[other])}
        related = [size for side in sorted(used) for size in (2 * side, 3 * side, side // 2, side)]
        sizes = [size for size in dict.fromkeys([*_OTHERS, *related]) if size]
        sizes.sort(key=lambda size: (size == 1, size in used, abs(size - count(scope[name]))))
        return [self._as(name, size) for size in sizes]

    def _around(self, name: str, size: int, step: int) -> list[Any]:
        choices = self._description.dimensions[name]
        if isinstance(choices, list):
            ahead = [each for each in choices if step * (count(each) - size) >= 0]
            return sorted(ahead, key=lambda each: step * count(each))
        stride = choices.step if isinstance(choices, range) else 1
        size += step * (
            step * ((choices.start if isinstance(choices, range) else 0) - size) % stride
        )
        tries = 129 if name in self._tied and size else 1
        near = (size + step * stride * n for n in range(tries))
        return [self._as(name, each) for each in near if each > 0 or each == size == 0]

    def _nearest_choice(self, name: str, wanted: Any) -> Any:
        choices = self._description.dimensions[name]
        if isinstance(choices, range):
            return choices[
                min(max(-((choices.start - wanted) // choices.step), 0), len(choices) - 1)
            ]
        return wanted if choices is None else next((c for c in choices if count(c) > 1), choices[0])

    def _as(self, name: str, size: int) -> Any:
        return (size,) if name in self._description.variadic else size

    @functools.cached_property
    def _light(self) -> int:
        return max(_LIGHT, 8 * self._load(self.lowered(self.plain, self.order, 1, False)))

    def _load(self, scope: Scope) -> int:
        """The largest input whose size we choose. A product's terms count too, at a low rate."""
        shapes = [
            notation.shape_of(each.terms, scope)
            for each in self._description.inputs.values()
            if each.terms and any(term.names for term in each.terms)
        ]
        terms = math.prod(max(count(scope[name]), 1) for name in self.order)
        return max(terms // (64 if shapes else 1), *map(math.prod, shapes), 0)


def sides_of(size: Any) -> tuple[int, ...]:
    return size if isinstance(size, tuple) else (size,)


def count(size: Any) -> int:
    return math.prod(sides_of(size))
