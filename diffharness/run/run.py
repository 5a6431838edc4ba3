"""`diffharness run`: the selected cases through the pool, into the output folder."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

from rich import progress
from rich.console import Console

from .. import registry
from ..plan import startup
from ..plan.selection import Selection
from ..plan.settings import Settings
from ..results import baseline
from ..results.baseline import Baseline
from ..results.saved import SavedRun
from ..results.writer import Due, Writer
from ..spec.declaration import Declaration
from . import runner
from .causes import diagnose
from .pool import Pool
from .turns import Turns

_FIRST_REFRESH = 20.0
_NAMED_OPS = 12


def run(settings: Settings, jobs: int, before: Baseline | None = None) -> tuple[SavedRun, str]:
    """Runs to the end, to the budget, or to Ctrl-C, in a folder that is `restarted`.

    The saved run says whether it is complete. With it comes what its reports have for the terminal.
    """
    # Whatever can be refused is refused before the last run's results are touched.
    budget, is_timed = settings.budget, settings.budget is not None
    settings = replace(settings, replays={**(before.replays if before else {}), **settings.replays})
    selection = Selection(settings)
    count = len(list(itertools.islice(selection.batches(evenly=is_timed), jobs)))
    divergences = runner.divergences(settings)
    with contextlib.closing(Pool(settings)) as pool:
        backends, has = pool.start(max(count, 1))
        wanted = selection.wanted
        due = {place: _by_op(wanted & pairs) for place, pairs in has.items()}
        is_futile = is_timed and bool(wanted) and not any(due.values())
        if is_timed and not is_futile and not wanted <= (had := set().union(*has.values())):
            selection = Selection(settings, had)
        writer = Writer(settings, selection.families, divergences, backends)
        planned = selection.count
        writer.header |= {"budget": budget, "planned": planned}
        lacking = _unrun(wanted, due) if settings.sources else _lacking(wanted, due)
        writer.header["not_checked"] = [*_left_out(settings, backends), *lacking]
        _note_missing(settings, writer.header)
        complete = False
        try:
            if before:
                before.begin(writer)
            refresh = _refresher(writer)
            writer.header["known"] = pool.examine_known()
            with _progress(planned) as advance:
                deadline = time.monotonic() + (budget or math.inf)
                turns = Turns(pool, selection, has, lambda: not writer.missed(due, slow=False))
                for records in () if is_futile else turns.run(budget, deadline):
                    if records:
                        writer.add(records)
                    advance(any(record.fails(settings.strict) for record in records))
                    refresh()
            if time.monotonic() > deadline:
                writer.header["due"] = due
            diagnose(pool, writer, budget, backends)
            is_part = settings.shard not in (None, (1, 1))  # their merge tells
            complete = (is_part or writer.reached_all()) and "problems" not in writer.header
        except KeyboardInterrupt:
            pass
        finally:
            pool.close()
            baseline.label(writer.out, writer.header, final=True)
            writer.finish(complete)
        saved = SavedRun.read(settings.out)
        return saved, saved.report()


def _by_op(pairs: Set[tuple[str, str]]) -> dict[str, list[str]]:
    groups = itertools.groupby(sorted(pairs), lambda pair: pair[0])
    return {op: [dtype for _, dtype in group] for op, group in groups}


def _note_missing(settings: Settings, header: dict[str, Any]) -> None:
    """A plug-in that does not load makes the run incomplete, unless the filters name all else."""
    has_ops = bool(settings.ops or settings.sources)
    header["not_checked"] += [] if has_ops else registry.left_out()
    is_named = {
        "adapters": settings.backends or settings.sources,
        "ops": has_ops,
        # Only a declared op is sure to get no cases from it.
        "families": all(
            isinstance(registry.ops()[op], Declaration) for op in settings.ops or registry.ops()
        ),
    }
    for group in ("adapters", "ops", "families", "known"):
        for problem in registry.broken(group).values():
            if is_named.get(group, True):
                header["not_checked"].append(f"a plug-in, since {problem}")
            else:
                header.setdefault("problems", []).append(f"{problem[0].upper()}{problem[1:]}.")
                header["unfinished"] = "a plug-in did not load"


def _left_out(settings: Settings, started: Mapping[str, Any]) -> Iterator[str]:
    if left := [label for label in startup.names(settings) if label not in started]:
        where = f" on {' or '.join(settings.devices)}" if settings.devices else ""
        yield f"{', '.join(left)}, which cannot run{where} here"
    if not (settings.backends or settings.sources or settings.budget):
        if slow := list(filter(startup.is_slow, startup.installed())):
            yield f"{', '.join(slow)}: a slow backend runs only if it is named, or under a --budget"


def _lacking(wanted: Set[tuple[str, str]], due: Due) -> Iterator[str]:
    for place, ops in due.items():
        lacking = sorted({op for op, _ in wanted}.difference(ops))
        if len(lacking) > _NAMED_OPS:
            yield f"{len(lacking)} ops on {place}, which lacks them in the selected dtypes"
        elif lacking:
            yield f"{', '.join(lacking)} on {place}, which has no such op in the selected dtypes"


def _unrun(wanted: Set[tuple[str, str]], due: Due) -> Iterator[str]:
    if ops := sorted({op for op, _ in wanted}.difference(*due.values())):
        yield f"{', '.join(ops)}, which no suite or backend has in the selected dtypes"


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
