"""A function's own errors in a half type at nearby inputs, which tell noise from a fault."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..dtypes import Array
from . import memory
from .function import Map, as_dtype
from .probe import Operand, roundoff
from .survey import JIGGLE, Spread

#: The mean of two numbers is rounded up at one input in four. This many miss that once in 10,000.
_POINTS = 32


def without_noise(
    results: Sequence[Array],
    exact: Sequence[Array],
    call: Map,
    arrays: Sequence[Array],
    layout: str,
) -> list[Array]:
    """Puts right each element whose error comes and goes as the inputs are jiggled.

    That of a wrong formula stays, and that of a fault at a special value does not come again.
    """
    clear = list(results)
    measured = zip(results, exact, _errors(call, arrays, layout), strict=False)
    for number, (got, right, errors) in enumerate(measured):
        if got.dtype.name in dtypes.HALVES and errors.most.shape == got.shape:
            error = dtypes.widen(got) - dtypes.widen(right)
            goes = np.where(error > 0, errors.least, -errors.most) <= np.abs(error) / 4
            comes = errors.reach >= np.abs(error) / 2
            clear[number] = np.where(goes & comes, right.astype(got.dtype), got)
    return clear


def _errors(call: Map, arrays: Sequence[Array], layout: str) -> list[Spread]:
    """Of each result, against the run in float64. Zeros and ties stay as they are."""
    halves = {i: x for i, x in enumerate(arrays) if x.dtype.name in dtypes.HALVES}
    operands = {index: Operand.of(x, x.dtype.name) for index, x in halves.items()}
    rng, spreads = np.random.default_rng(0), list[Spread]()
    for _ in range(_POINTS):
        moved = [x.copy("K") for x in arrays]
        for index, each in operands.items():
            factor = 1 + JIGGLE * roundoff(each.dtype) * each.tied_signs(rng)
            moved[index][...] = dtypes.widen(arrays[index]) * factor
        try:
            wide = [np.array(y) for y in call([as_dtype(x.copy(), "float64") for x in moved])]
            # Another layout may have another kernel, with roundings of its own.
            pairs = zip(call(dict(memory.others(moved)).get(layout, moved)), wide, strict=True)
            errors = [np.asarray(dtypes.widen(got) - dtypes.widen(y)) for got, y in pairs]
            spreads = spreads or [Spread(error) for error in errors]
            for spread, error in zip(spreads, errors, strict=True):
                spread.add(error)
        except Exception:  # a step may leave the domain, or change the shape of a result
            continue
    return spreads
