"""What is wrong with a plug-in's op, family or case, in words; nothing if it is in order."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .. import dtypes
from ..errors import InvalidInput
from . import shapes
from .case import Case
from .matrix import Axis, Family
from .op import OPTIONAL_MEMBERS, Hypothesis, Op, Step

_METHODS = ("validate", "features", "outputs", "gradients", "reference")
_NAMES = ("arguments", "output_names", "gradient_names")

#: An ID is split at "-" and "=", and a finding's key at "/".
_WORD = re.compile(r"[^-=/\s]+")


def op_problem(name: str, op: Any) -> str:
    if isinstance(op, type):
        return f"it names the class {op.__name__}, and must name an instance"
    missing = [
        each for each in ("name", "layouts", "conventions", *_NAMES) if not hasattr(op, each)
    ]
    missing += [f"{each}()" for each in _METHODS if not callable(getattr(op, each, None))]
    if missing:
        return f"an op needs {', '.join(missing)}; see diffharness.extend.Op"
    absent = [each for each in OPTIONAL_MEMBERS if not hasattr(op, each)]
    for own in {*dir(op)} - {*OPTIONAL_MEMBERS, *_METHODS, *_NAMES}:
        for meant in difflib.get_close_matches(own, absent, 1, 0.88) if own[0] != "_" else ():
            return f"{own} is no member of an op. Spell it {meant}, or start its name with _"
    if op.name != name or not name.isidentifier():
        return f"its op is named {op.name!r}; the two names must be one identifier"
    for each in ("layouts", "conventions"):
        table = getattr(op, each)
        if not isinstance(table, Mapping) or not all(_is_list(v) and v for v in table.values()):
            return f"{each} must be a dict of lists of names"
    if not op.layouts:
        return "layouts needs one entry at least, with the names of the inputs"
    for names in [*(getattr(op, each) for each in _NAMES), *op.layouts.values()]:
        if not _is_list(names) or not all(each.isidentifier() for each in names):
            return f"expected a list of identifiers, found {names!r}"
    inputs = next(iter(op.layouts.values()))
    if not {*op.gradient_names} <= {f"grad_{each}" for each in inputs}:
        return "each of gradient_names must be grad_ and the name of an input"
    for each, kind in (("steps", Step), ("hypotheses", Hypothesis)):
        if not all(isinstance(item, kind) for item in getattr(op, each, ())):
            return f"{each} must be a list of {kind.__name__}"
    return ""


def family_problem(op: str, family: Any, before: Sequence[Family]) -> str:
    if not isinstance(family, Family):
        return f"it gives a {type(family).__name__}, not a diffharness.extend.Family"
    if family.op != op:
        return f"asked for {op}, it gives a family of {family.op}; give none for other ops"
    if any(family.name == each.name for each in before):
        return f"{op} has a family named {family.name!r} already"
    if not all(
        isinstance(axis, Axis) and _is_list(axis.values) and axis.values for axis in family.axes
    ):
        return f"each axis of {family.name} must be an Axis with a list of strings"
    axes = {axis.name: axis.values for axis in family.axes}
    if not {*axes.get("dtype", ["none"])} <= {*dtypes.NAMES}:
        return f"{family.name} needs an axis 'dtype', with values among {', '.join(dtypes.NAMES)}"
    for word in [family.name, *axes, *(value for values in axes.values() for value in values)]:
        if not _WORD.fullmatch(word):
            return f"{word!r} stands in case IDs, so it must hold no '-', '=', '/' or space"
    return ""


def case_problem(op: Op, case: Case) -> str:
    call = case.call
    if call.layout is None or call.layout not in op.layouts:
        return f"its layout is {call.layout!r}, not one of {', '.join(op.layouts)}"
    for given, wanted in ((call.inputs, op.layouts[call.layout]), (call.arguments, op.arguments)):
        if set(given) != set(wanted) or (given is call.inputs and list(given) != list(wanted)):
            return f"it has {', '.join(given) or 'nothing'} in place of {', '.join(wanted)}"
    if case.invalid is None:
        try:
            op.validate(call)
        except InvalidInput as error:
            return str(error)
        wanted_shapes = [result.shape for result in shapes.upstream(op, op.outputs(call))]
        if case.grad_outputs is not None and [g.shape for g in case.grad_outputs] != wanted_shapes:
            return f"its upstream gradients must have the shapes {wanted_shapes}"
    return ""


def _is_list(names: Any) -> bool:
    return isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)
