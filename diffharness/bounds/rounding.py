"""Simulated rounding: what right arithmetic may do to each kind of step.

A framework runs a reference's steps in float64, and hands each one that is no plain copy to a
`Rounding`, which adds an error of the size that the step's dtype allows. The error is a hash of the
value, so that equal values are rounded alike, as they really are. docs/bounds.md has the rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import dtypes
from ..dtypes import Array
from ..precision import Precision
from .arithmetic import TF32_KINDS, Arithmetic, Kind, finite, is_representable, roundoff
from .summation import Chain, largest, sample_of, sum_errors

_SUMS = (Kind.SUM, Kind.MEAN, Kind.SCAN, *TF32_KINDS)
_CORRECTLY_ROUNDED = (Kind.ADD, Kind.PRODUCT, Kind.REMAINDER, Kind.SUM, *TF32_KINDS)

#: Errors are made so many times too large, and what they cause is divided by it. That way a few
#: runs cross each kink that real rounding crosses only rarely.
GAIN = 3

#: Roundoffs of the arithmetic by which a library function may miss its result, and its argument.
#: Each operand of an addition may be such a result.
_LIBRARY_RESULT, _LIBRARY_ARGUMENT = 4, 2

#: A function's own total of more terms than this is a sum, which must be kept in float32.
_LONG_TOTAL = 8

#: A step has room if its results stay so many times below the largest number.
_ROOM = 4

#: So many values stay in the cache between the passes of a hash.
_CHUNK = 2**14

Compute = Callable[[Sequence[Array]], Sequence[Array]]


class Program(Protocol):
    """A function whose steps go through a `Rounding`."""

    #: The coarsest dtype in which a step really ran, for want of a kernel in float64.
    dtype: str
    is_opaque: bool

    def __call__(self, inputs: Sequence[Array], rounding: Rounding) -> Sequence[Array]:
        """Floating inputs and results are float64, and the inputs stay as they are.

        A result is the caller's to write to, unless it shares memory with an input or another.
        """


@dataclass
class Notes:
    """What the exact run learns for the others, by the number of the step."""

    #: The error of each result of a sum, in roundoffs, the norm of its terms, and its size.
    sums: dict[int, list[tuple[Array, Array, Array]]] = field(default_factory=dict)
    #: For a difference, and then for its exponential: the size of the operands that cancelled.
    shifts: dict[int, float] = field(default_factory=dict)
    #: The differences that are exponents, where those operands' errors may be above 1.
    exponents: set[int] = field(default_factory=set)
    #: Steps whose terms may be scaled and rounded first, and those whose result may underflow.
    scaled: set[int] = field(default_factory=set)
    small: set[int] = field(default_factory=set)
    #: The terms of each sum. For an addition to one: those, and the other operand's place.
    chains: dict[int, Chain] = field(default_factory=dict)
    starts: dict[int, tuple[Chain, int]] = field(default_factory=dict)
    #: Sums whose logarithm is taken.
    logged: set[int] = field(default_factory=set)
    dtypes: set[str] = field(default_factory=set)
    kinds: set[Kind] = field(default_factory=set)
    #: The additions and casts of a running total in a half type, each with its length so far.
    totals: dict[int, int] = field(default_factory=dict)
    free_signs: int = 0
    #: How many steps there are, and how many elements they make.
    steps: int = 0
    elements: int = 0
    #: Whether another order of the steps could not overflow either.
    has_room: bool = True


class Rounding:
    """One run. Without `rng` it is exact, and fills in the `notes` if it is given any.

    `decided` are the operands by which an earlier run made its discrete choices. Without them the
    run makes its own, and keeps them in `decisions`.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        notes: Notes | None = None,
        rng: np.random.Generator | None = None,
        decided: Sequence[Sequence[Array]] | None = None,
    ) -> None:
        self._arithmetic, self._rng, self._decided = arithmetic, rng, decided
        self._notes, self._learns = notes or Notes(), notes is not None and rng is None
        self._number = self._vectors = 0
        self._totals: dict[bytes, int] = {}
        self._lengths: dict[float, float] = {}
        #: By their address: results that a later step must know again, with their step and place.
        self._results: dict[int, tuple[int, int, Array]] = {}
        self.decisions: list[Sequence[Array]] = []
        #: 1 if the last of tied values wins, -1 if the first does, and 0 for any.
        self.ties = 0

    def step(
        self, kind: Kind, run: Compute, operands: Sequence[Array], dtype: str
    ) -> Sequence[Array]:
        """`run` makes new arrays of the floating `operands`. Its floating results have `dtype`."""
        self._number += 1
        dtype = self._arithmetic.stored(dtype)
        is_long = self._notes.totals.get(self._number, 0) > _LONG_TOTAL
        if is_long and self._arithmetic.coarsest and not self._arithmetic.narrow_sums:
            dtype = "float32"
        if kind is Kind.REMAINDER and len(operands) == 2:
            run = self._in_one_period(run, operands, dtype)
        if kind in self._arithmetic.tf32 and dtype == "float32":
            operands = self._in_tf32(operands)
        if self._rng is None:
            results = run(operands)
            if self._learns:
                self._learn(kind, run, operands, results, dtype)
                self._hand_on(kind, operands, results)
            return results
        stored = roundoff(dtype)
        working = min(stored, roundoff("float32"))
        if kind is Kind.PRODUCT:
            operands = [self._computed_again(each, stored, working) for each in operands]
        # A half type's own error is in the operands of a sum of two already, or they are exact.
        if kind in (Kind.CAST, Kind.PRODUCT, Kind.REMAINDER, *_SUMS) or (
            kind is Kind.ADD and stored > working
        ):
            results = run(operands)
        else:
            results = self._nearby(kind, run, operands, stored, working)
        # Where choices are made anew, what is exact stays so: floor(0.5 * 6) has one answer.
        spares = kind is Kind.CAST or (
            self._decided is None
            and kind in _CORRECTLY_ROUNDED
            and _are_representable(operands, dtype)
        )
        for index, result in enumerate(results):
            if _is_inexact(result):
                exact = run(operands)[index] if spares else None
                self._round(kind, result, index, operands, dtype)
                if exact is not None:
                    np.copyto(result, exact, where=_is_nearly_representable(exact, dtype))
                elif kind in (*_SUMS, Kind.EXP):
                    self._results[result.ctypes.data] = self._number, index, result
        self._hand_on(kind, operands, results)
        return results

    def decide(self, operands: Sequence[Array], dtype: str) -> Sequence[Array]:
        """The operands for a comparison or another step that jumps."""
        if self._decided is not None:
            operands = self._decided[len(self.decisions)]
        elif self._rng is not None:  # a constant such as 0.3 is rounded before it is compared
            operands = [each if each.ndim else self._cast(each, dtype) for each in operands]
        self.decisions.append(operands if self._decided else [each.copy() for each in operands])
        return operands

    def order(self, key: Array) -> Array:
        """The operand for a step that gives the places of its largest or smallest values."""
        if self._decided is None and self._rng is not None:
            ranks = np.unique(key, return_inverse=True)[1].reshape(key.shape)
            key = ranks + self.tie_breaks(key.shape) / 4
        return self.decide([key], "float64")[0]

    def choose_signs(self, columns: Array, rows: Array | None = None) -> None:
        """Eigenvectors and the like have free signs. Each of the `rows` follows its column."""
        shape = columns[..., :1, :].shape
        numbers = self._vectors + np.arange(math.prod(shape)).reshape(shape)
        self._vectors = self._notes.free_signs = self._vectors + numbers.size
        chosen = np.where(np.isin(numbers, [*self._arithmetic.flips]), -columns, columns)
        overlap = (self.decide([chosen], "float64")[0] * columns.conj()).sum(-2, keepdims=True)
        signs = np.where(overlap == 0, 1, overlap / np.abs(overlap))
        columns *= signs
        if rows is not None:
            shared = min(signs.shape[-1], rows.shape[-2])
            rows[..., :shared, :] *= signs.conj().swapaxes(-1, -2)[..., :shared, :]

    def tie_breaks(self, shape: tuple[int, ...]) -> Array:
        """Numbers from -1 to 1, no two alike."""
        assert self._rng is not None
        if self.ties:
            return self.ties * np.linspace(0.5, 1, math.prod(shape)).reshape(shape)
        return np.asarray(self._rng.uniform(-1, 1, shape))

    def _cast(self, array: Array, dtype: str) -> Array:
        if not _is_inexact(array) or is_representable(array, dtype):
            return array
        return self._shake(array.copy(), roundoff(dtype))

    def _hand_on(self, kind: Kind, operands: Sequence[Array], results: Sequence[Array]) -> None:
        """A sum that is cast is still that sum."""
        if kind is Kind.CAST and operands and operands[0].ctypes.data in self._results:
            number, index, old = self._results[operands[0].ctypes.data]
            arrays = old, operands[0], results[0]
            if all(each.flags.c_contiguous and each.size == old.size for each in arrays):
                self._results[results[0].ctypes.data] = number, index, results[0]

    def _computed_again(self, factor: Array, stored: float, working: float) -> Array:
        """A factor that is a sum or an exponential may be worked out anew for each product, with
        its terms scaled first or from a saved logsumexp. Then its errors no longer cancel."""
        number, index, result = self._results.get(factor.ctypes.data, (0, 0, factor))
        if number in self._notes.sums:
            error, terms, size = self._notes.sums[number][index]
            if number in self._notes.logged:
                terms = terms + finite(size * np.abs(np.log(size)))
            again = self._shake(
                result.copy("K"), 0, np.reshape(stored * terms + working * error, result.shape)
            )
        elif number in self._notes.shifts:
            again = self._shake(result.copy("K"), 2 * working * self._notes.shifts[number])
        else:
            return factor
        is_alike = again.strides == result.strides and again.dtype == factor.dtype
        return as_strided(again, factor.shape, factor.strides) if is_alike else factor

    def _in_one_period(self, run: Compute, operands: Sequence[Array], dtype: str) -> Compute:
        x, period = self.decide(operands, dtype)
        (rest,) = run([x, period])
        turns = np.rint((x - rest) / period)
        return lambda new: [np.asarray(rest + finite(new[0] - x - turns * (new[1] - period)))]

    def _in_tf32(self, operands: Sequence[Array]) -> Sequence[Array]:
        """TF32 has ten bits after the point. Hardware rounds to them, or cuts the rest off."""
        if way := self._arithmetic.tf32_as:
            operands = self.decide(operands, "float32")
        elif self._rng is None:
            return operands
        dropped = 52 - 10
        half = 2 ** (dropped - 1) * (way == "round")
        bits = (np.ascontiguousarray(each).view(np.int64) + half for each in operands)
        cut = [(b >> dropped << dropped).view(o.dtype) for b, o in zip(bits, operands, strict=True)]
        if way:
            return cut
        biased = (o + GAIN * finite(c - o) for c, o in zip(cut, operands, strict=True))
        return [self._shake(np.asarray(each), 2.0**-11) for each in biased]

    def _learn(
        self,
        kind: Kind,
        run: Compute,
        operands: Sequence[Array],
        results: Sequence[Array],
        dtype: str,
    ) -> None:
        notes, number = self._notes, self._number
        notes.dtypes.add(dtype)
        notes.kinds.add(kind)
        notes.steps, notes.elements = number, notes.elements + sum(each.size for each in results)
        made_by = [self._results.get(each.ctypes.data, [0])[0] for each in operands]
        if kind is Kind.PRODUCT:
            notes.scaled.update(each for each in made_by if each not in notes.sums)
        elif kind is Kind.LOG:
            notes.logged.update(made_by)
        elif kind is Kind.ADD and len(made_by) == 2:
            chains = [notes.chains.get(each, Chain()) for each in made_by]
            if max(chains).length:
                notes.starts[number] = max(chains), chains.index(min(chains))
        is_fine = roundoff(dtype) <= roundoff("float32")
        if kind is Kind.ADD and is_fine and operands:
            notes.shifts[number] = min(
                np.abs(finite(sample_of(o))).max(initial=0) for o in operands
            )
        elif kind is Kind.EXP and is_fine and made_by[0] in notes.shifts:
            notes.shifts[number] = notes.shifts[made_by[0]]
            if 2 * GAIN * _LIBRARY_RESULT * roundoff(dtype) * notes.shifts[number] > 1:
                notes.exponents.add(made_by[0])
        least, most = Precision.of(dtype).smallest_normal, Precision.of(dtype).largest / _ROOM
        if kind in (Kind.OPAQUE, Kind.NORMWISE):  # whose hidden steps may square its operands
            wide = Precision.of(min(dtype, "float32", key=roundoff))
            squares = (np.abs(finite(sample_of(each))).max(initial=0) ** 2 for each in operands)
            notes.has_room &= all(not s or wide.smallest_normal < s < wide.largest for s in squares)
        for result in filter(_is_inexact, results):
            for size in map(np.abs, _chunks(result)):
                if (top := size.max(initial=0)) > most or np.isnan(top):
                    # What overflows float64 is infinite in this run too, like a mask.
                    is_over = np.isinf(size).any() and (
                        kind is Kind.EXP or max(map(largest, operands), default=0) > 1e100
                    )
                    notes.has_room &= not is_over and bool(finite(size).max() <= most)
                if size.min(initial=least) < least and size[size < least].any():
                    notes.small.add(number)
            if kind in (*_SUMS, Kind.TAIL) or number in notes.shifts:
                self._results[result.ctypes.data] = number, 0, result
        if kind in (Kind.ADD, Kind.CAST) and results[0].any():
            # A total is known by its values, which its copies have too.
            length = max((self._totals.get(_mark(each), 0) for each in operands), default=0)
            self._totals[_mark(results[0])] = length = length + (kind is Kind.ADD)
            if dtype in dtypes.HALVES:
                notes.totals[number] = length
        if kind in _SUMS:
            is_narrow = self._arithmetic.narrow_sums
            unit = roundoff(dtype) if is_narrow else min(roundoff(dtype), roundoff("float32"))
            # Which of two operands has been scaled, and so rounded, is not fixed either.
            are_representable = all(
                is_representable(sample_of(each), dtype).all() for each in operands
            )
            is_chain = kind is Kind.MATMUL and len(operands) > 2
            if is_chain or (len(operands) > 1 and not are_representable):
                notes.scaled.add(number)
            # A sum of sums may be made as one chain, as a convolution's over channels and taps is.
            # A sum is known by its largest value, which its views and padded copies have too.
            inner = self._lengths.get(largest(operands[0]), 1) if len(operands) == 1 else 1
            notes.sums[number], chain = sum_errors(
                kind, run, operands, results, unit, is_narrow, inner
            )
            if kind not in (Kind.MEAN, Kind.SCAN):
                notes.chains[number] = chain
            if kind is not Kind.MEAN and (top := largest(results[0])):
                self._lengths[top] = chain.length

    def _nearby(
        self, kind: Kind, run: Compute, operands: Sequence[Array], stored: float, working: float
    ) -> Sequence[Array]:
        """The results for operands that are a little off, unless that leaves the domain."""
        moved = [np.array(each) for each in operands]
        for index, array in enumerate(moved):
            if kind is Kind.NORMWISE:
                size = working * _root_of_length(operands) * _mean_size(array)
                self._shake(array, working, size * (array != 0))
            elif kind is Kind.OPAQUE:
                self._shake(array, math.hypot(stored, working * _root_of_length(operands)))
                if index:  # a whole number there may be an index or a label
                    whole = operands[index].real.round() == operands[index]
                    np.copyto(array, operands[index], where=whole)
            else:
                self._shake(
                    array, working * (_LIBRARY_RESULT if kind is Kind.ADD else _LIBRARY_ARGUMENT)
                )
        results = run(moved)
        for index, result in enumerate(results):
            if _is_inexact(result) and np.isnan(result.sum()):
                np.copyto(result, run(operands)[index], where=np.isnan(result))
        if self._number in self._notes.exponents and results[0].dtype.kind == "f":
            # An exponent that is off by more than 1 leaves no right digit, unless it is far from 0.
            exact = run(operands)[0]
            most = 1 + finite(np.abs(exact)) / 2
            np.clip(results[0], exact - most, exact + most, out=results[0])
        return results

    def _round(
        self, kind: Kind, result: Array, index: int, operands: Sequence[Array], dtype: str
    ) -> None:
        assert self._rng is not None
        notes, number, stored = self._notes, self._number, roundoff(dtype)
        working = min(stored, roundoff("float32"))
        relative = stored
        absolute: Array | float = 0.0
        if kind in _SUMS:
            error, terms, size = notes.sums[number][index]
            # A sum that is 0 on paper may be left out, as the gradient of softmax's maximum is.
            # Then it no longer takes back the errors of its terms.
            if self._rng.random() < 0.5:
                np.negative(result, out=result, where=4 * size < np.abs(result))
            absolute = error * (stored if self._arithmetic.narrow_sums else working)
            if kind is Kind.SCAN:  # each partial sum hands its error on to the next
                result += GAIN * self._rng.uniform(-1, 1) * absolute * np.sign(finite(result))
            if kind is Kind.MEAN or number in notes.scaled:  # the terms may be scaled instead
                absolute = absolute + stored * terms
        elif number in notes.starts:
            chain, place = notes.starts[number]
            unit = stored if self._arithmetic.narrow_sums else working
            absolute = chain.started(operands[place], operands[1 - place], unit)
        elif kind not in (Kind.CAST, *_CORRECTLY_ROUNDED):
            relative = math.hypot(stored, _LIBRARY_RESULT * working)
            if kind is Kind.TAIL and number in notes.scaled:  # as 1 - erf(x), it would do as well
                absolute = absolute + _LIBRARY_RESULT * working
            elif kind in (Kind.NORMWISE, Kind.OPAQUE):
                usual = _mean_size(result) if kind is Kind.NORMWISE else _median_size(result)
                sweeps = 2 if kind is Kind.NORMWISE else 1  # to a reduced form, and back
                absolute = absolute + sweeps * working * _root_of_length(operands) * usual
            elif kind is Kind.RESAMPLING:  # a coordinate is as large as its axis is long
                length = _root_of_length([*operands, result]) ** 2
                absolute = absolute + 2 * working * length * _mean_size(result)
        if result.dtype.kind == "c" and kind not in (Kind.CAST, Kind.ADD):
            absolute = absolute + relative * finite(np.abs(result))
        if number in notes.small:  # float16 has denormals, and the others may flush theirs
            least = Precision.of(dtype).smallest_normal * (stored if dtype == "float16" else 1)
            absolute = absolute + np.minimum(finite(np.abs(result)), least)
        self._shake(result, relative, absolute if np.count_nonzero(absolute) else None)

    def _shake(self, array: Array, relative: float, absolute: Array | float | None = None) -> Array:
        """Moves each value, in place, by up to so much."""
        assert self._rng is not None
        if array.dtype.kind == "c":
            self._shake(array.real, relative, absolute)
            self._shake(array.imag, relative, absolute)
            return array
        multiplier, offset = self._rng.bit_generator.random_raw(2).view(np.int64) | 1
        unit = GAIN * 2.0**-63
        for part in _chunks(array) if absolute is None else [array[None]]:
            hashed = part.view(np.int64) * multiplier
            factor = hashed * (unit * relative)
            factor += 1
            part *= factor
            if absolute is not None:
                part += (hashed * offset + multiplier) * unit * absolute
        return array


def _is_nearly_representable(array: Array, dtype: str) -> Array:
    """Or nudged off such a value, to break a tie in an order that a copy must keep."""
    if dtype == "float64" or array.dtype.kind == "c":
        return is_representable(array, dtype)
    held = array.astype(dtypes.by_name(dtype)).astype(np.float64)
    return (held == array) | (np.abs(held - array) < np.abs(array) * 2.0**-36)


def _are_representable(operands: Sequence[Array], dtype: str) -> bool:
    """Of the constants among them, since 10 * 0.7 is 7 in float64 alone."""
    return all(is_representable(each, dtype) for each in operands if not each.ndim)


def _chunks(array: Array) -> list[Array]:
    """Views that make up the array, none of them a scalar."""
    if array.size <= _CHUNK or not np.may_share_memory(flat := array.ravel("K"), array):
        return [array[None]]
    return [flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK)]


def _mark(array: Array) -> bytes:
    return array.flat[:: array.size // 16 + 1].tobytes()


def _is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc"


def _root_of_length(operands: Sequence[Array]) -> float:
    """For a step whose sums are hidden: the root of the longest that is likely."""
    return math.sqrt(max((side for each in operands for side in (*each.shape, 4)), default=4))


def _mean_size(array: Array) -> float:
    return float(np.linalg.norm(finite(array).ravel())) / math.sqrt(array.size or 1)


def _median_size(array: Array) -> float:
    return float(np.median(np.abs(finite(sample_of(array))))) if array.size else 0.0
