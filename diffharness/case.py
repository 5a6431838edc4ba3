"""A concrete case: the one thing that the engine runs, wherever it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .adapter import Call
from .dtypes import Array


@dataclass(frozen=True)
class Figures:
    """Results published elsewhere, by name, with the precision to which each was printed."""

    arrays: Mapping[str, Array]
    printed: Mapping[str, float]
    conventions: Mapping[str, str]
    source: str


@dataclass(frozen=True)
class Case:
    id: str
    call: Call
    dtype: str
    #: The upstream gradients. Without them only the forward is checked.
    grad_outputs: Sequence[Array] | None = None
    #: "family" and the axis values, which known divergences and reports select by.
    axes: Mapping[str, str] = field(default_factory=dict)
    #: For a `rejects` case, the kind of invalid input.
    invalid: str | None = None
    figures: Figures | None = None

    @property
    def checks(self) -> tuple[str, ...]:
        if self.invalid is not None:
            return ("rejects",)
        return ("forward",) if self.grad_outputs is None else ("forward", "backward")
