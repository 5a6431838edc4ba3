"""`tril` and `triu`: each matrix with zeros above, or below, its diagonal `k`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from diffharness import Call, dtypes
from diffharness.dtypes import Array
from diffharness.extend import Case, Copied, Hypothesis, InvalidInput, Result

from ..scalars import is_integer
from . import faults, steps
from .base import VALUE_TRAITS, IndexOp, Traits, drawing, input_of


@dataclass(frozen=True)
class Masked:
    """The reference. The gradient passes through the same mask."""

    x: Array
    kept: Array

    def forward(self) -> Sequence[Copied]:
        return [self._of(self.x)]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Copied]:
        return [self._of(grad_outputs[0])]

    def _of(self, array: Array) -> Copied:
        value = np.where(self.kept, dtypes.exact(array), 0)
        return Copied([value], array.dtype.name, empty=not (array.size and self.kept.any()))


def _kept(call: Call) -> Array:
    rows, columns = call.inputs["x"].shape[-2:]
    diagonal, k = np.arange(columns) - np.arange(rows)[:, None], int(call.arguments["k"])
    return diagonal <= k if call.op == "tril" else diagonal >= k


def _smaller(case: Case) -> Iterator[steps.Change]:
    x, k = case.call.inputs["x"], int(case.call.arguments["k"])
    if x.ndim > 2 and len(x):
        yield from ({"x": x[0]}, {"x": x[-1]})
    for axis in range(x.ndim):
        yield from ({"x": cut} for cut in steps.cuts(x, axis))
    if k:  # the same diagonal, from nearer to the corner
        yield {"x": x[..., k:] if k > 0 else x[..., -k:, :], "k": 0}


def _nearer(case: Case) -> Iterator[steps.Change]:
    k = case.call.arguments["k"]
    sign, size = int(np.sign(k)), abs(int(k))
    return ({"k": type(k)(sign * less)} for less in (0, 1, size // 2, size - 1) if 0 <= less < size)


def _k_clue(case: Case) -> str:
    k = int(case.call.arguments["k"])
    return f"only with a k other than 0 (here {k})" * (k != 0)


def _moved(cause: str, factor: int, step: int) -> Hypothesis:
    def rewrite(case: Case) -> Case:
        return case.changed(k=factor * int(case.call.arguments["k"]) + step)

    return Hypothesis("diagonal", cause, rewrite)


def _other_half(case: Case) -> Case:
    return replace(case, call=replace(case.call, op="triu" if case.call.op == "tril" else "tril"))


def _multiplied(case: Case) -> Case:
    """Every cell of the product with the mask, under a diagonal that keeps them all."""
    x = case.call.inputs["x"]
    if case.grad_outputs:
        return case
    everything = x.shape[-1] if case.call.op == "tril" else -x.shape[-2]
    return case.changed(x=x * _kept(case.call).astype(x.dtype), k=everything)


def _from_the_end(case: Case) -> Case:
    rows, columns = case.call.inputs["x"].shape[-2:]
    return case.changed(k=int(case.call.arguments["k"]) + columns - rows)


def _in_32_bits(case: Case) -> Case:
    return case.changed(k=(int(case.call.arguments["k"]) + 2**31) % 2**32 - 2**31)


class Triangle(IndexOp):
    arguments = ("k",)
    defaults: ClassVar = {"k": 0}
    traits: ClassVar[Traits] = {
        "batched": lambda call: call.inputs["x"].ndim > 2,
        "empty": lambda call: not call.inputs["x"].size,
        "huge_k": lambda call: not -(2**31) <= int(call.arguments["k"]) < 2**31,
        **VALUE_TRAITS,
    }
    steps = (steps.step(_smaller), steps.step(_nearer, _k_clue), *steps.VALUES)
    hypotheses = (
        _moved("k is ignored", 0, 0),
        _moved("the sign of k is reversed", -1, 0),
        _moved("the diagonal is one too high, as if k were k + 1", 1, 1),
        _moved("the diagonal is one too low, as if k were k - 1", 1, -1),
        Hypothesis("diagonal", "k is cut to 32 bits", _in_32_bits),
        Hypothesis("diagonal", "the diagonal is counted from the last corner", _from_the_end),
        Hypothesis("half", "the other triangle is kept", _other_half),
        Hypothesis(
            "mask",
            "it multiplies by a mask, so a dropped infinity or NaN becomes NaN and not 0",
            _multiplied,
        ),
        *faults.narrow_values(),
    )

    def __init__(self, name: str) -> None:
        self.name = name

    def validate(self, call: Call) -> None:
        input_of(call, 2)
        k = call.arguments["k"]
        if not is_integer(k) or not -(2**63) <= int(k) < 2**63:
            raise InvalidInput(f"k must be an integer of up to 64 bits, not {k!r}")

    def outputs(self, call: Call) -> Sequence[Result]:
        x = call.inputs["x"]
        return [Result("y", x.shape, dtypes.name_of(x.dtype))]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Masked:
        return Masked(call.inputs["x"], _kept(call))

    def picture(
        self, call: Call, conventions: Mapping[str, str], check: str, index: Sequence[int] | None
    ) -> dict[str, Any] | None:
        """What is kept of each row near the wrong element."""
        if not index:
            return None
        kept, row = _kept(call), index[-2]
        rows = ((i, np.flatnonzero(kept[i])) for i in range(max(row - 6, 0), len(kept))[:12])
        return drawing(
            index, "", [(i, j[0], i + 1, j[-1] + 1) for i, j in rows if j.size], box="kept"
        )
