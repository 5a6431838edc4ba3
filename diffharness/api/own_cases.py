"""The cases that an author gives as `cases=`: dicts, or files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import codec, dtypes, limits
from ..spec import shapes
from ..spec.case import Case
from ..store import case_table, documents, spelling
from .options import Options

OWN = "own"


def read(options: Options, taken: Sequence[str], first: int = 0) -> dict[str, Case]:
    """By their IDs, which count from `first`. One without a dtype comes in each that is `taken`."""
    cases: list[Case] = []
    for number, given in enumerate(options.cases):
        if isinstance(given, (str, os.PathLike)):
            with documents.reading(given), documents.edited(Path(given)) as document:
                cases += _cases(options, taken, document, first + number)
        else:
            with documents.reading(f"cases[{number}]"):
                cases += _cases(options, taken, _document(given), first + number)
    return {case.id: case for case in cases}


def _cases(
    options: Options, taken: Sequence[str], document: dict[str, Any], number: int
) -> Iterator[Case]:
    op = options.op
    documents.check_version(spelling.first(document, "version", 1), 1)
    if str(named := spelling.first(document, "op", op.name)).lower() != op.name.lower():
        raise ValueError(f"its op is {named}, which is not being checked")
    document = case_table.spelled(document, op, ["version"])
    document.pop("version", None)
    document = {"op": op.name, "layout": options.layouts[0], **document}
    first = document.get(op.layouts[options.layouts[0]][0])
    own = spelling.first(first, "dtype") if isinstance(first, dict) else None
    fixed = document.get("dtype") or spelling.known_as(own, dtypes.NAMES)
    for name, value, allowed in (
        ("layout", document["layout"], options.layouts),
        ("dtype", fixed, [None, *taken]),
    ):
        if value not in allowed:
            raise ValueError(f"its {name} is {value}, which is not being checked")
    for dtype in [fixed] if fixed else taken:
        case_id = f"{op.name}-{dtype}-{OWN}-{number}"
        case = case_table.read({**document, "dtype": dtype}, case_id, op=op)
        if case.grad_outputs is None and case.invalid is None and dtype in dtypes.FLOATS:
            rng = np.random.default_rng(abs(options.seed))
            upstream = shapes.upstream(op, op.outputs(case.call))
            grads = [
                rng.standard_normal(each.shape).astype(dtypes.by_name(each.dtype))
                for each in upstream
            ]
            case = replace(case, grad_outputs=grads or None)
        yield replace(case, axes={"family": OWN})


def _document(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"expected a dict of inputs and arguments, not a {type(given).__name__}")

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            array = np.asarray(value)
            limits.ARRAY.check(array.size, f"the shape {array.shape}")
            return array.copy() if min(array.strides, default=0) < 0 else array
        return value

    def node(value: Any) -> Any:
        is_table = isinstance(value, Mapping) or (
            isinstance(value, list) and not _has_arrays(value)
        )
        return value if is_table else codec.encode(value, codec.put_inline)

    return {name: node(plain(value)) for name, value in given.items()}


def _has_arrays(values: list[Any]) -> bool:
    return any(isinstance(value, (np.ndarray, np.generic)) for value in values)
