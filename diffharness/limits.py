"""How large an input may be. Each limit is well above real use, and has the name that a refusal
and docs/formats.md give it. A worker imports this module, so it stays valid on Python 3.9."""

from __future__ import annotations

from typing import NamedTuple

from .errors import InvalidInput


class PastLimit(InvalidInput, ValueError):
    """Input that is refused for its size alone."""


class Limit(NamedTuple):
    name: str
    most: int
    unit: str

    def check(self, amount: float, what: str) -> None:
        if amount > self.most:
            raise self.refusal(what)

    def refusal(self, what: str) -> PastLimit:
        return PastLimit(f"{what} is past the limit on {self.name}, {self.most:,} {self.unit}")


ARRAY = Limit("array size", 2**28, "elements")
#: The inputs, upstream gradients and figures of one case; also of all the cases of one file.
CASE = Limit("case size", 2**28, "elements")

FILE = Limit("file size", 2**28, "bytes")
#: Parsed, a value takes up to 100 bytes, and in the file as few as two.
VALUES = Limit("values in a file", 2**24, "values")
DEPTH = Limit("recursion depth", 64, "levels")
#: Of `results.jsonl`, which is read line by line and may have any length.
LINE = Limit("line length", 2**20, "characters")
DUMP = Limit("dump size", 2**31, "bytes")

#: The reference runs in the harness, where no timeout can stop it. These bound it beforehand.
WORK = Limit("reference time", 2**40, "steps")
SPACE = Limit("reference memory", 2**34, "bytes")
