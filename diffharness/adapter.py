"""What a backend implements.

An adapter says what its framework supports and makes the calls, on NumPy arrays. Scalars,
strides and RoI layouts are under test, so it passes them through untouched, and it never repairs
a result.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .dtypes import Array


@dataclass(frozen=True)
class Call:
    """One call of an op: arrays (or lists of arrays) and other arguments, by keyword."""

    op: str
    inputs: Mapping[str, Any]
    arguments: Mapping[str, Any]
    layout: str | None = None
    #: The choices that the call asks for, of a backend that offers them as options.
    conventions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Support:
    """What a backend claims for one op on one device. Anything else is `unsupported`."""

    dtypes: Collection[str]
    #: The layouts that the framework takes as they are, for an op that has several.
    layouts: Collection[str] = ()
    #: "strides" (arrays that are not contiguous), and the op's own, such as "float32_rois".
    features: Collection[str] = ()
    #: Where the framework deliberately differs from the op's default conventions.
    conventions: Mapping[str, str] = field(default_factory=dict)
    backward: bool = True
    #: The kinds of invalid input on which the framework raises.
    rejects: Collection[str] = ()
    #: The kinds of valid call that it does not take, such as "numpy_scalars" or "aligned".
    unsupported: Collection[str] = ()
    #: Other choices of conventions that a call may ask for, such as ONNX's rounding modes.
    offers: Collection[Mapping[str, str]] = ()


class Adapter(Protocol):
    """A backend. It is built without arguments, in a worker process.

    It may also have `absent_devices()`, which says for each device that it lacks here why.
    """

    def versions(self) -> Mapping[str, str]:
        """Package versions. Known divergences are matched against the first."""

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        """The ops of each device that is present."""

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        """One array for each output of the op."""

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        """One gradient for each input that has one."""


@dataclass(frozen=True)
class Recipe:
    """How `diffharness setup` makes an environment. "{release}" stands for the one asked for."""

    #: The framework's release, unless another is asked for.
    release: str
    #: The arguments of each `pip install`, in order.
    pip: Sequence[Sequence[str]] = ()
    #: Packages from conda-forge, installed first.
    conda: Sequence[str] = ()
    #: Such as "3.11". The default is the harness's own.
    python: str = ""


@dataclass(frozen=True)
class AdapterSpec:
    """What a `diffharness.adapters` entry point names: an adapter, not yet imported."""

    #: "module:Class"
    target: str
    #: Top-level modules without which the backend counts as not installed.
    requires: Sequence[str] = ()
    #: The command that installs them.
    install: str = ""
    #: Defaults for the worker's environment.
    environment: Mapping[str, str] = field(default_factory=dict)
    #: For a framework that needs an environment of its own, or whose releases are compared.
    recipe: Recipe | None = None
    #: Whether it takes any op whose reference is a torch function, an author's own too.
    takes_any_op: bool = False
