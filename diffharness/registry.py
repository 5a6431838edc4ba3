"""Ops, backends, cases and reports, found through entry points. The core imports none of them."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import fnmatch
import functools
import importlib.util
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from . import location
from .adapter import AdapterSpec
from .errors import InvalidInput, MissingFramework, UnknownName, UsageError
from .framework import Framework
from .spec import validation
from .spec.case import Case
from .spec.declaration import Declaration
from .spec.form import Form
from .spec.matrix import Family, Row
from .spec.op import Op

#: The variable through which workers learn the files of `run --ops`.
SOURCES = "DIFFHARNESS_OPS"

#: The groups in which an entry point that does not load leaves the others to run.
_APART = ("ops", "adapters", "families", "known")

_broken: dict[str, dict[str, str]] = collections.defaultdict(dict)
_from_sources: dict[str, Mapping[str, Op | Declaration]] = {}


@functools.cache
def _entry_points() -> Any:
    """Each scan reads a file of every installed package."""
    return metadata.entry_points()


@functools.cache
def load(group: str) -> Mapping[str, Any]:
    """All that is registered in the group `diffharness.<group>`, by name, but what is `broken`."""
    loaded = {}
    for entry in sorted(_entry_points().select(group=f"diffharness.{group}"), key=lambda e: e.name):
        if entry.name in loaded and group != "adapters":  # one may stand in for another
            _refuse(group, entry.name, "two installed packages give that name")
        try:
            loaded[entry.name] = entry.load()
        except Exception as error:
            problem = (
                f"the entry point {entry.name} = {entry.value} in {entry.group} failed to load: "
                f"{type(error).__name__}: {error}. Reinstall, repair or remove its package"
            )
            if group not in _APART:
                raise UsageError(f"{problem}.") from error
            _broken[group][entry.name] = problem
    return loaded


def broken(group: str) -> Mapping[str, str]:
    """What is wrong with each entry point of the group that did not load."""
    load(group)
    return _broken[group]


@functools.cache
def _registered() -> Mapping[str, Op | Declaration]:
    """An entry point names an op, or a list of declared ones. The single one wins."""
    listed: dict[str, Op | Declaration] = {}
    single: dict[str, Op | Declaration] = {}
    for name, each in load("ops").items():
        if isinstance(each, list) and all(isinstance(op, Declaration) for op in each):
            listed |= {op.name: op for op in each}
        elif isinstance(each, Declaration):
            _refuse("ops", name, f"its op is named {each.name!r}" * (each.name != name))
            single[name] = each
        else:
            _refuse("ops", name, validation.op_problem(name, each))
            single[name] = each
    return single | {name: op for name, op in listed.items() if name not in single}


@functools.cache
def lacking() -> Mapping[str, Sequence[str]]:
    """The ops that need modules which are not here, each with those."""
    is_here = functools.cache(importlib.util.find_spec)
    needs = {name: getattr(op, "needs", ()) for name, op in _registered().items()}
    return {name: gone for name in needs if (gone := [n for n in needs[name] if not is_here(n)])}


@functools.cache
def installed() -> Mapping[str, Op | Declaration]:
    return {name: op for name, op in _registered().items() if name not in lacking()}


def left_out() -> list[str]:
    """The ops that are `lacking`, in words."""
    alike = collections.defaultdict(list)
    for name, modules in lacking().items():
        alike[" ".join(modules)].append(name)
    return [
        f"{len(names)} ops such as {', '.join(names[:3])}, which need: pip install {modules}"
        for modules, names in alike.items()
    ]


def _unknown(group: str, kind: str, name: object, choices: Mapping[str, Any]) -> UsageError:
    if name in broken(group):
        return UsageError(f"{broken(group)[str(name)]}.")
    if group == "ops" and name in lacking():
        return MissingFramework(
            f"the op {name} needs: pip install {' '.join(lacking()[str(name)])}"
        )
    return UnknownName(kind, name, choices)


def source_of(text: str) -> str:
    """A file, or the module that an entry point in `diffharness.sources` has under this name."""
    named = {each.name: each.value for each in _entry_points().select(group="diffharness.sources")}
    if text in named or text.endswith(".py"):
        return named.get(text) or os.path.abspath(text)
    raise UsageError(f"--ops takes {' or '.join(['FILE.py', *named])}, not {text!r}.")


@contextlib.contextmanager
def with_sources(sources: Sequence[str]) -> Iterator[None]:
    """Within it, and in processes that start there, `ops` are those of these files."""
    before = os.environ.get(SOURCES, "")
    os.environ[SOURCES] = json.dumps(sources) if sources else before
    try:
        yield
    finally:
        os.environ[SOURCES] = before


def ops() -> Mapping[str, Op | Declaration]:
    """A declared one is not made until `op` is asked for it."""
    if not (sources := os.environ.get(SOURCES)):
        return installed()
    if sources not in _from_sources:
        _from_sources[sources] = installed()  # for the files themselves, as they are imported
        try:
            found = _ops_of(json.loads(sources))
        finally:
            del _from_sources[sources]
        _from_sources[sources] = found
    return _from_sources[sources]


def suites(source: str) -> dict[str, Any]:
    """What `diffharness.suite` made in this file, by its name there."""
    found = vars(location.module(source)).items() if source.endswith(".py") else ()
    tests = {name: each for name, each in found if isinstance(each, functools.partial)}
    return {name: each.diffharness for name, each in tests.items() if hasattr(each, "diffharness")}


def _ops_of(sources: Sequence[str]) -> Mapping[str, Op | Declaration]:
    declared: dict[str, Op | Declaration] = {}
    tested: dict[str, Op | Declaration] = {}
    for source in sources:
        for each in vars(location.module(source)).values():
            if isinstance(each, Declaration):
                declared.setdefault(each.name, each)
        for each in (suite.op for suite in suites(source).values()):
            if tested.setdefault(each.name, each) is not each:
                raise UsageError(f"two ops are named {each.name}. Give one of them another name=.")
    if not declared and not tested:
        raise UsageError(f"{', '.join(sources)} has no diffharness.op and no diffharness.suite.")
    return declared | tested


def select(patterns: Sequence[str], strictly: bool = True) -> list[str]:
    """The ops with these names or categories, or whose names match."""
    names: list[str] = []
    for pattern in patterns:
        kin = [n for n, each in ops().items() if getattr(each, "category", "") == pattern]
        found = [pattern] if pattern in ops() else kin or fnmatch.filter(ops(), pattern)
        if strictly and not found:
            raise _unknown("ops", "op", pattern, ops())
        names += found or [pattern]
    return list(dict.fromkeys(names))


def op(name: object) -> Op:
    if isinstance(name, str) and name in ops():
        name = ops()[name]
    elif not isinstance(name, Declaration):
        raise _unknown("ops", "op", name if isinstance(name, str) else repr(name), ops())
    found: Op = name.op if isinstance(name, Declaration) else name
    return found


def op_of(case: Case) -> Op:
    return case.op or op(case.call.op)


def bound(case: Case, to: Op | None = None) -> Case | None:
    """A stored case as one of this op, or of the one that it names; None if it is of another."""
    if to is None and case.call.op in ops():
        to = op(case.call.op)
    if case.op is None:
        return None if isinstance(to, Form) else case
    return dataclasses.replace(case, op=to) if case.op.fits(to) else None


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
        raise _unknown("adapters", "backend", name, adapters())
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


def families(of: str | Op, tier: str) -> Sequence[Family]:
    source = ops().get(of) if isinstance(of, str) else getattr(of, "source", None)
    if isinstance(source, Declaration):
        return source.families(tier)
    return _registered_families(of if isinstance(of, str) else of.name, tier)


@functools.cache
def _registered_families(op_name: str, tier: str) -> list[Family]:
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
