"""Starts the backends of a run, and checks what they declare."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence

from . import dtypes, registry
from .backend import Backend
from .errors import MissingFramework, UnknownName, UsageError
from .op import check_names, conventions_of, traits_of
from .settings import Settings


def names(settings: Settings) -> list[str]:
    """The backends that were named, or else all whose framework is installed."""
    return list(dict.fromkeys(settings.backends)) or [
        name
        for name, spec in registry.adapters().items()
        if all(importlib.util.find_spec(module) for module in spec.requires)
    ]


@contextlib.contextmanager
def started(settings: Settings) -> Iterator[list[Backend]]:
    """The run's backends, loading side by side, and ended on leaving."""
    with contextlib.ExitStack() as stack:
        starting = [
            stack.enter_context(contextlib.closing(Backend.in_worker(name, settings.timeout)))
            for name in names(settings)
        ]
        backends = []
        for backend in starting:
            try:
                _validate(backend)
                backends.append(backend)
            except MissingFramework:
                if settings.backends:
                    raise
        _check_devices(settings, backends)
        yield backends


def _validate(backend: Backend) -> None:
    for device, ops in backend.supports.items():
        for name, support in ops.items():
            try:
                op = registry.op(name)
                for choices in (support.conventions, *support.offers):
                    conventions_of(op, choices)
                for kind, given, valid in (
                    ("dtype", support.dtypes, dtypes.NAMES),
                    (f"layout of {name}", support.layouts, op.layouts),
                ):
                    if not set(given) & set(valid):  # it may well have more than we test
                        check_names(kind, given, valid)
                check_names(f"kind of call of {name}", support.unsupported, traits_of(op))
            except UnknownName as error:
                raise UsageError(f"backend {backend.label!r} declares an {error}") from error


def _check_devices(settings: Settings, backends: Sequence[Backend]) -> None:
    present = sorted({device for backend in backends for device in backend.supports})
    for device in settings.devices:
        if device not in present:
            reasons = (each.executor.describe().absent_devices.get(device) for each in backends)
            why = next(filter(None, reasons), f"they have: {', '.join(present)}.")
            raise UsageError(f"no selected backend has the device {device!r} here; {why}")
    for backend in backends if settings.backends and settings.devices else ():
        if not set(backend.supports) & set(settings.devices):
            raise UsageError(
                f"backend {backend.label!r} has none of the selected devices on this machine. "
                f"It has: {', '.join(backend.supports)}."
            )
