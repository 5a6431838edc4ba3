"""Functions of JAX arrays, differentiated by `jax.vjp`."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np

from diffharness import dtypes
from diffharness.bounds.arithmetic import Arithmetic, Kind
from diffharness.bounds.rounding import Program
from diffharness.dtypes import FLOATS, Array
from diffharness.framework import Framework, Function, Given, check_count, results_of

from .steps.jax_steps import JaxProgram
from .steps.lifted import Library, lift


class Jax(Framework):
    dtypes: Collection[str] = FLOATS
    features: Collection[str] = ()
    differentiates = True

    def versions(self) -> Mapping[str, str]:
        return {"jax": jax.__version__, "jaxlib": jaxlib.version.__version__}

    def devices(self) -> Collection[str]:
        try:
            jax.devices("cuda")
        except RuntimeError:  # no NVIDIA GPU, or no plugin for it
            return ("cpu",)
        return ("cpu", "cuda")

    def call(self, function: Function, inputs: Sequence[Any], device: str) -> list[Array]:
        with _placed(inputs, device) as arrays:
            return [np.array(result) for result in _results(function(*arrays))]

    def track(
        self, function: Function, inputs: Sequence[Any], wrt: Sequence[int], device: str
    ) -> list[Array]:
        with _placed(inputs, device) as arrays:
            of_varied = functools.partial(_varied, function, arrays, wrt)
            results, _ = jax.vjp(of_varied, *(arrays[index] for index in wrt))
            return [np.array(result) for result in results]

    def pull_back(
        self,
        function: Function,
        inputs: Sequence[Any],
        wrt: Sequence[int],
        grad_outputs: Sequence[Array],
        device: str,
    ) -> list[Array]:
        with _placed([list(inputs), list(grad_outputs)], device) as (arrays, upstream):
            grads = self.gradient(function, len(arrays), wrt)(*arrays, *upstream)
            return [np.array(grad) for grad in grads]

    def gradient(self, function: Function, count: int, wrt: Sequence[int]) -> Function:
        def backward(*arguments: Any) -> Any:
            arrays, upstream = arguments[:count], arguments[count:]

            def floating(*varied: Any) -> list[Any]:
                results = _varied(function, arrays, wrt, *varied)
                return [each for each in results if jnp.issubdtype(each.dtype, jnp.floating)]

            results, pull = jax.vjp(floating, *(arrays[index] for index in wrt))
            check_count(results, upstream)
            # As in torch. A result of the wrong dtype is the forward check's finding.
            return pull([grad.astype(y.dtype) for grad, y in zip(upstream, results, strict=True)])

        return backward

    def trace(
        self, function: Function, inputs: Sequence[Array], device: str, arithmetic: Arithmetic
    ) -> Program | None:
        with _placed(inputs, device) as arrays:
            return JaxProgram(function, arrays)

    def lift(self, function: Function) -> Function | None:
        library = Library(
            jnp,
            lambda name: getattr(importlib.import_module("jax.scipy.special"), name),
            lambda array, index, new: array.at[index].set(new),
            lambda each: isinstance(each, jax.Array),
        )
        return lambda *arrays: lift(function, library, list(arrays))

    def tf32(self, device: str) -> Collection[Kind]:
        precision = getattr(jax.config, "jax_default_matmul_precision", None)
        is_full = precision in ("highest", "float32", "F32_F32_F32")
        return (Kind.MATMUL, Kind.CONVOLUTION) if device == "cuda" and not is_full else ()

    def read(self, value: Any) -> Given | None:
        if not isinstance(value, jax.Array):
            return None
        on_gpu = any(each.platform == "gpu" for each in value.devices())
        return Given(np.asarray(value), "cuda" if on_gpu else "cpu")

    def writable(self, array: Any) -> Any:
        """A function may donate its input."""
        return jnp.copy(array)

    def as_complex(self, pairs: Any) -> Any:
        return jax.lax.complex(pairs[..., 0], pairs[..., 1])

    def as_real(self, result: Any) -> Any:
        is_complex = isinstance(result, jax.Array) and jnp.iscomplexobj(result)
        return jnp.stack([result.real, result.imag], -1) if is_complex else result


def _varied(
    function: Function, arrays: Sequence[Any], wrt: Sequence[int], *varied: Any
) -> list[Any]:
    """Its results, with the inputs at `wrt` replaced."""
    given = dict(zip(wrt, varied, strict=True))
    return _results(function(*(given.get(index, array) for index, array in enumerate(arrays))))


def _results(returned: Any) -> list[Any]:
    return results_of(returned, jax.Array, "jax.Array")


@contextlib.contextmanager
def _placed(inputs: Sequence[Any], device: str) -> Iterator[list[Any]]:
    """The inputs as JAX arrays. x64 is on for a call that needs it, and for that call alone."""
    arrays = jax.tree.leaves(list(inputs))
    # Beside floats, 64-bit labels and indices are only what NumPy makes by default.
    has_floats = any(dtypes.is_float(dtypes.name_of(array.dtype)) for array in arrays)
    wide = any(
        x.dtype.kind == "f" or not has_floats or (x != x.astype(np.int32)).any()
        for x in arrays
        if x.dtype.itemsize == 8
    )
    with contextlib.ExitStack() as stack:
        if wide:
            stack.enter_context(jax.enable_x64(True))
        stack.enter_context(jax.default_device(jax.devices(device)[0]))
        yield jax.tree.map(lambda array: jax.device_put(np.array(array)), list(inputs))
