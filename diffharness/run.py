"""`diffharness run`: the selected cases through the lanes, into the output folder."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

from . import bench
from .lanes import Lanes
from .outdir import OutDir
from .results import SavedRun, Writer
from .selection import Selection
from .settings import Settings


def run(settings: Settings, jobs: int, budget: float | None) -> SavedRun:
    """Runs to the end, to the budget, or to Ctrl-C; the saved run says whether it is complete."""
    # Whatever can be refused is refused before the last run's results are touched.
    selection = Selection(settings)
    batches = selection.batches()
    divergences = bench.divergences(settings)
    first = list(itertools.islice(batches, jobs))
    with OutDir(settings.out).reserved(), contextlib.closing(Lanes()) as lanes:
        backends = lanes.start(settings, len(first))
        writer = Writer(settings, selection.families, divergences, backends)
        writer.header |= {"budget": budget, "planned": selection.count}
        complete = False
        try:
            writer.header["known"] = lanes.examine_known()
            with _progress(selection.count) as advance:
                for records in lanes.run(itertools.chain(first, batches), budget or math.inf):
                    writer.add(records)
                    advance(any(record.fails(settings.strict) for record in records))
            complete = True
        except KeyboardInterrupt:
            pass
        finally:
            lanes.close()
            writer.finish(complete)
        return SavedRun.read(settings.out)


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
