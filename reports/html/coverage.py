"""What ran and what did not: the grid's cells, and the reasons of each backend."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from diffharness.records import Verdict
from diffharness.results.saved import SavedRun

from .. import findings, reasons
from ..findings import Entry
from ..text import cut, in_dtype_order

_REASON = 300

#: The counts of a cell, after "failing". One that is strictly imprecise is counted as failing.
_COUNTED = ("imprecise", "known", "pass", "inconclusive", "unsupported")


class Grid:
    """Hundreds of ops have tens of thousands of cells, so each is a row of numbers: its op, place
    and dtype as positions in `names`, then its counts."""

    def __init__(self, run: SavedRun, entries: Sequence[Entry]) -> None:
        self._run = run
        self._failing: Counter[tuple[str, str, str]] = Counter()
        for entry in entries:
            if entry.kind == findings.FAILING:
                self._failing[entry.op, entry.place, entry.dtype] += entry.checks
        self._ops = sorted({op for op, _, _ in run.cells} | {*run.header["filters"].get("ops", [])})
        self._places = sorted({place for _, place, _ in run.cells})
        self._dtypes = in_dtype_order(dtype for _, _, dtype in run.cells)
        self._numbers = [
            {name: number for number, name in enumerate(names)}
            for names in (self._ops, self._places, self._dtypes)
        ]

    def names(self) -> dict[str, Any]:
        categories = self._run.header.get("categories", {})
        return {
            **{"ops": self._ops, "places": self._places, "dtypes": self._dtypes},
            "categories": [str(categories.get(op) or "") for op in self._ops],
            "counts": ["failing", *_COUNTED],
        }

    def cells(self) -> Iterator[list[int]]:
        """The failing ones come first."""
        cells = self._run.cells
        for key in sorted(cells, key=lambda key: (key not in self._failing, key)):
            failing, counts = self._failing[key], [cells[key][name] for name in _COUNTED]
            counts[0] -= failing + sum(counts) - cells[key].total()
            where = (numbers[name] for numbers, name in zip(self._numbers, key, strict=True))
            yield [*where, failing, *counts]

    def reasons(self) -> list[dict[str, Any]]:
        """Each backend's reasons with their checks by op, the most frequent first."""
        grouped: dict[tuple[Verdict, str, str], Counter[int]] = defaultdict(Counter)
        for (verdict, reason, place, op), number in self._run.reasons.items():
            words = reasons.explain(verdict, cut(reason, _REASON), op)
            grouped[verdict, words, place][self._numbers[0][op]] += number
        ranked = sorted(grouped.items(), key=lambda item: (-item[1].total(), item[0]))
        return [
            {"verdict": verdict, "words": words, "place": place, "ops": sorted(ops.items())}
            for (verdict, words, place), ops in ranked
        ]
