"""One case of a declared op. It is made only where the reference has a right answer to it."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from .. import dtypes
from ..adapter import Call
from ..bounds.arithmetic import roundoff
from ..dtypes import Array
from ..errors import InvalidInput
from ..spec import shapes
from ..spec.case import Case
from ..spec.matrix import NoCase
from . import values
from .declared_op import DeclaredOp, refusal
from .description import Description
from .notation import Scope
from .oracle_op import Side
from .sizes import Sizes, count
from .values import Recipe, Rng

#: From this size on, a dimension's cost is measured before it is paid.
_LONG = 200

#: The most that the reference's steps may make, in elements, and what a step costs by itself.
_MOST_WORK, _STEP = 12_000_000, 2500

#: The highest power of a size with which work counts as linear in it.
_LINEAR = 1.2


class Cases:
    def __init__(self, name: str, side: Side, description: Description, source: object) -> None:
        self.name, self.description, self.sizes = name, description, Sizes(description)
        self._side, self._source = side, source
        self._costs: dict[str, Sequence[tuple[int, int, int]]] = {}

    @functools.cached_property
    def dtypes(self) -> Sequence[str]:
        """Those that it can be tested in."""
        fixed = [each.dtype for each in self.description.inputs.values()]
        if not all(fixed):
            return ("float32", "bfloat16", "float16", "float64")
        floats = [name for name in fixed if name in dtypes.FLOATS]
        return [max(floats, key=roundoff) if floats else fixed[0]]

    @functools.cached_property
    def op(self) -> DeclaredOp:
        description = self.description
        varied = [description.names[n] for n, each in description.inputs.items() if not each.dtype]
        form = description.form(self.name)
        return DeclaredOp(form, self._side, self._plain_call, varied, self._source)

    def check_plain(self) -> None:
        try:
            self.make(self.dtypes[0], {}, np.random.default_rng(0))
        except NoCase:
            remedy = (
                'Give its inputs the values that it takes, as in Tensor("n", values="positive").'
            )
            raise refusal(self._plain_call, "the reference gives NaN or infinity", remedy) from None

    def make(
        self, dtype: str, fixed: Scope, rng: Rng, kind: str = "", targets: Collection[str] = ()
    ) -> Case:
        scope = self._affordable(fixed)
        if not kind:
            for density in values.DENSITIES:
                with contextlib.suppress(NoCase):
                    return self._plain(scope, dtype, rng, density)
            raise NoCase
        chosen = values.kinds_of(self.description.inputs[next(iter(targets))])[kind]
        for scale in chosen.scales(dtype):
            with contextlib.suppress(NoCase, InvalidInput):
                return self._of_kind(scope, dtype, rng, Recipe(kind, targets, scale))
        raise NoCase

    def example(self, number: int, dtype: str, rng: Rng) -> Case:
        given, arguments = self.description.examples[number]
        inputs = self.description.inputs
        arrays = {name: values.cast(given[name], each, dtype) for name, each in inputs.items()}
        call = self.description.call(self.name, arrays, arguments)
        try:
            return self.finish(call, dtype, None, rng, any_values=True)
        except InvalidInput as error:
            raise refusal(call, str(error), f"Correct examples[{number}].") from error

    def finish(
        self, call: Call, dtype: str, scope: Scope | None, rng: Rng, any_values: bool = False
    ) -> Case:
        """With upstream gradients. Raises `InvalidInput` where the reference raises."""
        op = self.op
        results = [dtypes.plain(each) for each in op.run(call)]
        if not (any_values or self.is_defined(call, results)):
            raise NoCase
        named = dict(zip(op.dtypes, results, strict=True))
        grads = []
        for each in shapes.upstream(op, op.outputs(call)):
            name = each.name.removeprefix("grad_")
            # An input without a gradient, such as a running mean, sends none back.
            place = list(named).index(name) - len(op.paths)
            usable = np.isfinite(named[name]) & (place < 0 or op.written[place] in op.wrt)
            grad = np.where(usable, rng.standard_normal(each.shape), 0)
            grads.append(grad.astype(dtypes.by_name(each.dtype)))
        return Case("", call, dtype, grads or None, op=op, sizes=scope)

    def is_defined(self, call: Call, results: Sequence[Array]) -> bool:
        """No NaN, and no infinity but a mask's, unless the op gives them for plain inputs too."""
        masks = [np.isneginf(dtypes.plain(x)) for x in call.inputs.values() if x.dtype.kind != "b"]
        for result, may_mask in zip(results, self._masking, strict=True):
            odd = ~np.isfinite(result)
            if odd.any():
                kept = [mask for mask in masks if mask.size and _fits(mask.shape, result.shape)]
                is_masked = may_mask or np.any(np.broadcast_arrays(False, *kept), 0)
                if (odd & ~(np.isneginf(result) & is_masked)).any():
                    return False
        return True

    @functools.cached_property
    def _masking(self) -> Sequence[bool]:
        return [bool(np.isneginf(dtypes.plain(y)).any()) for y in self.op.run(self._plain_call)]

    @functools.cached_property
    def _plain_call(self) -> Call:
        try:
            return self._call(self.sizes.plain, "float32", np.random.default_rng(0), Recipe())
        except InvalidInput as error:
            raise refusal(self._sketch(self.sizes.plain), str(error)) from error

    def _call(self, scope: Scope, dtype: str, rng: Rng, recipe: Recipe) -> Call:
        arrays = values.draw_all(self.description, scope, dtype, rng, recipe)
        return self.description.call(self.name, arrays, scope)

    def _sketch(self, scope: Scope) -> Call:
        return Call(self.name, {}, scope)

    def _plain(self, scope: Scope, dtype: str, rng: Rng, density: float) -> Case:
        call = self._sketch(scope)
        try:
            call = self._call(scope, dtype, rng, Recipe(density=density))
            return self.finish(call, dtype, scope, rng)
        except InvalidInput as error:
            is_empty = any(not count(scope[name]) for name in self.sizes.order)
            is_empty |= any(not each.size for each in call.inputs.values())
            if is_empty or self.description.is_inferred:
                raise NoCase from error
            raise refusal(call, str(error)) from error

    def _of_kind(self, scope: Scope, dtype: str, rng: Rng, recipe: Recipe) -> Case:
        """Without upstream gradients, if only the reference's forward pass is right there."""
        case = self.finish(self._call(scope, dtype, rng, recipe), dtype, scope, rng)
        oracle = self.op.reference(case.call, {})
        if not oracle.is_stable(None):
            raise NoCase
        if oracle.reference.backward is None:  # nothing tells whether that would be in range
            return case if 1e-4 < recipe.scale < 1e4 else case.up_to("forward")
        is_right = case.grad_outputs and oracle.is_stable(case.grad_outputs)
        return case if is_right else case.up_to("forward")

    def _affordable(self, fixed: Scope) -> Scope:
        """Attention's scores and a loop's steps grow in ways that no shape shows."""
        scope = self.sizes.complete(fixed)
        if scope is None:
            raise NoCase
        for name in self.sizes.order:
            size = count(fixed.get(name, 0))
            if size < _LONG or self.sizes.is_listed(name) or len(costs := self._cost(name)) < 2:
                continue
            (short, few, fewer), (long, elements, steps) = costs
            power = math.log(elements / few, long / short)
            more = (steps - fewer) * (size - long) // (long - short)
            work = elements * (size / long) ** power + _STEP * more
            if work > _MOST_WORK and (more or power > _LINEAR):
                raise NoCase
            if power > _LINEAR:
                scope = self.sizes.complete(fixed, least=True) or scope
        return scope

    def _cost(self, name: str) -> Sequence[tuple[int, int, int]]:
        """At two sizes of a dimension: that size, the elements that the steps make, and those."""
        if name not in self._costs:
            self._costs[name] = costs = []
            for size in dict.fromkeys(self.sizes.nearest(name, each) for each in (32, 64)):
                with contextlib.suppress(InvalidInput):
                    if size and (scope := self.sizes.complete({name: size}, least=True)):
                        call = self._call(scope, "float32", np.random.default_rng(0), Recipe())
                        notes = self.op.reference(call, {}).first.simulation.notes
                        costs.append((count(size), notes.elements + 1, notes.steps))
        return self._costs[name]

    def arrays(self, case: Case) -> Mapping[str, Array]:
        """Under the author's names."""
        return dict(zip(self.description.inputs, case.call.inputs.values(), strict=True))


def _fits(shape: Sequence[int], other: Sequence[int]) -> bool:
    """Whether it broadcasts to the other."""
    pairs = zip(reversed(shape), reversed(other), strict=False)
    return len(shape) <= len(other) and all(side in (1, wide) for side, wide in pairs)
