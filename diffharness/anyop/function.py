"""An author's function with its framework, as a map from NumPy arrays to NumPy arrays."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import codec, dtypes, limits
from ..dtypes import Array
from ..framework import Framework, Function
from ..workers import wire
from ..workers.executor import Raised, Returned

Map = Callable[[Sequence[Array]], list[Array]]


def is_float(array: Array) -> bool:
    # By kind first: a dtype's name is slow to make, and this is asked on every call.
    return array.dtype.kind == "f" or (array.dtype.kind == "V" and array.dtype.name == "bfloat16")


@dataclass(frozen=True)
class Subject:
    """Arguments that are not arrays are bound, so every method takes the arrays alone."""

    function: Function
    framework: Framework
    device: str
    #: The bound arguments, by their position in the author's list.
    constants: Mapping[int, Any]
    #: The position of each array in that list.
    positions: Sequence[int]
    #: Which of the arrays get a gradient.
    wrt: Sequence[int]
    #: Called as `backward(*grad_outputs, *inputs)`, in place of the framework's differentiation.
    own_backward: Function | None = None

    @property
    def differentiates(self) -> bool:
        return self.own_backward is not None or self.framework.differentiates

    def forward(self, arrays: Sequence[Array]) -> list[Array]:
        return _real(self.framework.call(self._bound, arrays, self.device))

    def tracked(self, arrays: Sequence[Array]) -> list[Array]:
        """The forward pass as it runs under differentiation."""
        return _real(self.framework.track(self._bound, arrays, self.wrt, self.device))

    def backward(self, arrays: Sequence[Array]) -> list[Array]:
        """The gradients, from the inputs followed by the upstream gradients."""
        if self.own_backward is not None:
            return _real(self.framework.call(self._bound_backward, arrays, self.device))
        inputs, upstream = arrays[: len(self.positions)], arrays[len(self.positions) :]
        return self.framework.pull_back(self._bound, inputs, self.wrt, upstream, self.device)

    def gradient(self, upstream: int) -> Subject:
        """The backward pass as a function of its own, of the inputs and the upstream gradients."""
        count = len(self.positions)
        function: Function = self._bound_backward
        if self.own_backward is None:
            function = self.framework.gradient(self._bound, count, self.wrt)
        return dataclasses.replace(
            self,
            function=function,
            constants={},
            positions=range(count + upstream),
            wrt=[*self.wrt, *range(count, count + upstream)],
            own_backward=None,
        )

    def arguments(self, arrays: Sequence[Any]) -> list[Any]:
        given = {**self.constants, **dict(zip(self.positions, arrays, strict=True))}
        return [given[position] for position in range(len(given))]

    def _bound(self, *arrays: Any) -> Any:
        return self.function(*self.arguments(arrays))

    def _bound_backward(self, *arrays: Any) -> Any:
        assert self.own_backward is not None
        count = len(self.positions)
        arguments = self.arguments(arrays[:count])
        grads = self.own_backward(*arrays[count:], *arguments)
        if not isinstance(grads, (tuple, list)):
            return grads
        # It may return a gradient, or None, for more inputs than are checked.
        floats = [index for index in range(count) if "float" in str(arrays[index].dtype)]
        if len(grads) == len(arguments):
            return [grads[self.positions[index]] for index in self.wrt]
        if len(grads) == len(floats):
            return [grads[floats.index(index)] for index in self.wrt]
        return grads


def _real(results: list[Array]) -> list[Array]:
    for result in results:
        limits.ARRAY.check(result.size, f"a result of shape {result.shape}")
        if result.dtype.kind not in "fiub" and not is_float(result):
            raise TypeError(f"a result has the dtype {result.dtype}; only real numbers are judged")
    return results


def observe(call: Map, arrays: Sequence[Array], names: Sequence[str]) -> Returned | Raised:
    """One call on private copies with the same strides, and which of them it changed."""
    copies = wire.copy(list(arrays))
    before = [codec.state_of(array) for array in copies]
    try:
        results = [np.array(result) for result in call(copies)]
    except Exception as error:
        return raised(error)
    states = zip(names, copies, before, strict=True)
    return Returned(
        results, [name for name, array, state in states if codec.state_of(array) != state]
    )


def raised(error: Exception) -> Raised:
    return Raised(type(error).__name__, str(error), "".join(traceback.format_exception(error)))


def as_dtype(array: Array, name: str) -> Array:
    """A floating array in another float type; any other array as it is."""
    return array.astype(dtypes.by_name(name)) if is_float(array) else array
