"""Cases in files: vectors, dumps and the examples of known divergences share this form.

A document is flat: `op`, `dtype`, `layout`, then the op's inputs, arguments and upstream gradients
under their own names, each in a form that `written` reads.
"""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import codec, dtypes, limits, registry, shapes
from ..adapter import Call
from ..case import Case
from ..dtypes import Array
from ..errors import DamagedFile, UsageError
from ..op import Op, dtype_of
from . import spelling, written

_CHUNK_BYTES = 2**20

_MALFORMED = (
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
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
    except MemoryError as error:
        raise UsageError(f"{place}: there is not enough memory to read it") from error
    except RecursionError as error:
        raise DamagedFile(f"{place}: {limits.DEPTH.refusal('its nesting')}") from error
    except (UsageError, *_MALFORMED) as error:
        raise DamagedFile(f"{place}: {error}") from error


def read_bytes(path: Path, limit: limits.Limit = limits.FILE) -> bytes:
    data = bytearray()
    with path.open("rb") as file:
        limit.check(os.fstat(file.fileno()).st_size, "the file")
        while chunk := file.read(_CHUNK_BYTES):  # a pipe has no size
            data += chunk
            limit.check(len(data), "the file")
    return bytes(data)


def read_text(path: Path) -> str:
    """JSON or TOML that is small enough to parse."""
    data = read_bytes(path)
    limits.VALUES.check(sum(map(data.count, b",[{=")), "the file")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: it is not in UTF-8. Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_text(path))


def parse_json(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise ValueError(f"expected a JSON object, found a {type(document).__name__}")
    return document


@contextlib.contextmanager
def edited(path: Path) -> Iterator[dict[str, Any]]:
    """A JSON file that someone wrote. While it is open, a misspelt name's error has its line."""
    text = read_text(path)
    with spelling.located(text):
        document = parse_json(text)
        written.check_size(document)
        yield document


def files_in(path: Path, suffix: str) -> list[Path]:
    """The file itself, or those of a folder with this suffix. Hidden ones are an editor's."""
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.iterdir() if p.suffix.lower() == suffix and p.name[0] != ".")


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


def conventions_at(document: Mapping[str, Any], key: str, op: Op) -> dict[str, str]:
    named = spelling.keyed(table_at(document, key), op.conventions, f"convention of {op.name}")
    return {
        name: spelling.one_of(f"choice of {name}", choice, op.conventions[name])
        for name, choice in named.items()
    }


def op_of(document: Mapping[str, Any]) -> Op:
    return registry.op(spelling.one_of("op", spelling.required(document, "op"), registry.ops()))


def spelled_case(
    document: Mapping[str, Any], op: Op, other_keys: Collection[str] = ()
) -> dict[str, Any]:
    """With its keys, op, dtype and layout in the letter case of their definitions."""
    inputs = [name for names in op.layouts.values() for name in names]
    spelt = spelling.keyed(document, _keys(op, inputs, other_keys))
    for key, choices in (("op", registry.ops()), ("dtype", dtypes.NAMES), ("layout", op.layouts)):
        if key in spelt:
            spelt[key] = spelling.one_of(key, spelt[key], choices)
    return spelt


def _keys(op: Op, inputs: Collection[str], other_keys: Collection[str]) -> list[str]:
    labels = ("op", "dtype", "layout", "axes", "invalid", "asks")
    return [*labels, *inputs, *op.arguments, *other_keys, *shapes.upstream_names(op)]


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
    op = op_of(document)
    document = spelled_case(document, op, other_keys)
    written.check_size(document)
    dtype, layout = document["dtype"], document.get("layout", next(iter(op.layouts)))
    names = op.layouts[layout]
    spelling.keyed(document, _keys(op, names, other_keys))  # no input of another layout
    inputs = {name: read_array(document, name, dtype, get) for name in names}
    given = {**getattr(op, "defaults", {}), **document}
    arguments = {name: _argument(given, name, get) for name in op.arguments}
    call = Call(op.name, inputs, arguments, layout, conventions_at(document, "asks", op))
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
        return written.argument(node, get)


def read_array(document: Mapping[str, Any], name: str, dtype: str, get: codec.Get) -> Any:
    """An array, or a list of arrays if the value is a list of tables."""
    node = document[name]
    with reading(name):
        if isinstance(node, list) and node and isinstance(node[0], dict):
            return [written.array(item, dtype, get) for item in node]
        return written.array(node, dtype, get)
