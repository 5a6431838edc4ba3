"""OpInfo's entries and their samples. No other module uses torch's private test package."""

from __future__ import annotations

import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from diffharness.errors import MissingFramework
from diffharness.framework import Function

#: They leave memory unwritten, and OpInfo does not say so.
_UNWRITTEN = ("resize_", "resize_as_")

Sample = tuple[Sequence[Any], Mapping[str, Any]]


class Entry:
    def __init__(self, info: Any) -> None:
        self._info = info
        self.name: str = info.full_name
        self.function: Function = info.op

    def takes(self, dtype: str) -> bool:
        return getattr(torch, dtype) in self._info.supported_dtypes("cpu")

    def count(self, dtype: str) -> int:
        return sum(1 for _ in self._samples(dtype, 0))

    def sample(self, dtype: str, number: int, seed: int) -> Sample | None:
        """The arguments of a call, by position and by name."""
        found = next(itertools.islice(self._samples(dtype, seed), number, None), None)
        return found and ([found.input, *found.args], found.kwargs)

    def _samples(self, dtype: str, seed: int) -> Iterator[Any]:
        from torch.testing._internal.common_utils import set_rng_seed

        info, kind = self._info, getattr(torch, dtype)
        has_gradient = info.supports_autograd and kind in info.supported_backward_dtypes("cpu")
        set_rng_seed(seed)
        return iter(info.sample_inputs("cpu", kind, requires_grad=has_gradient, set_seed=False))


def load() -> list[Entry]:
    """Those whose results are defined."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it misses a GPU
    try:
        with warnings.catch_warnings(action="ignore"):
            from torch.testing._internal.common_methods_invocations import op_db
    except ModuleNotFoundError as error:
        raise MissingFramework(f"OpInfo needs: pip install {error.name}") from error
    return [
        Entry(info)
        for info in op_db
        if not info.has_nondeterministic_output and info.name not in _UNWRITTEN
    ]


def is_random(function: Function, inputs: Sequence[torch.Tensor]) -> bool:
    """Whether the call draws random numbers. OpInfo seeds them, so two calls would not tell."""
    draws = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if torch.Tag.nondeterministic_seeded not in func.tags:
                return func(*args, **(kwargs or {}))
            before, result = torch.get_rng_state(), func(*args, **(kwargs or {}))
            draws.append(not torch.equal(before, torch.get_rng_state()))
            return result

    with Watch():
        function(*(each.detach().clone() for each in inputs))
    return any(draws)
