"""The hypotheses that suit every op: other conventions, ignored strides, a factor, lost precision.

An op adds its own. They are tried in order, so a sharp one stands before a loose one.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from .. import dtypes, strides
from ..bounds import Pointers
from ..dtypes import Array
from ..engine.evidence import Evidence
from ..precision import Precision
from ..spec.case import Case
from ..spec.op import LOOSE, Hypothesis, Op

_GRADS = "grad_outputs"

_NARROWER = {"float64": ("float32", "float16", "bfloat16"), "float32": ("float16", "bfloat16")}

#: The product with a factor is one more rounding, and a factor that is fitted errs by another.
_FACTOR_SLACK = 3

#: A factor is fitted only to errors of so many bounds, which that slack cannot hide.
_FACTOR_EVIDENCE = 4 * _FACTOR_SLACK


def candidates(
    op: Op, case: Case, check: str, conventions: Mapping[str, str], evidence: Sequence[Evidence]
) -> Iterator[Hypothesis]:
    """`case` is a failing one, and `evidence` its results."""
    others = list(_conventions(op, conventions))
    loose = [each for each in others if set(each.conventions.values()) & set(LOOSE)]
    yield from (each for each in others if each not in loose)
    arrays = [*case.call.inputs, *([_GRADS] if check == "backward" else [])]
    for names in [*([name] for name in arrays), arrays]:
        cause = f"the strides of {_words(names)} are ignored, as if the memory were contiguous"
        yield Hypothesis("strides", cause, functools.partial(_map, names, strides.as_contiguous))
    yield from _factors(check, evidence)
    yield from getattr(op, "hypotheses", ())
    for narrow in _NARROWER.get(case.dtype, ()):
        yield from _lost_precision(arrays, case.dtype, narrow)
    yield from loose


def loosest(case: Case) -> Iterator[Hypothesis]:
    """One that admits any small error, and so needs the errors to be everywhere."""
    if case.dtype == "float64":
        slack = 2.0 ** (Precision.of("float64").bits - Precision.of("float32").bits)
        cause = (
            "precision is lost: the float64 results are only about as exact as float32's. "
            "Look for a step or a constant in float32, or for an epsilon"
        )
        yield Hypothesis("precision", cause, slack=slack)
        rounded = functools.partial(_rounded, "float32")
        others = list(case.call.inputs)[1:]  # such as coordinates, which may then cross a jump
        yield Hypothesis("precision", cause, functools.partial(_map, others, rounded), slack=slack)


def _conventions(op: Op, declared: Mapping[str, str]) -> Iterator[Hypothesis]:
    changes = [
        {
            name: choice
            for name, choice in zip(declared, choices, strict=True)
            if choice != declared[name]
        }
        for choices in itertools.product(*(op.conventions[name] for name in declared))
    ]
    for change in sorted(filter(None, changes), key=len):
        words = ", ".join(f"{name} is {change[name]}, not {declared[name]}" for name in change)
        chosen = {**declared, **change}
        own = {name: choice for name, choice in chosen.items() if choice != op.conventions[name][0]}
        cause, unless = f"it follows another convention: {words}", "if that is meant"
        if set(change.values()) & set(LOOSE):
            cause, unless = f"it keeps to no one rule: {words}", "only if it promises no more"
        yield Hypothesis(
            f"convention:{','.join(change)}",
            cause,
            conventions=change,
            remedy=f"{unless}, declare conventions={own}",
        )


def _factors(check: str, evidence: Sequence[Evidence]) -> Iterator[Hypothesis]:
    if len(evidence) != 1 or evidence[0].comparison.worst < _FACTOR_EVIDENCE:
        return
    (found,) = evidence
    if isinstance(found.expectation, Pointers):
        return
    if not found.got.any():
        cause = "the result is all zeros: it is never written"
        if check == "backward":
            cause = "the backward is missing: the gradient is all zeros, as if it were detached"
        yield Hypothesis("zeros", cause, _zeroed)
        return
    value = found.expectation.value if found.expectation else found.comparison.expected
    usable = np.isfinite(value) & np.isfinite(found.got) & (np.abs(value) > found.scale / 8)
    if not usable.any() or not np.isfinite(fitted := np.median(found.got[usable] / value[usable])):
        return
    # The shortest number that explains everything is the likely constant in the code.
    short = [float(Fraction(fitted).limit_denominator(64))]
    short += [float(f"{fitted:.{digits}g}") for digits in range(1, 17)]
    for factor in dict.fromkeys(short):
        if factor not in (0, 1):
            yield Hypothesis(
                "factor",
                f"the result is off by a constant factor of {factor:.12g}",
                restore=functools.partial(_divided, factor),
                slack=_FACTOR_SLACK,
            )


def _divided(factor: float, got: Array, check: str) -> Array:
    return got / factor


def _zeroed(case: Case) -> Case | None:
    name = _GRADS if case.grad_outputs else next(iter(case.call.inputs))
    return _map([name], np.zeros_like, case)


def _lost_precision(arrays: Sequence[str], dtype: str, narrow: str) -> Iterator[Hypothesis]:
    def narrowed(case: Case) -> Case | None:
        cast = _map(arrays, functools.partial(_cast, narrow), case)
        return cast and replace(cast, dtype=narrow)

    def if_narrow(got: Array, check: str) -> Array | None:
        return got if np.array_equal(_rounded(narrow, got), got, equal_nan=True) else None

    def scalars(case: Case) -> Case:
        floats = {
            n: v for n, v in case.call.arguments.items() if isinstance(v, float | np.floating)
        }
        return case.changed(**{n: float(_rounded(narrow, np.array(v))) for n, v in floats.items()})

    rounded = functools.partial(_rounded, narrow)
    for name in arrays:
        cause = f"precision is lost: {_words([name])} passes through {narrow}"
        yield Hypothesis("precision", cause, functools.partial(_map, [name], rounded))
    yield Hypothesis("precision", f"precision is lost: an argument is rounded to {narrow}", scalars)
    cause = f"precision is lost: the result is computed or stored in {narrow}"
    yield Hypothesis("precision", cause, narrowed, if_narrow)
    stored_only = 2.0 ** (Precision.of(dtype).bits - Precision.of(narrow).stored_bits)
    yield Hypothesis("precision", cause, restore=if_narrow, slack=stored_only)


def _cast(dtype: str, array: Array) -> Array:
    return array.astype(dtypes.by_name(dtype)) if array.dtype.name in dtypes.FLOATS else array


def _rounded(dtype: str, array: Array) -> Array:
    return _cast(dtype, array).astype(array.dtype)


def _map(names: Sequence[str], change: Callable[[Array], Array | None], case: Case) -> Case | None:
    """The case with these arrays changed, unless one cannot be."""
    values: dict[str, Any] = {}
    for name in names:
        value: Any = case.grad_outputs if name == _GRADS else case.call.inputs.get(name)
        if value is not None:
            is_one = isinstance(value, np.ndarray)
            parts = [change(array) for array in ([value] if is_one else value)]
            if any(part is None for part in parts):
                return None
            values[name] = parts[0] if is_one else parts
    return case.changed(**values)


def _words(names: Sequence[str]) -> str:
    return " and ".join("the upstream gradient" if name == _GRADS else name for name in names)
