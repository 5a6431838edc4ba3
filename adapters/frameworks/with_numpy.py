"""Functions of NumPy arrays, among them those that launch CUDA kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from diffharness.dtypes import Array
from diffharness.framework import Function, results_of


class Numpy:
    dtypes: Collection[str] = ("float16", "float32", "float64")
    features: Collection[str] = ("strides",)
    differentiates = False

    def versions(self) -> Mapping[str, str]:
        return {"numpy": np.__version__}

    def devices(self) -> Collection[str]:
        """The function moves its own data, so here a device is only a label."""
        return ("cpu", "cuda", "cuda-host")

    def call(self, function: Function, inputs: Sequence[Any], device: str) -> list[Array]:
        returned = function(*inputs)
        if type(returned) is int:  # an index
            returned = np.int64(returned)
        results = results_of(returned, (np.ndarray, np.generic), "numpy.ndarray")
        return [np.asarray(result) for result in results]

    def track(
        self, function: Function, inputs: Sequence[Any], wrt: Sequence[int], device: str
    ) -> list[Array]:
        return self.call(function, inputs, device)

    def pull_back(
        self,
        function: Function,
        inputs: Sequence[Any],
        wrt: Sequence[int],
        grad_outputs: Sequence[Array],
        device: str,
    ) -> list[Array]:
        raise TypeError("NumPy cannot differentiate a function: give backward=")

    def gradient(self, function: Function, count: int, wrt: Sequence[int]) -> Function:
        raise TypeError("NumPy cannot differentiate a function: give backward=")
