"""Ops, backends, cases and reports, found through entry points. The core imports none of them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from .adapter import AdapterSpec
from .errors import InvalidInput, MissingFramework, UnknownName, UsageError
from .framework import Framework
from .spec import validation
from .spec.case import Case
from .spec.matrix import Family, Row
from .spec.op import Op


@functools.cache
def _entry_points() -> Any:
    """Each scan reads a file of every installed package."""
    return metadata.entry_points()


@functools.cache
def load(group: str) -> Mapping[str, Any]:
    """All that is registered in the group `diffharness.<group>`, by name."""
    loaded = {}
    for entry in sorted(_entry_points().select(group=f"diffharness.{group}"), key=lambda e: e.name):
        if entry.name in loaded and group != "adapters":  # one may stand in for another
            _refuse(group, entry.name, "two installed packages give that name")
        try:
            loaded[entry.name] = entry.load()
        except Exception as error:
            raise UsageError(
                f"the entry point {entry.name} = {entry.value} in {entry.group} failed to load: "
                f"{type(error).__name__}: {error}. Reinstall, repair or remove its package."
            ) from error
    return loaded


@functools.cache
def ops() -> Mapping[str, Op]:
    for name, each in load("ops").items():
        _refuse("ops", name, validation.op_problem(name, each))
    return load("ops")


def op(name: object) -> Op:
    if not isinstance(name, str) or name not in ops():
        raise UnknownName("op", name, ops())
    return ops()[name]


def op_of(case: Case) -> Op:
    return case.op or op(case.call.op)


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


@functools.cache
def _framework_names() -> list[str]:
    return sorted(_entry_points().select(group="diffharness.frameworks").names)


def check_framework(name: object) -> None:
    if name not in _framework_names():
        raise UnknownName("framework", name, _framework_names())


@functools.cache
def framework(name: str) -> Framework:
    """Imports this framework, and no other."""
    check_framework(name)
    try:
        loaded: Framework = _entry_points().select(group="diffharness.frameworks")[name].load()()
    except ModuleNotFoundError as error:
        raise MissingFramework(
            f"the framework {name!r} needs {error.name}, which is not installed."
        ) from error
    return loaded


@functools.cache
def families(op_name: str, tier: str) -> list[Family]:
    found: list[Family] = []
    for name, source in sorted(load("families").items(), key=lambda item: not _is_ours(item[1])):
        try:
            added = list(source(op_name, tier))
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            _refuse(
                "families", name, f"called with (op, tier) it must list families, but {problem}"
            )
        for family in added:
            _refuse("families", name, validation.family_problem(op_name, family, found))
            found.append(family if _is_ours(source) else _validating(family))
    return found


def _is_ours(source: object) -> bool:
    """The built-in families come first, and the project's own tests validate their cases."""
    return getattr(source, "__module__", "").partition(".")[0] == "diffharness_cases"


def _validating(family: Family) -> Family:
    def make(row: Row, rng: np.random.Generator) -> Case:
        case = family.make(row, rng)
        if isinstance(case, Case) and (problem := validation.case_problem(op(family.op), case)):
            raise InvalidInput(problem)
        return case

    return dataclasses.replace(family, make=make)


def _refuse(group: str, name: str, problem: str) -> None:
    if problem:
        raise UsageError(
            f"the entry point {name} in diffharness.{group} is not valid: {problem}. "
            "Repair or uninstall the package that has it."
        )
