"""The `inductor` backend: any torch op through `torch.compile`, forward and backward.

A result counts only if compiled code gave it. The function must be one graph, that graph must run
once in the call, and a gradient must pass through its compiled backward pass.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torchvision

from diffharness import Call, Support, Unsupported
from diffharness.dtypes import Array
from diffharness.errors import MissingFramework
from diffharness.framework import Function
from diffharness.spec.form import leaves

from .frameworks import torch_compile
from .torch_ops import TORCH, TorchOps, decline_missing_kernel, headline
from .torchvision_backend.catalogue import FUNCTIONS


class InductorAdapter:
    def __init__(self) -> None:
        compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
        if not shutil.which(compiler):
            raise MissingFramework(f"it needs the C++ compiler {compiler}, or another in CXX.")
        self._ops = TorchOps(FUNCTIONS)

    def versions(self) -> Mapping[str, str]:
        return {"torch": torch.__version__, "torchvision": torchvision.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        # Dynamo takes a NumPy scalar for a tensor, which would make it another call.
        support = Support(TORCH.dtypes, features=TORCH.features, unsupported=("numpy_scalars",))
        return {"cpu": dict.fromkeys(self._ops.names(), support)}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        return self._ops.forward(run_compiled, call, device)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        return self._ops.backward(run_compiled, call, grad_outputs, device)


def run_compiled(function: Function, *inputs: torch.Tensor) -> Any:
    """Traces afresh, so that no call depends on an earlier one. Inductor's cache has the code."""
    runs = []

    def counting(graph: Any, examples: Any) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, examples)

        def run(*arguments: Any) -> Any:
            runs.append(graph)
            return compiled(*arguments)

        return run

    def whole(*tensors: torch.Tensor) -> Any:
        return function(*tensors)

    errors = torch._dynamo.exc
    torch._dynamo.reset_code(whole.__code__)  # type: ignore[attr-defined]
    try:
        with torch_compile.always_compiled():
            results = torch.compile(whole, backend=counting, fullgraph=True, dynamic=False)(*inputs)
    except (errors.Unsupported, errors.UserError) as error:
        raise Unsupported(f"it is not one graph: {headline(error)}") from error
    except Exception as error:
        decline_missing_kernel(error, inputs)
        if "found no compiled frames" not in str(error):
            raise
    if len(runs) != 1:
        raise Unsupported("no compiled code ran")
    nodes = [each.grad_fn for _, each in leaves(results) if getattr(each, "requires_grad", False)]
    if nodes and not any(map(_is_compiled, nodes)):
        raise Unsupported("no compiled backward pass: the result is a view of an input")
    return results


def _is_compiled(node: Any) -> bool:
    """Whether a gradient that enters this node of autograd reaches a compiled backward pass."""
    if node is None:
        return False
    following = (each for each, _ in node.next_functions)
    return node.name() == "CompiledFunctionBackward" or any(map(_is_compiled, following))
