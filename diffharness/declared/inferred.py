"""A description from examples alone. What the reference takes shows what may vary.

Axes that have one size in every example stay equal, unless the reference needs them apart: the
function may rely on more than the reference does.
"""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes, registry
from ..bounds.arithmetic import roundoff
from ..bounds.programs import Code
from ..dtypes import Array
from ..errors import UsageError, stop_if_out_of_memory
from ..spec.form import leaves
from .description import Description, Input
from .given import Inputs, is_array
from .notation import Term
from .oracle_op import Side

Example = tuple[list[Any], dict[str, Any]]
_Axis = tuple[str, int]

_ENDLESS = 2**31

#: Among more axes of one size, only all of them and single ones are tried.
_MOST_TIED = 6


def describe(
    side: Side,
    own: Mapping[str, inspect.Parameter] | None,
    calls: Sequence[Example],
    choices: Mapping[str, Sequence[Any]],
) -> Description:
    usual = {name: each[0] for name, each in choices.items()}
    for name in (name for _, kwargs in calls for name in kwargs):
        if own and name in own and own[name].default is not inspect.Parameter.empty:
            usual[name] = own[name].default
    given = [
        Inputs(side, side, args, dict(sorted((usual | kwargs).items()))) for args, kwargs in calls
    ]
    first = given[0]
    for number, each in enumerate(given):
        for name in each.objects:
            raise UsageError(
                f"{name} in examples[{number}] is neither an array nor plain data. "
                "Pass it within the reference and the function."
            )
        if (each.args, each.kwargs, [*each.arrays]) != (first.args, first.kwargs, [*first.arrays]):
            raise UsageError(f"examples[{number}] has other parameters than examples[0].")
    arguments = {
        name: list(
            {
                repr(v): v for v in [*(e.arguments[name] for e in given), *choices.get(name, ())]
            }.values()
        )
        for name in first.arguments
    }
    examples = [({n: x.values for n, x in e.arrays.items()}, e.arguments) for e in given]
    description = Description(
        {name: Input(None) for name in first.arrays},
        arguments,
        {},
        first.args,
        first.kwargs,
        parameters=first.parameters,
        complex=first.complex,
        examples=examples,
        is_inferred=True,
    )
    return _Probe(side, description, first).describe()


def has_array(value: Any) -> bool:
    return any(is_array(each) and not isinstance(each, np.generic) for _, each in leaves(value))


def of_state(given: Inputs, name: str) -> Input:
    x = given.arrays[name]
    dtype = "" if x.values.dtype.name in dtypes.FLOATS else x.values.dtype.name
    return Input([Term(str(n)) for n in x.values.shape], dtype, x.requires_grad, given=x.values)


class _Probe:
    def __init__(self, side: Side, description: Description, given: Inputs) -> None:
        self._side, self._description, self._given = side, description, given
        self._arrays, self._arguments = description.examples[0]
        self._rng = np.random.default_rng(0)
        #: Those whose values stay as they are: a module's, and offsets.
        self._kept = [n for n, x in self._arrays.items() if n in given.parameters or _is_sorted(x)]

    def describe(self) -> Description:
        try:
            self._plain = self._run({})
        except Exception as error:
            stop_if_out_of_memory(error)
            problem = f"the reference raises on examples[0]: {type(error).__name__}: {error}"
            raise UsageError(problem) from error
        names: dict[_Axis, str] = {}
        dimensions = {}
        for axes, sizes in self._dimensions():
            dimensions[name := "{}_dim{}".format(*axes[0])] = sizes
            names |= dict.fromkeys(axes, name)
        floats = [x.dtype.name for x in self._arrays.values() if x.dtype.name in dtypes.FLOATS]
        under_test, wrt = max(floats, key=roundoff, default=""), self._given.wrt(None)
        inputs = {}
        for name, x in self._arrays.items():
            terms = [Term(names.get((name, axis), str(side))) for axis, side in enumerate(x.shape)]
            made = Input(terms, "" if x.dtype.name == under_test else x.dtype.name, name in wrt)
            inputs[name] = self._with_values(name, made, names)
        return dataclasses.replace(self._description, inputs=inputs, dimensions=dimensions)

    def _dimensions(self) -> Iterator[tuple[Sequence[_Axis], range]]:
        groups: dict[tuple[int, ...], list[_Axis]] = defaultdict(list)
        offsets = [self._arrays[name] for name in self._kept if name not in self._given.parameters]
        for name, x in self._arrays.items():
            shapes = [arrays[name].shape for arrays, _ in self._description.examples]
            for axis in (
                range(x.ndim - (name in self._given.complex)) if name not in self._kept else ()
            ):
                if x.shape[axis] and not any(x.shape[axis] == each.max() for each in offsets):
                    sides = tuple(shape[axis] for shape in shapes if len(shape) == x.ndim)
                    groups[sides].append((name, axis))
        for (size, *_), axes in groups.items():
            counts = range(len(axes), 0, -1) if len(axes) <= _MOST_TIED else (len(axes), 1)
            left = set(axes)
            for tied in (each for n in counts for each in itertools.combinations(axes, n)):
                if {*tied} <= left and (sizes := self._sizes(tied, size)):
                    left -= {*tied}
                    yield tied, sizes

    def _sizes(self, axes: Sequence[_Axis], size: int) -> range | None:
        """Those that these axes can have together."""

        def works(new: int) -> bool:
            changed = dict(self._arrays)
            for name, axis in axes:
                changed[name] = np.take(changed[name], np.arange(new) % size, axis)
            if new < size:  # they may be indices into it
                indices = {
                    n: x for n, x in changed.items() if x.dtype.kind in "iu" and n not in self._kept
                }
                changed |= {
                    n: np.minimum(x, np.array(min(new - 1, np.iinfo(x.dtype).max), x.dtype))
                    for n, x in indices.items()
                }
            return self._takes(changed)

        steps = [step for step in (1, 2, 3, 4, 8, 16, 32, 64, size) if size % step == 0]
        # A sequence may be at its longest already.
        for sign in (1, -1):
            for step in steps:
                if size + sign * step > 0 and works(size + sign * step):
                    least = next(
                        (n for n in range(step, min(size, 17 * step), step) if works(n)), size
                    )
                    return range(least, _ENDLESS if sign > 0 else size + 1, step)
        return None

    def _with_values(self, name: str, made: Input, names: Mapping[_Axis, str]) -> Input:
        x = self._arrays[name]
        seen = np.concatenate(
            [dtypes.widen(each[name]).ravel() for each, _ in self._description.examples]
        )
        if name in self._kept:
            return dataclasses.replace(made, given=x)
        if made.dtype == "bool" or not seen.size:
            return made
        if made.is_float:
            normal, ends = self._rng.standard_normal(x.shape), seen[np.isfinite(seen)]
            if set(seen[:4096]) == {0, 1} and seen.size > 4:  # a mask, or labels
                return dataclasses.replace(made, choices=[0, 1])
            if self._takes({name: (3 * normal).astype(x.dtype)}) or not ends.size:
                return made
            if ends.min() >= 0 and self._takes({name: (3 * abs(normal)).astype(x.dtype)}):
                return dataclasses.replace(made, low=0, is_open=True)
            if ends.min() == ends.max():
                return dataclasses.replace(made, choices=[ends.min()])
            return dataclasses.replace(made, low=float(ends.min()), high=float(ends.max()))
        if seen.min() < 0 and len(set(seen[seen < 0])) > 1:
            return dataclasses.replace(made, low=int(seen.min()), high=int(seen.max()) + 1)
        made = dataclasses.replace(made, special=sorted(set(seen[seen < 0].tolist())))
        sides = {
            (n, axis): side for n, y in self._arrays.items() for axis, side in enumerate(y.shape)
        }
        for axis, side in sorted(sides.items(), key=lambda item: (item[0][0] == name, item[1])):
            if seen.max() < side <= np.iinfo(x.dtype).max:
                last, past = ({name: np.full_like(x, value)} for value in (side - 1, side))
                if self._takes(last) and not self._takes(past):  # it is an index into that axis
                    tied = [
                        names[a] for a in sides if sides[a] == side and a in names and a[0] != name
                    ]
                    high = names.get(axis) if len({*tied}) < 2 else f"min({','.join(tied)})"
                    return dataclasses.replace(made, low=0, high=high or side)
        low = int(seen[seen >= 0].min(initial=seen.max()))
        return dataclasses.replace(made, low=low, high=int(seen.max()) + 1)

    def _takes(self, changed: Mapping[str, Array]) -> bool:
        try:
            results = self._run(changed)
        except Exception as error:
            stop_if_out_of_memory(error)
            return False
        pairs = zip(results, self._plain, strict=False)
        return not any(
            np.isnan(dtypes.plain(y)).any() > np.isnan(dtypes.plain(old)).any() for y, old in pairs
        )

    def _run(self, changed: Mapping[str, Array]) -> Sequence[Array]:
        form, framework = self._description.form(""), registry.framework(self._side.framework)
        form.overwrites = form.inputs
        function = form.forward(self._side.function, framework, self._arguments)
        arrays = [np.array(x, order="C") for x in {**self._arrays, **changed}.values()]
        with np.errstate(all="ignore"):
            return Code(framework, function, "cpu").first_working(arrays)[1]


def _is_sorted(x: Array) -> bool:
    """Offsets, or the segment of each row."""
    is_whole = x.dtype.kind in "iu" and x.ndim == 1 and x.size > 2
    return is_whole and bool((np.diff(x.astype(np.int64)) >= 0).all() and x[0] < x[-1])
