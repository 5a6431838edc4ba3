"""Starts the backends of a run, and checks what they declare."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence

from .. import dtypes, registry
from ..engine.backend import Backend
from ..errors import MissingFramework, UnknownName, UsageError
from ..spec.declaration import Declaration
from ..spec.op import check_names, conventions_of, traits_of
from ..workers import environments, interpreter
from .settings import Settings


def names(settings: Settings) -> list[str]:
    """The labels of the backends that were named, or else of all that are installed."""
    if settings.backends or settings.sources:
        return list(dict.fromkeys(settings.backends))
    return [name for name in registry.adapters() if is_here(name) or _own_environment(name)]


def is_here(name: str) -> bool:
    return all(importlib.util.find_spec(module) for module in registry.adapter(name).requires)


def _own_environment(name: str) -> str | None:
    """The interpreter that `setup` made for a backend whose framework is not beside the harness."""
    recipe = registry.adapter(name).recipe
    return environments.python(name, recipe.release) if recipe and not is_here(name) else None


@contextlib.contextmanager
def started(settings: Settings, others: Sequence[Backend] = ()) -> Iterator[list[Backend]]:
    """The run's backends, loading side by side, and ended on leaving. `others` run already."""
    with contextlib.ExitStack() as stack:
        starting = []
        for label in names(settings):
            python = settings.pythons.get(label) or _own_environment(label)
            if python:
                interpreter.check(label, python)
            backend = Backend.in_worker(label, settings.timeout, python, settings.allow)
            starting.append(stack.enter_context(contextlib.closing(backend)))
        backends = list(others)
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
    """Leaves it the ops of this run. An author's op is not the installed one of the same name."""
    here, installed = registry.ops(), registry.installed()
    if not registry.adapter(backend.adapter).takes_any_op:
        gone = {*registry.lacking(), *(n for n in installed if here.get(n) is not installed[n])}
        backend.supports = {
            device: {name: each for name, each in ops.items() if name not in gone}
            for device, ops in backend.supports.items()
        }
    for ops in backend.supports.values():
        for name, support in ops.items():
            if isinstance(here.get(name), Declaration) or name in registry.broken("ops"):
                continue  # it has no conventions or layouts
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
            absent = backend.executor.describe().absent_devices
            why = "".join(f" {absent[device]}" for device in settings.devices if device in absent)
            raise UsageError(
                f"backend {backend.label!r} has none of the selected devices on this machine. "
                f"It has: {', '.join(backend.supports)}.{why}"
            )
