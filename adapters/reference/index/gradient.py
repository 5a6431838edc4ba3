"""The gradient of an op that copies each output from one of a few cells."""

from __future__ import annotations

import numpy as np

from diffharness import dtypes
from diffharness.bounds import Expectation
from diffharness.dtypes import Array
from diffharness.precision import Precision

from .. import subgradient


def scattered(
    grad: Array, x: Array, cells: Array, possible: Array, plain: Array, may_vanish: Array
) -> Expectation:
    """Along their last axis, `cells` are flat indices into `x` and `possible` says which of them
    an output may come from. `plain` is the place of one. An output that `may_vanish` is also
    right to send its gradient nowhere."""
    possible = possible.reshape(-1, possible.shape[-1])
    output, place = np.nonzero(possible)
    cell = cells.reshape(possible.shape)[output, place]
    ones, exact = np.ones(len(cell)), place == plain.ravel()[output]
    links = subgradient.Links(output, cell, ones, np.zeros(len(cell)), exact)
    vanishes = may_vanish.ravel()
    routes = subgradient.Routes(links, possible.sum(-1) + vanishes, vanishes)
    precision = Precision.of(dtypes.name_of(x.dtype))
    return subgradient.expectation(
        routes, dtypes.widen(grad).ravel(), x.shape, precision, not len(cell)
    )
