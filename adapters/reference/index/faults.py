"""Hypotheses that several index ops share, as the results that such a fault gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from diffharness import Call, dtypes, registry
from diffharness.bounds import Expectation
from diffharness.dtypes import Array
from diffharness.extend import Case, Hypothesis, InvalidInput, Pointers, Reference

Change = Callable[[Sequence[Expectation]], Sequence[Expectation]]


@dataclass(frozen=True)
class _Altered:
    right: Reference
    change: Change

    def forward(self) -> Sequence[Expectation]:
        return self.change(self.right.forward())

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        return self.right.backward(grad_outputs)


def of_indices(name: str, cause: str, change: Callable[[Call, Array], Array]) -> Hypothesis:
    """The right cell is found, and its index comes out changed."""

    def reference(call: Call, conventions: Mapping[str, str]) -> Reference:
        def renamed(expectations: Sequence[Expectation]) -> Sequence[Expectation]:
            *values, indices = expectations
            if not isinstance(indices, Pointers):
                return expectations
            names = np.arange(indices.right.shape[-1]) if indices.names is None else indices.names
            return [*values, replace(indices, names=change(call, names))]

        return _Altered(registry.op(call.op).reference(call, conventions), renamed)

    return Hypothesis(name, cause, reference=reference)


def narrow_indices() -> Iterator[Hypothesis]:
    for dtype in ("float32", "float16", "bfloat16", "int16", "uint16", "int8", "uint8"):
        cause = f"the index passes through {dtype}, which cannot count that far"
        yield of_indices("narrow-index", cause, functools.partial(_stored, dtype))


def narrow_values() -> Iterator[Hypothesis]:
    """Of integers. The hypotheses of every op have the float types."""
    for dtype in ("float64", "float32", "int32"):
        cause = f"the integers pass through {dtype}, which cannot hold them all"
        yield Hypothesis("precision", cause, functools.partial(_through, dtype))


def if_valid(case: Case) -> Case | None:
    """On a call that the op does not define, any result may come."""
    try:
        registry.op(case.call.op).validate(case.call)
    except InvalidInput:
        return None
    return case


def _through(dtype: str, case: Case) -> Case:
    x = case.call.inputs["x"]
    return case.changed(x=narrowed(dtype, x).astype(x.dtype)) if x.dtype.kind in "iu" else case


def narrowed(dtype: str, array: Array) -> Array:
    return array.astype(dtypes.by_name(dtype))


def _stored(dtype: str, call: Call, names: Array) -> Array:
    return narrowed(dtype, names).astype(np.int64)
