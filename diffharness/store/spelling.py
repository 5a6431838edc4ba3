"""Names as people write them: in any letter case, and sometimes misspelt."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..errors import UnknownName, UsageError

_NAMED_LINES = 3


class Names(list[str]):
    """Names from an open set, such as those of exceptions. `in` takes any letter case."""

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and any(name.casefold() == n.casefold() for n in self)


def known_as(name: Any, choices: Collection[str]) -> Any:
    """The one choice that differs from `name` in letter case at most, or else `name`."""
    if not isinstance(name, str) or name in choices:
        return name
    alike = {each for each in choices if each.casefold() == name.casefold()}
    return alike.pop() if len(alike) == 1 else name


def one_of(kind: str, name: Any, choices: Collection[str]) -> str:
    if not isinstance(found := known_as(name, choices), str) or found not in choices:
        raise UnknownName(kind, name, dict.fromkeys(choices))
    return found


def keyed(table: Any, keys: Collection[str], kind: str = "key") -> dict[str, Any]:
    """The table with its keys spelt as in `keys`, which has them all."""
    if not isinstance(table, Mapping):
        raise ValueError(f"expected a table of names and values, not a {type(table).__name__}")
    spelt = {}
    for key, value in table.items():
        if (name := one_of(kind, key, keys)) in spelt:
            raise ValueError(f"the key {name!r} stands twice")
        spelt[name] = value
    return spelt


def first(table: Mapping[str, Any], key: str, default: Any = None) -> Any:
    """The value of a key that says what the other keys may be, and so is read before them."""
    return next((value for name, value in table.items() if known_as(name, [key]) == key), default)


def required(table: Mapping[str, Any], key: str) -> Any:
    """As `first`. If the key is missing, one that is like it is taken for a misspelling."""
    if (value := first(table, key)) is None:
        for name in table:
            if name != key and difflib.get_close_matches(str(name).lower(), [key], cutoff=0.5):
                raise UnknownName("key", name, [key])
        raise KeyError(key)
    return value


@contextlib.contextmanager
def located(text: str, start: int = 0, end: int | None = None) -> Iterator[None]:
    """Adds to the error for an unknown name the lines that have it, in this part of the text."""
    try:
        yield
    except UsageError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, UnknownName):
            cause = cause.__cause__
        if not isinstance(cause, UnknownName) or not isinstance(cause.name, str):
            raise
        name = re.escape(cause.name)
        # In quotes; or as TOML's bare keys stand, before a value or in the header of a table.
        pattern = re.compile(rf"""(["']){name}\1|(?<![\w-]){name}(?=[ \t]*[=.\]])""")
        found = pattern.finditer(text, start, len(text) if end is None else end)
        places = zip(range(_NAMED_LINES + 1), found, strict=False)
        lines = dict.fromkeys(text.count("\n", 0, match.start()) + 1 for _, match in places)
        if not 0 < len(lines) <= _NAMED_LINES:
            raise
        raise UsageError(f"line {' or '.join(map(str, lines))}: {error}") from error
