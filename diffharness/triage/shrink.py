"""Shrinking: take any simpler case that fails the same way, until none does.

A step that had simpler cases to offer, none of which failed, has found something that the failure
needs. That is a clue. No step brings in a peculiarity that the case lacks: on a map of one cell a
wrong shift shows only past the edge, and a clue that said so would mislead.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .. import registry
from ..engine.evidence import Judgement
from ..errors import InvalidInput
from ..records import SHOWED_NOTHING, Verdict
from ..spec.case import Case
from ..spec.op import Step
from ..workers import wire
from . import steps

#: Judges a case, and says whether it failed in the way that is being shrunk.
Attempt = Callable[[Case], tuple[Judgement, bool]]

#: Fewer bounds away than this, other sizes and values pass or fail by the luck of their rounding.
_CLEAR = 2


@dataclass(frozen=True)
class Smallest:
    case: Case
    judgement: Judgement
    clues: Sequence[str]
    #: False if time ran out first.
    finished: bool


def shrink(case: Case, judgement: Judgement, trial: Attempt, seconds: float) -> Smallest:
    op = registry.op_of(case)
    own = () if case.invalid else getattr(op, "steps", ())
    all_steps = [*steps.general(case), *own]
    shrinker = _Shrinker(case, judgement, trial, all_steps, time.monotonic() + seconds)
    finished = False
    with contextlib.suppress(_OutOfTime):
        shrinker.run()
        finished = True
    clues = shrinker.clues()
    is_clear = (shrinker.judgement.worst or math.inf) > _CLEAR
    if finished and is_clear and hasattr(op, "clues"):
        deadline = time.monotonic() + seconds

        def fails(other: Case) -> bool | None:
            if time.monotonic() > deadline:
                raise _OutOfTime
            found, is_same = trial(other)
            return is_same or (False if found.verdict == Verdict.PASS else None)

        with contextlib.suppress(_OutOfTime):
            clues.extend(op.clues(shrinker.case, fails))
    return Smallest(shrinker.case, shrinker.judgement, clues, finished)


class _OutOfTime(Exception):
    pass


class _Shrinker:
    def __init__(
        self,
        case: Case,
        judgement: Judgement,
        trial: Attempt,
        steps: Sequence[Step],
        deadline: float,
    ) -> None:
        self.case, self.judgement = case, judgement
        self._trial, self._steps, self._deadline = trial, steps, deadline
        #: The steps whose peculiarity every failing case had, and those that found it needed.
        self._always = self._peculiar(case)
        self._needed: set[int] = set()
        #: For each case tried: whether it was judged and did not fail this way.
        self._cleared = {_fingerprint(case): False}

    def run(self) -> None:
        before = None
        while self.case is not before:
            before = self.case
            for number, step in enumerate(self._steps):
                while (cleared := self._take(step)) is None:
                    self._needed.discard(number)
                    self._always &= self._peculiar(self.case)
                self._needed = self._needed | {number} if cleared else self._needed - {number}

    def clues(self) -> list[str]:
        return [
            self._steps[number].clue(self.case) for number in sorted(self._needed & self._always)
        ]

    def _peculiar(self, case: Case) -> set[int]:
        return {number for number, step in enumerate(self._steps) if step.clue(case)}

    def _take(self, step: Step) -> bool | None:
        """None if the case got simpler; otherwise whether any candidate was seen not to fail."""
        cleared, peculiar = False, self._peculiar(self.case)
        for candidate in self._valid(step):
            if (key := _fingerprint(candidate)) not in self._cleared:
                if not step.leaps and self._peculiar(candidate) - peculiar:
                    continue
                if time.monotonic() > self._deadline:
                    raise _OutOfTime
                judgement, fails = self._trial(candidate)
                self._cleared[key] = not fails and judgement.verdict not in SHOWED_NOTHING
                if fails:
                    self.case, self.judgement = candidate, judgement
                    return None
            cleared |= self._cleared[key]
        return cleared

    def _valid(self, step: Step) -> Iterator[Case]:
        op, candidates = registry.op_of(self.case), iter(step.candidates(self.case))
        while True:
            with np.errstate(all="ignore"):  # not around the trial, which may be in this process
                if (candidate := next(candidates, None)) is None:
                    return
                try:
                    if candidate.invalid is None:
                        op.validate(candidate.call)
                except InvalidInput:
                    continue
            yield candidate


def _fingerprint(case: Case) -> bytes:
    digest = hashlib.blake2b()
    for piece in wire.pack([vars(case.call), case.grad_outputs and list(case.grad_outputs)]):
        digest.update(piece)
    return digest.digest()
