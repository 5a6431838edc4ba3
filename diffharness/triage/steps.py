"""The shrinking steps that suit every op, and parts from which an op builds its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import dtypes, strides
from ..dtypes import Array, arrays_in
from ..spec.case import Case
from ..spec.op import Step, scalars_in

_GRADS = "grad_outputs"

#: Up to this many items, each is tried alone and each is left out in turn.
_FEW = 8


def general(case: Case) -> list[Step]:
    arrays = [*case.call.inputs, *([_GRADS] if case.grad_outputs else [])]
    scalars = () if case.invalid else case.call.arguments
    return [*map(_plain_memory, arrays), *map(_plain_scalar, scalars)]


def subsets(count: int) -> Iterator[Array]:
    """Fewer of so many items, but at least one. Repeated, this is a binary search for the items
    that matter, or for how many there must be."""
    items = np.arange(count)
    if count > 1:
        yield from (items[i : i + 1] for i in (range(count) if count <= _FEW else (0, count - 1)))
    cut = count // 2
    while cut and count > 2:
        middle = (count - cut) // 2
        yield from (items[:-cut], items[cut:], np.delete(items, slice(middle, middle + cut)))
        cut //= 2
    if 2 < count <= _FEW:
        yield from (np.delete(items, item) for item in items)


def simpler_values(array: Array) -> Iterator[Array]:
    """Arrays of this shape that are easier to read, the easiest first, and none past `array`."""
    values = dtypes.widen(array)
    finite = np.isfinite(values)
    counting = np.arange(1.0, array.size + 1).reshape(array.shape)
    largest = np.abs(values[finite]).max(initial=0) or 1.0
    unit = 10.0 ** np.floor(np.log10(largest))
    ranks = np.unique(values, return_inverse=True)[1].reshape(array.shape)
    positive = np.abs(values)
    options = [
        *(
            np.ones(array.shape),
            counting,
            np.flip(counting, -1 if array.ndim else None),
            -np.ones(array.shape),
            -counting,
        ),
        np.full(array.shape, np.rint(largest / unit) * unit),
        np.where(finite, 1, values),
        np.where(finite, ranks + 1, values),
        positive,
        *(np.round(values / unit, digits) * scale for scale in (1, unit) for digits in (0, 1, 2)),
    ]
    for option in options:
        simpler = strides.like(option, array)
        if not np.array_equal(dtypes.widen(simpler), values, equal_nan=True):
            yield simpler
        elif option is not positive:
            return


def simpler_upstream(case: Case) -> Iterator[Case]:
    for grad in case.grad_outputs or ():
        if grad.size:
            yield from (case.changed(grad_outputs=[each]) for each in simpler_values(grad))


def values_clue(array: Array) -> str:
    """What is unusual in values that could not be made simpler."""
    values = dtypes.widen(array)
    largest = np.abs(values).max(initial=0)
    if np.isnan(largest):
        return "only with a NaN in the input"
    if np.isinf(largest):
        return "only with an infinity in the input"
    if largest > max(100, 2 * values.size) or 0 < largest < 0.01:
        signed = values.flat[np.abs(values).argmax()]
        size = ("large" if largest > 1 else "tiny") + " negative" * bool(signed < 0)
        return f"only with {size} values (here {signed:.3g})"
    return "only with negative values" if (values < 0).any() else ""


def _value(case: Case, name: str) -> Any:
    return case.grad_outputs if name == _GRADS else case.call.inputs[name]


def _plain_memory(name: str) -> Step:
    def kinds(case: Case) -> Sequence[str]:
        return [kind for kind in map(strides.describe, arrays_in(_value(case, name))) if kind]

    def candidates(case: Case) -> Iterator[Case]:
        if kinds(case):
            plain = [array.copy(order="C") for array in arrays_in(_value(case, name))]
            is_one = isinstance(_value(case, name), np.ndarray)
            yield case.changed(**{name: plain[0] if is_one else plain})

    def clue(case: Case) -> str:
        if not kinds(case):
            return ""
        kind, what = kinds(case)[0], "upstream gradient" if name == _GRADS else name
        if kind == "offset":
            return f"only when {what} does not start at the start of its memory"
        return f"only with a {kind} {what}, not a contiguous one"

    return Step(candidates, clue)


def _plain_scalar(name: str) -> Step:
    def typed(case: Case) -> list[np.generic]:
        values = scalars_in(case.call.arguments[name])
        return [value for value in values if isinstance(value, np.generic)]

    def candidates(case: Case) -> Iterator[Case]:
        if typed(case):
            argument = case.call.arguments[name]
            plain = [v.item() if isinstance(v, np.generic) else v for v in scalars_in(argument)]
            is_one = isinstance(argument, np.generic)
            yield case.changed(**{name: plain[0] if is_one else type(argument)(plain)})

    def clue(case: Case) -> str:
        return "".join(f"only with {name} as np.{each.dtype.name}" for each in typed(case)[:1])

    return Step(candidates, clue)
