"""The cases of `upsample_nearest`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from diffharness import dtypes, registry
from diffharness.extend import Axis, Case, Family, InvalidInput
from diffharness.spec.matrix import ASKS, Row

from ..axes import GRAD_MEMORY, INT_TYPE, X_MEMORY, apart
from . import common
from .common import shape_of

_OP = "upsample_nearest"

#: By rank. The axes past the first two are resized, or all if there are no more.
_SHAPES = {"4": (2, 3, 5, 7), "1": (7,), "2": (5, 7), "3": (2, 3, 7), "5": (2, 2, 3, 5, 7)}

#: The scales of the last three axes.
_WHOLE = {"whole": (4, 2, 3), "double": (2, 2, 2), "same": (1, 1, 1), "one_axis": (1, 3, 1)}
_FRACTIONS = {
    "fraction": (1.25, 2.5, 1.5),
    "inexact": (1.3, 1.7, 0.6),
    "halved": (0.5, 0.5, 0.5),
    "down": (0.7, 0.4, 0.75),
    "barely": (1.2, 2.1, 1.1),  # as many outputs as a whole scale gives, which invites a shortcut
    "single": (0.5, 0.25, 0.2),
}
_LEADING = {"leading": (2, 3, 1, 2, 1), "leading_fraction": (1.5, 0.75, 2, 1.5, 0.5)}
_RATIOS = _WHOLE | _FRACTIONS | _LEADING

_GIVEN = Axis(
    "given", ("scales", "sizes"), apart=["sizes"], needs={"scales": ["scales"], "sizes": ["sizes"]}
)
_SCALE_TYPES = ("float16", "float32", "float64", "int32", "uint8")

#: Scales that binary cannot hold, on lengths at which a coordinate comes near an integer.
_DECIMALS = ("1.1", "1.2", "1.4", "2.2", "0.6", "0.7", "0.3", "3.3")

#: Under which a coordinate that is an integer, or an integer and a half, lies on a boundary.
_MODES = {
    "own": {},
    "asymmetric": {"coordinates": "asymmetric", "rounding": "floor"},
    "centres": {"coordinates": "half_pixel", "rounding": "round_prefer_ceil"},
    "corners": {"coordinates": "align_corners", "rounding": "floor"},
}

_LINES = ("first", "second")

_LARGE = {
    "past_float16": ((1, 1, 2, 3001), (1, 1, 1, 1.5)),
    "past_16_bits": ((1, 1, 70_001, 1), (1, 1, 2, 1)),
    # Coordinates a hair below an integer, and products past 32 bits.
    "coprime": ((1, 1, 1, 50_021), (1, 1, 1, 50_023.5 / 50_021)),
    "steep": ((1, 2, 2, 3), (1, 1, 64, 80)),
    "many_planes": ((2, 35_001, 1, 1), (1, 1, 1, 2)),
}

_FAULTS = {
    name: (name, (1, 2, 3, 4), arguments)
    for name, arguments in {
        "both": {"scales": (1.0, 1.0, 2.0, 2.0), "sizes": (1, 2, 6, 8)},
        "neither": {},
        "length": {"scales": (1.0, 1.0, 2.0)},
        "zero_scale": {"scales": (1.0, 1.0, 0.0, 2.0)},
        "zero_size": {"sizes": (1, 2, 0, 8)},
    }.items()
}


def families(op: str, tier: str) -> list[Family]:
    fractional = {"fractional": [*_FRACTIONS, "leading_fraction"], "leading_axes": list(_LEADING)}
    ranks = {"leading_axes": ["1", "2"], **{f"rank_{rank}": [rank] for rank in _SHAPES}}
    tiny = [
        *(common.ANY_DTYPE, apart("ratio", *_RATIOS, shown=True, reshapes=True, needs=fractional)),
        *(common.COPIED_DATA, apart("rank", *_SHAPES, reshapes=True, needs=ranks), _GIVEN),
        *(X_MEMORY, GRAD_MEMORY, INT_TYPE),
        apart("scale_type", "float", "int", *_SCALE_TYPES, needs={"numpy_scalars": _SCALE_TYPES}),
    ]
    pairs = [("dtype", "data"), ("ratio", "rank"), ("ratio", "given"), ("ratio", "x_memory")]
    plain = apart("dtype", "float32", *([] if tier == "quick" else ["float64"]), reshapes=True)
    choices = registry.op(op).conventions
    options = [
        apart("dtype", "float32"),
        common.asking("coordinates", *choices["coordinates"]),
        common.asking("rounding", *choices["rounding"]),
        apart("ratio", "fraction", "halved", "whole", "double", "inexact", "single", reshapes=True),
        _GIVEN,
    ]
    modes = ("coordinates", "rounding")
    lengths = _treacherous()[: 8 if tier == "quick" else None]
    sweep = [
        *(plain, _fractional("lengths", lengths, "sizes"), _memory(tier)),
        apart(
            "mode", *list(_MODES)[: 2 if tier == "quick" else None], needs={ASKS: list(_MODES)[1:]}
        ),
        # Both resizes of a plane, or one alone along a line, for which there are other kernels.
        apart(
            "along", "plane", *_LINES, reshapes=True, needs={"rank_4": ["plane"], "rank_3": _LINES}
        ),
    ]
    rescaled = [apart("dtype", "float32"), common.asking("scale", *choices["scale"])]
    rescaled += [Axis("ratio", ("fraction", "inexact", "down"), reshapes=True)]
    decimal = [plain, _fractional("scale", _DECIMALS, "scales", "rank_4"), _memory(tier)]
    limit = {"fractional": ["past_float16", "coprime"], "rank_4": list(_LARGE)}
    large = [
        common.large_dtypes(tier, "uint8"),
        apart("limit", *_LARGE, shown=True, reshapes=True, needs=limit),
        _GIVEN,
    ]
    return [
        common.family(
            *(op, tier, "tiny", tiny, _tiny, _allows),
            pairs=pairs,
            triples=[("ratio", "rank", "given"), ("ratio", "rank", "x_memory")],
        ),
        common.rejects(op, tier, _FAULTS),
        common.family(
            op,
            tier,
            "options",
            options,
            _options,
            pairs=[modes],
            triples=[(*modes, "ratio", "given")],
        ),
        common.family(
            op,
            tier,
            "sweep",
            sweep,
            _sweep,
            pairs=[("lengths", "mode"), ("lengths", "along")],
            triples=[("lengths", "mode", "along")],
            batch=10,
        ),
        common.family(op, tier, "rescaled", rescaled, _options, pairs=[("scale", "ratio")]),
        common.family(op, tier, "decimal", decimal, _decimal, batch=10),
        common.family(op, tier, "large", large, _large, pairs=[("limit", "given")], batch=10),
    ]


def _fractional(name: str, choices: Sequence[str], *more: str) -> Axis:
    needs = dict.fromkeys(("fractional", *more), choices)
    return apart(name, *choices, shown=True, reshapes=True, needs=needs)


def _memory(tier: str) -> Axis:
    kinds = ["contiguous"] if tier == "quick" else ["contiguous", "channels_last"]
    return apart("x_memory", *kinds, needs={"strides": ["channels_last"]})


@functools.cache
def _treacherous() -> list[str]:
    """Two resizes to a case, of those up to 64 cells that a usual formula in float32 gets wrong.

    The formulas take turns, each from its smallest lengths.
    """
    side, size, i = np.ogrid[1:65, 1:65, 0:64]
    one, other, at = (each.astype(np.float32) for each in (side, size, i))
    half = np.float32(0.5)
    formulas = [
        (at / (other / one), i * side // size),
        (at * (one / other), i * side // size),
        (at * (1 / (other / one)), i * side // size),
        ((at + half) * (one / other), (2 * i + 1) * side // (2 * size)),
    ]
    wrong = (
        np.argwhere(((np.floor(got) != exact) & (i < size)).any(-1)) + 1 for got, exact in formulas
    )
    ranked = (sorted(each.tolist(), key=sum) for each in wrong)
    turns = itertools.chain(*itertools.zip_longest(*ranked))
    names = list(dict.fromkeys(f"{pair[0]}to{pair[1]}" for pair in turns if pair))
    return [f"{down}_{across}" for down, across in zip(names[::2], names[1::2], strict=False)]


def _arguments(shape: Sequence[int], scales: Sequence[float], row: Row) -> dict[str, Any]:
    if row.get("given") == "sizes":
        sizes = tuple(math.floor(side * scale) for side, scale in zip(shape, scales, strict=True))
        return {"sizes": common.typed(row, sizes)}
    name = row.get("scale_type", "float")
    kind = {"float": float, "int": int}.get(name) or dtypes.by_name(name).type
    return {"scales": tuple(map(kind, scales))}


def _resize(row: Row) -> tuple[Sequence[int], dict[str, Any]]:
    shape, scales = _SHAPES[row.get("rank", "4")], _RATIOS[row["ratio"]]
    if row["ratio"] in _LEADING:
        return shape, _arguments(shape, scales[: len(shape)], row)
    kept = 2 * (len(shape) > 2)
    return shape, _arguments(shape, (*[1] * kept, *scales[kept - len(shape) :]), row)


def _allows(row: Row) -> bool:
    unused = row["scale_type"] != "float" if row["given"] == "sizes" else row["int_type"] != "int"
    is_cut = "int" in row["scale_type"] and any(scale % 1 for scale in _RATIOS[row["ratio"]])
    if unused or is_cut or not common.memory_matters(row, _SHAPES[row["rank"]]):
        return False
    shape, arguments = _resize(row)
    try:
        registry.op(_OP).validate(common.call_of(_OP, np.empty(shape, bool), arguments))
    except InvalidInput:  # a scale in float16 may leave the size to rounding
        return False
    return True


def _tiny(row: Row, rng: np.random.Generator) -> Case:
    return common.build(_OP, *_resize(row), row, rng)


def _options(row: Row, rng: np.random.Generator) -> Case:
    asks = {name: row[name] for name in ("coordinates", "rounding", "scale") if name in row}
    shape, arguments = _resize(row)
    return common.build(_OP, shape, arguments, row, rng, **asks)


def _sweep(row: Row, rng: np.random.Generator) -> Case:
    resizes = row["lengths"].replace("to", "x").split("_")
    if row["along"] in _LINES:
        resizes = [resizes[_LINES.index(row["along"])]]
    sides, sizes = zip(*map(shape_of, resizes), strict=True)
    return common.build(
        _OP, (1, 2, *sides), {"sizes": (1, 2, *sizes)}, row, rng, **_MODES[row["mode"]]
    )


def _decimal(row: Row, rng: np.random.Generator) -> Case:
    scale = float(row["scale"])
    return common.build(_OP, (1, 2, 23, 61), {"scales": (1.0, 1.0, scale, scale)}, row, rng)


def _large(row: Row, rng: np.random.Generator) -> Case:
    shape, scales = _LARGE[row["limit"]]
    case = common.build(_OP, shape, _arguments(shape, scales, row), row, rng)
    if row["limit"] == "steep":  # gradients around zero would cancel, and hide a sum that stalls
        return case.changed(grad_outputs=[np.abs(grad) for grad in case.grad_outputs or ()] or None)
    return case
