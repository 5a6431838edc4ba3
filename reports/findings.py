"""The findings of a run as the reports tell them: most urgent first, with cause and change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from diffharness import words
from diffharness.records import Record
from diffharness.results.baseline import FIXED, NEW, NOT_RERUN, NOW_KNOWN, STILL_FAILING
from diffharness.results.saved import FindingRecords, SavedRun

#: What a finding is in this run. One that only the baseline has is absent.
FAILING, IMPRECISE, KNOWN, ABSENT = "failing", "imprecise", "known", "absent"

WAS_KNOWN = "was known last night"

_URGENCY = (NEW, STILL_FAILING, FAILING, NOT_RERUN, IMPRECISE, FIXED, NOW_KNOWN, KNOWN)


@dataclass(frozen=True)
class Cause:
    name: str
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class Entry:
    key: str
    op: str
    backend: str
    device: str
    dtype: str
    check: str
    symptom: str
    kind: str
    change: str | None
    dump: str | None
    example: Record | None = None
    #: How many checks have it, less the known ones unless all are known.
    checks: int = 0
    cause: Cause | None = None
    #: How many of its checks each known divergence explains.
    known: Mapping[str, int] = field(default_factory=dict)
    #: Whether it is new only in that the baseline had a known divergence for it.
    was_known: bool = False

    @property
    def place(self) -> str:
        return f"{self.backend}/{self.device}"

    @property
    def status(self) -> str:
        """One label. Only what fails the run is called new or still failing."""
        return self.change if self.change and self.kind != IMPRECISE else self.kind

    @property
    def hint(self) -> str:
        """To follow its status."""
        return f", {WAS_KNOWN}" if self.was_known else ""


def entries(run: SavedRun) -> list[Entry]:
    baseline = run.header.get("baseline") or {}
    changes, dumps = baseline.get("findings", {}), baseline.get("dumps", {})
    were_known = {key for key in baseline.get("known", []) if changes.get(key) == NEW}
    found = [
        _entry(run, key, each, changes.get(key), key in were_known)
        for key, each in run.findings.items()
    ]
    for key, change in changes.items():
        if key not in run.findings:
            # An op's name is the only part of a key that can hold a slash.
            op, backend, device, dtype, check, symptom = [*key.rsplit("/", 5), *[""] * 5][:6]
            found.append(
                Entry(
                    key, op, backend, device, dtype, check, symptom, ABSENT, change, dumps.get(key)
                )
            )
    rank = {status: index for index, status in enumerate(_URGENCY)}
    return sorted(
        found, key=lambda e: (rank.get(e.status, len(rank)), e.cause is None, _half(e), e.key)
    )


def by_cause(chosen: Iterable[Entry]) -> list[list[Entry]]:
    """Findings of unknown cause are together only if they share a backend and a symptom."""
    groups: dict[Cause | tuple[str, str], list[Entry]] = {}
    for entry in chosen:
        groups.setdefault(entry.cause or (entry.place, entry.symptom), []).append(entry)
    return list(groups.values())


def known_cause(run: SavedRun, name: str) -> Cause:
    return Cause(name, run.header["causes"].get(name, name))


def owner(header: Mapping[str, Any], entry: Entry) -> str:
    """The backend and device, and the versions behind them."""
    versions = packages(header, entry.backend)
    return f"{entry.place} ({versions})" if versions else entry.place


def packages(header: Mapping[str, Any], label: str) -> str:
    return words.versions(header["backends"].get(label, {}).get("versions", {}))


def _half(entry: Entry) -> bool:
    """A failure in a wide dtype is the clearer example of its cause."""
    return entry.dtype.endswith("float16")


def _entry(
    run: SavedRun, key: str, finding: FindingRecords, change: str | None, was_known: bool
) -> Entry:
    example, cause = finding.example, None
    known = {name: number for name, number in finding.known.items() if name}
    if None in finding.known:
        kind, checks = FAILING if finding.fails else IMPRECISE, finding.known[None]
        if named := run.header.get("diagnoses", {}).get(key):
            cause = Cause(named["name"], named["cause"], named.get("remedy", ""))
    else:
        # Several divergences may share the key. This is that of the example, and so of the dump.
        kind, checks, cause = KNOWN, sum(known.values()), known_cause(run, example.known or "")
    return Entry(
        key=key,
        op=example.op,
        backend=example.backend,
        device=example.device,
        dtype=example.dtype,
        check=example.check,
        symptom=example.symptom or "",
        kind=kind,
        change=change,
        dump=example.dump,
        example=example,
        checks=checks,
        cause=cause,
        known=known,
        was_known=was_known,
    )
