"""A run beside an earlier one: which findings are new, still failing or fixed.

Findings are matched by their key, since the cases differ from seed to seed. One is fixed only if
its own failing inputs were run again and passed. One that was not run again is handed on, with
its dumps, to the run that takes this one as its baseline.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import codec
from ..errors import DamagedFile
from ..plan.selection import build_from_id
from ..plan.settings import Settings
from ..records import SHOWED_NOTHING, Record
from ..spec.case import Case
from ..spec.matrix import NoCase
from ..spec.op import check_names
from ..store import documents, dump, vectors
from ..store.outdir import PREVIOUS, OutDir
from .restart import previous
from .saved import SavedRun, read_records
from .writer import Writer

NEW, STILL_FAILING, FIXED = "new", "still failing", "fixed"
NOT_RERUN, NOW_KNOWN = "not re-run", "now known"


class Baseline:
    """Read whole at once, since the new run may write to the same folder."""

    def __init__(self, path: Path, retired: Collection[str] = ()) -> None:
        # A run that did not come to its end stands together with the one before it.
        self._path, runs = path, [SavedRun.read(each) for each in (previous(path), path) if each]
        run = runs[0]
        self._header = run.header
        self._known = [key for key, each in run.findings.items() if None not in each.known]
        places = {*_places(run.header), *run.header.get("baseline", {}).get("missing", [])}
        check_names("backend of the baseline", retired, sorted({*map(_backend, places)}))
        self._places = {place for place in places if _backend(place) not in retired}
        #: For each open finding: the files of its dumps, by folder, and the IDs of their cases.
        self._dumps: dict[str, dict[Path, dict[str, bytes]]] = defaultdict(dict)
        self._ids: dict[str, list[str]] = defaultdict(list)
        #: The cases to run first, as documents.
        self.replays: dict[str, Any] = {}
        for run in runs:
            for key, folder, record in _open_findings(run):
                if key.split("/")[1] not in retired and run.path / folder not in self._dumps[key]:
                    self._dumps[key][run.path / folder] = dump.copy_of(run.path, folder)
                    added = [self._add(case) for case in _cases(run, folder, record)]
                    self._ids[key] = list(dict.fromkeys([*self._ids[key], *added[-1:]]))

    @staticmethod
    def of(settings: Settings) -> Baseline | None:
        if settings.baseline is None or settings.is_first_night:
            return None
        return Baseline(settings.baseline, settings.retired)

    def begin(self, writer: Writer) -> None:
        """Enters the baseline in a new run, which from then on holds all that the next needs."""
        out, header, handed_on = writer.out, writer.header, {}
        for key, dumps in self._dumps.items():
            folders = []
            for number, files in enumerate(filter(None, dumps.values())):
                folders.append(out.claim(f"{key}/baseline-{number + 1}", f"baseline of {key}")[0])
                writer.place(folders[-1], files)
            handed_on[key] = {"replays": self._ids[key], "folders": folders}
        header["baseline"] = {
            "started": self._header["started"],
            "seed": self._header["seed"],
            "versions": list(_changes(self._header, header)),
            "missing": sorted(self._places - _places(header)),
            "open": handed_on,
            "known": sorted(self._known),
        }
        label(out, header, final=False)
        out.write_run(header)
        if out.path.resolve() == self._path.resolve():
            out.remove(PREVIOUS)

    def _add(self, case: Case) -> str:
        """The same ID has other arrays tonight, so a replay's ID has their digest."""
        case = replace(case, axes={**case.axes, "replay": "baseline"})
        stored = vectors.write_stored(case, codec.put_inline)
        if "@" not in case.id:
            stored["id"] += f"@{hashlib.sha256(json.dumps(stored).encode()).hexdigest()[:8]}"
        self.replays[stored["id"]] = stored
        return str(stored["id"])


def label(out: OutDir, header: dict[str, Any], *, final: bool) -> None:
    """Labels each finding from the records so far. If `final`, dumps that are not needed go."""
    if "baseline" not in header:
        return
    baseline = header["baseline"]
    replayed = {case_id for each in baseline["open"].values() for case_id in each["replays"]}
    present: dict[str, bool] = {}
    cleared = set()
    for record in read_records(out.path):
        if record.finding:
            present[record.finding] = present.get(record.finding, False) or not record.known
        is_clear = record.verdict not in SHOWED_NOTHING and not record.fails(strict=False)
        if record.case in replayed and is_clear:
            cleared.add((record.case, f"{record.op}/{record.place}/{record.dtype}/{record.check}"))
    labels = {key: NEW for key, is_open in present.items() if is_open}
    for key, each in baseline["open"].items():
        passed = [(case_id, key.rpartition("/")[0]) in cleared for case_id in each["replays"]]
        if present.get(key):
            labels[key] = STILL_FAILING
        elif passed and all(passed):
            labels[key] = NOW_KNOWN if key in present else FIXED
        else:
            labels[key] = NOT_RERUN
        while final and labels[key] != NOT_RERUN and each["folders"]:
            out.remove(each["folders"].pop())
    waiting = {
        key: each["folders"] for key, each in baseline["open"].items() if labels[key] == NOT_RERUN
    }
    baseline["findings"] = dict(sorted(labels.items()))
    baseline["dumps"] = {key: folders[0] for key, folders in waiting.items() if folders}


def _cases(run: SavedRun, folder: str, record: Record | None) -> Sequence[Case]:
    """What the failure needs before it, then its own case: from its dump, or else its seed."""
    try:
        stored = dump.read(run.path / folder) if dump.is_inside(run.path, folder) else None
    except DamagedFile:
        stored = None
    if stored is not None:
        return [*(case for case, _ in stored.earlier), stored.case]
    with contextlib.suppress(NoCase):
        if rebuilt := record and build_from_id(record.case, run.header["seed"]):
            return [rebuilt]
    return []


def _open_findings(run: SavedRun) -> Iterator[tuple[str, str, Record | None]]:
    """Key, dump folder and a record, for the run's own findings and those handed on to it."""
    for record in run.records():
        if record.finding and not record.known:
            yield record.finding, record.dump or "", record
    with documents.reading(f"the baseline of {run.path}"):
        baseline = run.header.get("baseline", {})
        for key, each in baseline.get("open", {}).items():
            if baseline["findings"].get(key) == NOT_RERUN and key not in run.findings:
                yield from ((key, str(folder), None) for folder in each["folders"] or [""])


def _places(header: Mapping[str, Any]) -> set[str]:
    described = header["backends"].items()
    return {f"{label}/{device}" for label, each in described for device in each["devices"]}


def _backend(place: str) -> str:
    return place.rpartition("/")[0]


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    def versions(header: Mapping[str, Any]) -> dict[str, Mapping[str, str]]:
        own = {label: each["versions"] for label, each in header["backends"].items()}
        return {"harness": header["versions"], **own}

    old, new = versions(before), versions(after)
    for owner in (each for each in new if each in old):
        for package in {**old[owner], **new[owner]}:
            pair = old[owner].get(package), new[owner].get(package)
            if pair[0] != pair[1]:
                yield {"owner": owner, "package": package, "before": pair[0], "after": pair[1]}
