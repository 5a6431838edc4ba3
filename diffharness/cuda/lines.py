"""Lines of the user's source, in messages."""

from __future__ import annotations

Line = tuple[str, int]


def at(line: Line | None) -> str:
    """`races` reads places back from this."""
    return f", at {line[0]}:{line[1]}" if line else ""
