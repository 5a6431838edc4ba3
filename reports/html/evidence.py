"""One dump as a finding's page shows it. What cannot be read is named, and the rest is shown."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator
from typing import Any

from diffharness.errors import DamagedFile
from diffharness.results.saved import SavedRun
from diffharness.store import dump

from .. import dumps
from .planes import Arrays

_MAX_TEXT_BYTES = 24_000
_MAX_SCRIPT_BYTES = 64_000


def document(run: SavedRun, folder: str) -> dict[str, Any]:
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
        return {**vars(dumps.Exhibit()), **page}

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
        page["results"] = Arrays(archive).results(shown.worst)
        page["inputs"] = Arrays(archive).inputs(shown.picture)
    if shown.shrunk:
        with (
            noting(),
            dumps.reading(dump.ARRAYS),
            zipfile.ZipFile(dumps.file_of(run, folder, dump.ARRAYS)) as archive,
        ):
            page["found"] = Arrays(archive).results(None)
    with noting():
        text, is_whole = _text(run, folder, dump.TEXT, _MAX_TEXT_BYTES)
        page["text"] = text if is_whole else f"{text}\n… cut here; {dump.TEXT} has the rest."
    if exhibit is not None:
        with noting():
            script, is_whole = _text(run, folder, dump.REPRO, _MAX_SCRIPT_BYTES)
            if is_whole:
                page["repro"] = script
            else:  # part of a script is of no use
                problems.append(f"{dump.REPRO} is too long for this page. It is in the folder.")
    return {**vars(shown), **page, "replay": dumps.replay(run, folder)}


def _text(run: SavedRun, folder: str, name: str, most: int) -> tuple[str, bool]:
    with dumps.reading(name), dumps.file_of(run, folder, name).open("rb") as file:
        return file.read(most).decode(errors="backslashreplace"), not file.read(1)
