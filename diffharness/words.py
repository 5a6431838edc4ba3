"""Phrases that dumps, results and reports all write the same way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from .records import Verdict


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in [*Verdict, "known"] if counts[name])


def versions(packages: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in packages.items())


def printable(line: str) -> str:
    """Keeps an exception's control characters from acting on the terminal."""
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
