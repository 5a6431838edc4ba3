"""The reference for any function: values, gradients and bounds from seeing its steps."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..errors import stop_if_out_of_memory
from ..spec.op import Imprecision, Result
from .arithmetic import Arithmetic, finite, roundoff
from .base import Claim, Comparison, Expectation, Index
from .differences import Differences
from .exact import Copied
from .programs import Code, is_random, widened
from .rounding import Rounding
from .simulated import Simulated
from .simulation import Simulation, nudged
from .sums import Summed

LIKE_REFERENCE = "like-reference"
_LIKE_REFERENCE_CAUSE = (
    "the reference itself is outside the bound in this dtype, and the function is no worse"
)


#: A case that would pass a result this much of the right one is swamped by its bound.
SWAMPED_GAIN = 0.75


class Unusable(Exception):
    """A pass that is missing, raises in every dtype, or gives results of the wrong shapes."""


@dataclass(frozen=True)
class Passes:
    """A function, and its backward pass as a function of the inputs and upstream gradients."""

    forward: Code
    backward: Code | None
    #: For a NumPy function: its backward pass in another framework, which may be unfaithful.
    lift: Callable[[], Code | None] = lambda: None


@dataclass(frozen=True)
class Pass:
    """One pass of a function at one point."""

    simulation: Simulation
    expectations: Sequence[Simulated]
    #: Its results in the dtypes under test, if it has those.
    native: Sequence[Array] | None
    again: Callable[[], Sequence[Array]]

    @staticmethod
    def of(
        code: Code,
        inputs: Sequence[Array],
        results: Sequence[Result],
        arithmetic: Arithmetic,
        wrt: Sequence[int] = (),
        movable: Sequence[int] = (),
        wide: Sequence[Array] = (),
    ) -> Pass:
        """`wrt` has the input of each result, if those are gradients. `wide` are the first inputs
        in float64, if they are at hand."""
        with np.errstate(all="ignore"):
            try:
                working, native = code.first_working(inputs)
            except Exception as error:
                stop_if_out_of_memory(error)
                raise Unusable from error
            if [each.shape for each in native] != [each.shape for each in results]:
                raise Unusable
            if working is not inputs:  # then its own dtypes say nothing
                arithmetic = dataclasses.replace(arithmetic, narrow_steps=True)
            how = [*wide, *widened(inputs[len(wide) :])], arithmetic, movable
            simulation = code.simulate(
                working, native, lambda program: Simulation(program, *how), arithmetic
            )
            of = dict(enumerate(simulation.inputs[index] for index in wrt))
            expectations = [
                Simulated(simulation, number, result.name, result.dtype, of.get(number))
                for number, result in enumerate(results)
            ]
        return Pass(
            simulation, expectations, native if working is inputs else None, lambda: code(working)
        )

    @functools.cached_property
    def is_random(self) -> bool:
        return is_random(self.native or self.again(), self.again())

    def no_worse(self) -> Sequence[Expectation]:
        if self.native is None or self.simulation.arithmetic.flips or self.is_random:
            return self.expectations
        pairs = zip(self.expectations, self.native, strict=True)
        return [each.no_worse_than(dtypes.exact(native)) for each, native in pairs]


@dataclass(frozen=True)
class _Gradients:
    upstream: Sequence[Array]
    expectations: Sequence[Expectation]
    #: The reference's own backward pass, if they are from that.
    theirs: Pass | None = None


@dataclass
class Oracle:
    """Where no gradient can be had of the reference, the function's `own` backward pass gives the
    bounds, and differences of the reference judge that."""

    reference: Passes
    own: Passes
    inputs: Sequence[Array]
    wrt: Sequence[int]
    outputs: Sequence[Result]
    gradients: Sequence[Result]
    arithmetic: Arithmetic

    def __post_init__(self) -> None:
        self._last: _Gradients | None = None
        #: The spreads of the first gradients, over the size of their upstream ones.
        self._spreads: list[Array] = []
        #: Whether differences have confirmed the reference's gradient, for some upstream one.
        self._is_confirmed = False

    @functools.cached_property
    def first(self) -> Pass:
        return Pass.of(self.reference.forward, self.inputs, self.outputs, self.arithmetic)

    def forward(self) -> Sequence[Expectation]:
        """A function that is its own reference is right by definition."""
        return self.first.no_worse() if self.reference is self.own else self.first.expectations

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        return self._backward(grad_outputs).expectations

    def imprecisions(self) -> Iterator[Imprecision]:
        yield Imprecision(LIKE_REFERENCE, _LIKE_REFERENCE_CAUSE, _NoWorse(self), admits_nan=True)

    def is_no_worse(self, results: Sequence[Array], grad_outputs: Sequence[Array] | None) -> bool:
        """Than the reference's own, on contiguous inputs."""
        imprecision = _NoWorse(self)
        expected = (
            imprecision.forward() if grad_outputs is None else imprecision.backward(grad_outputs)
        )
        pairs = zip(expected, map(dtypes.exact, results), strict=True)
        return all(e.value.shape == got.shape and e.compare(got).ok for e, got in pairs)

    def is_stable(self, grad_outputs: Sequence[Array] | None) -> bool:
        """Whether the reference is right here in the dtype under test, with room to spare in each
        step, and a quarter less would be wrong."""
        with np.errstate(all="ignore"):
            own = self.first if grad_outputs is None else self._backward(grad_outputs).theirs
            if own is None or not own.simulation.notes.has_room:
                return False
            shown = [each for each in own.expectations if not each.empty]
            if shown and all(each.admits(each.value * SWAMPED_GAIN) for each in shown):
                return False
            for each, got in zip(
                own.expectations, map(dtypes.exact, own.native or ()), strict=False
            ):
                if not (grad_outputs is None or np.isfinite(got).all()) or not each.compare(got).ok:
                    return False
            return True

    def follow(self, outputs: Sequence[Array]) -> bool:
        """Takes each free sign as the function chose it. Says whether that changed any."""
        simulation = self.first.simulation
        shapes = [[each.shape for each in arrays] for arrays in (outputs, simulation.values)]
        if not simulation.notes.free_signs or shapes[0] != shapes[1]:
            return False

        def misfit(flips: frozenset[int]) -> float:
            rounding = Rounding(dataclasses.replace(simulation.arithmetic, flips=flips))
            pairs = zip(simulation.program(simulation.inputs, rounding), outputs, strict=True)
            return sum(float(np.linalg.norm(finite(a - dtypes.exact(b)))) ** 2 for a, b in pairs)

        with np.errstate(all="ignore"):
            flips = self.arithmetic.flips
            least = misfit(flips)
            for number in range(simulation.notes.free_signs):
                if (other := misfit(flips ^ {number})) < least:
                    flips, least = flips ^ {number}, other
        if flips == self.arithmetic.flips:
            return False
        self.arithmetic, self._last = dataclasses.replace(self.arithmetic, flips=flips), None
        del self.first
        return True

    def own_pass(self, grad_outputs: Sequence[Array] | None, coarsest: str = "") -> Pass:
        """That of the function under test, with no step coarser than `coarsest`."""
        arithmetic = dataclasses.replace(self.arithmetic, coarsest=coarsest)
        if grad_outputs is None:
            return Pass.of(self.own.forward, self.inputs, self.outputs, arithmetic)
        return self._second(self.own.backward, grad_outputs, arithmetic)

    def _backward(self, upstream: Sequence[Array]) -> _Gradients:
        if self._last is None or not all(map(np.array_equal, upstream, self._last.upstream)):
            self._last = None
            with np.errstate(all="ignore"):
                self._last = self._gradients(upstream)
        return self._last

    def _gradients(self, upstream: Sequence[Array]) -> _Gradients:
        # A lifted pass is traced in float32, and so cannot tell one input's dtype from another's.
        is_mixed = len({x.dtype for x in self.inputs if dtypes.is_float(x.dtype.name)}) > 1
        theirs, lifted = self.reference.backward, None if is_mixed else self.reference.lift()
        for code in (
            theirs or lifted if self.reference is not self.own else None,
            self.own.backward,
        ):
            is_own = code is self.own.backward
            try:
                if is_own:
                    seen = {self.arithmetic.dtype, *self.first.simulation.notes.dtypes}
                    second = self.own_pass(upstream, max(seen, key=roundoff))
                else:
                    second = self._second(code, upstream, self.arithmetic)
            except Unusable:
                continue
            size = max(float(np.abs(each).max(initial=0)) for each in upstream)
            for each, spread in zip(second.expectations, self._spreads, strict=False):
                each.earlier = spread * size
            expectations = self._checked(second, upstream, not is_own)
            if code is lifted and any(each.derivative or each.gaps for each in second.expectations):
                continue
            if size and not self._spreads and not self.arithmetic.is_quick:
                self._spreads = [finite(each.spread()) / size for each in second.expectations]
            return _Gradients(
                upstream, expectations, second if code is theirs and not is_own else None
            )
        # The function's own is malformed, which is its finding.
        zeros = (np.zeros(each.shape) for each in self.gradients)
        return _Gradients(upstream, [Summed(Copied([z], "float64"), free=z == 0) for z in zeros])

    def _second(
        self, code: Code | None, grad_outputs: Sequence[Array], arithmetic: Arithmetic
    ) -> Pass:
        if code is None:
            raise Unusable
        arrays = [*self.inputs, *(each.copy() for each in grad_outputs)]
        how = self.wrt, self._movable, self.first.simulation.inputs
        return Pass.of(code, arrays, self.gradients, arithmetic, *how)

    def _checked(
        self, second: Pass, grad_outputs: Sequence[Array], is_theirs: bool
    ) -> Sequence[Expectation]:
        floats = [n for n, each in enumerate(self.outputs) if dtypes.is_float(each.dtype)]
        upstream = dict(zip(floats, map(dtypes.widen, grad_outputs), strict=True))
        differences = Differences(self.first.simulation, upstream)
        pairs = list(zip(self.wrt, second.expectations, strict=True))
        for index, each in pairs if is_theirs else ():
            each.gaps = differences.at_gaps(each, index)
        if is_theirs and (
            self._is_confirmed or differences.confirm({n: e.value for n, e in pairs})
        ):
            self._is_confirmed = True
            return second.expectations
        expectations: list[Expectation] = []
        for index, each in pairs:
            measured, fits = differences.against(each, index, thorough=not is_theirs)
            if is_theirs and not fits:
                each.derivative = measured
            expectations.append(
                each if is_theirs else _Measured(each, measured) if fits else measured
            )
        return expectations

    @functools.cached_property
    def _movable(self) -> Sequence[int]:
        """The inputs whose kinks and ties count. At a jump, such as `mask == 0`, none do."""
        simulation = self.first.simulation

        def is_continuous(indices: Sequence[int]) -> bool:
            for direction in (1, -1):
                moved = enumerate(simulation.inputs)
                results = simulation.exact(
                    [nudged(x, direction) if n in indices else x for n, x in moved]
                )
                for result, value in zip(results or (), simulation.values, strict=False):
                    scale = finite(np.abs(value)).max(initial=0) + finite(np.abs(result)).max(
                        initial=0
                    )
                    if (
                        value.dtype.kind == "f"
                        and (np.abs(result - value) > 1e-4 * scale + 1e-8).any()
                    ):
                        return False
            return True

        if not simulation.decisions or is_continuous(self.wrt):
            return self.wrt
        return [index for index in self.wrt if is_continuous([index])]


@dataclass(frozen=True)
class _NoWorse:
    oracle: Oracle

    def forward(self) -> Sequence[Expectation]:
        return self.oracle.first.no_worse()

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        found = self.oracle._backward(grad_outputs)
        return found.theirs.no_worse() if found.theirs else found.expectations


@dataclass(frozen=True)
class _Measured:
    """A function's own gradient, which differences confirm only as far as they can see."""

    own: Simulated
    measured: Summed

    @property
    def value(self) -> Array:
        return self.own.value

    @property
    def empty(self) -> bool:
        return self.own.empty

    def compare(self, got: Array) -> Comparison:
        comparison = self.own.compare(got)
        seen = (2 * s.limit / abs(s.expected) for s in self.measured.sums if s.expected)
        least = max(min(seen, default=np.inf), comparison.resolution or 0)
        return dataclasses.replace(comparison, resolution=comparison.resolution and least)

    def admits(self, got: Array) -> bool:
        """On a kink, less than its gradient may well be right. Then more must not be."""
        mirrored = (got, 2 * finite(self.value) - got)
        return self.own.admits(got) or all(map(self.measured.admits, mirrored))

    def claims(self, index: Index) -> Sequence[Claim]:
        return self.own.claims(index)
