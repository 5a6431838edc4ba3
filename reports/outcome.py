"""The verdict on a whole run. Every report takes it from here, so no two can disagree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from diffharness.results.baseline import FIXED, NEW, NOT_RERUN, NOW_KNOWN, STILL_FAILING
from diffharness.results.saved import SavedRun
from diffharness.words import count

from . import findings
from .findings import Entry
from .text import some

PASSED, FAILED, INCOMPLETE, NOTHING_SHOWN = "passed", "failed", "incomplete", "nothing shown"

_NOT_A_GPU = "cuda-host is not a GPU: it runs the kernels on the CPU, with every access checked."


@dataclass(frozen=True)
class Outcome:
    state: str
    #: What follows the state and a colon, without a full stop.
    reason: str
    #: Sentences on what keeps the run from passing, apart from its findings.
    problems: Sequence[str]
    #: Sentences on what was passed over.
    notes: Sequence[str] = ()

    @property
    def sentence(self) -> str:
        return f"{self.state.capitalize()}: {self.reason}."

    @staticmethod
    def of(run: SavedRun, entries: Sequence[Entry]) -> Outcome:
        notes = [f"Not checked: {what}." for what in run.header.get("not_checked", [])]
        if any(place.endswith("/cuda-host") for _, place, _ in run.cells):
            notes.insert(0, _NOT_A_GPU)
        if run.header.get("first_night"):
            notes.insert(0, "This is the first night: there is no baseline to compare with yet.")
        return replace(Outcome._verdict(run, entries), notes=notes)

    @staticmethod
    def _verdict(run: SavedRun, entries: Sequence[Entry]) -> Outcome:
        header = run.header
        missing = (header.get("baseline") or {}).get("missing", [])
        problems = [
            *header.get("problems", []),
            *(f"{place} is missing, so nothing that it computes was checked." for place in missing),
        ]
        failing = _failing(entries)
        if not header["complete"]:
            # A run also writes its reports as it goes, and states its time only at its end.
            why = "stopped early" if "seconds" in header else "killed or still running"
            if header.get("problems"):
                is_sharded = header.get("shards") or header.get("shard")
                why = "a shard is missing or unfinished" if is_sharded else "a test could not run"
            why = header.get("unfinished", why)
            problems.insert(0, "What the run did not reach is unchecked, so this is not a pass.")
            return Outcome(INCOMPLETE, f"{why}, with {failing or 'no finding'} so far", problems)
        if failing or missing:
            gone = f"{some(missing)} ran in the baseline and not now" if missing else ""
            return Outcome(FAILED, "; ".join(filter(None, [failing, gone])), problems)
        if run.showed_nothing:
            why = "every check is unsupported or inconclusive" if run.cells else "no check ran"
            return Outcome(NOTHING_SHOWN, why, ["No result was judged, so this is not a pass."])
        shard = header.get("shard")
        alone = f", in shard {shard[0]} of {shard[1]} alone" if shard and shard[1] > 1 else ""
        return Outcome(PASSED, _clean(run, entries) + _forward_only(run) + alone, problems)


def totals(run: SavedRun) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell in run.cells.values():
        counts.update(cell)
    return counts


def extent(run: SavedRun) -> str:
    """How many cases ran, and which."""
    header, cases = run.header, count(run.cases, "case")
    if (header.get("planned") or 0) > run.cases:
        cases += f" of {header['planned']:,}"
    return f"{cases} ({', '.join(selection(header))})"


def selection(header: Mapping[str, Any]) -> list[str]:
    source = "vectors" if header["filters"].get("vectors") else f"{header['tier']} tier"
    parts = [source, f"seed {header['seed']}"]
    parts += [f"{name} allowed" for name in header.get("allow", [])]
    if shard := header.get("shard"):
        parts.append(f"shard {shard[0]} of {shard[1]}")
    if shards := header.get("shards"):
        parts.append(count(shards, "shard"))
    return parts


def baseline_of(header: Mapping[str, Any]) -> str:
    return f"the baseline of {header['baseline']['started']} (seed {header['baseline']['seed']})"


def version_changes(header: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Owner, package, before and after."""
    changes = (header.get("baseline") or {}).get("versions", [])
    return [
        (each["owner"], each["package"], each["before"] or "absent", each["after"] or "absent")
        for each in changes
    ]


def stale_entries(header: Mapping[str, Any]) -> Iterator[str]:
    """Known divergences whose minimal input no longer does what they say."""
    for entry in header.get("known", []):
        who = f"{entry['name']} on {entry['place']}"
        if entry["status"] == "fixed":
            yield f"Fixed: the minimal input of {who} now passes. End the entry's version range."
        elif entry["status"] == "changed":
            yield f"Changed: the minimal input of {who} no longer fails as the entry says."


def _failing(entries: Sequence[Entry]) -> str:
    failing = [entry for entry in entries if entry.kind == findings.FAILING]
    new = [entry for entry in failing if entry.change == NEW]
    old = [entry for entry in failing if entry.change == STILL_FAILING]

    def where(chosen: Sequence[Entry]) -> str:
        return f"in {some(sorted({entry.backend for entry in chosen}))}"

    if not failing:
        return ""
    if len(new) + len(old) < len(failing):
        return f"{count(len(failing), 'finding')} {where(failing)}"
    if not new:
        return f"{count(len(old), 'finding')} still failing {where(old)}, and none new"
    besides = f", and {len(old):,} still failing" if old else ""
    known = sum(entry.was_known for entry in new)
    hint = f" ({known:,} {'was' if known == 1 else 'were'} known last night)" if known else ""
    return f"{count(len(new), 'new finding')} {where(new)}{hint}{besides}"


def _forward_only(run: SavedRun) -> str:
    """Where there were gradients to check, and none was."""
    places = {place for place, check in run.checks if run.checks[place, check]}
    lacking = {
        place
        for place in places
        if not run.checks.get((place, "backward"))
        if (place, "backward") in run.checks
        or run.header["backends"].get(place.rpartition("/")[0], {}).get("has_gradient")
    }
    if not lacking:
        return ""
    return ", forward only" + ("" if lacking == places else f" on {some(sorted(lacking))}")


def _clean(run: SavedRun, entries: Sequence[Entry]) -> str:
    kinds = Counter(entry.status for entry in entries)
    labels = (FIXED, NOT_RERUN, NOW_KNOWN, findings.IMPRECISE, findings.KNOWN)
    others = [f"{kinds[label]:,} {label}" for label in labels if kinds[label]]
    passed = f"{count(totals(run)['pass'], 'check')} passed"
    if not others:
        return f"{passed}, with no finding"
    if len(kinds) == 1:
        is_or_are = "is" if len(entries) == 1 else "are"
        return f"{passed}, and {count(len(entries), 'finding')} {is_or_are} {entries[0].status}"
    return f"{passed}; of {count(len(entries), 'finding')}, {some(others, len(others))}"
