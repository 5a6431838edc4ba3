"""What the backends share for ops that are declared: a table of functions, a line for each."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from diffharness import Call, Support, Unsupported, registry
from diffharness.dtypes import Array
from diffharness.framework import Framework, Function
from diffharness.spec.declaration import Declaration


class Bound:
    """Each function takes the op's inputs by position and its arguments by name."""

    def __init__(self, framework: Framework, functions: Mapping[str, Function]) -> None:
        self._framework, self.functions = framework, functions

    def supports(self) -> dict[str, Support]:
        framework = self._framework
        support = Support(framework.dtypes, features=framework.features)
        return dict.fromkeys(self.functions, support)

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        return self._framework.call(self.function(call), list(call.inputs.values()), device)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        inputs = list(call.inputs.values())
        return self._framework.pull_back(
            self.function(call), inputs, wrt(call), grad_outputs, device
        )

    def function(self, call: Call) -> Function:
        return functools.partial(self.functions[call.op], **keywords(call))


def declaration(name: str) -> Declaration:
    found = registry.ops()[name]
    assert isinstance(found, Declaration)
    return found


def keywords(call: Call) -> dict[str, Any]:
    return {own: call.arguments[name] for own, name in declaration(call.op).outline.kwargs.items()}


def wrt(call: Call) -> list[int]:
    """The places of the inputs that have a gradient."""
    form = declaration(call.op).outline
    return [form.inputs.index(name) for name in form.wrt]


def require(condition: object, otherwise: str) -> None:
    """For a call that the framework does not offer, or on purpose defines in another way."""
    if not condition:
        raise Unsupported(otherwise)
