"""One dump as a finding's page shows it. What cannot be read is named, and the rest is shown."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from diffharness.errors import DamagedFile
from diffharness.results.saved import SavedRun
from diffharness.store import dump
from diffharness.words import count

from .. import dumps
from .arrays import MOST_ARRAYS, Arrays

_MAX_TEXT_BYTES = 24_000
_MAX_SCRIPT_BYTES = 64_000

#: A function that the script could not import, and leaves to its reader.
_BLANK = re.compile(r"^(\w+) = \.\.\.(?!\S)", re.MULTILINE)


def document(run: SavedRun, folder: str, room: int) -> dict[str, Any]:
    """`room` is the number of elements whose figures it may hold."""
    problems: list[str] = []
    page: dict[str, Any] = {"problems": problems, "inputs": [], "results": [], "found": []}
    exhibit = None

    @contextlib.contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except DamagedFile as error:
            problems.append(f"{error}.")

    with noting(), dumps.reading(folder):
        if not dumps.inside(run, folder).is_dir():
            raise ValueError("the folder is missing")
    if problems:
        return _told(dumps.Exhibit()) | page

    with noting():
        exhibit = dumps.exhibit(run, folder)
        if exhibit is None:
            problems.append(f"It has no {dump.EXHIBIT}: it is half written.")
    shown = exhibit or dumps.Exhibit()
    if dumps.replay(run, folder) is None:
        with noting(), dumps.reading(dump.CASE):
            dumps.file_of(run, folder, dump.CASE)
    with (
        noting(),
        dumps.reading(shown.arrays),
        zipfile.ZipFile(dumps.file_of(run, folder, shown.arrays)) as archive,
    ):
        arrays = Arrays(archive)
        page["results"] = arrays.results(shown.worst, shown.layout, room // (1 + shown.shrunk))
        page["inputs"] = arrays.inputs(shown.picture)
        if arrays.left_out:
            left = count(arrays.left_out, "array")
            problems.append(f"{MOST_ARRAYS} inputs and results are drawn, which leaves out {left}.")
    if shown.shrunk:
        with (
            noting(),
            dumps.reading(dump.ARRAYS),
            zipfile.ZipFile(dumps.file_of(run, folder, dump.ARRAYS)) as archive,
        ):
            page["found"] = Arrays(archive).results(None, shown.layout_as_found, room)
    with noting():
        text, is_whole = _text(run, folder, dump.TEXT, _MAX_TEXT_BYTES)
        page["text"] = text if is_whole else f"{text}\n… cut here; {dump.TEXT} has the rest."
    if exhibit is not None:
        with noting():
            script, is_whole = _text(run, folder, dump.REPRO, _MAX_SCRIPT_BYTES)
            page["blanks"] = _BLANK.findall(script)
            if is_whole:
                page["repro"] = script
            else:  # part of a script is of no use
                problems.append(f"{dump.REPRO} is too long for this page. It is in the folder.")
    return _told(shown) | page


def _told(exhibit: dumps.Exhibit) -> dict[str, Any]:
    """The results carry their layouts."""
    return {name: value for name, value in vars(exhibit).items() if not name.startswith("layout")}


def _text(run: SavedRun, folder: str, name: str, most: int) -> tuple[str, bool]:
    with dumps.reading(name), dumps.file_of(run, folder, name).open("rb") as file:
        return file.read(most).decode(errors="backslashreplace"), not file.read(1)
