"""Reading dumps for a report. A run may come from anywhere, and its dumps may be half written."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from diffharness.errors import DamagedFile
from diffharness.results.saved import SavedRun
from diffharness.store import documents, dump
from diffharness.words import count

from .findings import Entry
from .text import cut, quoted

_LINE = 2000
_LOG = 8000
_MOST_LINES = 40
_MOST_MARKS = 1024
_MOST_SOURCES = 8
_SOURCE_LINE = 300


@dataclass(frozen=True)
class Layout:
    """Of one result: the names of its axes, and where its wrong elements lie."""

    axes: Sequence[str] = ()
    pattern: str = ""


@dataclass(frozen=True)
class Exhibit:
    """`exhibit.json`, checked and cut to size. The defaults are those of a dump without one."""

    case: str = ""
    shrunk: bool = False
    out_of_time: bool = False
    unsteady: bool = False
    fresh_worker: str = ""
    call: list[str] = field(default_factory=list)
    clues: list[str] = field(default_factory=list)
    detail: str = ""
    log: str = ""
    arrays: str = dump.ARRAYS
    #: The result that holds the worst element, and its index.
    worst: tuple[str, tuple[int, ...]] | None = None
    #: That element's `got` and `expected`, with all their digits.
    figures: dict[str, str] = field(default_factory=dict)
    picture: dict[str, Any] | None = None
    others: list[dict[str, str]] = field(default_factory=list)
    #: By the result's name. These two and `sources` are empty in older dumps.
    layout: dict[str, Layout] = field(default_factory=dict)
    layout_as_found: dict[str, Layout] = field(default_factory=dict)
    #: The places in a kernel that its fault names: the faulting one, then the other of a race.
    sources: list[dict[str, Any]] = field(default_factory=list)


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    with documents.reading(name):
        try:
            yield
        except (IndexError, MemoryError, RuntimeError) as error:
            raise ValueError(str(error) or type(error).__name__) from error


def inside(run: SavedRun, *parts: str) -> Path:
    """Raises `ValueError` for a path that leads out of the run's folder, by a link or otherwise."""
    path = run.path.joinpath(*parts)
    if not path.resolve().is_relative_to(run.path.resolve()):
        raise ValueError("it is outside the run's folder, and was not read")
    return path


def file_of(run: SavedRun, folder: str, name: str) -> Path:
    if not (path := inside(run, folder, name)).is_file():
        raise ValueError("it is missing")
    return path


def replay(run: SavedRun, folder: str | None, *, from_its_folder: bool = False) -> str | None:
    """The command, if there is anything for it to read."""
    if folder is None:
        return None
    path = Path(folder) if from_its_folder else run.path / folder
    for name, command in (
        (dump.CASE, f"diffharness replay {quoted(path)}"),
        (dump.REPRO, f"python {quoted(path / dump.REPRO)}"),  # all that `compare` has
    ):
        with contextlib.suppress(DamagedFile), reading(folder):
            file_of(run, folder, name)
            return command
    return None


def exhibit(run: SavedRun, folder: str) -> Exhibit | None:
    """None if the dump has none. Raises `DamagedFile`."""
    with reading(dump.EXHIBIT):
        inside(run, folder, dump.EXHIBIT)
    with reading(f"{dump.EXHIBIT} is damaged"):
        if (stored := run.exhibit(folder)) is None:
            return None
        worst, picture = stored["worst"], stored["picture"]
        return Exhibit(
            case=_line(stored["case"]),
            shrunk=bool(stored["shrunk"]),
            out_of_time=bool(stored["out_of_time"]),
            unsteady=bool(stored["unsteady"]),
            fresh_worker=_line(stored["fresh_worker"]),
            call=[_line(line) for line in stored["call"][:_MOST_LINES]],
            clues=[_line(clue) for clue in stored["clues"][:_MOST_LINES]],
            detail=_line(stored["detail"]),
            log=cut(str(stored["log"]), _LOG),
            arrays=str(stored["arrays"]),
            worst=(str(worst["result"]), tuple(map(int, worst["index"]))) if worst else None,
            figures={name: _line(worst[name]) for name in ("got", "expected")} if worst else {},
            picture=_picture(picture) if picture else None,
            others=[
                {name: _line(row[name]) for name in ("place", "verdict", "value", "detail")}
                for row in stored["others"][:_MOST_LINES]
            ],
            layout=_layouts(stored.get("layout", {})),
            layout_as_found=_layouts(stored.get("layout_as_found", {})),
            sources=[_source(each) for each in stored.get("sources", [])[:_MOST_SOURCES]],
        )


def example_lines(run: SavedRun, entry: Entry) -> list[str]:
    """The smallest failing call that there is, and what is wrong with its result."""
    shown = None
    if entry.dump is not None:
        with contextlib.suppress(DamagedFile):
            shown = exhibit(run, entry.dump)
    if shown and shown.shrunk:
        clues = (f"It fails {clue}." for clue in shown.clues)
        return [*shown.call, *shown.detail.split("\n")[:_MOST_LINES], *clues]
    return [entry.example.case, _line(entry.example.detail)] if entry.example else []


def frequency(entry: Entry) -> str:
    return f"{entry.example.verdict} in {count(entry.checks, 'case')}" if entry.example else ""


def _line(value: object) -> str:
    return "" if value is None else cut(str(value), _LINE)


def _layouts(stored: Mapping[str, Any]) -> dict[str, Layout]:
    return {
        name: Layout([cut(str(axis), 40) for axis in each["axes"]], _line(each["pattern"]))
        for name, each in stored.items()
    }


def _source(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{name: _line(stored[name]) for name in ("who", "file")},
        **{name: int(stored[name]) for name in ("line", "first")},
        "lines": [cut(str(line), _SOURCE_LINE) for line in stored["lines"][:_MOST_LINES]],
    }


def _picture(stored: Mapping[str, Any]) -> dict[str, Any]:
    def numbers(values: Any, length: int) -> list[float]:
        found = [round(float(value), 4) for value in values]
        if len(found) != length or not all(map(math.isfinite, found)):
            raise ValueError(f"a mark of its picture is not {length} finite numbers")
        return found

    lengths = {"boxes": 4, "bins": 4, "points": 2}
    return {
        "input": str(stored["input"]),
        "plane": [int(index) for index in stored["plane"]],
        "words": {str(kind): _line(word) for kind, word in stored.get("words", {}).items()},
        "focus": numbers(stored["focus"], 4) if stored["focus"] else None,
        **{
            name: [numbers(mark, length) for mark in stored[name][:_MOST_MARKS]]
            for name, length in lengths.items()
        },
    }
