"""`Tensor`, the description of one input. It imports nothing, so declaring an op costs nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Tensor:
    """An input of a declared op. By default: the dtype under test, any value, and a gradient.

    `shape` is in jaxtyping's notation, as in "... n". `values` is "positive", "nonnegative",
    a range `(low, high)` without its high end, a list of choices, or a function of a random
    generator and the sizes. An end may be None, or name a dimension. `special` has values that
    are mixed in, such as an `ignore_index`, or the names of arguments that hold them.
    """

    shape: str
    _: KW_ONLY
    dtype: Any = None
    values: Any = None
    grad: bool | None = None
    special: Sequence[float | str] = ()
