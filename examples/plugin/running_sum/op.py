"""The op: what a valid call is, and what a right result is."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffharness import Call
from diffharness.extend import Bounded, Case, Hypothesis, InvalidInput, Precision, Result, Step

Array = NDArray[Any]


@dataclass(frozen=True)
class Reference:
    x: Array
    reverse: bool

    def forward(self) -> Sequence[Bounded]:
        return [_sums(self.x, self.reverse)]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Bounded]:
        return [_sums(grad_outputs[0], not self.reverse)]


def _sums(array: Array, reverse: bool) -> Bounded:
    order, precision = slice(None, None, -1 if reverse else 1), Precision.of(array.dtype.name)
    terms = array.astype(np.float64)[..., order]
    # In any order, a term of a sum of n meets at most n - 1 roundings.
    bound = precision.growth(np.arange(terms.shape[-1])) * np.abs(terms).cumsum(axis=-1)
    return Bounded(terms.cumsum(axis=-1)[..., order], {"summation": bound[..., order]}, precision)


def _halves(case: Case) -> Iterator[Case]:
    x, grads = case.call.inputs["x"], case.grad_outputs
    for axis in (axis for axis in (0, 1) if x.shape[axis] > 1):
        for kept in np.array_split(np.arange(x.shape[axis]), 2):
            cut = grads and [grads[0].take(kept, axis)]
            yield case.changed(x=x.take(kept, axis), grad_outputs=cut)


class RunningSum:
    name = "running_sum"
    layouts: Mapping[str, Sequence[str]] = {"plain": ["x"]}
    arguments = ("reverse",)
    output_names = ("y",)
    gradient_names = ("grad_x",)
    conventions: Mapping[str, Sequence[str]] = {}

    # These two are optional. With them a failure is shrunk, and its cause can be named.
    steps = (Step(_halves),)
    hypotheses = (Hypothesis("reverse", "reverse is ignored", lambda c: c.changed(reverse=False)),)

    def validate(self, call: Call) -> None:
        if call.inputs["x"].ndim != 2:
            raise InvalidInput("x must be a matrix")

    def features(self, call: Call) -> Collection[str]:
        return ()

    def outputs(self, call: Call) -> Sequence[Result]:
        return [Result("y", call.inputs["x"].shape, call.inputs["x"].dtype.name)]

    def gradients(self, call: Call) -> Sequence[Result]:
        return [Result("grad_x", call.inputs["x"].shape, call.inputs["x"].dtype.name)]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Reference:
        return Reference(call.inputs["x"], call.arguments["reverse"])


RUNNING_SUM = RunningSum()
