"""Gives a source of `load_inline` the lines that it has in the caller's Python file."""

from __future__ import annotations

import difflib
import json
import linecache
from pathlib import Path

from diffharness.cuda import stand_ins


def placed(source: Path, caller: str) -> Path:
    """A copy that stays in the cache, since messages name it where the caller lacks its text."""
    lines = source.read_text().split("\n")
    linecache.checkcache(caller)
    theirs = [_plain(line) for line in linecache.getlines(caller)]
    matcher = difflib.SequenceMatcher(None, list(map(_plain, lines)), theirs, autojunk=False)
    for ours, there, count in matcher.get_matching_blocks():
        # A brace or an empty line matches anywhere, and a directive cannot be inside a macro.
        is_sure = sum(map(len, theirs[there : there + count])) > 12
        free = (i for i in range(count) if ours + i == 0 or not lines[ours + i - 1].endswith("\\"))
        if is_sure and (at := next(free, None)) is not None:
            name = json.dumps(caller, ensure_ascii=False)
            lines[ours + at] = f"#line {there + at + 1} {name}\n{lines[ours + at]}"
    return stand_ins.folder_with({source.name: "\n".join(lines)}) / source.name


def _plain(line: str) -> str:
    """Without what Python's string literals add to it."""
    for quotes in ('"""', "'''"):
        before, found, after = line.partition(quotes)
        if found:
            line = after.partition(quotes)[0] if "=" in before[-4:] else before
    return line.strip().replace("{{", "{").replace("}}", "}").replace("\\", "")
