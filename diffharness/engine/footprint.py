"""What a failure is like: the kinds of input that it came with, and of element that is wrong.

`accept` drafts an entry from the footprint of all the checks that a dump stands for, and the entry
then excuses only a failure whose footprint lies within it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import dtypes, registry
from ..dtypes import Array
from ..spec.case import Case, arrays_of
from ..spec.op import Op, traits_of
from .evidence import Evidence, Judgement


def _at_non_finite_input(evidence: Evidence, case: Case) -> Array:
    found = np.zeros(evidence.got.shape, bool)
    for array in arrays_of(case):
        if array.shape == found.shape:
            found |= ~np.isfinite(dtypes.widen(array))
    return found


def _at_end(axis: int, end: int) -> Callable[[Evidence, Case], Array]:
    def mask(evidence: Evidence, case: Case) -> Array:
        found = np.zeros(evidence.got.shape, bool)
        np.atleast_2d(found).swapaxes(0, axis)[end] = True
        return found

    return mask


#: The elements of each kind.
_ELEMENTS: Mapping[str, Callable[[Evidence, Case], Array]] = {
    "zero": lambda each, case: each.got == 0,
    "non_finite": lambda each, case: ~np.isfinite(each.got),
    "should_be_zero": lambda each, case: each.comparison.expected == 0,
    "should_be_non_finite": lambda each, case: ~np.isfinite(each.comparison.expected),
    "at_non_finite_input": _at_non_finite_input,
    "first_row": _at_end(-2, 0),
    "last_row": _at_end(-2, -1),
    "first_column": _at_end(-1, 0),
    "last_column": _at_end(-1, -1),
}
#: Of a wrong shape: it has at least as many elements as the right one, or at most as many.
SIZE_KINDS = ("none_missing", "none_extra")
ELEMENT_KINDS = (*_ELEMENTS, *SIZE_KINDS)


@dataclass(frozen=True)
class Footprint:
    symptoms: Sequence[str]
    #: The kinds of call that every input is of, and those that every wrong element is of.
    needs: Sequence[str]
    elements: Sequence[str]
    #: The largest share of a result that is wrong or missing. One wrong element counts as none.
    share: float

    @staticmethod
    def of(case: Case, check: str, judgement: Judgement) -> Footprint:
        case, failed = case.up_to(check), judgement.failed
        symptoms = {judgement.symptom, *judgement.form}
        for name, test in (("nan", np.isnan), ("inf", np.isinf)):
            symptoms |= {name for each in failed if test(each.got[each.wrong]).any()}
        elements = [
            name
            for name, mask in _ELEMENTS.items()
            if all(np.asarray(mask(each, case))[each.wrong].all() for each in failed)
        ]
        if "shape" in judgement.form:
            holds = (judgement.surplus >= 0, judgement.surplus <= 0)
            elements += itertools.compress(SIZE_KINDS, holds)
        share = max((e.wrong.mean() for e in failed if e.wrong.sum() > 1), default=0)
        if judgement.surplus < 0:
            due = sum(result.size for result in judgement.results) - judgement.surplus
            share = max(share, -judgement.surplus / due)
        return Footprint(sorted(filter(None, symptoms)), kinds_of(case), elements, float(share))

    def __or__(self, other: Footprint) -> Footprint:
        return Footprint(
            sorted({*self.symptoms, *other.symptoms}),
            _common(self.needs, other.needs),
            _common(self.elements, other.elements),
            max(self.share, other.share),
        )


def input_kinds(op: Op) -> list[str]:
    return ["strides", *traits_of(op)]


def kinds_of(case: Case) -> list[str]:
    """An invalid call is of none, since an op's traits are defined on valid ones."""
    if case.invalid is not None:
        return []
    traits = traits_of(registry.op_of(case))
    is_strided = not all(array.flags.c_contiguous for array in arrays_of(case))
    return [
        *(["strides"] if is_strided else []),
        *(n for n, has in traits.items() if has(case.call)),
    ]


def _common(first: Iterable[str], second: Sequence[str]) -> list[str]:
    return [name for name in first if name in second]
