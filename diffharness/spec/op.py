"""What the harness needs to know about an op, declared once per op."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ..adapter import Call
from ..bounds import Expectation
from ..dtypes import Array
from ..errors import UnknownName
from .case import Case

#: The dtype of an output that is an index: any integer type.
INDEX = "integer"

#: The choices of a convention that promise nothing, and so admit what a stricter choice does.
LOOSE = ("any", "either")


@dataclass(frozen=True)
class Result:
    """One output or gradient of a call."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    #: A name for each axis, by which a failure says where the wrong elements lie.
    axes: tuple[str, ...] = ()
    #: Whether a wider float type is right too.
    may_widen: bool = False


@dataclass(frozen=True)
class Imprecision:
    """The answer when a choice that is exact on paper is made in floating point."""

    symptom: str
    cause: str
    reference: Reference
    #: Whether it can account for a NaN that is no copy.
    admits_nan: bool = False


class Reference(Protocol):
    """The expectations for one valid call.

    It may also have `imprecisions()`, which yields the answers that are `imprecise` rather than
    wrong, and, if it only copies cells, `following(outputs)`: the reference that picks the same
    ones. One with free signs has `follow(outputs)`, which takes theirs and says whether that
    changed it.
    """

    def forward(self) -> Sequence[Expectation]:
        """One for each output."""

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        """One for each input that has a gradient."""


@dataclass(frozen=True)
class Step:
    """One way to make a failing case simpler."""

    #: Simpler cases, the boldest first. An invalid one is passed over.
    candidates: Callable[[Case], Iterable[Case]]
    #: The peculiarity of a case that they take away, as "only with ..."; nothing if it has none.
    clue: Callable[[Case], str] = lambda case: ""
    #: Whether a candidate may have peculiarities that the case lacks.
    leaps: bool = False


@dataclass(frozen=True)
class Hypothesis:
    """A candidate cause: a change to the case under which the wrong result would be right."""

    #: Findings whose causes have one name are shown together.
    name: str
    cause: str
    #: The case whose right answer such an implementation gives. None if it would read outside
    #: its arrays, so that any result may come.
    rewrite: Callable[[Case], Case | None] = lambda case: case
    #: From its result, in this check, to that answer; None if it cannot have given the result.
    restore: Callable[[Array, str], Array | None] = lambda got, check: got
    conventions: Mapping[str, str] = field(default_factory=dict)
    #: How many bounds away the result may be, for roundings that the fault itself adds.
    slack: float = 1
    remedy: str = ""
    #: In place of the op's own, for a fault that is no right answer to any question.
    reference: Callable[[Call, Mapping[str, str]], Reference] | None = None


class Op(Protocol):
    """An op may also have any of these:

    - `category`: the heading under which reports list it;
    - `index_names`: the outputs that are indices, and take no upstream gradient;
    - `defaults`: the value of each argument that a case in a file may leave out;
    - `dtype_of(call)`: the dtype under test, where that is not the first output's;
    - `omissible`: the arguments that a function may lack, each with the kind of call that needs it;
    - `outputs_under(call, conventions)`: as `outputs`, where a convention changes a shape;
    - `traits`: kinds of call that a backend may lack, as a test of a `Call` under each name;
    - `steps`: a list of `Step`;
    - `clues(case, fails)`: what else a shrunk failure needs, given a test of other cases;
    - `hypotheses`: a list of `Hypothesis`;
    - `sibling(case)`: a case of the same shapes and arguments, with other values;
    - `enlarge(case, count)`: the same case with `count` more of whatever its shapes count;
    - `excuse(case, check, outcome)`: why a failure is not held against the function, if so;
    - `against(backend, device)`: the op as it judges that backend;
    - `picture(call, conventions, check, index)`: what to draw on the input, for that element.
    """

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


#: Those that `Op` describes.
OPTIONAL_MEMBERS = """category index_names defaults dtype_of omissible outputs_under traits steps
    clues hypotheses sibling enlarge excuse against picture""".split()


def conventions_of(op: Op, declared: Mapping[str, str]) -> dict[str, str]:
    """The op's default conventions, overridden by the declared ones."""
    for name, choice in declared.items():
        if name not in op.conventions:
            raise UnknownName(f"convention of {op.name}", name, op.conventions)
        if choice not in op.conventions[name]:
            raise UnknownName(f"choice of {name}", choice, op.conventions[name])
    return {name: declared.get(name, choices[0]) for name, choices in op.conventions.items()}


def dtype_of(op: Op, call: Call) -> str:
    """The dtype under test: that of the first output, or of the first input if that is an index."""
    if hasattr(op, "dtype_of"):
        return op.dtype_of(call)
    dtype = op.outputs(call)[0].dtype
    return next(iter(call.inputs.values())).dtype.name if dtype == INDEX else dtype


def traits_of(op: Op) -> dict[str, Callable[[Call], bool]]:
    return {"numpy_scalars": _has_numpy_scalars, **getattr(op, "traits", {})}


def scalars_in(argument: Any) -> Sequence[Any]:
    return argument if isinstance(argument, (tuple, list)) else [argument]


def _has_numpy_scalars(call: Call) -> bool:
    values = (each for argument in call.arguments.values() for each in scalars_in(argument))
    return any(isinstance(value, np.generic) for value in values)


def check_names(kind: str, names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise UnknownName(kind, name, choices)
