"""Races that were examined and found harmless, by their places, such as "softmax.cu:41"."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from .errors import UsageError

#: The symptom, and the kind of a kernel's fault.
RACE = "race"

#: Those that the open contexts name. A file may be given by the end of its path.
places: list[str] = []

_IN_MESSAGE = re.compile(r", at (.+:\d+)$", re.MULTILINE)


def is_place(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r".+:[1-9]\d*", text))


def is_harmless(line: tuple[str, int] | None) -> bool:
    return line is not None and any(_is_at(f"{line[0]}:{line[1]}", each) for each in places)


def place_of(message: str) -> str | None:
    """That of the access at which a fault was raised, without its folder."""
    found = _IN_MESSAGE.search(message)
    return os.path.basename(found[1]) if found else None


def involves(message: str, place: str) -> bool:
    """Whether either access of this fault is there."""
    return any(_is_at(each, place) for each in _IN_MESSAGE.findall(message))


def _is_at(whole: str, place: str) -> bool:
    return f"/{whole}".endswith(f"/{place}")


@contextlib.contextmanager
def harmless(more: Sequence[str]) -> Iterator[None]:
    if isinstance(more, str) or not all(map(is_place, more)):
        raise UsageError(f'harmless_races is a list such as ["softmax.cu:41"], not {more!r}.')
    count = len(places)
    places.extend(more)
    try:
        yield
    finally:
        del places[count:]
