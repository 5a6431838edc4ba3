"""What is found of one solution, as text and as JSON."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from diffharness import races
from diffharness.words import count, printable, tally

from .source import Sizes

#: What a failure may need that the problem does not have, in words.
NEEDS = {
    "sizes": "other sizes than the problem's",
    "values": "other values than the problem draws",
    "non-finite": "an infinity or a NaN in the input",
    "parameters": "parameters that have moved from their initial values",
}

_AT_OWN = {
    True: "It fails at the problem's own sizes.",
    False: "It does not fail at the problem's own sizes.",
    None: "It was not tried at the problem's own sizes, which need more --seconds.",
}


@dataclass
class Failure:
    #: The symptom: "value", "nan", "out-of-bounds", "race", an exception's name, and so on.
    kind: str
    detail: str
    #: Those of the failing input that are not the problem's own.
    sizes: Sizes
    #: Of a wrong value: the largest error, over the expected value where that is above 1.
    error: float | None = None
    needs: list[str] = field(default_factory=list)
    at_own_sizes: bool | None = None
    #: The smallest failing input, in a few lines.
    input: list[str] = field(default_factory=list)
    repro: str | None = None
    #: Its arrays as lists, unless they are large.
    pattern: Sequence[Any] | None = None

    def shrink_to(self, small: Failure) -> None:
        """Smaller sizes may meet another fault of the same kind, so this one's line is kept."""
        is_same = races.place_of(small.detail) == races.place_of(self.detail)
        self.detail = small.detail + f"\nBefore shrinking: {self.detail}" * (not is_same)
        self.sizes, self.input, self.repro = small.sizes, small.input, small.repro

    def lines(self) -> Iterator[str]:
        needs = " and ".join(NEEDS[each] for each in self.needs)
        yield f"{self.kind}, " + (f"only with {needs}" if needs else "on the problem's own inputs")
        yield f"  {_AT_OWN[self.at_own_sizes]}"
        if self.sizes:
            yield f"  With {spelled(self.sizes)}:"
        yield from (f"    {line}" for line in self.input)
        yield from (f"  {line}" for line in self.detail.split("\n"))
        if self.repro:
            yield f"  Reproduce: python {self.repro}"


@dataclass
class Verdict:
    problem: str
    solution: str
    device: str
    #: Why there is no verdict, if a file did not load.
    error: str | None = None
    #: The sizes that were cut, as they were cut.
    cut: Sizes = field(default_factory=dict)
    #: At the problem's own sizes: "judged", "ran" with its values not judged, or "not run".
    own_sizes: str = "not run"
    failures: list[Failure] = field(default_factory=list)
    checks: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    #: Whether it gave the right values without a kernel of its own.
    is_idle: bool = False
    #: Whether a part of the examination was cut short, so that no pass is shown.
    is_partial: bool = False

    @property
    def word(self) -> str:
        if self.failures:
            return "fail"
        if self.error:
            return "error"
        if self.is_idle:
            return "no-kernel"
        return "pass" if self.checks["pass"] and not self.is_partial else "inconclusive"

    def document(self) -> dict[str, Any]:
        fields = {name: each for name, each in vars(self).items() if not name.startswith("is_")}
        failures = [{k: v for k, v in vars(f).items() if k != "pattern"} for f in self.failures]
        return {"verdict": self.word, **fields, "failures": failures}

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        checks = f"{count(self.checks.total(), 'check')}: {tally(+self.checks) or 'none'}"
        yield f"{self.solution} on {self.device}: {self.word.upper()}. {checks}"
        for failure in self.failures:
            yield from ("", *failure.lines())
        notes = [*self.notes, "Not checked: other dtypes and memory layouts, and gradients."]
        if self.cut:
            own = {
                "judged": "were judged too",
                "ran": "were checked for faults and gross errors only",
                "not run": "were not run to the end",
            }[self.own_sizes]
            notes.insert(0, f"Sizes were cut to {spelled(self.cut)}. The problem's own {own}.")
        yield ""
        for note in notes:
            yield from textwrap.wrap(note, 100, subsequent_indent="  ")


def spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())
