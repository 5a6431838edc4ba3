"""The page of conventions, measured as `diffharness identify` measures a function's."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from diffharness import registry
from diffharness.adapter import Support
from diffharness.api import measure
from diffharness.api.options import Options
from diffharness.api.plan import Plan
from diffharness.engine.backend import Backend
from diffharness.engine.evidence import Judgement
from diffharness.engine.known import Divergence
from diffharness.engine.loop import Engine
from diffharness.records import Verdict
from diffharness.spec.case import Case
from diffharness.spec.declaration import Declaration
from diffharness.spec.op import Op

from .markdown import WORDING, code, codes, prose, release, table

_HEAD = """\
# Conventions of each backend

A convention is a deliberate choice on which frameworks differ. When you port a model, compare the
rows of its two frameworks: wherever they differ, the same call gives another result.

`python -m docs.generate` writes this page; it takes `--backend` as `diffharness run` does. Each
backend runs small float32 cases of each op, and the page has the choices under which most are
right, as [`diffharness identify`](ops.md#options) finds them. Cases that meet a
[known fault](faults.md) are left out. The command fails if an adapter declares anything else.

**Bold** is not the op's default. A dash, or an "or", says that the cases do not tell those choices
apart: the backend takes no call in which they differ, or a known fault hides the difference.
Options are as the adapter declares them."""

#: The share of the probes that must be right for a measurement to mean anything.
_LEAST_RIGHT = 0.5
_PROBES_A_VALUE = 3


@dataclass(frozen=True)
class Measured:
    backend: Backend
    op: str
    support: Support
    declared: Mapping[str, str]
    #: The sets of conventions under which it is most often right.
    best: Sequence[Mapping[str, str]]
    right: int
    probes: int

    @property
    def problem(self) -> str:
        place = f"{self.backend.label}'s {self.op}"
        if self.right < _LEAST_RIGHT * self.probes:
            return f"{place} is right in only {self.right} of {self.probes} cases, at best."
        if self.declared in self.best:
            return ""
        nearest = max(self.best, key=lambda each: len(each.items() & self.declared.items()))
        differences = (
            f"declares {name}={choice}, but measures as {nearest[name]}"
            for name, choice in self.declared.items()
            if choice != nearest[name]
        )
        return f"{place} {'; '.join(differences)}."


def measure_all(backends: Sequence[Backend], entries: Sequence[Divergence]) -> list[Measured]:
    engine, measured = Engine(entries), []
    for name, op in _built_in().items():
        # Most backends give the same bytes for a case, and judging under every set is the cost.
        judged: dict[object, list[Judgement]] = {}
        for backend in backends if op.conventions else ():
            device = next(iter(backend.supports))
            if name in backend.supports[device]:
                measured.append(_measure(engine, backend, device, name, judged))
    return measured


def _measure(
    engine: Engine, backend: Backend, device: str, name: str, judged: dict[object, list[Judgement]]
) -> Measured:
    op, support = registry.op(name), backend.supports[device][name]
    declared, sets = backend.conventions(op, device), measure.every_set(op)
    layout = next((each for each in op.layouts if each in support.layouts), next(iter(op.layouts)))
    cases = _probes(name, layout, frozenset(support.unsupported))
    rows = []
    for case, outcome in measure.answers(cases, backend, device):
        key = case.id, *((each.dtype, each.shape, each.tobytes()) for each in outcome.results)
        if key not in judged:
            judged[key] = measure.judgements(case, outcome)
        if not engine.match(case, backend, device, "forward", judged[key][sets.index(declared)]):
            rows.append(judged[key])
    columns = [[row[number] for row in rows] for number in range(len(sets))]
    scores = [sum(map(measure.is_right, column)) for column in columns]
    # Among equals, the set that needs the fewest excuses of rounding.
    passes = (sum(each.verdict == Verdict.PASS for each in column) for column in columns)
    ranks = [score * (len(rows) + 1) + count for score, count in zip(scores, passes, strict=True)]
    best = measure.best_sets(op, ranks)
    return Measured(backend, name, support, declared, best, max(scores), len(rows))


@functools.lru_cache(maxsize=8)
def _probes(op: str, layout: str, unsupported: frozenset[str]) -> list[Case]:
    """Of those that `identify` takes, the plainest few with each value of each axis."""
    support = Support(["float32"], [layout], unsupported=unsupported)
    every = measure.probes(
        Plan(Options(registry.op(op), "numpy", layouts=[layout]), support, ["float32"])
    )
    seen: Counter[tuple[str, str]] = Counter()
    chosen = []
    for case in sorted(every, key=lambda case: case.id.count("=")):
        if any(seen[value] < _PROBES_A_VALUE for value in case.axes.items()):
            seen.update(case.axes.items())
            chosen.append(case)
    return chosen


def page(backends: Sequence[Backend], measured: Sequence[Measured]) -> str:
    sections: dict[str, list[str]] = {}
    for op in dict.fromkeys(each.op for each in measured):
        rows = [each for each in measured if each.op == op]
        sections.setdefault("\n\n".join(_section(op, rows)), []).append(op)
    blocks = [_HEAD, "## Backends", _backends(backends)]
    for text, ops in sections.items():
        blocks += [f"## {codes(ops, ' and ')}", text]
    return "\n\n".join([*blocks, "## What the choices mean", _meanings()]) + "\n"


def _backends(backends: Sequence[Backend]) -> str:
    rows = []
    for backend in backends:
        supports = next(iter(backend.supports.values()))
        layouts = {n for op, each in supports.items() for n in each.layouts if "roi" in op}
        lacking = [op for op in _built_in() if op not in supports]
        backward = {supports[op].backward for op in supports if registry.op(op).gradient_names}
        rows.append(
            [
                code(backend.label),
                prose(f"{next(iter(backend.versions), '')} {release(backend)}"),
                codes(lacking),
                codes(sorted(layouts)),
                "some" if len(backward) > 1 else "yes" if True in backward else "no",
            ]
        )
    return table(["Backend", "Version", "Lacks", "[RoI layouts](ops.md)", "Backward"], rows)


def _section(op: str, rows: Sequence[Measured]) -> Iterator[str]:
    """Backends that measure alike share a row."""
    names = list(registry.op(op).conventions)
    has_options = any(each.support.offers for each in rows)
    alike: dict[tuple[str, ...], list[str]] = {}
    for each in rows:
        cells = [*(_cell(each, name) for name in names), *[_options(each)] * has_options]
        alike.setdefault(tuple(cells), []).append(each.backend.label)
    heads = ["Backend", *map(code, names), *["Options"] * has_options]
    yield table(heads, ([codes(labels), *cells] for cells, labels in alike.items()))


def _cell(measured: Measured, name: str) -> str:
    every = registry.op(measured.op).conventions[name]
    fitting = measure.choices(name, measured.best)
    if len(fitting) > 1 and len({each[name] for each in measured.best}) == len(every):
        return "\N{EN DASH}"
    text = " or ".join(code(each) if each == every[0] else f"**{code(each)}**" for each in fitting)
    is_promised = measured.declared[name] in fitting
    return text if is_promised else f"{text} here; {code(measured.declared[name])} in general"


def _options(measured: Measured) -> str:
    own, every = measured.declared, registry.op(measured.op).conventions
    sets = [own, *({**own, **offer} for offer in measured.support.offers)]
    offered = {name: [c for c in every[name] if any(s[name] == c for s in sets)] for name in every}
    changes = [{n: c for n, c in each.items() if c != own[n]} for each in sets]
    combined = len({tuple(each.values()) for each in sets}) == math.prod(map(len, offered.values()))
    if not combined and max(map(len, changes)) > 1:  # choices that come only together
        pairs = ((f"{name}={choice}" for name, choice in each.items()) for each in changes if each)
        return "; ".join(codes(each, " with ") for each in pairs)
    return "; ".join(
        f"every {code(name)}"
        if len(choices) == len(every[name]) > 2
        else f"{code(name)}: {codes(each for each in choices if each != own[name])}"
        for name, choices in offered.items()
        if len(choices) > 1
    )


def _meanings() -> str:
    every: dict[str, dict[str, None]] = {}
    for op in _built_in().values():
        for name, choices in op.conventions.items():
            every.setdefault(name, {}).update(dict.fromkeys(choices))
    meanings = WORDING["meanings"]
    rows = (
        [code(name) * (number == 0), code(choice), meanings.get(name, {}).get(choice, "")]
        for name, choices in every.items()
        for number, choice in enumerate(choices)
    )
    return table(["Convention", "Choice", "Meaning"], rows)


def _built_in() -> dict[str, Op]:
    """The ops that have conventions to measure."""
    return {n: op for n, op in registry.ops().items() if not isinstance(op, Declaration)}
