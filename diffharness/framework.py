"""How an author's function is called in its own framework, on NumPy arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .dtypes import Array

if TYPE_CHECKING:
    from .bounds.arithmetic import Arithmetic, Kind
    from .bounds.rounding import Program

Function = Callable[..., Any]


class Framework(Protocol):
    """A `diffharness.frameworks` entry point. It leaves the framework's global state as it was.

    An input is an array or a list of arrays, in memory that the call may keep or change.
    """

    #: The float types that it has.
    dtypes: Collection[str]
    #: "strides", if its arrays can be other than contiguous.
    features: Collection[str]
    #: Whether `pull_back` can differentiate a function.
    differentiates: bool
    #: Why a right result of the last call would show nothing, if so.
    doubt: str = ""
    #: The configurations of autotuned kernels that gave another result in the last call.
    other_configurations: Mapping[int, str] = {}

    def versions(self) -> Mapping[str, str]: ...

    def devices(self) -> Collection[str]: ...

    def call(self, function: Function, inputs: Sequence[Any], device: str) -> list[Array]:
        """The results of `function(*inputs)`, which returns one array or a sequence of them."""

    def track(
        self, function: Function, inputs: Sequence[Any], wrt: Sequence[int], device: str
    ) -> list[Array]:
        """The results of the forward half of `pull_back`, which may run other code than `call`."""

    def pull_back(
        self,
        function: Function,
        inputs: Sequence[Any],
        wrt: Sequence[int],
        grad_outputs: Sequence[Array],
        device: str,
    ) -> list[Array]:
        """The gradient of each input in `wrt`, given one upstream for each floating result.

        It is zero for an input that the results do not depend on.
        """

    def gradient(self, function: Function, count: int, wrt: Sequence[int]) -> Function:
        """The backward pass as a function in the framework, which can be differentiated again.

        It takes the `count` inputs and then the upstream gradients.
        """

    def trace(
        self, function: Function, inputs: Sequence[Array], device: str, arithmetic: Arithmetic
    ) -> Program | None:
        """The function's steps at these inputs; None if they cannot all be seen."""

    def lift(self, function: Function) -> Function | None:
        """A function of NumPy arrays, which returns a list, as one of the framework's own."""
        return None

    def tf32(self, device: str) -> Collection[Kind]:
        """The kinds of step that the framework is set to run in TF32."""
        return ()

    def configured(self, number: int) -> contextlib.AbstractContextManager[Any]:
        """Within it, calls take that one of `other_configurations`."""
        return contextlib.nullcontext()

    def read(self, value: Any) -> Given | None:
        """What the author gives as an input, if it is one of the framework's arrays."""

    def state(self, function: Function) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The parameters and the buffers of a module, by name."""
        return {}, {}

    def with_state(self, function: Function, state: Mapping[str, Any]) -> Function:
        """A module that uses these in place of its own, and leaves those as they are."""
        return function

    def frozen(self, function: Function) -> Function:
        """A module as a plain function, its parameters cast to the dtype of its first input."""
        return function

    def autocast(self, device: str) -> str:
        """The caller's setting for mixed precision, if there is one, as `under` takes it."""
        return ""

    def under(self, autocast: str) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    # The rest take the framework's own arrays, within a call.

    def writable(self, array: Any) -> Any:
        """A copy with the same strides."""

    def as_complex(self, pairs: Any) -> Any:
        """The harness holds a complex array as a real one with one more axis, of length 2."""

    def as_real(self, result: Any) -> Any:
        """The inverse of that. Anything but a complex array stays as it is."""


@dataclass(frozen=True)
class Given:
    values: Array
    device: str = "cpu"
    requires_grad: bool = False


def results_of(returned: Any, kind: type | tuple[type, ...], name: str) -> list[Any]:
    """What a function returned, as a list of the framework's arrays."""
    results = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    for result in results:
        if not isinstance(result, kind):
            found = "None" if result is None else f"a {_name(type(result))}"
            within = "" if result is returned else f"a {type(returned).__name__} that holds "
            raise TypeError(f"expected a {name} as the result, got {within}{found}")
    return results


def check_count(results: Sequence[Any], grad_outputs: Sequence[Any]) -> None:
    if len(results) != len(grad_outputs):
        raise TypeError(f"expected {len(grad_outputs)} floating result(s), got {len(results)}")


def _name(kind: type) -> str:
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
