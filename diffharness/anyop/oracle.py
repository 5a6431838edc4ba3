"""The most precise way to run a function, and how precise that really is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from .function import Map, as_dtype, is_float
from .probe import Operand, Probe, coarsest, finite, roundoff, signs, typical


@dataclass(frozen=True)
class Oracle:
    probe: Probe
    #: The dtype that it computes in, which may be coarser than the one it takes and returns.
    dtype: str


def widenings(arrays: Sequence[Array]) -> Iterator[list[Array]]:
    """The arrays in float64, in float32 and as they are, without repeats."""
    seen = []
    for name in ("float64", "float32", None):
        widened = [array if name is None else as_dtype(array, name) for array in arrays]
        if (kinds := [array.dtype for array in widened]) not in seen:
            seen.append(kinds)
            yield widened


def probe_of(
    call: Map, widened: Sequence[Array], arrays: Sequence[Array], outputs: Sequence[Array]
) -> Probe:
    """The function on `widened`, as the judge of `outputs` that were computed from `arrays`."""
    # An input may be rounded to the type of the results before it is used.
    stored = min(_float_names(outputs), key=roundoff, default="float64")
    operands = {
        index: Operand.of(widened[index], coarsest(array.dtype.name, stored))
        for index, array in enumerate(arrays)
        if is_float(array)
    }
    return Probe(call, widened, operands)


def consult(probe: Probe, rng: np.random.Generator) -> Oracle:
    """Finds the precision of the function, and the inputs that cannot be moved."""
    operands = probe.operands
    dtype = coarsest("float64", *_float_names([*probe.arrays, *probe.results]))
    if dtype == "float64" and not all(_resolves_float64(probe, index, rng) for index in operands):
        dtype = "float32"
    for index, operand in operands.items():
        operand.dtype = coarsest(operand.dtype, dtype)
        _hold_jumps(probe, index, dtype)
    return Oracle(probe, dtype)


def _float_names(arrays: Sequence[Array]) -> list[str]:
    """Anything wider than float64 counts as float64."""
    return [a.dtype.name if a.itemsize <= 8 else "float64" for a in arrays if is_float(a)]


def _resolves_float64(probe: Probe, index: int, rng: np.random.Generator) -> bool:
    """Whether a step far below float32's resolution has its due share of a longer step's effect."""
    operand = probe.operands[index]
    ray = operand.unit * signs(rng, operand.values.shape)
    short, long = (probe.changes({index: ray * length}) for length in (2.0**-32, 2.0**-18))
    for near, far, value in zip(short, long, probe.values, strict=True):
        # Below this, float64 itself would not resolve the short step to a hundredth.
        seen = np.isfinite(far) & (np.abs(far) > 2.0**-28 * (np.abs(value) + typical(value)))
        seen = seen & (np.abs(far) > 2.0**-44 * operand.size)
        # A small result may carry the float64 noise of larger numbers that cancelled in it.
        slack = np.abs(far) / 50 + 2.0**-34 * operand.size
        wrong = seen & ((near == 0) | (np.abs(near * 2.0**14 - far) > slack))
        # A step across a jump shows the same in the few results that have one.
        if wrong.sum() > max(seen.sum() / 2, value.size / 1000):
            return False
    return True


def _hold_jumps(probe: Probe, index: int, dtype: str) -> None:
    """Keeps round values still if the function jumps or ends there.

    An index or a mask kept in a float, the 0 of `sqrt` and the 2.5 of `round` are exact, and so
    only one answer is right for them. Moving them would make the bound as wide as the jump.
    """
    operand = probe.operands[index]
    sizes = np.abs(operand.values)
    round_ = sizes * 4 == np.rint(sizes * 4)
    if _jumps(probe, index, round_, dtype):
        kinds = (sizes == 0, sizes == 1, round_ & (sizes != 0) & (sizes != 1))
        held = [kind for kind in kinds if _jumps(probe, index, kind, dtype)]
        operand.movable = operand.movable & ~np.any(held or [round_], axis=0)


def hold_refused(probe: Probe, indices: Sequence[int]) -> None:
    """Keeps round values still if the function raises beside them, as for a probability over 1."""
    for index in indices:
        operand = probe.operands[index]
        round_ = operand.values * 4 == np.rint(operand.values * 4)
        step = np.where(round_, 4 * roundoff(operand.dtype) * operand.unit, 0.0)
        if any(probe.after({index: sign * step}) is None for sign in (1, -1)):
            operand.movable = operand.movable & ~round_


def _jumps(probe: Probe, index: int, chosen: Array, dtype: str) -> bool:
    """Whether the shortest step of the chosen elements does much of what 16 times as long does."""
    operand, u = probe.operands[index], roundoff(dtype)
    length, found = max(4 * u, 2.0**-40), False
    for sign in (1, -1):
        step = np.where(chosen, sign * length * operand.unit, 0.0)
        short, long = probe.changes({index: step}), probe.changes({index: 16 * step})
        for near, far, value in zip(short, long, probe.values, strict=True):
            noise = u**0.5 * (np.abs(finite(value)) + typical(value)) + 16 * length * operand.size
            jumped = np.abs(near) > np.maximum(np.abs(far) / 6, noise)
            found |= bool((np.isfinite(value) & (jumped | ~np.isfinite(near))).any())
    return found
