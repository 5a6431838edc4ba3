"""Finds the known divergence whose model reproduces a finding.

Kernels are copied from one another, and so are their faults.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .. import dtypes, registry
from ..engine import known
from ..engine.known import Divergence
from ..records import Record
from ..store import known_file
from .rerunner import Observed, Rerunner


def find(
    rerunner: Rerunner, failing: Sequence[Record], passing: Sequence[Record]
) -> Divergence | None:
    check = failing[0].check
    entries = _modelled(rerunner.backend.adapter, failing[0].op)

    def blamed(record: Record) -> Divergence | None:
        seen = rerunner.see(record)
        judgement = rerunner.judge(seen, check)
        if judgement is None:
            return None
        return known.by_model(entries, seen.case, check, judgement, rerunner.device)

    def flaw(record: Record) -> tuple[str, str] | None:
        return entry.model if (entry := blamed(record)) else None

    def predicts_a_pass(record: Record) -> bool:
        case = rerunner.see(record).case
        simulated = registry.load("models")[model].simulate(case, check, [name], rerunner.device)
        if not simulated or any(slack.any() for _, slack in simulated):
            return True  # not modelled, or the order of its additions decides
        results = [dtypes.exact(array) for array, _ in simulated]
        judgement = rerunner.judge(Observed(case, results), check)
        return judgement is None or judgement.symptom is None  # or it lists several answers

    if (entry := blamed(failing[0])) is None or entry.model is None:
        return None
    model, name = entry.model
    if all(flaw(r) == entry.model for r in failing) and all(map(predicts_a_pass, passing)):
        if any(blamed(record) is not entry for record in failing):
            entry = [each for each in entries if each.model == entry.model][-1]
        return entry
    return None


@functools.cache
def _modelled(adapter: str, op: str) -> list[Divergence]:
    """A model knows the calls of its own backend. One with an `origin` takes any call."""
    models = registry.load("models")
    return [
        entry
        for entry in known_file.load(ops=[op])
        if entry.model and entry.backend in (adapter, getattr(models[entry.model[0]], "origin", ""))
    ]
