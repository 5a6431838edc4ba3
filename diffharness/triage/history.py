"""Whether a failure needs the calls that came before it, and its smallest form either way.

A worker can be started afresh, which settles the question. In the caller's own process nothing
can be forgotten, so there it takes a witness: one call with two different results.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import dtypes, registry, strides, variants
from ..engine.backend import Backend, Earlier
from ..engine.evidence import Judgement
from ..engine.loop import Engine, Judged
from ..records import Verdict
from ..spec.case import Case
from .shrink import Smallest, shrink

_CLUE = "only after an earlier call"
STEADY = "fails the same way"

_WRONG_VALUES = {"value", "bin-edge", "sample-count", "source-cell"}

#: How far, over its scale, another order moves a sum that is wrongly kept in a half type.
_ORDER_OF_A_SUM = 0.1

#: The calls to make before a case.
_Prime = Callable[[Case], Sequence[Earlier]]

#: Sizes that the function has not met, even in an earlier check in this process.
_UNSEEN = itertools.cycle(range(17, 113))


@dataclass(frozen=True)
class Reduced:
    smallest: Smallest | None
    #: The calls that `smallest`, or else the case as found, needs before it.
    earlier: Sequence[Earlier] = ()
    #: What a fresh worker showed, if one was asked.
    fresh: str = ""
    #: Whether the result was seen to depend on earlier calls, or on chance.
    unsteady: bool = False


def reduce(engine: Engine, found: Judged, seconds: float, thorough: bool) -> Reduced:
    """Unless `thorough`, no worker is started and the failure is taken to stand alone."""
    reducer = _Reducer(engine, found, seconds)
    if not thorough:
        return Reduced(reducer.shrink(found.backend))
    return reducer.in_workers() if found.backend.isolated else reducer.in_process()


def _vanished(earlier: int) -> str:
    return (
        "does not fail this way, so the result depends on earlier calls or on chance; "
        f"the {earlier} case(s) before it are stored with it"
    )


class _Reducer:
    def __init__(self, engine: Engine, found: Judged, seconds: float) -> None:
        self._engine, self._found, self._seconds = engine, found, seconds
        self._case, self._op = found.case.up_to(found.check), registry.op_of(found.case)

    def shrink(self, backend: Backend, prime: _Prime = lambda case: ()) -> Smallest | None:
        judgement = self._found.judgement
        # Each trial of a hang would take the whole timeout; figures belong to their one input.
        if not self._seconds or judgement.symptom in ("timeout", "figures"):
            return None
        smallest = shrink(
            self._case, judgement, lambda case: self._try(backend, case, prime(case)), self._seconds
        )
        if judgement.variant is None:
            return smallest
        clue = f"only {variants.when(judgement.variant, self._found.check)}"
        return replace(smallest, clues=[clue, *smallest.clues])

    def in_workers(self) -> Reduced:
        with self._fresh() as fresh:
            if self._try(fresh, self._case)[1]:
                return Reduced(self.shrink(fresh), fresh=STEADY)
        said = _vanished(len(self._found.earlier))
        for prime in (self._sibling, lambda case: self._found.earlier[-1:]):
            with self._fresh() as fresh:
                if not self._try(fresh, self._case, prime(self._case))[1]:
                    continue
                smallest = self.shrink(fresh, prime)
            with self._fresh() as fresh:  # the trials were earlier calls too
                if smallest and self._try(fresh, smallest.case, prime(smallest.case))[1]:
                    return Reduced(_with_clue(smallest), prime(smallest.case), said, True)
            return Reduced(None, prime(self._case), said, True)
        return Reduced(None, self._found.earlier, said, True)

    def in_process(self) -> Reduced:
        backend = self._found.backend
        if not (self._varies() or self._keeps_the_first()):
            return Reduced(self.shrink(backend))
        smallest = self.shrink(backend, self._sibling)
        earlier = self._sibling(smallest.case if smallest else self._case)
        return Reduced(smallest and _with_clue(smallest), earlier, unsteady=True)

    def _varies(self) -> bool:
        """Whether the same call gives another result, at once or after a sibling."""
        backend, case = self._found.backend, self._case
        again = (self._try(backend, case, before)[0] for before in ((), self._sibling(case)))
        return any(_differ(self._found.judgement, judgement) for judgement in again)

    def _keeps_the_first(self) -> bool:
        """Whether, of two siblings of a new shape, the first passes and the second fails, in
        either order. That is a cache with too small a key."""
        if not hasattr(self._op, "enlarge") or self._case.invalid:
            return False
        for order in (1, -1):
            case = self._op.enlarge(self._case, next(_UNSEEN))
            first, second = [case, self._sibling(case)[0][0]][::order]
            if self._try(self._found.backend, first)[0].verdict != Verdict.PASS:
                return False
            if self._try(self._found.backend, second)[0].symptom is None:
                return False
        return True

    def _try(
        self, backend: Backend, case: Case, earlier: Sequence[Earlier] = ()
    ) -> tuple[Judgement, bool]:
        device, check = self._found.device, self._found.check
        for before in earlier:
            backend.run(*before)
        judgement = self._engine.judge(case, backend, device, [check])[check]
        first = self._found.judgement
        same = (judgement.symptom, judgement.variant) == (first.symptom, first.variant)
        # Whether stale values make an error large or small is luck.
        same |= bool(earlier) and {judgement.symptom, first.symptom} <= _WRONG_VALUES
        return judgement, same and not self._engine.match(case, backend, device, check, judgement)

    def _sibling(self, case: Case) -> Sequence[Earlier]:
        if case.invalid is None and hasattr(self._op, "sibling"):
            case = self._op.sibling(case)
        grads = [strides.like(dtypes.widen(grad) / 2, grad) for grad in case.grad_outputs or ()]
        return [(case.changed(grad_outputs=grads or None), self._found.device)]

    @contextlib.contextmanager
    def _fresh(self) -> Iterator[Backend]:
        with contextlib.closing(self._found.backend.fresh()) as fresh:
            yield fresh


def _with_clue(smallest: Smallest) -> Smallest:
    """What else seemed to be needed may have been the luck of an earlier trial."""
    return replace(smallest, clues=[_CLUE])


def _differ(first: Judgement, second: Judgement) -> bool:
    """Whether two results of one call are further apart than the order of a sum can put them,
    even of a sum that is wrongly kept in a half type."""
    if not first.evidence:
        return second.verdict == Verdict.PASS
    for one, other in zip(first.evidence, second.evidence, strict=False):
        with np.errstate(all="ignore"):
            noise = 2 * one.comparison.bound + _ORDER_OF_A_SUM * one.scale
            apart = np.abs(dtypes.widen(one.got) - other.got) > noise
        if (apart | (np.isnan(one.got) != np.isnan(other.got))).any():
            return True
    return False
