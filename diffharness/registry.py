"""Ops, backends, cases and reports, found through entry points. The core imports none of them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from .adapter import AdapterSpec
from .errors import MissingFramework, UnknownName, UsageError
from .framework import Framework
from .matrix import Family
from .op import Op


@functools.cache
def load(group: str) -> Mapping[str, Any]:
    """All that is registered in the group `diffharness.<group>`, by name."""
    loaded = {}
    for entry in sorted(metadata.entry_points(group=f"diffharness.{group}"), key=lambda e: e.name):
        try:
            loaded[entry.name] = entry.load()
        except Exception as error:
            raise UsageError(
                f"the entry point {entry.name} = {entry.value} in {entry.group} failed to load: "
                f"{type(error).__name__}: {error}. Repair or uninstall the package that has it."
            ) from error
    return loaded


def ops() -> Mapping[str, Op]:
    return load("ops")


def op(name: object) -> Op:
    if not isinstance(name, str) or name not in ops():
        raise UnknownName("op", name, ops())
    return ops()[name]


def adapters() -> Mapping[str, AdapterSpec]:
    specs = load("adapters")
    for name, spec in specs.items():
        if not isinstance(spec, AdapterSpec):
            raise UsageError(
                f"the entry point {name} in diffharness.adapters names {spec!r}. "
                'It must name a diffharness.AdapterSpec("module:Class").'
            )
    return specs


def adapter(name: str) -> AdapterSpec:
    if name not in adapters():
        raise UnknownName("backend", name, adapters())
    return adapters()[name]


def framework_names() -> list[str]:
    return sorted(metadata.entry_points(group="diffharness.frameworks").names)


def check_framework(name: object) -> None:
    if name not in framework_names():
        raise UnknownName("framework", name, framework_names())


@functools.cache
def framework(name: str) -> Framework:
    """Imports this framework, and no other."""
    check_framework(name)
    try:
        loaded: Framework = metadata.entry_points(group="diffharness.frameworks")[name].load()()
    except ModuleNotFoundError as error:
        raise MissingFramework(
            f"the framework {name!r} needs {error.name}, which is not installed."
        ) from error
    return loaded


@functools.cache
def families(op_name: str, tier: str) -> list[Family]:
    return [family for source in load("families").values() for family in source(op_name, tier)]
