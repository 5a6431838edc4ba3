"""The cases of `max_pool2d`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diffharness import dtypes, registry
from diffharness.extend import Axis, Case, Family, InvalidInput
from diffharness.spec.matrix import Row

from ..axes import GRAD_MEMORY, INT_TYPE, X_MEMORY, apart
from . import common, values
from .common import shape_of

_OP = "max_pool2d"
_NAMES = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

#: On a map of 7x10 cells.
_WINDOWS: dict[str, tuple[Any, ...]] = {
    "padded": ((3, 2), (2, 1), (1, 0), (1, 1), False),
    "tiled": (2, 2, 0, 1, False),
    "same": (3, 1, 1, 1, False),
    "overlapping": ((2, 4), (1, 1), (0, 0), (1, 1), False),
    "gaps": ((1, 2), (3, 4), (0, 0), (1, 1), False),
    "identity": (1, 1, 0, 1, False),
    "global": ((7, 10), (1, 1), (0, 0), (1, 1), False),
    "global_padded": ((7, 10), (1, 1), (1, 2), (1, 1), False),
    "oversized": ((9, 12), (2, 3), (2, 4), (1, 1), False),
    "dilated": ((2, 3), (1, 2), (0, 0), (3, 2), False),
    "dilated_padded": ((3, 2), (2, 1), (1, 1), (2, 3), False),
    "dilated_single": (3, 1, 1, 2, False),
    # Under ceil_mode the last window reaches past the padding, or starts past the map.
    "partial": ((2, 3), (2, 3), (0, 0), (1, 1), True),
    "partial_padded": (3, 2, 1, 1, True),
    "partial_dilated": ((2, 2), (3, 3), (0, 0), (2, 2), True),
    "partial_only": ((8, 3), (2, 3), (0, 0), (1, 1), True),
    "past": ((1, 1), (4, 2), (0, 0), (1, 1), True),
    "past_padded": ((2, 3), (2, 4), (1, 1), (1, 1), True),
}
_MAPS = ("2x3", "1x1", "1x37")

#: A shape and windows, past a limit at which kernels break.
_LARGE = {
    "past_float16": ((1, 2, 50, 61), (3, 2, 1, 1, False)),
    "past_16_bits": ((1, 2, 257, 263), ((2, 3), (4, 5), (0, 0), (1, 1), False)),
    "many_taps": ((1, 2, 36, 47), ((33, 35), (2, 3), (0, 0), (1, 1), False)),
    "many_planes": ((2, 35_001, 1, 2), ((1, 2), (1, 1), (0, 0), (1, 1), False)),
}
#: The last row of windows lies past cell 2**24.
_HUGE = (1, 1, 4100, 4099), ((3, 3), (241, 64), (0, 0), (1, 1), False)

_PLAIN = {"kernel_size": (2, 2), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
_FAULTS = {
    name: (kind, (1, 2, 5, 6), {**_PLAIN, **change})
    for name, kind, change in (
        ("zero_kernel", "zero_kernel", {"kernel_size": (0, 2)}),
        ("zero_stride", "zero_stride", {"stride": (1, 0)}),
        ("fractional_kernel", "float_size", {"kernel_size": (2.5, 2)}),
        ("large_padding", "large_padding", {"padding": (0, 2)}),
        ("small_input", "small_input", {"kernel_size": (2, 9)}),
    )
}

_ASKS = {
    **{base: {"index_base": base} for base in ("plane", "tensor", "window", "tensor_columns")},
    **{last: {"last_window": last} for last in ("dropped", "kept")},
}


def _needs(windows: dict[str, Sequence[Any]]) -> dict[str, list[str]]:
    tests: dict[str, Callable[[Sequence[Any]], bool]] = {
        "size_pair": lambda each: isinstance(each[0], tuple),
        "single_size": lambda each: not isinstance(each[0], tuple),
        "padded": lambda each: np.max(each[2]) > 0,
        "dilated": lambda each: np.max(each[3]) > 1,
        "ceil_mode": lambda each: each[4],
    }
    return {
        trait: [name for name in windows if test(windows[name])] for trait, test in tests.items()
    }


def families(op: str, tier: str) -> list[Family]:
    window = apart("window", *_WINDOWS, shown=True, reshapes=True, needs=_needs({**_WINDOWS}))
    tiny = [
        *(common.NUMBERS, window, common.DATA, apart("planes", *_MAPS, reshapes=True)),
        *(X_MEMORY, GRAD_MEMORY, INT_TYPE),
    ]
    pairs = [
        ("dtype", "data"),
        ("window", "data"),
        ("planes", "x_memory"),
        ("planes", "grad_memory"),
    ]
    edges = [
        apart("dtype", "float32", reshapes=True),
        Axis("along", ("x", "y"), reshapes=True),
        Axis("side", tuple("5123468"), reshapes=True),
        Axis("kernel", tuple("2134"), reshapes=True),
        Axis("stride", tuple("2134"), reshapes=True),
        Axis("padding", tuple("012"), reshapes=True, needs={"padded": tuple("12")}),
        Axis("dilation", tuple("123"), reshapes=True, needs={"dilated": tuple("23")}),
        Axis("ceil", ("false", "true"), reshapes=True, needs={"ceil_mode": ["true"]}),
    ]
    limit_needs = _needs({name: each[1] for name, each in _LARGE.items()})
    limit = apart("limit", *_LARGE, shown=True, reshapes=True, needs=limit_needs)
    large = [common.large_dtypes(tier, "int8", "int16"), limit, Axis("data", ("distinct", "ties"))]
    large += [apart("x_memory", "contiguous", "channels_last", needs=X_MEMORY.needs)]
    huge = [apart("dtype", "float32", *([] if tier == "quick" else ["int8"]), reshapes=True)]
    some_windows = dataclasses.replace(window, values=("padded", "same", "past", "past_padded"))
    options = [huge[0], common.asking("asks", *_ASKS), some_windows]
    hollow = [
        apart("dtype", "float32", "float64", reshapes=True),
        Axis(
            "along",
            ("x", "y"),
            reshapes=True,
            needs=dict.fromkeys(("empty_windows", "dilated", "padded"), ("x", "y")),
        ),
    ]
    return [
        common.family(
            *(op, tier, "tiny", tiny, _tiny, _allows_tiny),
            pairs=pairs,
            triples=[("planes", "data", "x_memory")],
        ),
        common.rejects(op, tier, _FAULTS),
        common.family(
            *(op, tier, "edges", edges, _edges, _allows_edges),
            pairs=[
                ("kernel", "padding"),
                ("stride", "ceil"),
                ("padding", "ceil"),
                ("side", "ceil"),
            ],
            triples=[
                ("side", "kernel", "stride", "ceil"),
                ("kernel", "stride", "padding", "dilation"),
            ],
            batch=10,
        ),
        *([] if tier == "quick" else [common.family(op, tier, "hollow", hollow, _hollow)]),
        common.family(op, tier, "options", options, _options, pairs=[("asks", "window")]),
        common.family(
            op,
            tier,
            "large",
            large,
            _large,
            pairs=[("limit", "x_memory")],
            triples=[("dtype", "limit", "x_memory")],
            batch=10,
        ),
        common.family(op, tier, "huge", huge, _huge, batch=1),
    ]


def _arguments(window: Sequence[Any], row: Row) -> dict[str, Any]:
    return dict(
        zip(_NAMES, [*(common.typed(row, size) for size in window[:4]), window[4]], strict=True)
    )


def _allows_tiny(row: Row) -> bool:
    return row["planes"] != "1x1" or not {"channels_last", "narrowed"} & {
        row["x_memory"],
        row["grad_memory"],
    }


def _tiny(row: Row, rng: np.random.Generator) -> Case:
    shape = (*shape_of(row["planes"]), 7, 10)
    return common.build(_OP, shape, _arguments(_WINDOWS[row["window"]], row), row, rng)


def _options(row: Row, rng: np.random.Generator) -> Case:
    arguments = _arguments(_WINDOWS[row["window"]], row)
    return common.build(_OP, (2, 3, 7, 10), arguments, row, rng, **_ASKS[row["asks"]])


def _line(row: Row, side: int, *sizes: int) -> tuple[tuple[int, ...], dict[str, Any]]:
    """These along one axis, and plain windows along the other."""
    order = 1 if row["along"] == "y" else -1
    pairs = [(size, plain)[::order] for size, plain in zip(sizes, (2, 1, 0, 1), strict=True)]
    return (2, 2, *(side, 3)[::order]), _arguments([*pairs, row.get("ceil") == "true"], row)


def _edge_line(row: Row) -> tuple[tuple[int, ...], dict[str, Any]]:
    return _line(row, *(int(row[n]) for n in ("side", "kernel", "stride", "padding", "dilation")))


def _allows_edges(row: Row) -> bool:
    shape, arguments = _edge_line(row)
    call, op = common.call_of(_OP, np.empty(shape, np.float32), arguments), registry.op(_OP)
    try:
        op.validate(call)
    except InvalidInput:
        return False
    is_hollow = getattr(op, "traits")["empty_windows"](call)  # noqa: B009
    return not is_hollow and (row["kernel"] != "1" or row["dilation"] == "1")


def _edges(row: Row, rng: np.random.Generator) -> Case:
    return common.build(_OP, *_edge_line(row), row, rng)


def _hollow(row: Row, rng: np.random.Generator) -> Case:
    """The two taps of each window lie on either side of the map.

    A kernel may index past its plane for such a window. So that this shows in the next plane and
    harms no other memory, the last image sends back zeros, and only in float64: adding those
    changes no bit of whatever follows the array.
    """
    case = common.build(_OP, *_line(row, 2, 2, 1, 1, 3), row, rng)
    assert case.grad_outputs is not None
    case.grad_outputs[0][-1] = 0
    return case if row["dtype"] == "float64" else case.up_to("forward")


def _large(row: Row, rng: np.random.Generator) -> Case:
    shape, window = _LARGE[row["limit"]]
    return common.build(_OP, shape, _arguments(window, row), row, rng)


def _huge(row: Row, rng: np.random.Generator) -> Case:
    shape, window = _HUGE
    x = np.zeros(shape, dtypes.by_name(row["dtype"]))
    rows, columns = (
        (np.arange(0, side - 2, stride)[:, None] + np.arange(3)).ravel()
        for side, stride in zip(shape[2:], window[1], strict=True)
    )
    cells = values.make("distinct", (len(rows), len(columns)), row["dtype"], rng)
    x[0, 0][np.ix_(rows, columns)] = cells
    return common.build(_OP, x, _arguments(window, row), row, rng).up_to("forward")
