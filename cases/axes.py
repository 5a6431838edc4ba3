"""The axes that all ops share, and what each tier covers of them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from diffharness import dtypes
from diffharness.extend import Axis

Groups = Sequence[Sequence[str]]


def apart(name: str, *choices: str, **more: Any) -> Axis:
    """An axis on which a backend may lack, or stumble over, every value but the default."""
    return Axis(name, choices, apart=choices[1:], **more)


_STRIDED = ("channels_last", "transposed", "sliced", "narrowed")
X_MEMORY = apart("x_memory", "contiguous", *_STRIDED, "offset", needs={"strides": _STRIDED})
GRAD_MEMORY = apart(
    "grad_memory", *X_MEMORY.values, "broadcast", needs={"strides": (*_STRIDED, "broadcast")}
)
INT_TYPE = apart("int_type", "int", *dtypes.INTEGERS, needs={"numpy_scalars": dtypes.INTEGERS})


def interactions(tier: str, axes: Sequence[Axis], pairs: Groups, triples: Groups) -> Groups:
    """`pairs` are the quick tier's; the nightly tier has all pairs, and the triples."""
    every_pair = itertools.combinations([axis.name for axis in axes], 2)
    return pairs if tier == "quick" else [*triples, *every_pair]
