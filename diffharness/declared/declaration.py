"""`op`: an op from a reference and a description of its inputs."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from .. import location, registry
from ..errors import UnknownName, UsageError
from ..framework import Function
from ..spec.declaration import Declaration
from ..spec.form import Form
from ..spec.matrix import Family
from ..spec.op import check_names
from . import clues, stated
from .cases import Cases
from .declared_op import DeclaredOp
from .description import Description
from .families import Families
from .oracle_op import Side
from .steps import Steps

_Describe = Callable[[], tuple[Side, Description]]


class Declared(Declaration):
    """It can be called like its reference, which does not run until a case is needed."""

    def __init__(
        self, name: str, reference: Side, describe: _Describe, scope: Mapping[str, Any]
    ) -> None:
        functools.update_wrapper(self, reference.function, updated=())
        self.name, self.framework, self.reference = name, reference.framework, reference.function
        self._describe, self._scope = functools.cache(describe), scope
        self._families: dict[bool, list[Family]] = {}
        #: The op of which this is the `frozen` one.
        self._module: Declared | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.reference(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    @property
    def description(self) -> Description:
        return self._describe()[1]

    @functools.cached_property
    def op(self) -> DeclaredOp:
        cases = self._cases
        cases.check_plain()
        cases.op.steps, cases.op.clues = Steps(cases).all(), functools.partial(clues.clues, cases)
        return cases.op

    @functools.cached_property
    def outline(self) -> Form:
        return self.description.form(self.name)

    def families(self, tier: str) -> Sequence[Family]:
        if (is_quick := tier == "quick") not in self._families:
            self._families[is_quick] = Families(self._cases, tier, lambda: self.op).all()
        return self._families[is_quick]

    def place(self) -> str:
        if self._module:
            return (place := self._module.place()) and f"{place}.frozen"
        return location.find(self, self._scope)

    @functools.cached_property
    def frozen(self) -> Declared:
        """The op of a module, for a port or an export that has the same weights built in."""
        side, description = self._describe()
        side = Side(side.framework, registry.framework(side.framework).frozen(side.function))
        made = Declared(self.name, side, lambda: (side, description.without_state()), self._scope)
        made._module = self
        made.op.notes.append("the gradients of the module's parameters, which a port lacks")
        return made

    @functools.cached_property
    def _cases(self) -> Cases:
        return Cases(self.name, *self._describe(), self)


@overload
def op(reference: Function | str, *, framework: str = ..., **options: Any) -> Declared: ...
@overload
def op(*, framework: str, **options: Any) -> Callable[[Function], Declared]: ...
def op(
    reference: Function | str | None = None,
    *,
    framework: str = "",
    inputs: Any = None,
    arguments: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Any] | None = None,
    where: Callable[..., Any] | None = None,
    examples: Sequence[Any] | None = None,
    name: str = "",
    **unknown: Any,
) -> Any:
    """Declares an op, for `check`, `suite` and the commands. It is also a decorator.

    `reference` is a plain function or a module of `framework`: "torch", "jax" or "numpy". `inputs`
    has a shape such as "... n", or a `Tensor`, for each input; `arguments` has the choices of each
    other parameter. `sizes` replaces a dimension's own choices, and `where` rules combinations
    out. `examples` are calls that work; without `inputs`, the description is inferred from them.

    Given a declared op or its name, it makes the same op with other `arguments`, `sizes` or
    `where`. docs/your-op.md describes them all.
    """
    scope = sys._getframe(1).f_globals
    check_names("option of op", unknown, _OPTIONS)

    def declare(reference: Function | str) -> Declared:
        base = registry.ops().get(reference) if isinstance(reference, str) else reference
        if isinstance(reference, str) and not isinstance(base, Declared):
            declared = [n for n, each in registry.ops().items() if isinstance(each, Declared)]
            raise UnknownName("declared op", reference, declared)
        if not callable(base):
            raise UsageError(f"the reference must be a function, not {reference!r}.")
        if isinstance(base, Declared) and inputs is None and not examples:
            whole = base._describe
            side = Side(base.framework, base.reference)
            describe = lambda: (whole()[0], whole()[1].narrowed(arguments, sizes, where))  # noqa: E731
            return Declared(_checked(name or base.name), side, describe, scope)
        registry.check_framework(chosen := framework or getattr(base, "framework", None))
        side = Side(str(chosen), base.reference if isinstance(base, Declared) else base)
        given = inputs, arguments, sizes, where, () if examples is None else examples
        describe = functools.partial(stated.describe, side, *given)
        return Declared(_checked(name or _name_of(base)), side, describe, scope)

    return declare if reference is None else declare(reference)


_OPTIONS = ("framework", "inputs", "arguments", "sizes", "where", "examples", "name")


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    name = str(getattr(function, "__name__", type(function).__name__))
    return "op" if name == "<lambda>" else re.sub(r"\W", "_", name)


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(f"an op's name stands in IDs, so it must be an identifier, not {name!r}.")
    return name
