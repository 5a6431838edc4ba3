"""A concrete case: the one thing that the engine runs, wherever it came from."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..adapter import Call
from ..dtypes import Array, arrays_in


@dataclass(frozen=True)
class Figures:
    """Results published elsewhere, by name, with the precision to which each was printed."""

    arrays: Mapping[str, Array]
    printed: Mapping[str, float]
    conventions: Mapping[str, str]
    source: str


@dataclass(frozen=True)
class Case:
    id: str
    call: Call
    dtype: str
    #: The upstream gradients. Without them only the forward is checked.
    grad_outputs: Sequence[Array] | None = None
    #: "family" and the axis values, which known divergences and reports select by.
    axes: Mapping[str, str] = field(default_factory=dict)
    #: For a `rejects` case, the kind of invalid input.
    invalid: str | None = None
    figures: Figures | None = None
    #: The `Op` itself, if it is made of a reference function. In a file, only its `Form`.
    op: Any = None
    #: The size of each dimension of a declared op, where it is known.
    sizes: Mapping[str, Any] | None = None

    def changed(self, /, **values: Any) -> Case:
        """The case with other inputs, arguments or `grad_outputs`. Published figures are lost."""
        call = self.call
        inputs = {name: values.get(name, value) for name, value in call.inputs.items()}
        arguments = {name: values.get(name, value) for name, value in call.arguments.items()}
        return replace(
            self,
            call=replace(call, inputs=inputs, arguments=arguments),
            grad_outputs=values.get("grad_outputs", self.grad_outputs),
            figures=None,
        )

    def up_to(self, check: str) -> Case:
        """The case without the checks that come after this one."""
        return replace(self, grad_outputs=None) if check == "forward" else self

    @functools.cached_property
    def bytes(self) -> int:
        return sum(array.nbytes for array in arrays_of(self))

    @property
    def checks(self) -> tuple[str, ...]:
        if self.invalid is not None:
            return ("rejects",)
        return ("forward",) if self.grad_outputs is None else ("forward", "backward")


def arrays_of(case: Case) -> list[Array]:
    """Its inputs, then its upstream gradients."""
    values = [*case.call.inputs.values(), case.grad_outputs]
    return [array for value in values for array in arrays_in(value)]
