"""Text fit for a report: lists as phrases, and what a run supplies cut short and made safe."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from diffharness import dtypes
from diffharness.words import count, printable


def some(names: Sequence[str], most: int = 3) -> str:
    """The names as a phrase, with a count in place of the end of a long list."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def reach(coverage: Mapping[str, Sequence[int]]) -> str:
    values, pairs = (
        100 * coverage[kind][0] // max(1, coverage[kind][1]) for kind in ("values", "pairs")
    )
    return f"{values}% of axis values, {pairs}% of their pairs"


def in_dtype_order(names: Iterable[str]) -> list[str]:
    present = set(names)
    return [name for name in dtypes.NAMES if name in present] + sorted(present - {*dtypes.NAMES})


def cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most]}… ({count(len(text) - most, 'more character')})"


def visible(text: str) -> str:
    """Control characters and lone surrogates as escapes. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return "\n".join(
        line if line.isprintable() else "\t".join(map(printable, line.split("\t")))
        for line in text.split("\n")
    )


def quoted(path: Path) -> str:
    """The path as one argument for a shell, in printable characters."""
    text = f"./{path}" if str(path).startswith("-") else str(path)
    if text.isprintable():
        return shlex.quote(text)
    # bash and zsh read these escapes as bytes.
    plain = {*range(0x20, 0x7F)} - {*b"'\\"}
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(text)) + "'"
