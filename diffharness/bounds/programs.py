"""A function as a program that can run in float64, step by step where its framework shows them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import codec, dtypes, limits
from ..dtypes import Array
from ..errors import stop_if_out_of_memory
from ..framework import Framework, Function
from .arithmetic import Arithmetic, Kind, finite, is_representable, roundoff
from .rounding import Program, Rounding
from .simulation import Simulation


@dataclass(frozen=True)
class Code:
    """A function of arrays alone, which returns a list of them."""

    framework: Framework
    function: Function
    device: str

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        results = self.framework.call(self.function, codec.copy(list(inputs)), self.device)
        for result in results:
            limits.ARRAY.check(result.size, f"a result of shape {result.shape}")
        return results

    def first_working(self, inputs: Sequence[Array]) -> tuple[Sequence[Array], list[Array]]:
        """The inputs as they are, or else as much wider as it needs them, and its results."""
        errors = []
        for wider in _widenings(inputs, ["float32", "float64"], first=True):
            try:
                return wider, self(wider)
            except limits.PastLimit:
                raise
            except Exception as error:
                stop_if_out_of_memory(error)
                errors.append(error)
        raise errors[0]

    def simulate(
        self,
        inputs: Sequence[Array],
        results: Sequence[Array],
        simulate: Callable[[Program], Simulation],
        arithmetic: Arithmetic,
    ) -> Simulation:
        """Step by step if it can be. `inputs` and `results` are those of `first_working`."""
        shapes = [each.shape for each in results]  # which a rounding can decide
        try:
            copies = codec.copy(list(inputs))
            if program := self.framework.trace(self.function, copies, self.device, arithmetic):
                found = simulate(program)
                if [each.shape for each in found.values] == shapes:
                    return found
        except Exception as error:
            stop_if_out_of_memory(error)
        return simulate(_Opaque(self, inputs, shapes, arithmetic.dtype))


class _Opaque:
    """The whole function as one step, in the widest dtype that it takes."""

    is_opaque = True

    def __init__(
        self, code: Code, inputs: Sequence[Array], shapes: Sequence[Any], dtype: str
    ) -> None:
        self._code, self._under_test = code, dtype
        for wider in _widenings(inputs, ["float64", "float32"], first=False):
            try:
                drawn = code(wider)
                if [each.shape for each in drawn] == shapes:
                    break
            except Exception as error:
                stop_if_out_of_memory(error)
        # What is random would hide in its own spread, so one draw stands for it.
        self._drawn = widened(drawn) if is_random(drawn, code(wider)) else None
        results = [each for each in drawn if dtypes.is_float(each.dtype.name)]
        self._dtypes = [each.dtype for each in wider]
        names = [each.dtype.name for each in [*wider, *results] if each.dtype.name in dtypes.FLOATS]
        self.dtype = max(names, key=roundoff, default="float64")
        # It may take float64 and compute in less. Then a step too small for that changes nothing.
        if self.dtype == "float64" and all(
            is_representable(each, "float32").all() for each in results
        ):
            moved = [each * (1 - 2.0**-36) if each.dtype.kind == "f" else each for each in wider]
            if all(map(np.array_equal, self._run(wider), self._run(moved))):
                self.dtype = "float32"

    def __call__(self, inputs: Sequence[Array], rounding: Rounding) -> Sequence[Array]:
        floats = [index for index, each in enumerate(inputs) if each.dtype.kind == "f"]

        def run(operands: Sequence[Array]) -> Sequence[Array]:
            given = dict(zip(floats, operands, strict=True))
            return self._run([given.get(index, each) for index, each in enumerate(inputs)])

        rounding.decide([], self._under_test)
        dtype = max(self._under_test, self.dtype, key=roundoff)
        return rounding.step(Kind.OPAQUE, run, [inputs[index] for index in floats], dtype)

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        if self._drawn:
            return widened(self._drawn)
        pairs = zip(inputs, self._dtypes, strict=True)
        return widened(self._code([np.asarray(each, kind) for each, kind in pairs]))


def is_random(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Whether two calls are further apart than the order of atomic additions can put them."""
    for one, other in zip(first, second, strict=True):
        name, values = one.dtype.name, finite(dtypes.widen(one))
        noise = 32 * roundoff(name) * np.abs(values).max(initial=0) if dtypes.is_float(name) else 0
        if one.shape != other.shape or (np.abs(values - finite(dtypes.widen(other))) > noise).any():
            return True
    return False


def widened(arrays: Sequence[Array], dtype: str = "float64") -> list[Array]:
    """Contiguous copies, the floating ones in at least this dtype."""
    names = (dtypes.name_of(each.dtype) for each in arrays)
    return [
        np.array(each, min(name, dtype, key=roundoff) if dtypes.is_float(name) else None, order="C")
        for each, name in zip(arrays, names, strict=True)
    ]


def _widenings(
    inputs: Sequence[Array], names: Sequence[str], first: bool
) -> Iterator[Sequence[Array]]:
    """With the inputs as they are at the `first` place, or at the last."""
    if first:
        yield inputs
    yield from (widened(inputs, name) for name in names)
    if not first:
        yield inputs
