"""`run --ops FILE.py`: each suite of the file is a backend, beside those that are named."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import registry
from ..api.catalogue import CatalogueExamination
from ..api.suite import Suite
from ..engine.backend import Backend
from ..errors import UsageError
from ..plan import startup
from ..plan.settings import Settings


def completed(settings: Settings) -> Settings:
    """With the suites' known divergences. Without suites, with the backends that take any op."""
    if not settings.sources:
        return settings
    registry.ops()  # which refuses a file that has none
    suites = [suite for _, _, suite in _suites(settings)]
    known = [*settings.known_files, *(file for each in suites for file in each.options.known)]
    backends = settings.backends
    if not suites and not backends:
        adapters = registry.adapters().items()
        backends = [name for name, spec in adapters if spec.takes_any_op and startup.is_here(name)]
        if not backends:
            raise UsageError("nothing runs these ops. Add a diffharness.suite to the file.")
    return replace(settings, backends=backends, known_files=list(dict.fromkeys(known)))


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
            backend.is_strict = options.strict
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
