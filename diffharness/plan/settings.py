"""What a run is asked to do. Both fronts, the command line and pytest, fill this in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .. import dtypes, registry
from ..errors import UnknownName, UsageError
from ..spec.op import check_names
from . import labels
from .options import ALLOWANCES, DEFAULT_OUT, DEFAULT_SHRINK, DEFAULT_TIMEOUT, TIERS

_MAX_SECONDS = 10**7
MAX_SHARDS = 10_000


@dataclass(frozen=True)
class Settings:
    # An empty filter selects everything.
    ops: Sequence[str] = ()
    #: Their labels.
    backends: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    devices: Sequence[str] = ()
    cases: Sequence[str] = ()
    tier: str = "quick"
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    #: Files whose ops and suites run in place of the installed ops.
    sources: Sequence[str] = ()
    #: Files to run in place of the matrix.
    vectors: Sequence[Path] = ()
    strict: bool = False
    #: Lower precision that is meant.
    allow: Sequence[str] = ()
    use_known: bool = True
    #: Known divergences besides the built-in ones.
    known_files: Sequence[Path] = ()
    out: Path = DEFAULT_OUT
    shrink: float = DEFAULT_SHRINK
    #: This run's part, from 1, and how many there are.
    shard: tuple[int, int] | None = None
    budget: float | None = None
    #: An earlier run, and those of its backends that are to be forgotten.
    baseline: Path | None = None
    retired: Sequence[str] = ()
    #: Whether that run is not there yet.
    is_first_night: bool = False
    #: Stored cases to run before all others, by their IDs.
    replays: Mapping[str, Any] = field(default_factory=dict)
    #: The interpreter of each label that names one.
    pythons: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(parsed: object, prefix: str = "") -> Settings:
        """From the values of `options`."""
        given = {each.name: getattr(parsed, prefix + each.name, None) for each in fields(Settings)}
        chosen = labels.parse(given["backends"] or ())
        given["backends"] = list(chosen)
        given["shard"] = None if given["shard"] is None else parse_shard(given["shard"])
        if path := given["baseline"]:
            given["is_first_night"] = not path.exists() or (
                path.is_dir() and not any(path.iterdir())
            )
        # Under pytest, a test file may yet declare the op.
        given["ops"] = registry.select(given["ops"] or (), strictly=not prefix)
        given["pythons"] = {label: python for label, python in chosen.items() if python}
        return Settings(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        for label in self.backends:
            registry.adapter(labels.adapter_of(label) if label in self.pythons else label)
        for name in self.dtypes:
            if name not in dtypes.NAMES:
                raise UnknownName("dtype", name, dtypes.FLOATS)
        check_names("value of allow", self.allow, ALLOWANCES)
        if self.tier not in TIERS:
            raise UnknownName("tier", self.tier, TIERS)
        check_seconds("timeout", self.timeout)
        if self.budget is not None:
            check_seconds("budget", self.budget)
        if self.retired and not self.baseline:
            raise UsageError("--retire takes a backend out of a baseline, so it needs --baseline.")
        if self.shrink != 0:
            check_seconds("time to shrink, unless it is 0,", self.shrink)

    def wants(self, op: str, dtype: str) -> bool:
        return (not self.ops or op in self.ops) and (not self.dtypes or dtype in self.dtypes)


def check_seconds(name: str, seconds: float) -> None:
    if not 0 < seconds <= _MAX_SECONDS:
        raise UsageError(f"the {name} must be above 0 and at most {_MAX_SECONDS:,} seconds.")


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    is_pair = all(each.isdecimal() and len(each) < 10 for each in (index, count))
    if not is_pair or not 1 <= int(index) <= int(count) <= MAX_SHARDS:
        raise UsageError(
            f"--shard takes I/N, with I from 1 to N and N at most {MAX_SHARDS:,}, not {text!r}."
        )
    return int(index), int(count)
