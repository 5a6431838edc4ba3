"""The options of `check` and `suite`, checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from .. import dtypes, registry
from ..engine.footprint import input_kinds
from ..errors import UnknownName, UsageError
from ..plan.options import DEFAULT_SHRINK, DEFAULT_TIMEOUT
from ..plan.settings import Settings, check_seconds
from ..spec.form import Form
from ..spec.matrix import ASKS
from ..spec.op import Op, check_names, conventions_of, traits_of

#: The full tier has no end.
_TIERS = ("quick", "nightly")

_NAMES = ("layouts", "devices", "features", "unsupported", "select", "allow", "overwrites")
_LISTS = ("dtypes", *_NAMES, "cases", "known")


@dataclass(frozen=True)
class Options:
    op: Op
    framework: str
    #: A function, or whether the framework's own gradient is checked.
    backward: Callable[..., Any] | bool = True
    #: If none is named: each one on which a plain call does not raise.
    dtypes: Sequence[str] = ()
    #: If none is named: the op's default.
    layouts: Sequence[str] = ()
    devices: Sequence[str] = ("cpu",)
    conventions: Mapping[str, str] = field(default_factory=dict)
    features: Sequence[str] = ()
    unsupported: Sequence[str] = ()
    #: Kinds of invalid input, or all of them.
    rejects: Sequence[str] | bool = False
    strict: bool = False
    allow: Sequence[str] = ()
    #: The inputs, or "grad_outputs", that the function may write to.
    overwrites: Sequence[str] = ()
    tier: str = "quick"
    seed: int = 0
    select: Sequence[str] = ()
    cases: Sequence[Any] = ()
    known: Sequence[Path] = ()
    name: str = ""
    shrink: float = DEFAULT_SHRINK
    timeout: float = DEFAULT_TIMEOUT
    #: Seconds after which no more cases are started.
    budget: float | None = None

    @staticmethod
    def of(named: object, framework: str, given: Mapping[str, Any]) -> Options:
        """One name may stand for a list of one, and None for the default."""
        check_names("option", given, [each.name for each in fields(Options)][2:])
        values = {name: value for name, value in given.items() if value is not None}
        for name in values.keys() & {*_LISTS, "rejects"}:
            if not isinstance(values[name], bool) or name != "rejects":
                values[name] = listed(name, values[name])
        if "dtypes" in values:
            values["dtypes"] = list(dict.fromkeys(map(dtypes.spelled, values["dtypes"])))
        if "known" in values:
            values["known"] = files(values["known"])
        op = registry.op(named)
        if getattr(op, "parameters", None) and framework != (source := op.source).framework:  # type: ignore[attr-defined]
            op = source.frozen.op
        values.setdefault("layouts", list(op.layouts)[:1])
        return Options(op, framework, **values)

    def __post_init__(self) -> None:
        op = self.op
        registry.check_framework(self.framework)
        for problem in () if isinstance(op, Form) else registry.broken("families").values():
            raise UsageError(f"{problem}.")  # since it may have cases of this op
        for name in _NAMES:
            check_type(name, getattr(self, name), str, "a list of names")
        check_type("conventions", [self.conventions], Mapping, "a dict")
        check_type("seed", [self.seed], (int, np.integer), "an integer")
        check_type("name", [self.name], str, "text")
        check_type("shrink and timeout", [self.shrink, self.timeout], (int, float), "seconds")
        if self.budget is not None:
            check_type("budget", [self.budget], (int, float), "seconds")
            check_seconds("budget", self.budget)
        if not callable(self.backward):
            check_type("backward", [self.backward], bool, "a function, True or False")
        check_names("dtype", self.dtypes, self.offered("dtype") or dtypes.NAMES)
        check_names(f"layout of {op.name}", self.layouts, op.layouts)
        check_names("kind of call", self.unsupported, input_kinds(op))
        check_names("array", self.overwrites, [*op.layouts[self.layouts[0]], "grad_outputs"])
        check_names("feature", self.features, self.optional_features)
        if self.tier not in _TIERS:
            raise UnknownName("tier", self.tier, _TIERS)
        conventions_of(op, self.conventions)
        self.settings(Path())

    @property
    def own_backward(self) -> Callable[..., Any] | None:
        return self.backward if callable(self.backward) else None

    def offered(self, axis: str) -> list[str]:
        """The values that the op's families have on an axis."""
        axes = (each for family in registry.families(self.op, "full") for each in family.axes)
        return list(dict.fromkeys(v for each in axes if each.name == axis for v in each.values))

    @property
    def optional_features(self) -> list[str]:
        """What the op's cases may need, and a function has only if it says so."""
        axes = (axis for family in registry.families(self.op, "full") for axis in family.axes)
        needs = {name for axis in axes for name in axis.needs}
        return sorted(needs - {ASKS, "strides", *traits_of(self.op)})

    def settings(self, out: Path) -> Settings:
        return Settings(
            ops=[self.op.name],
            dtypes=self.dtypes,
            devices=self.devices,
            cases=self.select,
            tier=self.tier,
            seed=int(self.seed),
            timeout=self.timeout,
            strict=bool(self.strict),
            allow=self.allow,
            known_files=self.known,
            out=out,
            shrink=self.shrink,
        )


def listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, (set, frozenset)):
        value = sorted(value, key=str)
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    if not values and name in ("dtypes", "layouts", "devices"):
        raise UsageError(
            f"{name} is empty, so there is nothing to check. Leave it out for its default."
        )
    return values


def files(known: Any) -> list[Path]:
    check_type("known", listed("known", known), (str, os.PathLike), "a list of files")
    return [Path(path) for path in listed("known", known)]


def check_type(name: str, values: Sequence[Any], kind: Any, wanted: str) -> None:
    for value in values:
        if not isinstance(value, kind):
            raise UsageError(f"{name} must be {wanted}, not {value!r}.")
