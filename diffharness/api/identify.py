"""`diffharness identify`: what a black-box function follows, and the options that say so.

A few plain cases show which layouts it takes and under which conventions it is most often right.
Then it is checked in full, and whole kinds of call that it gets wrong are ruled out.
"""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .. import registry
from ..engine.backend import Backend
from ..errors import UsageError
from ..records import SHOWED_NOTHING, Record, Verdict
from ..spec.case import Case
from ..spec.form import Form
from ..spec.op import traits_of
from ..words import printable
from . import measure
from .catalogue import CatalogueExamination
from .function import Claims
from .options import Options
from .plan import Plan, claims_of
from .result import Result

#: A kind of call counts as unsupported if at least this share of its checks fail...
_MOSTLY = 0.5
#: ... and a layout as taken if this share of its plain cases is right, and nearly as many as in
#: the best layout.
_TAKEN = 0.2
_ALIKE = 0.8

Start = Callable[[Claims], Backend]


@dataclass(frozen=True)
class Identity:
    options: Options
    #: Whether the cases told each convention's choices apart.
    settled: Mapping[str, bool]
    #: Of `check` with those options.
    result: Result


def identify(options: Options, start: Start) -> Identity:
    op = options.op
    if isinstance(op, Form):
        raise UsageError(f"{op.name} is a declared op, which has no conventions. Use `check`.")
    every = replace(options, layouts=list(op.layouts))
    with contextlib.closing(start(replace(claims_of(every), probing=True))) as backend:
        options, settled = _conventions(every, backend)
    records, cases, result = _examine(replace(options, shrink=0), start)
    narrower = _ruled_out(options, records, cases)
    if narrower != options or result.findings:
        result = _examine(narrower, start)[2]
    return Identity(narrower, settled, result)


def _examine(options: Options, start: Start) -> tuple[list[Record], Plan, Result]:
    with contextlib.closing(start(claims_of(options))) as backend:
        examination = CatalogueExamination(options, backend, None)
        examination.run_all(options.devices[0])
        return examination.records, examination.plan(options.devices[0]), examination.verdict()


def _conventions(options: Options, backend: Backend) -> tuple[Options, dict[str, bool]]:
    op, device = options.op, options.devices[0]
    scores: dict[str, list[float]] = {}
    fitting: dict[str, float] = {}
    CatalogueExamination(options, backend, None).plan(device)  # refuses a device that is missing
    for layout in (n for n in options.layouts if n in backend.supports[device][op.name].layouts):
        plan = CatalogueExamination(replace(options, layouts=[layout]), backend, None).plan(device)
        fitting[layout], scores[layout] = _shares(plan, backend, device)
    best = max(map(max, scores.values()))
    taken = [n for n, shares in scores.items() if max(shares) >= max(_TAKEN, best * _ALIKE)]
    # If it is right in none, the first in which it at least returns what it should.
    taken = taken or [next(n for n in scores if fitting[n] >= max(fitting.values()) * _ALIKE)]
    totals = [sum(shares) for shares in zip(*(scores[n] for n in taken), strict=True)]
    winners = measure.best_sets(op, totals)
    own = {name: value for name, value in winners[0].items() if value != op.conventions[name][0]}
    settled = {n: best >= _TAKEN and len(measure.choices(n, winners)) == 1 for n in op.conventions}
    return replace(options, layouts=taken, conventions=own), settled


def _shares(plan: Plan, backend: Backend, device: str) -> tuple[float, list[float]]:
    """Of the plain small cases: how many gave arrays of the right form, and how many were right
    under each set of conventions."""
    cases = measure.probes(plan)
    judged = [measure.judgements(*answer) for answer in measure.answers(cases, backend, device)]
    sets = range(len(measure.every_set(registry.op(cases[0].call.op))))
    fitting = sum(any(each.evidence for each in row) for row in judged)
    right = [sum(measure.is_right(row[number]) for row in judged) for number in sets]
    return fitting / len(cases), [each / len(cases) for each in right]


def _ruled_out(options: Options, records: Sequence[Record], plan: Plan) -> Options:
    """Leaves out the dtypes, the backward and the kinds of call that mostly fail."""
    records = [record for record in records if record.verdict not in SHOWED_NOTHING]
    tests: dict[str, Callable[[Case], bool]] = {"strides": measure.is_strided}
    for name, trait in traits_of(options.op).items():
        tests[name] = lambda case, trait=trait: trait(case.call)  # type: ignore[misc]
    built = map(plan.build, dict.fromkeys(record.case for record in records))
    kinds = {case.id: {name for name, test in tests.items() if test(case)} for case in built}
    dtypes = list(dict.fromkeys(record.dtype for record in records))
    unsupported: list[str] = []

    def failing(some: Sequence[Record]) -> int:
        return sum(record.fails(options.strict) for record in some)

    while failing(main := [r for r in records if r.dtype == dtypes[0] and r.check == "forward"]):
        groups = {name: [r for r in main if name in kinds[r.case]] for name in tests}
        rest = {name: len(main) - len(group) for name, group in groups.items()}
        bad = [n for n, g in groups.items() if g and failing(g) >= _MOSTLY * len(g) and rest[n]]
        if not bad:
            return options  # it has a fault, which no option should hide
        # The kind without which the fewest fail, for their number.
        worst = min(bad, key=lambda n: ((failing(main) - failing(groups[n])) / rest[n], -rest[n]))
        unsupported.append(worst)
        records = [record for record in records if worst not in kinds[record.case]]
    backward = [record for record in records if record.check == "backward"]
    # A pass with no error at all may be of a gradient that is all zeros, or of a right copy.
    has_backward = failing(backward) <= _MOSTLY * len(backward) or any(
        record.verdict == Verdict.PASS and record.worst for record in backward
    )
    records = [record for record in records if has_backward or record.check != "backward"]
    right = [
        d for d in dtypes if d == dtypes[0] or not failing([r for r in records if r.dtype == d])
    ]
    return replace(
        options,
        dtypes=options.dtypes if right == dtypes else right,
        unsupported=unsupported,
        backward=options.backward if has_backward else False,
    )


def describe(identity: Identity, target: str) -> str:
    return "\n".join(map(printable, _lines(identity, target)))


def _lines(identity: Identity, target: str) -> Iterator[str]:
    options, result = identity.options, identity.result
    op = options.op
    yield f"{result.subject}"
    yield f"  layouts: {', '.join(options.layouts)}"
    for name, choices in op.conventions.items():
        choice = options.conventions.get(name, choices[0])
        default = " (the default)" if choice == choices[0] else f" (the default is {choices[0]})"
        yield f"  {name}: " + (choice + default if identity.settled[name] else "could not be told")
    if options.unsupported:
        yield f"  raises or is wrong on: {', '.join(options.unsupported)}"
    if options.dtypes:
        yield f"  right in: {', '.join(options.dtypes)}"
    if options.backward is False:
        yield "  backward: missing, or never right"
    layouts = list(options.layouts) if list(options.layouts) != list(op.layouts)[:1] else []
    chosen = ["=".join(pair) for pair in options.conventions.items()]
    keywords, flags = "", ["--op", op.name, "--framework", options.framework]
    for name, value, flag, words in (
        ("layouts", layouts, "--layout", layouts),
        ("conventions", dict(options.conventions), "--convention", chosen),
        ("dtypes", list(options.dtypes), "--dtype", options.dtypes),
        ("unsupported", list(options.unsupported), "--unsupported", options.unsupported),
    ):
        keywords += f", {name}={value!r}" if value else ""
        flags += [each for word in words for each in (flag, word)]
    if options.backward is False:
        keywords, flags = f"{keywords}, backward=False", [*flags, "--no-backward"]
    yield ""
    yield "With these options check passes:" if result.ok else "No options make check pass. Try:"
    yield f"  diffharness.check({op.name!r}, fn, framework={options.framework!r}{keywords})"
    yield f"  diffharness check {target} {shlex.join(flags)}"
    yield from ("", *str(result).split("\n"))
