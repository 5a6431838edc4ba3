"""The single steps of an examination. Each runs in a process of its own, and returns plain data."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import diffharness
from diffharness import dtypes
from diffharness.dtypes import Array
from diffharness.errors import DeviceFault, stop_if_out_of_memory
from diffharness.spec.matrix import Family

from . import declaring, parameters
from .isolation import cpu_limit
from .pair import Pair, on

#: Arrays as nested lists, which are repeated to fill any shape. None stands for the problem's own.
Pattern = Sequence[Any] | None

#: A wrong value that is off by less would pass `allclose`, at the tolerance usual for float32.
_SMALL = 1e-4
#: From here on it fails KernelBench's own check.
GROSS = 1e-2

#: The most elements of a failing input that are tried again at other sizes.
_PATTERN = 2**18


def described(pair: Pair) -> dict[str, Any]:
    """Builds the solution, and says how its parameters fit the problem's."""
    reference, _, found = pair.models({**pair.problem.sizes, **pair.sizes})
    return {
        "unequal": found.unequal,
        "lacking": found.lacking,
        "constant": parameters.constant(reference, found),
        "dropout": parameters.has_dropout(reference),
    }


def called(pair: Pair, seconds: float, pattern: Pattern) -> dict[str, Any]:
    """One call of the solution, with no bounds. At the problem's own sizes, a gross error shows."""
    pair.models({**pair.problem.sizes, **pair.sizes})
    draws = [each.to(pair.place) for each in _draws(pair, pattern)]
    limit = cpu_limit(seconds) if pair.device == "cuda-host" else contextlib.nullcontext()
    try:
        with on(pair.device), limit:
            found = pair.solution(*draws)
    except Exception as error:
        stop_if_out_of_memory(error)
        kind = error.kind if isinstance(error, DeviceFault) else type(error).__name__
        return {"failures": [{"kind": kind, "detail": str(error), "sizes": pair.sizes}]}
    if not pair.sizes:
        right = pair.reference(*(each.to(pair.place) for each in _draws(pair, pattern)))
        if (off := _error(_arrays(found), _arrays(right))) >= GROSS:
            detail = f"a value is off by {off:.3g}, against Model in its own dtype"
            return {"failures": [{"kind": "value", "detail": detail, "error": off, "sizes": {}}]}
    return {"failures": []}


def compared(pair: Pair, file: Path, out: Path | None, pattern: Pattern = None) -> dict[str, Any]:
    """One call, judged."""
    functions = declaring.imported(pair, file)
    result = diffharness.compare(
        functions.ModelNew,
        functions.Model,
        _draws(pair, pattern),
        framework="torch",
        reference_framework="torch",
        **{"device": pair.device, "wrt": [], "unsupported": "strides", "shrink": 0, "out": out},
    )
    return _plain(pair, result)


def generated(
    pair: Pair, file: Path, out: Path | None, part: str, freedom: declaring.Freedom, shrink: float
) -> dict[str, Any]:
    """The cases of one `part`: "examples", "sizes", "values" or "non-finite"."""
    module = declaring.imported(pair, file, freedom)
    select = [
        f"*-{family.name}{label}"
        for family in module.op.families("quick")
        for label in _labels(family, part)
    ]
    if not select:
        return {"failures": []}
    result = diffharness.check(
        module.op,
        module.ModelNew,
        framework="torch",
        devices=pair.device,
        backward=False,
        unsupported="strides",
        select=select,
        seed=pair.seed,
        shrink=shrink,
        out=out,
    )
    return _plain(pair, result)


def _labels(family: Family, part: str) -> list[str]:
    if family.name != "values":
        return ["*"] if {"edges": "sizes"}.get(family.name, family.name) == part else []
    (kinds,) = (axis.values for axis in family.axes if axis.name == "values")
    return [
        f"-{each}" for each in kinds if part == ("non-finite" if "masked" in each else "values")
    ]


def _draws(pair: Pair, pattern: Pattern) -> list[torch.Tensor]:
    draws = pair.problem.draws(pair.sizes)
    for draw, values in zip(draws, pattern or (), strict=False):
        corner: Any = (*map(slice, draw.shape), ...)
        part = np.array(values)[corner]
        widths = [(0, whole - side) for whole, side in zip(draw.shape, part.shape, strict=True)]
        draw.copy_(torch.from_numpy(np.pad(part, widths, "wrap") if widths else part))
    return draws


def _plain(pair: Pair, result: diffharness.Result) -> dict[str, Any]:
    failures = []
    for finding in (each for each in result.findings if each.fails):
        assert finding.call is not None
        arrays = list(finding.call.inputs.values())
        is_small = sum(each.size for each in arrays) <= _PATTERN
        error = _error_at(pair, arrays) if finding.symptom in ("value", "nan", "inf") else None
        failures.append(
            {
                "kind": "precision" if error is not None and error < _SMALL else finding.symptom,
                "error": error,
                "detail": finding.detail,
                "sizes": pair.sizes_of([each.shape for each in arrays]),
                "input": [*finding.summary, *(f"It fails {clue}." for clue in finding.clues)],
                "repro": finding.folder and str(finding.folder / "repro.py"),
                "pattern": [x.tolist() for x in arrays] if is_small else None,
            }
        )
    return {"failures": failures, "checks": result.counts, "notes": result.notes}


def _error_at(pair: Pair, arrays: Sequence[Array]) -> float:
    draws = [torch.from_numpy(dtypes.plain(x).copy()) for x in arrays]
    draws = [x.to(pair.place, own.dtype) for x, own in zip(draws, pair.sizing.draws, strict=True)]
    right = _arrays(pair.reference(*(each.clone() for each in draws)))
    with on(pair.device):
        found = pair.solution(*draws)
    return _error(_arrays(found), right)


def _arrays(result: Any) -> list[torch.Tensor]:
    return [each.detach().cpu() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]


def _error(found: Sequence[torch.Tensor], right: Sequence[torch.Tensor]) -> float:
    """One of the two that is not finite counts as 1, and so does a wrong shape."""
    if [each.shape for each in found] != [each.shape for each in right]:
        return 1.0
    largest = 0.0
    for got, expected in zip(found, right, strict=True):
        wide = torch.promote_types(expected.dtype, torch.float32)
        got, expected = got.to(wide), expected.to(wide)
        errors = ((got - expected).abs() / expected.abs().clamp(min=1)).nan_to_num(1, 1)
        errors[(got == expected) | (got.isnan() & expected.isnan())] = 0
        largest = max(largest, float(errors.max()) if errors.numel() else 0)
    return largest
