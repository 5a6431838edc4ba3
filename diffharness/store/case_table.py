"""Cases in files: vectors, dumps and the examples of known divergences share this form.

A case is one flat table: `op`, `dtype`, `layout`, then the op's inputs, arguments and upstream
gradients under their own names, each in a form that `written` reads.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .. import codec, dtypes, registry
from ..adapter import Call
from ..dtypes import Array
from ..spec import shapes
from ..spec.case import Case
from ..spec.form import Form
from ..spec.op import Op, dtype_of
from . import documents, spelling, written

_FORM = "call-form"


def read(
    document: Mapping[str, Any],
    case_id: str,
    get: codec.Get = codec.get_inline,
    other_keys: Collection[str] = (),
    op: Op | None = None,
) -> Case:
    """`op` is the one that the document names, unless that is installed."""
    if _FORM in document:
        return _read_with_form(document, case_id, get)
    op = op or op_of(document)
    own = op if isinstance(op, Form) else None
    document = spelled(document, op, other_keys)
    written.check_size(document)
    dtype, layout = document["dtype"], document.get("layout", next(iter(op.layouts)))
    names = op.layouts[layout]
    spelling.keyed(document, _keys(op, names, other_keys))  # no input of another layout
    inputs = {name: read_array(document, name, dtype, get) for name in names}
    given = {**getattr(op, "defaults", {}), **document}
    arguments = {name: _argument(given, name, get) for name in op.arguments}
    call = Call(op.name, inputs, arguments, layout, conventions_at(document, "asks", op))
    axes = {name: str(value) for name, value in documents.table_at(document, "axes").items()}
    if "invalid" in document:
        return Case(case_id, call, dtype, None, axes, str(document["invalid"]))

    op.validate(call)
    if (found := dtype_of(op, call)) != dtype:
        raise ValueError(f"dtype is {dtype}, but the inputs are {found}")
    upstream = shapes.upstream(op, op.outputs(call))
    if not any(result.name in document for result in upstream):
        return Case(case_id, call, dtype, None, axes, op=own)
    if dtype not in dtypes.FLOATS:
        raise ValueError(f"{dtype} has no gradient, so leave out {upstream[0].name}")
    grads = []
    for each in upstream:
        grad = check_shape(each.name, read_array(document, each.name, each.dtype, get), each.shape)
        if grad.dtype.name != each.dtype or not np.isfinite(dtypes.widen(grad)).all():
            raise ValueError(f"{each.name} must hold finite {each.dtype} values")
        grads.append(grad)
    return Case(case_id, call, dtype, grads, axes, op=own)


def write(case: Case, put: codec.Put) -> dict[str, Any]:
    call = case.call
    values = {**call.inputs, **call.arguments}
    if isinstance(case.op, Form):  # as text, since TOML has no None
        form = repr([case.op.literal(), codec.encode(dict(call.arguments), codec.put_inline)])
        values = {_FORM: form, **call.inputs}
    if case.grad_outputs is not None:
        names = shapes.upstream_names(registry.op_of(case))
        values |= dict(zip(names, case.grad_outputs, strict=True))
    labels = {"op": call.op, "dtype": case.dtype, "layout": call.layout, "invalid": case.invalid}
    return {
        **{key: label for key, label in labels.items() if label is not None},
        **{name: codec.encode(value, put) for name, value in values.items()},
        **({"asks": dict(call.conventions)} if call.conventions else {}),
        "axes": dict(case.axes),
    }


def _read_with_form(document: Mapping[str, Any], case_id: str, get: codec.Get) -> Case:
    """Its op has only its names, until the reference is at hand."""
    written.check_size(document)
    fields, encoded = ast.literal_eval(document[_FORM])
    form: Any = Form.of_literal(fields)
    arguments = codec.decode(encoded, codec.get_inline)
    if not all(name.isidentifier() for name in [*form.inputs, *form.arguments, *form.dtypes]):
        raise ValueError("its names are damaged")
    dtype, upstream = (
        spelling.one_of("dtype", document["dtype"], dtypes.STORED),
        shapes.upstream_names(form),
    )
    inputs = {name: read_array(document, name, dtype, get) for name in form.inputs}
    grads = [read_array(document, name, dtype, get) for name in upstream if name in document]
    axes = {name: str(value) for name, value in documents.table_at(document, "axes").items()}
    call = Call(form.name, inputs, arguments, next(iter(form.layouts)))
    return Case(case_id, call, dtype, grads or None, axes, op=form)


def op_of(document: Mapping[str, Any]) -> Op:
    return registry.op(spelling.one_of("op", spelling.required(document, "op"), registry.ops()))


def spelled(
    document: Mapping[str, Any], op: Op, other_keys: Collection[str] = ()
) -> dict[str, Any]:
    """With its keys, op, dtype and layout in the letter case of their definitions."""
    inputs = [name for names in op.layouts.values() for name in names]
    spelt = spelling.keyed(document, _keys(op, inputs, other_keys))
    for key, choices in (("op", [op.name]), ("dtype", dtypes.NAMES), ("layout", op.layouts)):
        if key in spelt:
            spelt[key] = spelling.one_of(key, spelt[key], choices)
    return spelt


def conventions_at(document: Mapping[str, Any], key: str, op: Op) -> dict[str, str]:
    named = spelling.keyed(
        documents.table_at(document, key), op.conventions, f"convention of {op.name}"
    )
    return {
        name: spelling.one_of(f"choice of {name}", choice, op.conventions[name])
        for name, choice in named.items()
    }


def read_array(document: Mapping[str, Any], name: str, dtype: str, get: codec.Get) -> Any:
    """An array, or a list of arrays if the value is a list of tables."""
    node = document[name]
    with documents.reading(name):
        if isinstance(node, list) and node and isinstance(node[0], dict):
            return [written.array(item, dtype, get) for item in node]
        return written.array(node, dtype, get)


def check_shape(name: str, array: Any, shape: tuple[int, ...]) -> Array:
    if not isinstance(array, np.ndarray) or array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {np.shape(array)}")
    return array


def _keys(op: Op, inputs: Collection[str], other_keys: Collection[str]) -> list[str]:
    labels = ("op", "dtype", "layout", "axes", "invalid", "asks")
    return [*labels, *inputs, *op.arguments, *other_keys, *shapes.upstream_names(op)]


def _argument(document: Mapping[str, Any], name: str, get: codec.Get) -> Any:
    node = document[name]
    with documents.reading(name):
        return written.argument(node, get)
