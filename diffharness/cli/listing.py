"""`diffharness list`: what is installed."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Callable, Iterator, Sequence

from .. import registry, words
from ..engine.backend import Backend
from ..plan import labels, options, startup
from ..plan.selection import Selection
from ..plan.settings import Settings
from ..run import runner, suites
from ..spec.declaration import Declaration
from ..spec.form import Form
from ..spec.op import Op
from ..workers import environments

HELP = "show the ops, backends and known divergences"


def declare(add: Callable[..., object]) -> None:
    add("--cases", dest="list_cases", action="store_true", help="print the case IDs instead")
    options.declare(add, options.OPS | options.SELECTING)


def main(arguments: argparse.Namespace) -> int:
    lines = _case_ids if arguments.list_cases else _overview
    for line in lines(suites.completed(Settings.of(arguments))):
        print(line)
    return 0


def _case_ids(settings: Settings) -> Iterator[str]:
    return (case_id for batch in Selection(settings).batches() for case_id in batch)


def _overview(settings: Settings) -> Iterator[str]:
    divergences = runner.divergences(settings)
    # Making a declared op would import its framework.
    chosen = (registry.ops()[name] for name in settings.ops or registry.ops())
    ops = [each.outline if isinstance(each, Declaration) else each for each in chosen]
    with startup.started(settings) as backends:
        yield "Ops"
        for op in ops:
            yield from _op(op)
        yield from (f"  Not here: {ops}" for ops in registry.left_out())
        for group in ("ops", "families", "adapters", "known"):
            yield from (f"  Broken: {problem}." for problem in registry.broken(group).values())
        yield "\nBackends"
        for backend in backends:
            yield from _backend(backend, [op.name for op in ops])
        if not settings.backends:
            yield from _other_backends([backend.adapter for backend in backends])
    yield "\nKnown divergences"
    named = [labels.adapter_of(label) for label in settings.backends]
    for entry in divergences:
        if (not named or entry.backend in named) and any(op.name in entry.ops for op in ops):
            yield f"  {entry.name} ({entry.backend}{entry.versions})\n      {entry.cause}"


def _op(op: Op | Form) -> Iterator[str]:
    yield f"  {op.name}({', '.join([*next(iter(op.layouts.values())), *op.arguments])})"
    for name, choices in op.conventions.items():
        yield f"      {name}: {choices[0]} (default), {', '.join(choices[1:])}"


def _backend(backend: Backend, ops: Sequence[str]) -> Iterator[str]:
    yield f"  {backend.label}: {words.versions(backend.versions)}"
    for device, supports in backend.supports.items():
        alike: dict[str, list[str]] = {}
        for name in (name for name in ops if name in supports):
            support = supports[name]
            conventions = (f"{key}={value}" for key, value in support.conventions.items())
            claims = [*support.dtypes, *support.layouts, *support.features, *conventions]
            claims += ["backward"] if support.backward else []
            alike.setdefault(", ".join(claims), []).append(name)
        for text, names in alike.items():
            title = f"      {device}: {', '.join(names)}"
            yield from (*textwrap.wrap(title, 100, subsequent_indent=" " * 8), f"          {text}")


def _other_backends(started: Sequence[str]) -> Iterator[str]:
    for name, spec in registry.adapters().items():
        if name not in started:
            yield f"  {name}: not installed ({spec.install})"
        for release in environments.releases(name):
            yield f"  {name}@{release}: set up ({environments.python(name, release)})"
