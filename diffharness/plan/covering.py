"""The rows of a family that a tier runs.

`cover` packs the wanted combinations of values into few rows, greedily. A value that is `apart`
(a layout that a backend may lack, say) shares its row only with what is tested against it, so a
backend without it loses no other coverage. `product` walks the whole product lazily.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from ..spec.matrix import Axis, Family, Row

Values = tuple[tuple[str, str], ...]


def combinations(axes: Sequence[Axis]) -> Iterator[Values]:
    return itertools.product(*([(axis.name, value) for value in axis.values] for axis in axes))


def cover(family: Family) -> list[Row]:
    """Rows with every value and every combination of the family's interactions."""
    apart = {(axis.name, value) for axis in family.axes for value in axis.apart}
    free = {
        axis.name: [value for value in axis.values if value not in axis.apart]
        for axis in family.axes
        if len(axis.values) - len(axis.apart) > 1
    }
    wanted: dict[Values, dict[Values, None]] = {}
    for names in [*family.interactions, *([axis.name] for axis in family.axes)]:
        for values in combinations([axis for axis in family.axes if axis.name in names]):
            context = tuple(value for value in values if value in apart)
            rest = tuple(value for value in values if value not in apart and value[0] in free)
            wanted.setdefault(context, {})[rest] = None
    rows: dict[str, Row] = {}
    for context, rests in wanted.items():
        for row in _pack(family, dict(context), list(rests), free):
            rows.setdefault(family.id(row), row)
    return list(rows.values())


def _pack(
    family: Family, context: Row, wanted: list[Values], free: dict[str, list[str]]
) -> Iterator[Row]:
    pending = dict.fromkeys(sorted(wanted, key=len, reverse=True))
    groups = {tuple(name for name, _ in values) for values in pending}
    groups_of = {name: [group for group in groups if name in group] for name in free}

    def gain(row: Row, name: str) -> int:
        return sum(tuple((n, row[n]) for n in group) in pending for group in groups_of[name])

    while pending:
        first = next(iter(pending))
        fixed = {**context, **dict(first)}
        row = family.complete(fixed)
        if row is None:
            del pending[first]
            continue
        for name, values in free.items():
            if name not in fixed and groups_of[name]:
                trials = [row, *({**row, name: value} for value in values)]
                trials.sort(key=lambda trial: -gain(trial, name))
                row = next(filter(family.allows, trials))
        for group in groups:
            pending.pop(tuple((name, row[name]) for name in group), None)
        yield row


def product(family: Family, fixed: Row, seed: int) -> Iterator[Row]:
    """Every allowed row with these values, once, in an order that mixes all axes from the start."""
    axes = [axis for axis in family.axes if axis.name not in fixed]
    total = math.prod(len(axis.values) for axis in axes)
    chance = random.Random(f"{seed} {family.op} {family.name} {sorted(fixed.items())}")
    index, stride = int(chance.random() * total), int(total * (0.3 + 0.4 * chance.random()))
    while math.gcd(stride, total) != 1:
        stride += 1
    for _ in range(total):
        rest = index = (index + stride) % total
        row = {**family.defaults, **fixed}
        for axis in axes:
            rest, digit = divmod(rest, len(axis.values))
            row[axis.name] = axis.values[digit]
        if family.allows(row):
            yield row
