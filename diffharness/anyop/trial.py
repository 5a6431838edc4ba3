"""What an examination yields, and a report is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..dtypes import Array
from .function import Subject
from .verdicts import Ruling

#: The memory layout of the arrays that the author gave.
AS_GIVEN = "given"


@dataclass(frozen=True)
class Trial:
    """One call, and the ruling on it."""

    check: str
    memory: str
    subject: Subject
    #: The inputs, and for a backward check the upstream gradients after them.
    arrays: Sequence[Array]
    ruling: Ruling
    #: Whether the expected values are differences.
    numeric: bool = False
    #: 2 if the subject is the backward pass of the author's function.
    order: int = 1

    @property
    def detail(self) -> str:
        detail = self.ruling.judgement.detail
        if self.order == 2:
            return f"double backward, where the upstream gradients follow the inputs: {detail}"
        return detail
