"""`diffharness run`: the selected cases through the lanes, into the output folder."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich import progress
from rich.console import Console

from .. import registry
from ..formats.outdir import OutDir
from ..planning import labels
from ..planning.selection import Selection
from ..planning.settings import Settings
from ..records import Record
from ..saved import baseline
from ..saved.baseline import Baseline
from ..saved.results import NO_FINDING, SavedRun, read_records
from ..saved.writer import Writer
from ..study import dumper
from . import bench
from .lanes import Lanes

# After a budget is spent, diagnosis may take this share of it, or so many seconds if that is more.
_DIAGNOSIS_SHARE = 0.2
_DIAGNOSIS_SECONDS = 30.0

_FIRST_REFRESH = 20.0


def run(
    settings: Settings, jobs: int, budget: float | None, before: Baseline | None = None
) -> tuple[SavedRun, str]:
    """Runs to the end, to the budget, or to Ctrl-C; the saved run says whether it is complete.

    With it comes what its reports have for the terminal.
    """
    # Whatever can be refused is refused before the last run's results are touched.
    settings = replace(settings, replays=before.replays if before else {})
    selection = Selection(settings)
    batches = selection.batches(evenly=budget is not None)
    divergences = bench.divergences(settings)
    first = list(itertools.islice(batches, jobs))
    with OutDir(settings.out).reserved(), contextlib.closing(Lanes(settings)) as lanes:
        backends = lanes.start(max(len(first), 1))
        writer = Writer(settings, selection.families, divergences, backends)
        writer.header |= {"budget": budget, "planned": selection.count}
        complete = False
        try:
            if before:
                before.begin(writer)
            writer.header["known"] = lanes.examine_known()
            refresh = _refresher(writer)
            with _progress(writer.header["planned"]) as advance:
                for records in lanes.run(itertools.chain(first, batches), budget or math.inf):
                    writer.add(records)
                    advance(any(record.fails(settings.strict) for record in records))
                    refresh()
            diagnose(lanes, writer, budget)
            complete = True
        except KeyboardInterrupt:
            pass
        finally:
            lanes.close()
            baseline.label(writer.out, writer.header, final=True)
            writer.finish(complete)
        saved = SavedRun.read(settings.out)
        return saved, saved.report()


def _refresher(writer: Writer) -> Callable[[], None]:
    """Writes the reports now, and again ever more rarely, so that a killed run leaves some."""
    began = due = time.monotonic()

    def refresh() -> None:
        nonlocal due
        if time.monotonic() >= due:
            baseline.label(writer.out, writer.header, final=False)
            writer.out.write_run(writer.header)
            SavedRun.read(writer.out.path).report()
            due = time.monotonic() + max(2 * (time.monotonic() - began), _FIRST_REFRESH)

    refresh()
    return refresh


def diagnose(lanes: Lanes, writer: Writer, budget: float | None) -> None:
    """Names the causes of the findings so far, in `run.json` and in their dumps."""
    out, diagnosed = writer.out, writer.header["diagnoses"]
    # A suite in the same pytest session has diagnosed its own.
    found = read_records(out.path, without=NO_FINDING)
    own = (r for r in found if labels.adapter_of(r.backend) in registry.adapters())
    open_ = [record for record in own if record.finding and not record.known]
    cells: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for record in open_:
        cells[record.op, record.place].add((record.dtype, record.check))

    def job(op: str, place: str) -> tuple[list[Record], set[str]]:
        records = [
            record
            for record in read_records(out.path, op)
            if record.place == place and (record.dtype, record.check) in cells[op, place]
        ]
        return sorted(records, key=_small_first), dumper.unsteady(out, records)

    seconds = math.inf if budget is None else max(_DIAGNOSIS_SECONDS, budget * _DIAGNOSIS_SHARE)
    diagnoses = lanes.diagnose(itertools.starmap(job, sorted(cells)), seconds)
    diagnosed.update({key: vars(each) for key, each in sorted(diagnoses.items())})
    dumper.conclude(out, open_, diagnoses)


def _small_first(record: Record) -> tuple[int, str]:
    """An op lists its cheapest family first. The order is the same however the run was divided."""
    names = [family.name for family in registry.families(record.op, "full")]
    family = record.axes.get("family", "")
    return names.index(family) if family in names else len(names), record.case


@contextlib.contextmanager
def _progress(total: int | None) -> Iterator[Callable[[bool], None]]:
    """A bar on a terminal; in a log, a line every half minute."""
    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("cases, {task.fields[failing]} failing"),
        progress.TimeElapsedColumn(),
    )
    done, failing, logged = 0, 0, time.monotonic()
    with progress.Progress(*columns, console=console, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, failing=0)

        def advance(failed: bool) -> None:
            nonlocal done, failing, logged
            done, failing = done + 1, failing + failed
            bar.update(task, completed=done, failing=failing)
            if not console.is_terminal and time.monotonic() - logged > 30:
                logged = time.monotonic()
                console.print(f"{done}/{total or '?'} cases, {failing} failing")

        yield advance
