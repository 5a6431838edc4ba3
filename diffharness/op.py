"""What the harness needs to know about an op, declared once per op."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from .adapter import Call
from .dtypes import Array
from .errors import UnknownName
from .expect import Expectation


@dataclass(frozen=True)
class Result:
    """One output or gradient of a call."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Lapse:
    """The answer when a choice that is exact on paper is made in floating point."""

    symptom: str
    cause: str
    reference: Reference


class Reference(Protocol):
    """The expectations for one valid call."""

    def forward(self) -> Sequence[Expectation]:
        """One for each output."""

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        """One for each input that has a gradient."""

    def lapses(self) -> Iterator[Lapse]:
        """The answers that are `imprecise` rather than wrong."""


class Op(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def layouts(self) -> Mapping[str, Sequence[str]]:
        """The names of the inputs in each layout. The first layout is the default."""

    @property
    def arguments(self) -> Sequence[str]: ...

    @property
    def output_names(self) -> Sequence[str]: ...

    @property
    def gradient_names(self) -> Sequence[str]: ...

    @property
    def conventions(self) -> Mapping[str, Sequence[str]]:
        """The choices for each convention, the default first."""

    def validate(self, call: Call) -> None:
        """Raises `InvalidInput` unless the op defines the call."""

    def features(self, call: Call) -> Collection[str]:
        """What the call needs of a backend, beyond its dtype, layout and strides."""

    def outputs(self, call: Call) -> Sequence[Result]: ...

    def gradients(self, call: Call) -> Sequence[Result]: ...

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Reference:
        """The reference under a full set of conventions."""


def conventions_of(op: Op, declared: Mapping[str, str]) -> dict[str, str]:
    """The op's default conventions, overridden by the declared ones."""
    for name, choice in declared.items():
        if name not in op.conventions:
            raise UnknownName(f"convention of {op.name}", name, op.conventions)
        if choice not in op.conventions[name]:
            raise UnknownName(f"choice of {name}", choice, op.conventions[name])
    return {name: declared.get(name, choices[0]) for name, choices in op.conventions.items()}
