"""`diffharness list`: what is installed."""

from __future__ import annotations

from collections.abc import Iterator

from .. import registry
from ..planning import labels, startup
from ..planning.selection import Selection
from ..planning.settings import Settings
from ..running import bench
from ..workers import environments


def case_ids(settings: Settings) -> Iterator[str]:
    return (case_id for batch in Selection(settings).batches() for case_id in batch)


def overview(settings: Settings) -> Iterator[str]:
    divergences = bench.divergences(settings)
    with startup.started(settings) as backends:
        ops = [registry.op(name) for name in settings.ops or registry.ops()]
        yield "Ops"
        for op in ops:
            yield f"  {op.name}({', '.join([*next(iter(op.layouts.values())), *op.arguments])})"
            for name, choices in op.conventions.items():
                yield f"      {name}: {choices[0]} (default), {', '.join(choices[1:])}"
        yield "\nBackends"
        for each in backends:
            yield f"  {each.label}: {', '.join(map(' '.join, each.versions.items()))}"
            for device, supports in each.supports.items():
                alike: dict[str, list[str]] = {}
                for name in (op.name for op in ops if op.name in supports):
                    support = supports[name]
                    conventions = (f"{key}={value}" for key, value in support.conventions.items())
                    claims = [*support.dtypes, *support.layouts, *support.features, *conventions]
                    claims += ["backward"] if support.backward else []
                    alike.setdefault(", ".join(claims), []).append(name)
                for text, names in alike.items():
                    yield f"      {device}: {', '.join(names)}\n          {text}"
        for name, spec in registry.adapters().items():
            if not settings.backends and name not in [each.adapter for each in backends]:
                yield f"  {name}: not installed ({spec.install})"
            for release in environments.releases(name) if not settings.backends else ():
                yield f"  {name}@{release}: set up ({environments.python(name, release)})"
    yield "\nKnown divergences"
    for entry in divergences:
        on_backend = not settings.backends or entry.backend in map(
            labels.adapter_of, settings.backends
        )
        if on_backend and any(op.name in entry.ops for op in ops):
            yield f"  {entry.name} ({entry.backend}{entry.versions})\n      {entry.cause}"
