"""Verdicts, and the record of one check of one case on one backend."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    PASS = "pass"
    IMPRECISE = "imprecise"
    MISMATCH = "mismatch"
    ERROR = "error"
    CRASH = "crash"
    INCONCLUSIVE = "inconclusive"
    UNSUPPORTED = "unsupported"


FAILURES = (Verdict.MISMATCH, Verdict.ERROR, Verdict.CRASH)
SHOWED_NOTHING = (Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)

MAX_DETAIL = 500

_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False)


def capped(value: float | None) -> float | None:
    """JSON has no infinity, so the largest float stands for it."""
    return None if value is None else min(value, sys.float_info.max)


@dataclass(frozen=True)
class Record:
    case: str
    op: str
    backend: str
    device: str
    dtype: str
    check: str
    verdict: Verdict
    #: The stable key: op/backend/device/dtype/check/symptom.
    finding: str | None
    #: The name of the known divergence that explains the finding.
    known: str | None
    axes: Mapping[str, str]
    #: The worst error over its bound; the largest float stands for infinity.
    worst: float | None
    detail: str
    #: The folder, within the output folder, of the dump that stands for this finding.
    dump: str | None
    #: For a finding: its largest finite error over the result's scale, capped as `worst` is.
    error: float | None = None
    #: For one that is not known: the fields of its `Footprint`.
    footprint: Mapping[str, Any] | None = None
    #: Its share of the time of the case's calls and of judging them.
    seconds: float | None = field(default=None, compare=False)

    @property
    def place(self) -> str:
        return f"{self.backend}/{self.device}"

    @property
    def symptom(self) -> str | None:
        return self.finding and self.finding.rpartition("/")[2]

    def fails(self, strict: bool) -> bool:
        counts = self.verdict in FAILURES or (strict and self.verdict == Verdict.IMPRECISE)
        return counts and self.known is None

    def to_json(self) -> str:
        return _ENCODER.encode(vars(self))

    @staticmethod
    def from_json(line: str) -> Record:
        fields = json.loads(line)
        fields["verdict"] = Verdict(fields["verdict"])
        record = Record(**fields)
        if not all(map(isinstance, vars(record).values(), _KINDS)):
            raise TypeError("a field has the wrong type")
        return record


_TEXT, _NUMBER, _TABLE = ((kind, type(None)) for kind in (str, (int, float), dict))
_KINDS: tuple[Any, ...] = (
    *(*[str] * 7, _TEXT, _TEXT, dict, _NUMBER, str, _TEXT),
    *(_NUMBER, _TABLE, _NUMBER),
)
