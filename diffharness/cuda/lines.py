"""Lines of the user's source: in messages, and as the places of races that are harmless."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from ..errors import UsageError

Line = tuple[str, int]

#: Those that the open contexts name. A file may be given by the end of its path.
harmless: list[Line] = []


def at(line: Line | None) -> str:
    return f", at {line[0]}:{line[1]}" if line else ""


def is_harmless(line: Line | None) -> bool:
    return line is not None and any(
        number == line[1] and f"/{line[0]}".endswith(f"/{file}") for file, number in harmless
    )


@contextlib.contextmanager
def harmless_races(places: Sequence[str]) -> Iterator[None]:
    found = [re.fullmatch(r"(.+):(\d+)", str(place)) for place in places]
    if isinstance(places, str) or not all(found):
        raise UsageError(f'harmless_races is a list such as ["softmax.cu:41"], not {places!r}.')
    count = len(harmless)
    harmless.extend((each[1], int(each[2])) for each in found if each)
    try:
        yield
    finally:
        del harmless[count:]
