"""Which conventions a backend follows: those under which it is most often right on plain cases."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import registry, strides
from ..engine.backend import Backend
from ..engine.evidence import Judgement
from ..engine.judge import Judge
from ..records import Verdict
from ..spec.case import Case, arrays_of
from ..spec.op import LOOSE, Op, traits_of
from ..workers.executor import Crashed, Returned
from .plan import Plan


def every_set(op: Op) -> list[dict[str, str]]:
    """Each combination of choices, the defaults first."""
    combinations = itertools.product(*op.conventions.values())
    return [dict(zip(op.conventions, each, strict=True)) for each in combinations]


def probes(plan: Plan) -> list[Case]:
    """The small cases in the plan's first dtype, with plain memory and scalars."""
    plain = plan.plain()
    assert plain is not None
    has_numpy_scalars = traits_of(registry.op(plain.call.op))["numpy_scalars"]
    prefix = "-".join(plain.id.split("-")[:3])
    built = (plan.build(i).up_to("forward") for i in plan.ids if i.startswith(prefix))
    return [case for case in built if not is_strided(case) and not has_numpy_scalars(case.call)]


def answers(
    cases: Iterable[Case], backend: Backend, device: str
) -> Iterator[tuple[Case, Returned]]:
    for case in cases:
        outcome = backend.run(case, device).outcomes.get("forward")
        if isinstance(outcome, Crashed):
            return  # each further crash would cost a new worker
        if isinstance(outcome, Returned):
            yield case, outcome


def judgements(case: Case, outcome: Returned) -> list[Judgement]:
    """One for each of `every_set`."""
    op = registry.op(case.call.op)
    return [Judge(op, case, each)("forward", outcome) for each in every_set(op)]


def is_right(judgement: Judgement) -> bool:
    return judgement.verdict in (Verdict.PASS, Verdict.IMPRECISE)


def best_sets(op: Op, scores: Sequence[float]) -> list[dict[str, str]]:
    """Given a score for each of `every_set`."""
    return [each for each, score in zip(every_set(op), scores, strict=True) if score == max(scores)]


def choices(name: str, best: Sequence[Mapping[str, str]]) -> list[str]:
    """The choices of one convention that fit best; a loose one only if no other does."""
    fitting = list(dict.fromkeys(each[name] for each in best))
    return [choice for choice in fitting if choice not in LOOSE] or fitting


def is_strided(case: Case) -> bool:
    return any(strides.describe(array) not in ("", "offset") for array in arrays_of(case))
