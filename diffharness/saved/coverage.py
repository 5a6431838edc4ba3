"""How much of the matrix a run reached: axis values and pairs of them, op by op."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..matrix import Family
from ..planning.covering import Values, combinations
from ..records import SHOWED_NOTHING, Record

_Reached = dict[str, set[Values]]


class Coverage:
    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families
        self._run: _Reached = defaultdict(set)
        self._backends: dict[str, _Reached] = defaultdict(lambda: defaultdict(set))

    def add(self, records: Sequence[Record]) -> None:
        """Counts the records of one case. A backend reaches it if a check showed something."""
        op, values = records[0].op, sorted(records[0].axes.items())
        reached = {*itertools.combinations(values, 1), *itertools.combinations(values, 2)}
        self._run[op].update(reached)
        judged = (record for record in records if record.verdict not in SHOWED_NOTHING)
        for place in {record.place for record in judged}:
            self._backends[place][op].update(reached)

    def figures(self) -> dict[str, Any]:
        """[reached, possible] for values and pairs: of the cases run, and for each backend."""
        possible = {"values": self._possible(1), "pairs": self._possible(2)}

        def count(reached: _Reached) -> dict[str, list[int]]:
            return {
                kind: [sum(values in reached[op] for op, values in each), len(each)]
                for kind, each in possible.items()
            }

        backends = {place: count(reached) for place, reached in sorted(self._backends.items())}
        return {**count(self._run), "backends": backends}

    def _possible(self, size: int) -> set[tuple[str, Values]]:
        return {(family.op, values) for family in self._families for values in _of(family, size)}


def _of(family: Family, size: int) -> Iterable[Values]:
    for axes in itertools.combinations(sorted(family.axes, key=lambda axis: axis.name), size):
        yield from (values for values in combinations(axes) if family.complete(dict(values)))
