"""A call's arguments as text, such as `x0, (2, -1), dtype=torch.float64`, with its tensors apart.

The text travels in dumps, so it is parsed and never evaluated.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from diffharness.errors import InvalidInput
from diffharness.framework import Function
from diffharness.spec.form import mapped

_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)
_NAMED = {"inf": math.inf, "nan": math.nan, "Ellipsis": ...}


@dataclass(frozen=True)
class _Input:
    place: int


def write(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, dict[str, torch.Tensor]]:
    """Raises `InvalidInput` for an argument that is no data."""
    tensors: dict[str, torch.Tensor] = {}

    def text(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            tensors[name := f"x{len(tensors)}"] = value
            return name
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(text, value))}{',' * (len(value) == 1)})"
        if isinstance(value, slice):
            return f"slice{text((value.start, value.stop, value.step))}"
        if type(value) in (bool, int, float, str, type(None), type(...), *_TORCH_CONSTANTS):
            return repr(value)
        raise InvalidInput(f"a {type(value).__name__} cannot be stored")

    parts = [*map(text, args), *(f"{name}={text(value)}" for name, value in kwargs.items())]
    return ", ".join(parts), tensors


def closed(function: Function, text: str, names: Sequence[str]) -> Function:
    """The call as a function of its tensors, which have these names."""
    named = _NAMED | {name: _Input(place) for place, name in enumerate(names)}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if name in named:
                return named[name]
            case ast.UnaryOp(ast.USub(), operand) if type(value(operand)) in (int, float):
                return -value(operand)
            case ast.List(items):
                return list(map(value, items))
            case ast.Tuple(items):
                return tuple(map(value, items))
            case ast.Call(ast.Name("slice"), [start, stop, step], []):
                return slice(value(start), value(stop), value(step))
            case ast.Attribute(ast.Name("torch"), name):
                if isinstance(found := vars(torch).get(name), _TORCH_CONSTANTS):
                    return found
        raise InvalidInput(f"{ast.unparse(node)} is no argument of a sample")

    try:
        call = ast.parse(f"f({text})", mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise InvalidInput(f"{text!r} is no list of arguments") from error
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise InvalidInput(f"{text!r} is no list of arguments")
    if not all(each.arg for each in call.keywords):
        raise InvalidInput(f"{text!r} is no list of arguments")
    tree = [list(map(value, call.args)), {each.arg: value(each.value) for each in call.keywords}]

    def of_tensors(*tensors: torch.Tensor) -> Any:
        args, kwargs = mapped(lambda v, _: tensors[v.place] if isinstance(v, _Input) else v, tree)
        return function(*args, **kwargs)

    return of_tensors
