"""What a function's signature tells: its name, the arguments that it takes, and their order."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..engine.backend import Origin
from ..errors import UsageError
from ..framework import Framework, Function
from ..spec.form import Form
from ..spec.op import Op


def problem(
    function: Function | None,
    op: Op | Form,
    arrays: Sequence[str],
    keywords: Mapping[str, Any],
    shown: Iterable[str],
) -> str:
    """Why it cannot be called with these, if its signature shows that."""
    try:
        declared = inspect.signature(function, follow_wrapped=False)  # type: ignore[arg-type]
    except (TypeError, ValueError):  # no function, or a built-in one
        return ""
    try:
        declared.bind(*arrays, **keywords)
    except TypeError as error:
        name = name_of(function)
        takes = ", ".join(str(p.replace(annotation=p.empty)) for p in declared.parameters.values())
        return (
            f"{name}({takes}) cannot be called as {op.name} is: {error}. "
            f"Expected {usage(name, shown, arrays)}; wrap it in a function like that."
        )
    return ""


def check_form(form: Form, framework: Framework, fn: Function, backward: Function | None) -> None:
    """Raises unless these can be called as the op's reference is."""
    arrays = [each if isinstance(each, str) else "[...]" for each in form.args]
    grads = [f"grad_{name}" for name in form.dtypes if name not in form.index_names]
    for function, first in ((fn, []), (backward, grads)):
        function = getattr(function, "forward", function)
        if found := problem(function, form, [*first, *arrays], form.kwargs, form.kwargs):
            raise UsageError(found)
    if takes_inputs_first(form, backward):
        raise UsageError(f"expected {usage('backward', form.kwargs, [*grads, *arrays])}.")
    parameters, _ = framework.state(fn)
    lacking = {own for name, own in form.parameters.items() if name in form.wrt} - {*parameters}
    if form.parameters and (odd := lacking | ({*parameters} - {*form.parameters.values()})):
        raise UsageError(
            f"the reference is a module, so {name_of(fn)} must be one whose parameters have the "
            f"same names. Only one of the two has {', '.join(sorted(odd))}. If it has the same "
            "weights built in, give it the op's `.frozen`."
        )


def usage(name: str, arguments: Iterable[str], arrays: Sequence[str]) -> str:
    return f"{name}({', '.join([*arrays, *(f'{each}=...' for each in arguments)])})"


def takes_inputs_first(op: Op | Form, backward: Function | None) -> bool:
    """A backward takes the upstream gradient first, unless it names the op's first input first."""
    try:
        first = next(iter(inspect.signature(backward).parameters), None)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return first in (next(iter(op.layouts.values()))[0], "input")


def keywords(op: Op, function: Function, backward: Function | None) -> Origin:
    """Which of the op's arguments the function does without."""
    try:
        own, *others = (_parameters(each) for each in (function, backward) if each)
    except (TypeError, ValueError):
        return Origin("", "")
    takes_all = _takes_any_keyword(own)
    lacking = [name for name in getattr(op, "omissible", ()) if name not in own and not takes_all]
    optional = [
        name
        for name in op.arguments
        if all(name in p and p[name].default is not inspect.Parameter.empty for p in (own, *others))
    ]
    if len(lacking) == len(op.arguments):  # it is more likely another op's function
        lacking = []
    return Origin("", "", lacking=lacking, optional=optional)


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    function = getattr(function, "_orig_mod", function)  # of a compiled module
    named = owner if isinstance(owner, type) else getattr(function, "func", function)
    name = getattr(named, "__name__", type(named).__name__)
    return "function" if name == "<lambda>" else label(str(name))


def label(text: str) -> str:
    """A name that can stand in a finding's key."""
    return re.sub(r"[/\s]", "_", text)


def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    """A wrapper's own, unless it passes on whatever it gets."""
    with contextlib.suppress(ValueError):  # a compiled wrapper
        own = inspect.signature(function, follow_wrapped=False).parameters
        if not _takes_any_keyword(own):
            return own
    return inspect.signature(function).parameters


def _takes_any_keyword(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters.values())
