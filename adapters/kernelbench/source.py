"""The files of a problem and a solution. A problem's can be run with other integers in it."""

from __future__ import annotations

import ast
import contextlib
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from diffharness.errors import UsageError

Sizes = Mapping[str, int]

_TABLE = "__diffharness_sizes__"
_CONSTANT = (ast.BinOp, ast.Constant, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Pow, ast.LShift)


class Source:
    def __init__(self, path: Path, defines: Sequence[str], is_sized: bool = False) -> None:
        self.path, self._defines = path, defines
        try:
            tree = ast.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}.") from error
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"{path} is not Python: {error}.") from error
        integers = _Integers()
        for statement in tree.body if is_sized else ():
            integers.replace_in(statement)
        #: Each integer that may be a size, with the value that the file gives it.
        self.sizes: Sizes = integers.found
        self._code = compile(ast.fix_missing_locations(tree), str(path), "exec", dont_inherit=True)

    def run(self, sizes: Sizes, scope: Mapping[str, Any]) -> dict[str, Any]:
        """Its globals, which start as `scope`."""
        names = {**scope, "__name__": self.path.stem, "__file__": str(self.path)}
        names.setdefault(_TABLE, {**self.sizes, **sizes})
        with self.blamed("running"):
            exec(self._code, names)
        if missing := [name for name in self._defines if not callable(names.get(name))]:
            raise UsageError(f"{self.path} does not define {' or '.join(missing)}.")
        return names

    @contextlib.contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (UsageError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [
                f" at line {each.lineno}" for each in frames if each.filename == str(self.path)
            ]
            place = "".join(lines[-1:])
            raise UsageError(
                f"{doing} {self.path} failed{place}: {type(error).__name__}: {error}"
            ) from error


class _Integers(ast.NodeTransformer):
    """Makes each a look-up, so that what the file derives from it follows."""

    def __init__(self) -> None:
        self.found: dict[str, int] = {}
        self._uses: Counter[str] = Counter()
        self._name = ""

    def replace_in(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Assign):
            statement.value = self._assigned(statement.targets[0], statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            statement.value = self._assigned(statement.target, statement.value)
        elif getattr(statement, "name", "") in ("get_inputs", "get_init_inputs"):
            assert isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.AsyncFunctionDef))
            for inner in statement.body:
                if isinstance(inner, ast.Assign) and _value(inner.value):
                    self.replace_in(inner)
                else:
                    self._name = statement.name
                    self.visit(inner)

    def _assigned(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            if len(target.elts) == len(value.elts):
                value.elts = list(map(self._assigned, target.elts, value.elts))
                return value
        self._name = target.id if isinstance(target, ast.Name) else "size"
        return self.visit(value)

    def visit(self, node: ast.AST) -> Any:
        if not (value := _value(node)):
            return self.generic_visit(node)
        is_plain = not self._name.startswith("get_")
        if value == 1 and not is_plain:  # as in a column vector, which is to stay one
            return node
        name = self._name
        while name in self.found or not is_plain:
            self._uses[self._name] += 1
            name, is_plain = f"{self._name}_{self._uses[self._name]}", True
        self.found[name] = value
        look_up = ast.Subscript(ast.Name(_TABLE, ast.Load()), ast.Constant(name), ast.Load())
        return ast.copy_location(look_up, node)


def _value(node: ast.AST) -> int:
    """Of a positive integer such as `2048 * 2`, and 0 for anything else."""
    parts = list(ast.walk(node))
    if not isinstance(node, ast.expr) or not all(isinstance(each, _CONSTANT) for each in parts):
        return 0
    if any(isinstance(each, ast.Constant) and type(each.value) is not int for each in parts):
        return 0
    with contextlib.suppress(ArithmeticError, ValueError):
        value = eval(compile(ast.Expression(node), "", "eval"))
        return max(value, 0) if type(value) is int else 0
    return 0
