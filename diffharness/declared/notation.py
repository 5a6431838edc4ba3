"""Shapes in jaxtyping's notation: "... n", "*batch #heads 2*d 3"."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from ..errors import UsageError

#: The size of each dimension, the value of each argument, and which dimensions are broadcast.
Scope = Mapping[str, Any]

#: The name of `...`, which stands for the same axes in every input.
BATCH = "..."

#: How an input broadcasts along a dimension: with a size of 1, or by lacking those axes.
ONES, MISSING = "ones", "missing"

_FUNCTIONS = {"min": min, "max": max}
_NODES = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.operator, ast.USub, ast.Constant, ast.Name)


@dataclass(frozen=True)
class Term:
    """One word of a shape."""

    #: A dimension's name, a number or an expression.
    text: str
    is_variadic: bool = False
    #: Where it may be broadcast: the key under which a scope says that it is.
    flag: str = ""

    @functools.cached_property
    def names(self) -> list[str]:
        if self.is_name:
            return [self.text]
        return [name for name in _compiled(self.text).co_names if name not in _FUNCTIONS]

    @functools.cached_property
    def is_name(self) -> bool:
        return self.is_variadic or self.text.isidentifier()

    def sides(self, scope: Scope) -> tuple[int, ...]:
        """Raises `ArithmeticError` where the expression gives no size."""
        size = scope[self.text] if self.is_name else value_of(self.text, scope)
        sides = tuple(size) if isinstance(size, (tuple, list)) else (size,)
        if any(side < 0 or side != int(side) for side in sides):
            raise ArithmeticError(f"{self.text} is {size}")
        if self.flag in scope:
            return () if scope[self.flag] == MISSING else (1,) * len(sides)
        return tuple(map(int, sides))


def parse(name: str, shape: str) -> list[Term]:
    """The shape of the input `name`."""
    terms = []
    for place, word in enumerate(shape.split()):
        text = word.rpartition("=")[2].replace("{", "").replace("}", "")
        marks, text = text[: len(text) - len(text.lstrip("*#?"))], text.lstrip("*#?")
        is_variadic = "*" in marks or text == BATCH
        if text.startswith("_"):  # any size, tied to no other
            text = f"{name}{place}"
        try:
            if is_variadic and text != BATCH and not text.isidentifier():
                raise SyntaxError
            term = Term(text, is_variadic, f"{name}#{text}" * ("#" in marks))
            term.names  # noqa: B018
        except SyntaxError:
            raise UsageError(
                f"the shape of {name}, {shape!r}, has the word {word!r}. A shape has names, "
                'numbers and expressions with spaces between them, as in "... n 2*d 3".'
            ) from None
        terms.append(term)
    if sum(term.is_variadic for term in terms) > 1:
        raise UsageError(f"the shape of {name}, {shape!r}, may have only one ... or *name.")
    return terms


def shape_of(terms: Sequence[Term], scope: Scope) -> tuple[int, ...]:
    return tuple(side for term in terms for side in term.sides(scope))


def value_of(expression: str, scope: Scope) -> Any:
    return eval(_compiled(expression), {"__builtins__": _FUNCTIONS}, scope)


@functools.cache
def _compiled(expression: str) -> CodeType:
    tree = ast.parse(expression, mode="eval")
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Call) and getattr(node.func, "id", "") in _FUNCTIONS
        if not (is_call or isinstance(node, (*_NODES, ast.Load, ast.Subscript))):
            raise SyntaxError(expression)
    return compile(tree, "<shape>", "eval")
