"""`diffharness run`: the selected cases through the lanes, into the output folder."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich import progress
from rich.console import Console

from ..formats.outdir import OutDir
from ..planning.selection import Selection
from ..planning.settings import Settings
from ..saved import baseline
from ..saved.baseline import Baseline
from ..saved.results import SavedRun
from ..saved.writer import Writer
from . import bench
from .causes import diagnose
from .lanes import Lanes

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
