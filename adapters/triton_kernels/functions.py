"""A `triton.jit` function as Python, with the meaning that Triton's compiler gives its syntax.

Left to Python, `a and b` on blocks would be `b`, `min` would compare whole blocks, and a loop's
counter would have no dtype.
"""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import textwrap
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import triton.language as tl
from triton.language.extra import libdevice as declared
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter

from diffharness.cuda.lines import Line

from . import reductions

_SYNTAX = "__syntax__"
_rewritten: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()


class StaticAssertion(Exception):
    """Triton would not compile the kernel with these constants."""


def call(jitted: Any, *args: Any, **kwargs: Any) -> Any:
    if jitted.fn not in _rewritten:
        _rewritten[jitted.fn] = _rewrite(jitted.fn)
    return _rewritten[jitted.fn](*args, **kwargs)


def line(frames: Iterator[tuple[FrameType, int]] | None = None) -> Line | None:
    """In the innermost of the user's jitted functions: that is running, or in these frames."""
    for frame, number in frames or _stack():
        is_jitted = frame.f_code.co_qualname.startswith(_SYNTAX)
        if is_jitted and not frame.f_globals.get("__name__", "").startswith("triton."):
            return frame.f_code.co_filename, number
    return None


def _stack() -> Iterator[tuple[FrameType, int]]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame, frame.f_lineno
        frame = frame.f_back


def _rewrite(function: Any) -> Callable[..., Any]:
    """It is defined within a function, so that its module's globals stay as they are."""
    source, first = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(source))), first - 1)
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.decorator_list, definition.returns = "__jitted__", [], None
    definition.args.defaults = []
    for argument in ast.walk(definition.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    captured = inspect.getclosurevars(function).nonlocals
    outer = ast.parse(f"def {_SYNTAX}({', '.join([_SYNTAX, *captured])}): return __jitted__")
    assert isinstance(outer.body[0], ast.FunctionDef)
    outer.body[0].body.insert(0, _Transformer().visit(definition))
    code = compile(ast.fix_missing_locations(outer), function.__code__.co_filename, "exec")
    scope: dict[str, Any] = {}
    exec(code, function.__globals__, scope)
    rewritten = scope[_SYNTAX](_Syntax, *captured.values())
    rewritten.__defaults__, rewritten.__qualname__ = function.__defaults__, function.__name__
    return rewritten


def _through(method: str, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_SYNTAX, ast.Load()), method, ast.Load())
    for node in (function.value, function):
        ast.copy_location(node, arguments[0])
    function.end_lineno, function.end_col_offset = function.lineno, function.col_offset
    return ast.copy_location(ast.Call(function, list(arguments), []), arguments[0])


def _later(value: ast.expr) -> ast.expr:
    nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
    return ast.copy_location(ast.Lambda(nothing, value), value)


class _Transformer(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        call = node.value if isinstance(node, ast.Expr) else None
        is_atomic = isinstance(call, ast.Call) and "atomic_" in ast.unparse(call.func)
        message = ast.unparse(node.test) if isinstance(node, ast.Assert) else ""
        self.generic_visit(node)
        match node:
            case ast.Call():
                node.func = _through("callee", node.func)
            case ast.Assign():
                node.value = _through("assigned", node.value)
            case ast.If() | ast.IfExp() | ast.While():
                node.test = _through("holds", node.test)
            case ast.BoolOp():
                kind = "both" if isinstance(node.op, ast.And) else "either"
                return functools.reduce(lambda a, b: _through(kind, a, _later(b)), node.values)
            case ast.UnaryOp(op=ast.Not()):
                return _through("negated", node.operand)
            case ast.Assert():
                asserted = _through("asserted", node.test, ast.Constant(message))
                return ast.copy_location(ast.Expr(asserted), node)
            case ast.Expr() if is_atomic:
                node.value = _through("discarded", _later(node.value))
        return node


def _semantic() -> Any:
    return interpreter.interpreter_semantic


def static_range(start: Any, end: Any = None, step: Any = None, **_: Any) -> range:
    start, end = (0, start) if end is None else (start, end)
    return range(start, end, 1 if step is None else step)


def loop(*bounds: Any, **options: Any) -> Iterator[Any]:
    kinds = [each.dtype for each in bounds if isinstance(each, tl.tensor)]
    counts = static_range(*bounds, **options)
    is_wide = any(kind.primitive_bitwidth > 32 for kind in kinds) or abs(counts.stop) >= 2**31
    for count in counts:
        yield _semantic().scalar_constant(count, tl.int64 if is_wide else tl.int32)


def static_assert(condition: Any, msg: str = "", **_: Any) -> None:
    if not _Syntax.holds(condition):
        raise StaticAssertion(msg)


def _extreme(python: Callable[..., Any], elementwise: Callable[..., Any]) -> Callable[..., Any]:
    def function(*values: Any, **options: Any) -> Any:
        if not any(isinstance(each, tl.tensor) for each in values):
            return python(*values)
        return functools.reduce(
            lambda a, b: elementwise(a, b, **options, _semantic=_semantic()), values
        )

    return function


#: By the id of what a kernel calls. Those of `tl` are here for a kernel that imports them by name.
_CALLEES: dict[int, Callable[..., Any]] = {
    **{id(range): loop, id(tl.range): loop, id(tl.static_range): static_range},
    **{id(min): _extreme(min, tl.minimum), id(max): _extreme(max, tl.maximum)},
    **{id(tl.reduce): reductions.reduce, id(tl.associative_scan): reductions.scan},
    id(tl.static_assert): static_assert,
    **{
        id(function): getattr(libdevice, name)
        for name, function in vars(declared).items()
        if inspect.isfunction(function) and hasattr(libdevice, name)
    },
}


class _Syntax:
    """What the transformed code calls."""

    @staticmethod
    def callee(function: Any) -> Any:
        function = function.value if isinstance(function, tl.constexpr) else function
        function = _CALLEES.get(id(function), function)
        is_method = inspect.ismethod(function) and isinstance(function.__self__, tl.core.base_value)
        if tl.core.is_builtin(function) or (
            is_method and "_semantic" in inspect.signature(function).parameters
        ):
            return functools.partial(function, _semantic=_semantic())
        if getattr(function, "__module__", None) == declared.__name__:
            raise NotImplementedError(f"libdevice's {function.__name__}")
        return function

    @staticmethod
    def assigned(value: Any) -> Any:
        return value if isinstance(value, tl.tensor) else _semantic().to_tensor(value, False)

    @staticmethod
    def holds(condition: Any) -> bool:
        if not isinstance(condition, tl.tensor):
            return bool(condition)
        if condition.handle.data.size > 1:
            raise reductions.ManyConditions("a condition must be a scalar; tl.where takes a block")
        return bool(condition.handle.data.item())

    @staticmethod
    def both(first: Any, later: Callable[[], Any]) -> Any:
        if not isinstance(first, tl.tensor):
            return first and later()
        second = later()
        return first.logical_and(second) if isinstance(second, tl.tensor) else second and first

    @staticmethod
    def either(first: Any, later: Callable[[], Any]) -> Any:
        if not isinstance(first, tl.tensor):
            return first or later()
        second = later()
        return first.logical_or(second) if isinstance(second, tl.tensor) else second or first

    @staticmethod
    def negated(value: Any) -> Any:
        return value == 0 if isinstance(value, tl.tensor) else not value

    @staticmethod
    def asserted(condition: Any, text: str) -> None:
        if not (condition.handle.data.all() if isinstance(condition, tl.tensor) else condition):
            _semantic().builder.memory.trap(f"fails the assertion {text}")

    @staticmethod
    def discarded(atomic: Callable[[], Any]) -> None:
        """What follows an atomic whose result is not used does not wait for any other program."""
        memory = _semantic().builder.memory
        had_acquired = memory.has_acquired
        atomic()
        memory.has_acquired = had_acquired
