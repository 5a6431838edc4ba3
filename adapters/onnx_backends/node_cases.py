"""ONNX's own node test cases as outside vectors.

The installed `onnx` generates them by running Python, which takes seconds. So that is done once, in
a process of its own, and kept in the cache. Run as a module, this prints what became of each case.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import diffharness
from diffharness import cache, registry
from diffharness.errors import UsageError
from diffharness.spec.case import Case
from diffharness.spec.op import conventions_of
from diffharness.store import vectors

from .nodes import OPERATORS

_COLLECTOR = f"{__package__}.collect"

AGREES = "the reference agrees"
DISAGREES = "the reference DISAGREES"


def cases(op: str) -> list[Case]:
    """The `diffharness.vectors` entry point. Without a working `onnx` there are none."""
    entries = _entries_or_none() if op in OPERATORS else []
    return [vectors.read_stored(e["case"]) for e in entries if e["case"] and e["op"] == op]


def outcomes() -> Iterator[tuple[str, str, str]]:
    """Each case's operator, its name, and the reference's verdict or why there is none."""
    for entry in _entries():
        agrees = not entry["reason"] and _agrees(vectors.read_stored(entry["case"]))
        yield entry["operator"], entry["name"], entry["reason"] or (AGREES if agrees else DISAGREES)


def _agrees(case: Case) -> bool:
    op, figures = registry.op(case.call.op), case.figures
    assert figures is not None
    reference = op.reference(case.call, conventions_of(op, figures.conventions))
    for name, expectation in zip(op.output_names, reference.forward(), strict=True):
        if name in figures.arrays:
            held = expectation.compare(figures.arrays[name])
            if not (held.error <= held.bound + figures.printed["forward"]).all():
                return False
    return True


@functools.cache
def _entries_or_none() -> list[dict[str, Any]]:
    """A broken `onnx` must not stop a run of other backends."""
    try:
        return _entries() if importlib.util.find_spec("onnx") else []
    except UsageError as error:
        print(f"diffharness: running without ONNX's node cases: {error}", file=sys.stderr)
        return []


def _entries() -> list[dict[str, Any]]:
    try:
        key = hashlib.sha256(f"{metadata.version('onnx')} {diffharness.__version__}".encode())
    except metadata.PackageNotFoundError:
        raise UsageError("onnx is not installed. Install it with: pip install onnx") from None
    key.update(Path(__file__).with_name("collect.py").read_bytes())
    file = cache.root() / "onnx" / f"node-cases-{key.hexdigest()[:16]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    with tempfile.NamedTemporaryFile() as output:
        command = [sys.executable, "-P", "-m", _COLLECTOR, output.name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        text = output.read()
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UsageError(f"onnx failed to generate them: {last}")
    with contextlib.suppress(OSError):  # without a cache, each run generates them
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(file)
    return json.loads(text)


def main() -> int:
    try:
        rows = list(outcomes())
    except UsageError as error:
        print(f"diffharness: {error}", file=sys.stderr)
        return 2
    print(*(f"{name}: {outcome}" for _, name, outcome in rows), "", sep="\n")
    for (operator, outcome), count in sorted(Counter((row[0], row[2]) for row in rows).items()):
        print(f"{count:3} {operator}: {outcome}")
    return int(any(row[2] == DISAGREES for row in rows))


if __name__ == "__main__":
    sys.exit(main())
