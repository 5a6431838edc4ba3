"""A description from what `op` is given: shapes, annotations, a function, or examples."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import InvalidInput, UnknownName, UsageError
from ..framework import Function
from . import inferred, notation, values
from .description import SHAPE, SIZES, ByName, Description, Input, choices_of, input_of, table
from .given import Inputs
from .oracle_op import Side
from .sizes import Sizes
from .tensor import Tensor

_Parameters = Mapping[str, inspect.Parameter]


def describe(
    side: Side, inputs: Any, arguments: Any, sizes: Any, where: Any, examples: Any
) -> tuple[Side, Description]:
    """With the reference as a function that takes its inputs first."""
    own, choices = parameters_of(side.function), choices_of(arguments)
    if not isinstance(examples, (list, tuple)):
        raise UsageError(f"examples is a {type(examples).__name__}. Give a list of calls.")
    calls = [_split(example, own, number) for number, example in enumerate(examples)]
    inputs = _annotated(side.function) if inputs is None else inputs
    if not inputs and not calls:
        raise UsageError(
            'nothing describes the inputs. Give inputs={"x": "... n"}, examples=[(x,)], '
            "or annotate the reference with jaxtyping."
        )
    if not inputs:
        return side, inferred.describe(side, own, calls, choices).narrowed(None, sizes, where)
    if callable(inputs):
        description = _of_one_function(inputs, own, choices, sizes, where)
    else:
        described = {name: input_of(name, each) for name, each in table("inputs", inputs).items()}
        description = _of_inputs(described, own, choices).narrowed(None, sizes, where)
    description = _with_examples(_with_state(description, side), side, own, calls)
    names = list(description.args)
    if own is not None and names != list(own)[: len(names)] and {*names} <= {*own}:
        function = side.function
        side = Side(
            side.framework,
            lambda *xs, **more: function(**dict(zip(names, xs, strict=True)), **more),
        )
    return side, description


def parameters_of(function: Function) -> _Parameters | None:
    """None if it has no signature, or takes any number of inputs."""
    try:
        found = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return None
    return None if any(each.kind == each.VAR_POSITIONAL for each in found.values()) else found


def _of_inputs(
    inputs: Mapping[str, Input],
    own: _Parameters | None,
    arguments: Mapping[str, Sequence[Any]],
    more: Sequence[str] = (),
) -> Description:
    """`more` are dimensions that no shape names."""
    if own is not None:
        takes_any = any(each.kind == each.VAR_KEYWORD for each in own.values())
        for name in [*inputs, *(() if takes_any else arguments)]:
            if name not in own:
                raise UnknownName("parameter of the reference", name, own)
    for name in inputs.keys() & arguments.keys():
        raise UsageError(f"{name} is among both the inputs and the arguments.")
    required = [
        n for n, p in (own or {}).items() if p.default is p.empty and p.kind < p.VAR_KEYWORD
    ]
    names = [n for each in inputs.values() for term in each.terms or () for n in term.names]
    for place, (name, each) in enumerate(inputs.items()):
        asked = [n for n in each.maker.names if n not in (SIZES, SHAPE)] if each.maker else []
        if later := {*asked} & {*list(inputs)[place:]}:
            raise UsageError(
                f"the function for {name} needs {min(later)}. Describe that one first."
            )
        names += [n for n in asked if n not in inputs]
    names += [
        n for n in required if n not in inputs and any(n in _ends(e) for e in inputs.values())
    ]
    dimensions = dict.fromkeys(n for n in [*names, *more] if n not in arguments)
    for name, each in inputs.items():
        for word in {*_ends(each), *(e for e in each.special if isinstance(e, str))}:
            if word not in dimensions and word not in arguments:
                raise UnknownName(f"name in the values of {name}", word, [*dimensions, *arguments])
    passed = [name for name in own or () if name in dimensions and name not in inputs]
    for name in (n for n in required if n not in [*inputs, *arguments, *passed]):
        raise UsageError(f"the reference needs {name}, which is in neither inputs nor arguments.")
    order = sorted(inputs, key=list(own).index) if own else list(inputs)
    keywords = {name: name for name in [*arguments, *passed]}
    description = Description(inputs, arguments, dimensions, order, keywords, passed)
    plain = {n for term in description.terms if not term.is_variadic for n in term.names}
    for name in description.variadic & plain:
        raise UsageError(f"{name} stands for one axis in one place, and as *{name} in another.")
    return description


def _ends(each: Input) -> list[str]:
    """The names in the ends of its range."""
    texts = [end for end in (each.low, each.high) if isinstance(end, str)]
    return [
        name
        for text in texts
        for term in notation.parse("a range", text.replace(" ", ""))
        for name in term.names
    ]


def _of_one_function(
    function: Function, own: _Parameters | None, arguments: Any, sizes: Any, where: Any
) -> Description:
    """A first call shows which sizes it looks up, and a second which inputs it makes."""
    maker = ByName.of(function, 1)
    asked: dict[str, Any] = collections.defaultdict(
        lambda: 8, {n: c[0] for n, c in arguments.items()}
    )
    names = [name for name in maker.names if name != SIZES]
    if SIZES in maker.names:
        # If it raises, the next call has sizes that meet the rules, and says what is wrong.
        with contextlib.suppress(Exception):
            function(
                np.random.default_rng(0),
                **{n: asked if n == SIZES else asked[n] for n in maker.names},
            )
    names += [*asked, *(table("sizes", sizes) if maker.takes_all or SIZES in maker.names else ())]
    dimensions = dict.fromkeys(name for name in names if name not in arguments)
    order = [name for name in own or () if name not in [*arguments, *dimensions]]
    first = Description({}, arguments, dimensions, order, maker=maker).narrowed(None, sizes, where)
    scope = Sizes(first).plain
    try:
        made = values.made_together(first, scope, np.random.default_rng(0))
    except InvalidInput as error:
        raise UsageError(f"with the sizes {dict(scope)}, {error}") from error
    kinds = {
        name: "" if x.dtype.name in dtypes.FLOATS else x.dtype.name for name, x in made.items()
    }
    inputs = {name: Input(None, dtype, maker=maker) for name, dtype in kinds.items()}
    described = _of_inputs({n: Input(None) for n in inputs}, own, arguments, list(dimensions))
    return dataclasses.replace(described, inputs=inputs, maker=maker).narrowed(None, sizes, where)


def _annotated(function: Function) -> dict[str, Tensor]:
    function = getattr(function, "forward", function)
    try:
        hints = typing.get_type_hints(function)
    except TypeError:  # it can have none
        return {}
    except NameError as error:
        raise UsageError(f"the reference's annotations cannot be read: {error}.") from error
    tensors = {}
    for name, hint in hints.items():
        for each in (typing.get_args(hint) or [hint]) if name != "return" else ():
            if hasattr(each, "dim_str"):
                given = each.dtypes if isinstance(each.dtypes, tuple) else dtypes.FLOATS
                kinds = [kind.removesuffix("_") for kind in given]
                usual = (kind for kind in ("int64", "uint8", *kinds) if kind in kinds)
                is_free = sum(kind in dtypes.FLOATS for kind in kinds) > 1
                tensors[name] = Tensor(each.dim_str, dtype=None if is_free else next(usual))
    return tensors


def _with_state(description: Description, side: Side) -> Description:
    """A module's parameters and buffers are inputs too."""
    if not hasattr(side.function, "named_parameters"):
        return description
    given = Inputs(side, side, [], dict.fromkeys(description.inputs, np.zeros(1)))
    state = {name: inferred.of_state(given, name) for name in given.parameters}
    return dataclasses.replace(
        description, inputs={**description.inputs, **state}, parameters=given.parameters
    )


def _with_examples(
    description: Description, side: Side, own: _Parameters | None, calls: Sequence[inferred.Example]
) -> Description:
    examples = []
    for number, (args, kwargs) in enumerate(calls):
        given = {**dict(zip(own or description.args, args, strict=False)), **kwargs}
        reader = Inputs(side, None, args, kwargs)
        arrays = {name: each.given for name, each in description.inputs.items()}
        scope = {name: choices[0] for name, choices in description.arguments.items()}
        scope |= {
            n: p.default for n, p in (own or {}).items() if n in scope and p.default is not p.empty
        }
        for name, value in given.items():
            if name in arrays and (read := reader.read(value, name)):
                arrays[name] = read.values
            elif name in description.kwargs:
                scope[name] = value
            else:
                raise UnknownName(
                    f"name in examples[{number}]", name, [*arrays, *description.kwargs]
                )
        lacking = [n for n, x in arrays.items() if x is None] + [
            n for n in description.passed if n not in scope
        ]
        if lacking:
            raise UsageError(f"examples[{number}] lacks {lacking[0]}.")
        examples.append(({n: x for n, x in arrays.items() if x is not None}, scope))
    return dataclasses.replace(description, examples=examples)


def _split(example: Any, own: _Parameters | None, number: int) -> inferred.Example:
    """A call is an array, a tuple, a dict, or `(args, kwargs)`. Its inputs go by position."""
    args: Sequence[Any] = [example]
    kwargs: Mapping[str, Any] = {}
    if isinstance(example, Mapping):
        args, kwargs = [], example
    elif isinstance(example, (tuple, list)):
        is_pair = len(example) == 2 and isinstance(example[0], (tuple, list))
        args, kwargs = example if is_pair and isinstance(example[1], Mapping) else (example, {})
    if own is None:
        return list(args), dict(kwargs)
    try:
        bound = inspect.Signature(list(own.values())).bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(f"examples[{number}] is no call of the reference: {error}.") from error
    first, named = list(bound.args), bound.kwargs
    while first and not inferred.has_array(first[-1]):
        if (last := list(own.values())[len(first) - 1]).kind == last.POSITIONAL_ONLY:
            break
        named = {last.name: first.pop(), **named}
    return first, named
