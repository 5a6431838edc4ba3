"""The torch function that stands for a declared op, on the backends that take any."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from diffharness import Call, Unsupported, registry
from diffharness.dtypes import Array
from diffharness.framework import Function
from diffharness.spec.declaration import Declaration

from . import bindings
from .frameworks.with_torch import Torch

TORCH = Torch()

#: Makes a call, as `run(function, *tensors)`. It may compile or export the function first.
Run = Callable[..., object]


@dataclass(frozen=True)
class Subject:
    """A function of a call's inputs alone, and the places of those that have a gradient."""

    function: Function
    wrt: Sequence[int]


class TorchOps:
    """A catalogue op is torch's own function, and an op of `run --ops` is its reference."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions

    def names(self) -> list[str]:
        if not registry.sources():
            return list(self._functions)
        declared = (each for each in registry.ops().values() if isinstance(each, Declaration))
        return [each.name for each in declared if each.framework == "torch"]

    def forward(self, run: Run, call: Call, device: str) -> Sequence[Array]:
        function = functools.partial(run, self._subject(call).function)
        return TORCH.call(function, list(call.inputs.values()), device)

    def backward(
        self, run: Run, call: Call, grad_outputs: Sequence[Array], device: str
    ) -> Sequence[Array]:
        subject, inputs = self._subject(call), list(call.inputs.values())
        function = functools.partial(run, subject.function)
        return TORCH.pull_back(function, inputs, subject.wrt, grad_outputs, device)

    def _subject(self, call: Call) -> Subject:
        declaration = bindings.declaration(call.op)
        installed = getattr(registry.installed().get(call.op), "reference", None)
        if call.op in self._functions and declaration.reference is installed:
            function = functools.partial(self._functions[call.op], **bindings.keywords(call))
            return Subject(function, bindings.wrt(call))
        op = declaration.op_for(call)
        flat = op.forward(op.side.function, TORCH, {})
        wrt = [op.inputs.index(name) for name in op.wrt]
        return Subject(functools.partial(flat, **call.arguments), wrt)


def eagerly(function: Function, *inputs: torch.Tensor) -> object:
    try:
        return function(*inputs)
    except RuntimeError as error:  # torchvision's is no NotImplementedError
        decline_missing_kernel(error, inputs)
        raise


def decline_missing_kernel(error: BaseException, inputs: Sequence[torch.Tensor]) -> None:
    if "not implemented for" in str(error):
        raise Unsupported(f"no {inputs[0].dtype}") from error


def causes(error: BaseException | None) -> list[BaseException]:
    """An error, then those that led to it."""
    return [] if error is None else [error, *causes(error.__cause__ or error.__context__)]


def headline(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
