"""Where a run has one backend under several labels: what fails in one and passes in another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from diffharness.records import Record, Verdict
from diffharness.results.saved import SavedRun
from diffharness.words import count

TITLE = "Differences between releases"


@dataclass(frozen=True)
class Difference:
    key: str
    #: In how many checks, and the known divergences that explain them.
    text: str


def differences(run: SavedRun) -> dict[str, list[Difference]] | None:
    """Under a heading for each pair of labels. None if no backend ran in two releases.

    Checks are compared one by one: two releases can share a finding's key for different faults,
    and a release that does not support a call has not passed it.
    """
    others = _others(run.header)
    if not others:
        return None

    def check(record: Record, label: str) -> tuple[str, ...]:
        return label, record.case, record.device, record.check

    failed: dict[tuple[str, ...], list[tuple[str, str, str | None]]] = defaultdict(list)
    for record in run.records():
        for other in others.get(record.backend, ()) if record.finding else ():
            failed[check(record, other)].append((record.backend, str(record.finding), record.known))
    counts: dict[tuple[str, str, str], Counter[str | None]] = defaultdict(Counter)
    for record in run.records() if failed else ():
        if record.verdict == Verdict.PASS:
            for label, key, known in failed.get(check(record, record.backend), ()):
                counts[label, record.backend, key][known] += 1
    found: dict[str, list[Difference]] = defaultdict(list)
    for (label, other, key), known_as in sorted(counts.items()):
        names = ", ".join(sorted(filter(None, known_as)))
        some = "partly " if None in known_as else ""
        text = count(known_as.total(), "check") + (f"; {some}known: {names}" if names else "")
        heading = f"In {_release(run.header, label)} and not in {_release(run.header, other)}"
        found[heading].append(Difference(key, text))
    return dict(found)


def _others(header: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    labels = defaultdict(list)
    for label in header["backends"]:
        labels[label.partition("@")[0]].append(label)
    groups = (group for group in labels.values() if len(group) > 1)
    return {label: [each for each in group if each != label] for group in groups for label in group}


def _release(header: Mapping[str, Any], label: str) -> str:
    version = next(iter(header["backends"][label]["versions"].values()), "")
    return label if not version or label.endswith(f"@{version}") else f"{label} ({version})"
