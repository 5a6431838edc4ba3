"""`diffharness report`: the reports of a saved run again, or of its shards put together."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import registry
from ..errors import UsageError
from ..plan.settings import Settings
from ..spec.matrix import Family
from ..store import documents, dump
from ..store.outdir import OutDir
from ..triage import dumper
from ..triage.diagnosis import Diagnosis
from . import baseline
from .restart import restarted
from .saved import SavedRun, read_records
from .writer import Writer, merged

#: What the shards of one run have in common.
_SHARED = ("seed", "tier", "filters", "strict", "versions", "backends", "causes")


def rebuild(path: Path) -> tuple[SavedRun, str]:
    """The run in this folder, and what its reports have for the terminal."""
    run = SavedRun.read(path)
    with OutDir(path).locked(), documents.reading(f"the run in {path}"):
        header = dict(run.header)
        if not header["complete"]:  # a killed run has not labelled what it found
            baseline.label(OutDir(path), header, final=False)
        if "shard" in header and (problems := _problems([run])):
            header |= {"problems": problems, "complete": False}
        run.header = header
        return run, run.report()


def merge(paths: Sequence[Path], out: Path) -> tuple[SavedRun, str]:
    for path in paths:
        if out.resolve() == path.resolve():
            raise UsageError(f"{path} is one of the runs to merge. Give another --out.")
    runs = [SavedRun.read(path) for path in paths]
    _check_one_run(runs)
    runs.sort(key=lambda run: _shard(run)[0])
    problems, first = _problems(runs), runs[0].header
    with documents.reading(f"the shards of {runs[0].path}"):  # before anything is written
        diagnoses, families = _agreed(runs), _families(first)
    with restarted(Settings(out=out)), documents.reading(f"the shards of {runs[0].path}"):
        writer = Writer(Settings(out=out), families, [], {})
        header = writer.header
        header |= {name: value for name, value in first.items() if name not in ("shard", "records")}
        header |= {"complete": False, "shards": _shard(runs[0])[1], "problems": problems}
        for run in runs:
            _copy(run, writer)
            for name in {"known", "due", "not_checked", "causes"} & run.header.keys():
                header[name] = merged(header.get(name), run.header[name])
        planned = [run.header.get("planned") for run in runs]
        header["planned"] = None if None in planned or problems else sum(filter(None, planned))
        header["started"] = min(run.header["started"] for run in runs)
        header["diagnoses"] = {key: vars(each) for key, each in sorted(diagnoses.items())}
        dumper.conclude(writer.out, read_records(out), diagnoses)
        _hand_on(runs, writer)
        baseline.label(writer.out, header, final=True)
        writer.finish(
            not problems and writer.reached_all(), max(run.header.get("seconds", 0) for run in runs)
        )
        saved = SavedRun.read(out)
        return saved, saved.report()


def _shard(run: SavedRun) -> Sequence[int]:
    shard: Sequence[int] = run.header.get("shard", (1, 1))
    return shard


def _check_one_run(runs: Sequence[SavedRun]) -> None:
    def identity(run: SavedRun) -> dict[str, Any]:
        before = run.header.get("baseline", {})
        return {
            "number of shards": _shard(run)[1],
            **{name: run.header[name] for name in _SHARED},
            "allow": run.header.get("allow", []),
            "baseline": [before.get(name) for name in ("started", "seed")],
        }

    seen: dict[int, SavedRun] = {}
    for run in runs:
        for name, value in identity(run).items():
            if value != (expected := identity(runs[0])[name]):
                ours, theirs = (json.dumps(each)[:200] for each in (value, expected))
                raise UsageError(
                    f"{run.path} is from another run than {runs[0].path}: "
                    f"its {name} is {ours}, not {theirs}."
                )
        index, count = _shard(run)
        if (other := seen.setdefault(index, run)) is not run:
            what = f"shard {index}/{count}" if "shard" in run.header else "a whole run"
            raise UsageError(f"{what} is repeated: it is in {other.path} and in {run.path}.")


def _problems(runs: Sequence[SavedRun]) -> list[str]:
    count = _shard(runs[0])[1]
    present = {_shard(run)[0]: run for run in runs}
    missing = [f"{index}/{count}" for index in range(1, count + 1) if index not in present]
    problems = [f"Missing: shard {', '.join(missing)}."] if missing else []
    for index, run in present.items():
        if not run.header["complete"]:
            problems += run.header.get("problems") or [f"Shard {index}/{count} did not finish."]
    return problems


def _families(header: Mapping[str, Any]) -> list[Family]:
    filters = header["filters"]
    is_counted = "coverage" not in header or header["coverage"]["values"][1]  # a suite's is not
    ops = (
        []
        if filters["vectors"] or "sources" in header or not is_counted
        else filters["ops"] or registry.ops()
    )
    installed = (op for op in dict.fromkeys(ops) if op in registry.ops())
    return [family for op in installed for family in registry.families(op, header["tier"])]


def _copy(run: SavedRun, writer: Writer) -> None:
    """Of the shards' dumps of one finding in one family, the first stays."""
    moved: dict[str | None, str | None] = {None: None}
    for _, group in itertools.groupby(run.records(), lambda record: record.case):
        records = list(group)
        for record in records:
            if record.dump not in moved:
                files = dump.copy_of(run.path, record.dump or "")
                name = (record.dump or "").rpartition("/")[2]
                moved[record.dump] = _place(writer, name, record.finding or "", files)
        writer.add([replace(record, dump=moved[record.dump]) for record in records])


def _place(writer: Writer, name: str, key: str, files: Mapping[str, bytes]) -> str | None:
    """A dump that is half written or damaged is left behind, and its records stay."""
    try:
        if not isinstance(json.loads(files[dump.CASE]), dict) or dump.TEXT not in files:
            return None
    except (KeyError, ValueError):
        return None
    folder, is_ours, _ = writer.out.claim(name, key)
    if is_ours:
        writer.place(folder, files)
    return folder


def _agreed(runs: Sequence[SavedRun]) -> dict[str, Diagnosis]:
    """A cause stands if every shard in which the finding showed named it."""
    named: dict[str, list[Diagnosis | None]] = defaultdict(list)
    for run in runs:
        diagnoses = run.header.get("diagnoses", {})
        for key, finding in run.findings.items():
            if None in finding.known:
                named[key].append(Diagnosis(**diagnoses[key]) if key in diagnoses else None)
    return {key: each[0] for key, each in named.items() if each[0] and len(set(each)) == 1}


def _hand_on(runs: Sequence[SavedRun], writer: Writer) -> None:
    """The dumps of the baseline's findings, from any shard that still has them."""
    for key, each in writer.header.get("baseline", {}).get("open", {}).items():
        held = ((run, run.header["baseline"]["open"][key]["folders"]) for run in runs)
        run, folders = max(held, key=lambda pair: len(pair[1]))
        copies = ((folder.rpartition("/")[2], dump.copy_of(run.path, folder)) for folder in folders)
        each["folders"] = [f for name, files in copies if (f := _place(writer, name, key, files))]
