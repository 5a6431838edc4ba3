"""Cases in files: vectors, dumps and the examples of known divergences share this form.

A document is flat: `op`, `dtype`, `layout`, then the op's inputs, arguments and upstream gradients
under their own names. Any value may be a codec node. An array may also be written by hand, as
nested lists or as a table with `values` or `fill`.
"""

from __future__ import annotations

import contextlib
import json
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import codec, dtypes, registry, shapes
from .adapter import Call
from .case import Case
from .dtypes import Array
from .errors import DamagedFile, UnknownName, UsageError
from .op import conventions_of, dtype_of

MAX_FILE_BYTES = 2**28

_MALFORMED = (
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    EOFError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextlib.contextmanager
def reading(place: object) -> Iterator[None]:
    """Turns whatever a malformed file raises into one error that names the place."""
    try:
        yield
    except OSError as error:
        raise DamagedFile(f"{place}: {error.strerror or error}") from error
    except KeyError as error:
        raise DamagedFile(f"{place}: the key {error} is missing") from error
    except (UsageError, *_MALFORMED) as error:
        raise DamagedFile(f"{place}: {error}") from error


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_FILE_BYTES:,} bytes")
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path), object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise ValueError(f"expected a JSON object, found a {type(document).__name__}")
    return document


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} stands twice")
        table[key] = value
    return table


def check_version(found: object, current: int) -> None:
    if found != current:
        raise ValueError(
            f"its format version is {found!r}, and this release reads version {current}. "
            "If a newer release wrote it, upgrade diffharness."
        )


def table_at(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """The optional table under `key`."""
    if not isinstance(table := document.get(key, {}), dict):
        raise ValueError(f"{key} must be a table of names and values, not {table!r}")
    return table


def check_keys(table: Mapping[str, Any], allowed: Collection[str]) -> None:
    for key in table:
        if key not in allowed:
            raise UnknownName("key", key, allowed)


def write_case(case: Case, put: codec.Put) -> dict[str, Any]:
    call = case.call
    values = {**call.inputs, **call.arguments}
    if case.grad_outputs is not None:
        names = shapes.upstream_names(registry.op(call.op))
        values |= dict(zip(names, case.grad_outputs, strict=True))
    labels = {"op": call.op, "dtype": case.dtype, "layout": call.layout, "invalid": case.invalid}
    return {
        **{key: label for key, label in labels.items() if label is not None},
        **{name: codec.encode(value, put) for name, value in values.items()},
        **({"asks": dict(call.conventions)} if call.conventions else {}),
        "axes": dict(case.axes),
    }


def read_case(
    document: Mapping[str, Any],
    case_id: str,
    get: codec.Get = codec.get_inline,
    other_keys: Collection[str] = (),
) -> Case:
    op, dtype = registry.op(document["op"]), document["dtype"]
    if dtype not in dtypes.NAMES:
        raise UnknownName("dtype", dtype, dtypes.NAMES)
    layout = document.get("layout", next(iter(op.layouts)))
    if layout not in op.layouts:
        raise UnknownName("layout", layout, op.layouts)
    names = op.layouts[layout]
    keys = ["op", "dtype", "layout", "axes", "invalid", "asks", *names, *op.arguments, *other_keys]
    check_keys(document, [*keys, *shapes.upstream_names(op)])
    inputs = {name: read_array(document, name, dtype, get) for name in names}
    given = {**getattr(op, "defaults", {}), **document}
    arguments = {name: _argument(given, name, get) for name in op.arguments}
    conventions_of(op, asks := table_at(document, "asks"))
    call = Call(op.name, inputs, arguments, layout, asks)
    axes = {name: str(value) for name, value in table_at(document, "axes").items()}
    if "invalid" in document:
        return Case(case_id, call, dtype, None, axes, str(document["invalid"]))

    op.validate(call)
    if (found := dtype_of(op, call)) != dtype:
        raise ValueError(f"dtype is {dtype}, but the inputs are {found}")
    upstream = shapes.upstream(op, op.outputs(call))
    if not any(result.name in document for result in upstream):
        return Case(case_id, call, dtype, None, axes)
    if dtype not in dtypes.FLOATS:
        raise ValueError(f"{dtype} has no gradient, so leave out {upstream[0].name}")
    grads = []
    for name, shape in ((result.name, result.shape) for result in upstream):
        grad = check_shape(name, read_array(document, name, dtype, get), shape)
        if grad.dtype.name != dtype or not np.isfinite(dtypes.widen(grad)).all():
            raise ValueError(f"{name} must hold finite {dtype} values")
        grads.append(grad)
    return Case(case_id, call, dtype, grads, axes)


def check_shape(name: str, array: Any, shape: tuple[int, ...]) -> Array:
    if not isinstance(array, np.ndarray) or array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {np.shape(array)}")
    return array


def _argument(document: Mapping[str, Any], name: str, get: codec.Get) -> Any:
    node = document[name]
    with reading(name):
        value = codec.decode(node, get)
    return tuple(value) if isinstance(value, list) else value


def read_array(document: Mapping[str, Any], name: str, dtype: str, get: codec.Get) -> Any:
    """An array, or a list of arrays if the value is a list of tables."""
    node = document[name]
    with reading(name):
        if isinstance(node, list) and node and isinstance(node[0], dict):
            return [_array(item, dtype, get) for item in node]
        return _array(node, dtype, get)


def _array(node: Any, dtype: str, get: codec.Get) -> Array:
    table = node if isinstance(node, dict) else {"values": node}
    if table.get("type") == "array":
        array: Array = codec.decode(table, get)
        return array
    check_keys(table, ("values", "fill", "shape", "dtype"))
    kind = dtypes.by_name(table.get("dtype", dtype))
    numbers = np.array(table["fill"] if "fill" in table else table["values"], dtype=object)
    for number in numbers.flat:
        if isinstance(number, list):
            raise ValueError("its rows differ in length")
        is_number = type(number) in (int, float) or (type(number) is bool and kind.kind == "b")
        if not is_number and number not in ("inf", "-inf", "nan"):
            raise ValueError(f"{number!r} is not a number")
    array = _whole(numbers, kind) if kind.kind in "iub" else _rounded(numbers, kind)
    if not array.size and "shape" not in table:
        raise ValueError('an empty array needs its shape, as in {"values": [], "shape": [0, 5]}')
    shape = tuple(table["shape"] if "fill" in table else table.get("shape", array.shape))
    codec.check_size(shape)
    return np.full(shape, array) if "fill" in table else array.reshape(shape)


def _whole(numbers: Array, kind: np.dtype[Any]) -> Array:
    """Not by way of float64, which would round the largest."""
    low, high = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    for number in numbers.flat:
        if isinstance(number, str) or not low <= number <= high or number != int(number):
            raise ValueError(f"{number} does not fit {kind.name}")
    return numbers.astype(kind)


def _rounded(numbers: Array, kind: np.dtype[Any]) -> Array:
    exact = numbers.astype(np.float64)
    with np.errstate(all="ignore"):
        array = exact.astype(kind)
    if (lost := np.isinf(dtypes.widen(array)) & np.isfinite(exact)).any():
        raise ValueError(f"{exact[lost][0]} does not fit {kind.name}")
    return array
