"""What both pages are written with."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

from diffharness.engine.backend import Backend

WORDING = tomllib.loads(Path(__file__).with_name("wording.toml").read_text(encoding="utf-8"))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ([cell.replace("|", "\\|") for cell in row] for row in (heads, *rows))
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(heads) + "|", *rest])


def prose(text: str) -> str:
    """Someone's words as one line that is never taken for markup."""
    return re.sub(r"([\\`*<\[&~$]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def code(text: str) -> str:
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def codes(names: Iterable[str], joint: str = ", ") -> str:
    return joint.join(map(code, names))


def release(backend: Backend) -> str:
    """The version that known divergences are matched against, without its build."""
    return next(iter(backend.versions.values()), "").partition("+")[0]
