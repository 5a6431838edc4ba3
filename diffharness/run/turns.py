"""Which backends get which cases when: under a budget, the slow ones wait for the others."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..plan import startup
from ..plan.selection import Selection
from ..records import Record
from .pool import Pool
from .runner import Supported

#: The part of a budget that the other backends leave to the slow ones, once they have had each op.
_SLOW_SHARE = 1 / 3


@dataclass(frozen=True)
class Turns:
    pool: Pool
    selection: Selection
    supported: Supported
    #: Whether each op has run on each backend that is not slow.
    has_reached_all: Callable[[], bool]

    def run(self, budget: float | None, deadline: float) -> Iterator[list[Record]]:
        """The records of each case. Time that one kind of backend leaves goes to the other."""
        labels = {place: place.rpartition("/")[0] for place in self.supported}
        slow = {label for label in labels.values() if budget and startup.is_slow(label)}
        others = set(labels.values()) - slow
        theirs = {pair for at in labels if labels[at] in slow for pair in self.supported[at]}
        batches = self.selection.batches(evenly=budget is not None) if others else iter(())
        if budget and theirs:
            first = self._until(batches, deadline - budget * _SLOW_SHARE)
            yield from self.pool.run(first, deadline, others)
            if not others or time.monotonic() < deadline:
                yield from self.pool.run(self.selection.sample(theirs), deadline, slow)
            if time.monotonic() > deadline:
                return
        yield from self.pool.run(batches, deadline, others)

    def _until(self, batches: Iterator[list[str]], end: float) -> Iterator[list[str]]:
        for batch in batches:
            yield batch
            if time.monotonic() > end and self.has_reached_all():
                return
