"""The kinds of call that a function of any form may be said not to take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from .. import dtypes, strides
from ..adapter import Call
from ..dtypes import Array


def _floats(call: Call) -> Iterator[Array]:
    return (
        dtypes.plain(x) for x in call.inputs.values() if dtypes.is_float(dtypes.name_of(x.dtype))
    )


def _between(low: float, high: float) -> Callable[[Call], bool]:
    """Of the largest finite value of some input."""
    return lambda call: any(
        low < float(np.abs(x[np.isfinite(x)]).max(initial=0)) < high for x in _floats(call)
    )


#: A narrower kind stands before the one that contains it.
TRAITS: Mapping[str, Callable[[Call], bool]] = {
    "empty": lambda call: any(not x.size for x in call.inputs.values()),
    "unaligned": lambda call: "offset" in map(strides.describe, call.inputs.values()),
    "infinities": lambda call: any(np.isinf(x).any() for x in _floats(call)),
    "huge_values": _between(5000, np.inf),
    "large_values": _between(16, np.inf),
    "tiny_values": _between(0, 1e-4),
    "small_values": _between(0, 1e-2),
    "long_axes": lambda call: any(max(x.shape, default=0) > 1024 for x in call.inputs.values()),
}
