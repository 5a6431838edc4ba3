"""Tells whether a finding is that of arithmetic in a half type."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from .. import dtypes
from ..engine.half import HalfJudge
from ..precision import Precision
from ..records import Record, Verdict
from .rerunner import Rerunner

#: The bounds of half arithmetic are worst cases, within which many faults fit too. The usual error
#: must also be that of some roundings: at most so many roundoffs of the largest value.
_USUAL_ROUNDOFFS = 32


def is_half_arithmetic(rerunner: Rerunner, failing: Sequence[Record]) -> bool:
    """Whether `allow` would pass some of these checks and fail none, for errors of this size."""
    first = failing[0]
    if first.dtype not in dtypes.HALVES or first.symptom != "value":
        return False
    roundoff = 2.0 ** -Precision.of(first.dtype).stored_bits
    if statistics.median(record.error or 0 for record in failing) > _USUAL_ROUNDOFFS * roundoff:
        return False
    verdicts = set()
    for record in failing:
        judgement = rerunner.judge(rerunner.see(record), first.check, kind=HalfJudge)
        if judgement is None or judgement.verdict == Verdict.MISMATCH:
            return False
        verdicts.add(judgement.verdict)
    return Verdict.PASS in verdicts
