"""How much of the matrix a run reached: axis values and pairs of them, op by op."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..plan.covering import Values, combinations
from ..records import SHOWED_NOTHING, Record
from ..spec.matrix import Family

#: For each op and axis value, the values that a case had beside it, as a set of bits.
_Reached = dict[str, dict[int, int]]


class Coverage:
    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families
        self._bits: dict[tuple[str, str], int] = defaultdict(lambda: 1 << len(self._bits))
        self._run = _nothing()
        self._backends: dict[str, _Reached] = defaultdict(_nothing)

    def add(self, records: Sequence[Record]) -> None:
        """Counts the records of one case. A backend reaches it if a check showed something."""
        bits = [self._bits[value] for value in records[0].axes.items()]
        places = {record.place for record in records if record.verdict not in SHOWED_NOTHING}
        for reached in (self._run, *(self._backends[place] for place in places)):
            beside, together = reached[records[0].op], sum(bits)
            for bit in bits:
                beside[bit] |= together

    def figures(self) -> dict[str, Any]:
        """[reached, possible] for values and pairs: of the cases run, and for each backend."""
        possible = {"values": self._possible(1), "pairs": self._possible(2)}

        def has(beside: dict[int, int], values: Values) -> bool:
            return bool(beside[self._bits[values[0]]] & self._bits[values[-1]])

        def count(reached: _Reached) -> dict[str, list[int]]:
            return {
                kind: [sum(has(reached[op], values) for op, values in each), len(each)]
                for kind, each in possible.items()
            }

        backends = {place: count(reached) for place, reached in sorted(self._backends.items())}
        return {**count(self._run), "backends": backends}

    def _possible(self, size: int) -> set[tuple[str, Values]]:
        return {(family.op, values) for family in self._families for values in _of(family, size)}


def _nothing() -> _Reached:
    return defaultdict(lambda: defaultdict(int))


def _of(family: Family, size: int) -> Iterable[Values]:
    for axes in itertools.combinations(sorted(family.axes, key=lambda axis: axis.name), size):
        yield from (values for values in combinations(axes) if family.complete(dict(values)))
