"""What the references share. Importing it imports no framework."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

import diffharness


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("torch"), name)


if TYPE_CHECKING:
    import torch as torch
else:
    torch = _Lazy()

T: TypeAlias = "torch.Tensor"

#: One input of an elementwise op. Two axes are enough for every memory layout.
ROWS = "3 n"


def op(inputs: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    return diffharness.op(framework="torch", inputs=inputs, **options)


def wide(x: T) -> T:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def exact(name: str, *inputs: T, slopes: Callable[..., Any]) -> T:
    """NumPy's or SciPy's function as one step, from float64. `slopes(y, *inputs)` gives its
    derivative by each input."""
    return _function().apply(name, slopes, *torch.broadcast_tensors(*inputs))


@functools.cache
def _function() -> Any:
    special = importlib.import_module("scipy.special")

    def erfc(x: Any) -> Any:
        """SciPy's tail ends where the denormals begin, and the C library's does not."""
        y, is_far = np.array(special.erfc(x)), (x > 26) & (x < 28)
        y[is_far] = list(map(math.erfc, x[is_far]))
        return y

    tails: dict[str, Any] = {
        "erfc": erfc,
        "ndtr": lambda x: erfc(-x / math.sqrt(2)) / 2,
        "log_ndtr": lambda x: np.where(x > 37, -erfc(x / math.sqrt(2)) / 2, special.log_ndtr(x)),
    }

    def kernel(inputs: list[T], name: str) -> T:
        arrays = [each.detach().double().numpy() for each in inputs]
        with np.errstate(all="ignore"):
            result = (tails.get(name) or getattr(np, name, None) or getattr(special, name))(*arrays)
        return torch.from_numpy(np.array(result)).to(inputs[0].dtype)

    name, schema = "diffharness::exact", "(Tensor[] inputs, str name) -> Tensor"
    torch.library.define(name, schema, tags=[torch.Tag.pointwise])
    torch.library.impl(name, "cpu", kernel)

    class Exact(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, name: str, slopes: Callable[..., Any], *inputs: T) -> T:
            y = torch.ops.diffharness.exact(inputs, name)
            context.slopes = slopes
            context.save_for_backward(y, *inputs)
            return y

        @staticmethod
        def backward(context: Any, *grads: T) -> Any:
            slopes = context.slopes(*context.saved_tensors)
            slopes = slopes if isinstance(slopes, tuple) else [slopes]
            return None, None, *(grads[0] * each for each in slopes)

    return Exact
