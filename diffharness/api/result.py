"""What `check` and `compare` return."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..adapter import Call
from ..dtypes import Array
from ..records import SHOWED_NOTHING
from ..words import count, printable, tally

#: pytest cuts the middle out of a longer one.
_PYTEST_WIDTH = 240


@dataclass(frozen=True)
class Finding:
    """All the checks that failed in one way."""

    #: op/function/device/dtype/check/symptom
    key: str
    #: "mismatch", "error", "crash" or "imprecise".
    verdict: str
    device: str
    dtype: str
    check: str
    symptom: str
    #: Whether it makes the result not ok.
    fails: bool
    #: The IDs of the failing cases.
    cases: Sequence[str] = field(repr=False)
    #: The worst element of the smallest failing input, or the exception.
    detail: str
    #: None if it is unknown.
    cause: str | None = None
    remedy: str = ""
    #: What could not be taken out of the input: "only with ...".
    clues: Sequence[str] = ()
    #: The smallest failing input.
    call: Call | None = field(default=None, repr=False)
    grad_outputs: Sequence[Array] | None = field(default=None, repr=False)
    #: The text of `dump.txt` and of `repro.py`, and their folder if they were written.
    dump: str = field(default="", repr=False)
    repro: str = field(default="", repr=False)
    folder: Path | None = None
    #: That input, in a few lines.
    summary: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True, repr=False)
class Result:
    #: What was checked, in a few words.
    subject: str
    #: Those that no known divergence accounts for, `imprecise` ones among them.
    findings: Sequence[Finding]
    #: How many checks had each verdict, "known" being one.
    counts: Mapping[str, int]
    #: What was not checked, and the known divergences that were met.
    notes: Sequence[str] = ()
    #: Whether there is a gradient, and it was not checked.
    forward_only: bool = False

    @property
    def ok(self) -> bool:
        """Whether something was shown, and nothing failed."""
        return self._showed_something and not any(finding.fails for finding in self.findings)

    @property
    def _showed_something(self) -> bool:
        return any(number for name, number in self.counts.items() if name not in SHOWED_NOTHING)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def __repr__(self) -> str:
        """Of a failure, what fits into pytest's message for `assert result.ok, result`."""
        first = next((finding for finding in self.findings if finding.fails), None)
        if first is None:
            return str(self)
        cause = f" Cause: {first.cause}." if first.cause else ""
        text = f"FAILED: {first.dtype} {first.check}: {first.detail}.{cause} ({self.subject})"
        return textwrap.shorten(
            printable(" ".join(text.split())), _PYTEST_WIDTH, placeholder=" ..."
        )

    def _lines(self) -> Iterator[str]:
        word = "PASSED" if self.ok else "FAILED" if self._showed_something else "INCONCLUSIVE"
        word += " (forward only)" if self.forward_only else ""
        counts = Counter(self.counts)
        yield f"{self.subject}: {word}. {count(counts.total(), 'check')}: {tally(counts) or 'none'}"
        groups: dict[object, list[Finding]] = {}
        for finding in sorted(self.findings, key=lambda finding: not finding.fails):
            groups.setdefault(finding.cause or (finding.check, finding.symptom), []).append(finding)
        for group in groups.values():
            yield from ("", *_group(group))
        if self.notes:
            yield ""
        for note in self.notes:
            yield from textwrap.wrap(note, 100, subsequent_indent="  ")


def _group(findings: Sequence[Finding]) -> Iterator[str]:
    """The first stands for all."""
    first = findings[0]
    title = f"Cause: {first.cause}" if first.cause else "Cause unknown"
    yield from textwrap.wrap(title, 100, subsequent_indent="  ")
    for each in findings:
        cases = count(len(each.cases), "case")
        warning = "" if each.fails else " (a warning)"
        place = f"{each.device} {each.dtype} {each.check}"
        yield f"  {each.verdict}{warning}: {place}, {each.symptom}, in {cases}"
    if first.summary:
        yield f"  With this {first.dtype} input:"
    yield from (f"    {line}" for line in first.summary)
    yield from (f"  {line}" for line in first.detail.split("\n"))
    yield from (f"  It fails {clue}." for clue in first.clues)
    if first.remedy:
        remedy = f"{first.remedy[0].upper()}{first.remedy[1:]}."
        yield from (f"  {sentence}" for sentence in remedy.replace(". ", ".\n").split("\n"))
    if first.folder and first.repro:
        yield f"  Reproduce: python {shlex.quote(str(first.folder / 'repro.py'))}"
