"""What the cases of a declared op covered, in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..declared.sizes import count
from ..records import SHOWED_NOTHING, Record
from ..spec.case import Case


class Covered:
    def __init__(self) -> None:
        self._sizes: dict[str, set[int]] = defaultdict(set)
        self._kinds: dict[str, set[str]] = {"values": set(), "memory": set()}
        self._left_out: dict[str, None] = {}

    def add(self, case: Case, records: Sequence[Record]) -> None:
        if case.sizes and any(record.verdict not in SHOWED_NOTHING for record in records):
            for name in case.op.source.description.dimensions:
                self._sizes[name].add(count(case.sizes[name]))
            for axis in self._kinds.keys() & case.axes.keys():
                self._kinds[axis].add(case.axes[axis])

    def leave_out(self, case_id: str) -> None:
        _, _, family, *words = case_id.split("-")
        if family in ("values", "edges"):
            self._left_out[words[0]] = None

    def notes(self) -> Iterator[str]:
        if not any(self._kinds.values()) and not self._sizes:
            return
        parts = [
            f"{name} from {min(sizes):,} to {max(sizes):,} ({len(sizes)} sizes)"
            if len(sizes) > 1
            else f"{name} = {min(sizes):,}"
            for name, sizes in self._sizes.items()
        ]
        names = {"values": "kinds of values", "memory": "memory layouts and scalar types"}
        parts += [f"{len(seen) or 'no other'} {names[axis]}" for axis, seen in self._kinds.items()]
        yield f"Covered: {', '.join(parts)}."
        if left := [name for name in self._left_out if name not in self._kinds["values"]]:
            why = "where the reference has no right answer or is too slow"
            yield f"Left out, {why}: {', '.join(left)}."
