"""What an author says of an op's inputs, checked and in one form."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import dtypes
from ..adapter import Call
from ..dtypes import Array
from ..errors import UnknownName, UsageError
from ..spec.form import Form, free_name, mapped
from . import notation
from .given import is_data
from .notation import Scope, Term
from .tensor import Tensor

_End = float | str | None

#: The ranges that have a name. The last says whether the low end is left out too.
_RANGES = {
    "positive": (0, None, True),
    "nonnegative": (0, None, False),
    "negative": (None, 0, False),
}

#: What a function that makes inputs may ask for, besides dimensions, arguments and other inputs.
SIZES, SHAPE = "sizes", "shape"


@dataclass(frozen=True)
class ByName:
    """An author's function, which gets what its parameters name."""

    function: Callable[..., Any]
    names: Sequence[str]
    takes_all: bool

    @staticmethod
    def of(function: Callable[..., Any], skipped: int) -> ByName:
        """So many parameters come by position."""
        own = [*inspect.signature(function).parameters.values()][skipped:]
        names = [p.name for p in own if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        return ByName(function, names, any(p.kind == p.VAR_KEYWORD for p in own))

    def __call__(self, *first: Any, sizes: Scope, more: Scope | None = None) -> Any:
        offered = {SIZES: sizes, **sizes, **(more or {})}
        given = {name: offered[name] for name in self.names}
        return self.function(*first, **{**(sizes if self.takes_all else {}), **given})


@dataclass(frozen=True)
class Input:
    #: None if only its `maker` knows its shape.
    terms: Sequence[Term] | None
    #: Empty for the dtype under test.
    dtype: str = ""
    has_gradient: bool = True
    #: Its values: from a range, from choices, from a function, or those of a module.
    low: _End = None
    high: _End = None
    is_open: bool = False
    choices: Sequence[float] = ()
    special: Sequence[float | str] = ()
    maker: ByName | None = None
    given: Array | None = None

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype or "float")

    @property
    def is_drawn(self) -> bool:
        """Whether any values in its range will do."""
        return self.maker is None and self.given is None

    def ends(self, scope: Scope) -> tuple[float, float]:
        low, high = (
            notation.value_of(end, scope) if isinstance(end, str) else end
            for end in (self.low, self.high)
        )
        return -np.inf if low is None else low, np.inf if high is None else high


@dataclass(frozen=True)
class Description:
    """Inputs and arguments are under the author's names here, and under the form's in a call."""

    inputs: Mapping[str, Input]
    #: The choices of each argument.
    arguments: Mapping[str, Sequence[Any]]
    #: The sizes that each dimension may have, where the author says so.
    dimensions: Mapping[str, Sequence[Any] | None]
    #: The call, with a name in place of each value.
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: The dimensions whose sizes are arguments too.
    passed: Sequence[str] = ()
    rules: Sequence[ByName] = ()
    #: One function for all inputs.
    maker: ByName | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    complex: Sequence[str] = ()
    examples: Sequence[tuple[Mapping[str, Array], Scope]] = ()
    #: If it is inferred, a call that the reference refuses is our mistake and not the author's.
    is_inferred: bool = False

    @functools.cached_property
    def variadic(self) -> set[str]:
        return {term.text for term in self.terms if term.is_variadic}

    @property
    def terms(self) -> list[Term]:
        return [term for each in self.inputs.values() for term in each.terms or ()]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The form's name for each of the author's."""
        names: dict[str, str] = {}
        for name in [*self.inputs, *self.arguments, *self.passed]:
            names[name] = free_name(name, names.values())
        return names

    def form(self, name: str) -> Form:
        """Without its outputs."""
        names = self.names
        args, kwargs = mapped(lambda each, _: names[each], [self.args, self.kwargs])
        return Form(
            name,
            args,
            kwargs,
            [names[each] for each in self.inputs],
            [names[each] for each in [*self.arguments, *self.passed]],
            {names[each]: own for each, own in self.parameters.items()},
            [names[n] for n, each in self.inputs.items() if each.has_gradient and each.is_float],
            [names[each] for each in self.complex],
        )

    def call(self, op: str, arrays: Mapping[str, Array], scope: Scope) -> Call:
        names = self.names
        arguments = {names[name]: scope[name] for name in [*self.arguments, *self.passed]}
        return Call(op, {names[name]: arrays[name] for name in self.inputs}, arguments, "plain")

    def without_state(self) -> Description:
        inputs = {name: each for name, each in self.inputs.items() if name not in self.parameters}
        examples = [({name: x[name] for name in inputs}, scope) for x, scope in self.examples]
        return replace(self, inputs=inputs, parameters={}, examples=examples)

    def narrowed(self, arguments: Any, sizes: Any, where: Any) -> Description:
        """With other choices of some arguments and dimensions, and one more rule."""
        choices = {**self.arguments, **choices_of(arguments)}
        for name in choices.keys() - self.arguments.keys():
            raise UnknownName("argument", name, self.arguments)
        dimensions = dict(self.dimensions)
        for name, given in table("sizes", sizes).items():
            if name not in dimensions:
                raise UnknownName("dimension in sizes", name, dimensions)
            dimensions[name] = _sizes(name, given, name in self.variadic)
        rules = list(self.rules)
        if where is not None:
            if not callable(where):
                raise UsageError(f"where must be a function of dimensions, not {where!r}.")
            rule = ByName.of(where, 0)
            for name in {*rule.names} - {*dimensions, *choices, SIZES}:
                raise UnknownName("name in where", name, [*dimensions, *choices])
            rules.append(rule)
        return replace(self, arguments=choices, dimensions=dimensions, rules=rules)


def input_of(name: str, given: Any) -> Input:
    if isinstance(given, str):
        given = Tensor(given)
    if not isinstance(given, Tensor):
        if callable(given):
            return Input(None, maker=ByName.of(given, 1))
        raise UsageError(
            f'the input {name} is described by {given!r}. Give a shape such as "... n", '
            "a diffharness.Tensor, or a function of a random generator and the sizes."
        )
    if not isinstance(given.shape, str):
        raise UsageError(f'the shape of {name} must be text, such as "n 3", not {given.shape!r}.')
    dtype = "" if given.dtype is None else dtypes.spelled(given.dtype)
    if dtype and dtype not in dtypes.STORED:
        raise UnknownName(f"dtype of {name}", dtype, dtypes.STORED)
    terms = notation.parse(name, given.shape)
    has_gradient = given.grad is not False and dtype not in dtypes.FLOAT8S
    special: Any = given.special if isinstance(given.special, (list, tuple)) else [given.special]
    made = Input(terms, dtype, has_gradient, special=special)
    if given.grad and not made.is_float:
        raise UsageError(f"{name} has the dtype {dtype}, so it can have no gradient.")
    return _with_values(name, made, given.values)


def _with_values(name: str, made: Input, values: Any) -> Input:
    if values is None:
        return made
    if callable(values):
        return replace(made, maker=ByName.of(values, 1))
    if isinstance(values, str):
        if values not in _RANGES:
            raise UnknownName(f"values of {name}", values, _RANGES)
        low, high, is_open = _RANGES[values]
        return replace(made, low=low, high=high, is_open=is_open)
    if isinstance(values, range) and values.step == 1:
        values = (values.start, values.stop)
    items = list(values) if isinstance(values, (list, tuple, set, range)) else []
    are_numbers = all(isinstance(each, numbers.Real) for each in items)
    if items and are_numbers and not isinstance(values, tuple):
        return replace(made, choices=sorted(items))
    if len(items) != 2 or not all(isinstance(e, (numbers.Real, str, type(None))) for e in items):
        raise UsageError(
            f"the values of {name} are {values!r}. Give a range (low, high), a list of choices, "
            f"a function, or one of: {', '.join(_RANGES)}."
        )
    if are_numbers and not items[0] < items[1]:
        raise UsageError(f"the range of {name}, {values!r}, is empty. Its high end is left out.")
    return replace(made, low=items[0], high=items[1])


def choices_of(arguments: Any) -> dict[str, list[Any]]:
    """A list has the choices. Anything else, such as a tuple, is the only one."""
    found = {}
    for name, given in table("arguments", arguments).items():
        found[name] = list(given) if isinstance(given, (list, range)) else [given]
        if not found[name] or not is_data(found[name]):
            raise UsageError(
                f"the choices of {name} are {given!r}. Give a list of numbers, text, None, or "
                "tuples of those. Pass anything else within the reference and the function."
            )
    return found


def table(option: str, given: Any) -> Mapping[str, Any]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise UsageError(f"{option} must be a dict with names as its keys, not {given!r}.")
    return given


def _sizes(name: str, given: Any, is_variadic: bool) -> Sequence[Any]:
    if isinstance(given, range) and given and given.step > 0 <= given.start and not is_variadic:
        return given
    items = list(given) if isinstance(given, (list, tuple, set, range)) else [given]
    shapes = [tuple(e) if is_variadic and isinstance(e, (list, tuple)) else (e,) for e in items]
    sides = [side for shape in shapes for side in shape]
    if not items or not all(isinstance(e, numbers.Integral) and int(e) >= 0 for e in sides):
        raise UsageError(f"the sizes of {name} are {given!r}. Give a list of whole numbers.")
    shapes = list(dict.fromkeys(tuple(map(int, shape)) for shape in shapes))
    return shapes if is_variadic else [size for (size,) in shapes]
