"""Whether an error is rounding or a wrong formula: the function's own run in float64 tells."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..records import Verdict
from . import nearby
from .elements import RUNNING_SUM
from .function import Map, as_dtype, is_float
from .probe import finite, norm, roundoff, typical
from .verdicts import ReferenceFault, Ruling

#: Takes the results of a call, and the name of its memory layout.
Judge = Callable[[Sequence[Array], str], Ruling]

#: A coordinate along an axis of n elements takes about two roundings, each of up to n roundoffs
#: of a cell, and neighbouring cells can differ by four times the usual value.
_COORDINATES = 8.0

#: No rounding excuses an error of more than this share of a result's size.
_LIMIT = 1 / 10

#: A hidden number is rounded as an input is, so its error is of the order of the bound. One of
#: more than this many bounds is a fault, even if it comes and goes.
_NOISE = 8.0

_HIDDEN = (
    "hidden-rounding",
    "the rounding of a number that is not an input, such as a coordinate or a mean",
)


def reviewed(
    judge: Callable[[Sequence[Array]], Ruling],
    call: Map,
    arrays: Sequence[Array],
    reaches: Sequence[Array] = (),
) -> Judge:
    """`judge` of the results of `call(arrays)`, with a second look at wrong values.

    `reaches` has the most that a jiggle moved each of the function's own results, if it is known.
    """

    def review(results: Sequence[Array], layout: str) -> Ruling:
        ruling = judge(results)
        symptom = ruling.judgement.symptom
        summed = (symptom, ruling.judgement.cause) == RUNNING_SUM
        if symptom != "value" and not summed:
            return ruling
        longest = max(max(array.shape, default=1) for array in [*arrays, *results])
        if all(result.itemsize == 8 for result in results if is_float(result)):
            return _imprecise(ruling) if _in_last_places(ruling, results, longest) else ruling
        if (wide := _in_float64(call, arrays, results)) is None:
            return ruling
        pairs = list(zip(results, wide, strict=True))
        rounded = [exact.astype(got.dtype) for got, exact in pairs]
        if not summed:
            scale = max((typical(dtypes.widen(x)) for x in arrays if is_float(x)), default=0.0)
            clear = list(map(_without_noise, results, wide, reaches or repeat(None)))
            rounding = all(map(_scattered, clear, wide, repeat(longest), repeat(scale))) or (
                any(got.dtype.name in dtypes.HALVES for got in results)
                and (ruling.worst or 0) <= _NOISE
                and _admits(judge, nearby.without_noise(clear, wide, call, arrays, layout))
            )
            return _imprecise(ruling) if rounding and _admits(judge, rounded) else ruling
        try:
            right = judge(rounded)
        except ReferenceFault:
            return ruling
        # A function that casts to the half type inside returns only values of that type.
        widened = any((exact.astype(got.dtype) != exact).any() for got, exact in pairs)
        if widened and right.judgement.symptom is not None:
            cause = "not rounding: the function is wrong in float64 too"
            return _as(ruling, Verdict.MISMATCH, "value", cause)
        return ruling

    return review


def _admits(judge: Callable[[Sequence[Array]], Ruling], results: Sequence[Array]) -> bool:
    """Where all is noise, even the right values do not pass, but are inconclusive."""
    try:
        return judge(results).judgement.symptom is None
    except ReferenceFault:
        return False


def _in_float64(call: Map, arrays: Sequence[Array], like: Sequence[Array]) -> list[Array] | None:
    try:
        wide = [np.array(y) for y in call([as_dtype(x.copy(), "float64") for x in arrays])]
    except Exception:  # it may well have only the dtype under test
        return None
    return wide if [y.shape for y in wide] == [y.shape for y in like] else None


def _without_noise(got: Array, exact: Array, reach: Array | None) -> Array:
    """Puts right a result in a half type that is all noise: jiggles change half of its value.

    Such noise does not grow with the jiggle, so the sensitivity understates it.
    """
    if reach is None or got.dtype.name not in dtypes.HALVES:
        return got
    value = dtypes.widen(exact)
    noise = norm(reach) > norm(value) / 2 and norm(dtypes.widen(got) - value) <= 3 * norm(reach)
    return exact.astype(got.dtype) if noise else got


def _scattered(got: Array, exact: Array, longest: int, scale: float) -> bool:
    """Whether the two differ as by rounded coordinates: by little, and not in scale."""
    if not is_float(got):
        return bool((got == exact).all())
    u, value = roundoff(got.dtype.name), finite(dtypes.widen(exact))
    if (np.isfinite(got) != np.isfinite(exact)).any():
        return False
    error, size = finite(dtypes.widen(got)) - value, np.maximum(np.abs(value), typical(value))
    if not (length := norm(value)):  # all has cancelled, and one rounding of an input may be left
        return bool((np.abs(error) <= u * scale).all())
    if (np.abs(error) > min(_COORDINATES * longest * u, _LIMIT) * size).any():
        return False
    along = float(np.sum(error * (value / length)))
    scatter = norm(error - along * (value / length)) / math.sqrt(error.size)
    return abs(along) <= 6 * scatter + 2 * u * length


def _in_last_places(ruling: Ruling, results: Sequence[Array], longest: int) -> bool:
    """There is nothing wider to run float64 in, and an error this small is no wrong formula."""
    share = _COORDINATES * longest * roundoff("float64")
    for evidence in ruling.judgement.evidence:
        expected = evidence.comparison.expected
        size = np.maximum(np.abs(finite(expected)), typical(expected))
        if not (evidence.comparison.error <= share * size)[evidence.wrong].all():
            return False
    return all(map(is_float, results))


def _imprecise(ruling: Ruling) -> Ruling:
    return _as(ruling, Verdict.IMPRECISE, *_HIDDEN)


def _as(ruling: Ruling, verdict: Verdict, symptom: str, cause: str) -> Ruling:
    judgement = dataclasses.replace(ruling.judgement, verdict=verdict, symptom=symptom, cause=cause)
    return dataclasses.replace(ruling, judgement=judgement)
