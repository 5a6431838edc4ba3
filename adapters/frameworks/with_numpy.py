"""Functions of NumPy arrays, among them those that launch CUDA kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from diffharness import strides
from diffharness.bounds.arithmetic import Arithmetic
from diffharness.bounds.rounding import Program
from diffharness.dtypes import Array
from diffharness.framework import Framework, Function, Given, results_of

from . import loaded
from .steps import numpy_steps


class Numpy(Framework):
    dtypes: Collection[str] = ("float16", "float32", "float64")
    features: Collection[str] = ("strides",)
    differentiates = False

    def versions(self) -> Mapping[str, str]:
        return {"numpy": np.__version__, **loaded("onnxruntime")}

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

    def trace(
        self, function: Function, inputs: Sequence[Array], device: str, arithmetic: Arithmetic
    ) -> Program | None:
        return numpy_steps.trace(function, inputs, arithmetic) if device == "cpu" else None

    def read(self, value: Any) -> Given | None:
        return Given(np.asarray(value)) if isinstance(value, (np.ndarray, np.generic)) else None

    def writable(self, array: Any) -> Any:
        return strides.like(array, array) if type(array) is np.ndarray else array.copy()

    def as_complex(self, pairs: Any) -> Any:
        return pairs[..., 0] + 1j * pairs[..., 1]

    def as_real(self, result: Any) -> Any:
        if isinstance(result, (int, float, complex)):
            result = np.asarray(result)
        is_complex = isinstance(result, (np.ndarray, np.generic)) and result.dtype.kind == "c"
        return np.stack([result.real, result.imag], -1) if is_complex else result
