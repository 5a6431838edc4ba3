"""`run --ops FILE.py`: each suite of the file is a backend, beside those that are named."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import codec, registry
from ..api import own_cases
from ..api.catalogue import CatalogueExamination
from ..api.suite import Suite
from ..engine.backend import Backend
from ..errors import UsageError
from ..plan import startup
from ..plan.settings import Settings
from ..store import vectors


def completed(settings: Settings) -> Settings:
    """With the suites' known divergences and own cases. Without suites, with the backends that
    take any op."""
    if not settings.sources:
        return settings
    registry.ops()  # which refuses a file that has none
    suites = [suite for _, _, suite in _suites(settings)]
    known = [*settings.known_files, *(file for each in suites for file in each.options.known)]
    backends = settings.backends
    if not suites and not backends:
        adapters = registry.adapters().items()
        backends = [name for name, spec in adapters if spec.takes_any_op and startup.is_here(name)]
        frameworks = {getattr(op, "framework", "") for op in registry.ops().values()}
        if not backends or "torch" not in frameworks:
            raise UsageError("nothing runs these ops. Add a diffharness.suite to the file.")
    known = list(dict.fromkeys(known))
    return replace(settings, backends=backends, known_files=known, replays=dict(_own_cases(suites)))


def _own_cases(suites: Sequence[Suite]) -> Iterator[tuple[str, Any]]:
    first = 0
    for options in (suite.options for suite in suites):
        taken = options.dtypes or options.offered("dtype")
        for case_id, case in own_cases.read(options, taken, first).items():
            yield case_id, vectors.write_stored(case, codec.put_inline)
        first += len(options.cases)


@contextlib.contextmanager
def started(settings: Settings) -> Iterator[list[Backend]]:
    with contextlib.ExitStack() as stack:
        starting = []
        for source, name, suite in _suites(settings):
            allow = list(dict.fromkeys([*suite.options.allow, *settings.allow]))
            options = replace(suite.options, timeout=settings.timeout, allow=allow)
            options = replace(options, devices=settings.devices or options.devices)
            backend = suite.start(options, f"{source}:{name}", f"{Path(source).stem}.{name}")
            starting.append((stack.enter_context(contextlib.closing(backend)), options))
        for backend, options in starting:
            # As under pytest: on the suite's devices, and in the dtypes that it does not decline.
            examination, op = CatalogueExamination(options, backend, None), options.op.name
            backend.is_strict, backend.select = options.strict, options.select
            backend.supports = {
                device: {op: replace(ops[op], dtypes=examination.plan(device).taken)}
                for device, ops in backend.supports.items()
                if device in options.devices
            }
        yield [backend for backend, _ in starting]


def _suites(settings: Settings) -> Iterator[tuple[str, str, Suite]]:
    for source in map(registry.source_of, settings.sources):
        for name, suite in registry.suites(source).items():
            if not settings.ops or suite.op.name in settings.ops:
                yield source, name, suite
