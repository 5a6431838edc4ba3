"""The case families of the six RoI ops: their axes, and what each tier covers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from diffharness import dtypes
from diffharness.spec.case import Case
from diffharness.spec.matrix import Axis, Family, Row

from .. import data
from ..axes import GRAD_MEMORY, INT_TYPE, X_MEMORY, apart, interactions
from . import geometry, rejects, scenes
from .build import GROUPED, PLAIN, Scene, build, interpolates, takes_aligned

_OPS = ("roi_align", "roi_max_align", "ps_roi_align", "roi_pool", "roi_average_pool", "ps_roi_pool")

_VIEWS = ("transposed", "sliced", "narrowed")
_RATIOS = {"adaptive": ("adaptive", "0"), "fixed_ratio": ("1", "2", "3", "4")}
_SIZES = {"size_pair": ("4x2", "3x5"), "single_size": ("3", "1")}

_DTYPE = apart("dtype", "float32", "float16", "bfloat16", "float64", reshapes=True)
_ROIS_DTYPE = apart(
    "rois_dtype", "same", "float32", reshapes=True, needs={"float32_rois": ["float32"]}
)
_LAYOUT = apart("layout", "batched", "indexed_xy", "indexed_yx", *GROUPED, shown=True)
_OTHER_LAYOUTS = apart("layout", *_LAYOUT.values)
_GEOMETRY = Axis("geometry", geometry.KINDS, apart=("outside", "none"), shown=True)
_ROIS_MEMORY = apart("rois_memory", "contiguous", *_VIEWS, "offset", needs={"strides": _VIEWS})
_SCALE_TYPE = apart(
    *("scale_type", "float", "float16", "float32", "float64", "int", "int32", "uint8"),
    needs={"numpy_scalars": ("float16", "float32", "float64", "int32", "uint8")},
)
_SCALE = Axis("scale", ("1", "0.5", "0.0625", "0.6", "2"))
_RATIO = Axis("ratio", (*_RATIOS["adaptive"], *_RATIOS["fixed_ratio"]), needs=_RATIOS)
_TWO_RATIOS = Axis("ratio", ("adaptive", "2"), needs=_RATIOS)
_ALIGNED = Axis("aligned", ("true", "false"), needs={"aligned": ["true"], "unaligned": ["false"]})

_QUICK_PAIRS = [
    *(("dtype", other) for other in ("geometry", "data", "scale", "rois_dtype", "x_memory")),
    *(("geometry", other) for other in ("scale", "ratio", "aligned", "output", "layout")),
    ("geometry", "data"),
    ("scale", "scale_type"),
    ("dtype", "scale_type"),
    ("dtype", "grad_memory"),
    ("int_type", "output"),
    ("int_type", "ratio"),
    *(("map", other) for other in ("dtype", "x_memory", "grad_memory")),
    # A backend may have one layout only, and not the default.
    *(("layout", other) for other in ("dtype", "data", "scale", "ratio", "aligned", "output")),
    *(("layout", other) for other in ("rois_memory", "int_type", "scale_type")),
    ("ratio", "aligned"),
]

_NIGHTLY_TRIPLES = [
    ("dtype", "geometry", "data"),
    ("dtype", "geometry", "scale"),
    ("dtype", "geometry", "output"),
    ("dtype", "rois_dtype", "geometry"),
    ("dtype", "scale", "scale_type"),
    ("dtype", "layout", "geometry"),
    ("dtype", "layout", "scale"),
    ("dtype", "map", "x_memory"),
    ("layout", "int_type", "output"),
    ("layout", "geometry", "aligned"),
    ("layout", "geometry", "ratio"),
    # A backend may have one layout only, and be unaligned only.
    *(("layout", "aligned", other) for other in ("data", "map", "output", "scale")),
    *(("layout", "aligned", other) for other in ("int_type", "scale_type")),
    *(("layout", "aligned", other) for other in ("x_memory", "rois_memory", "grad_memory")),
    ("geometry", "ratio", "aligned"),
    ("geometry", "scale", "ratio"),
]

_NEED_ROIS = ("data", "scale", "rois_memory", "grad_memory")


def families(op: str, tier: str) -> list[Family]:
    if op not in _OPS:
        return []
    quick = tier == "quick"

    def family(
        name: str,
        scene: Callable[[str, Row], Scene],
        axes: Sequence[Axis],
        *,
        beyond_quick: Sequence[Axis] = (),
        full_only: Sequence[Axis] = (),
        pairs: Sequence[Sequence[str]] = (),
        triples: Sequence[Sequence[str]] = (),
        batch: int = 4,
    ) -> Family:
        more = [*([] if quick else beyond_quick), *(full_only if tier == "full" else [])]
        chosen = [axis for axis in [*axes, *more] if _has(op, axis)]
        groups = interactions(tier, chosen, pairs, triples)
        make = functools.partial(_make, op, scene)
        return Family(op, name, chosen, make, _allows, groups, batch)

    # The quick tier runs the large families in float32 only, but for the long sums of `crowded`.
    few_dtypes = apart("dtype", "float32", reshapes=True) if quick else _DTYPE
    # Infinities are defined only where cells are compared and copied.
    kinds = (*data.KINDS, "nan_elsewhere", *(["infinite"] if op == "roi_pool" else []))
    bins = ["7", *(str(n) for n in range(1, 17) if n != 7 and not quick)]
    faults = [name for name in rejects.FAULTS if name != "extra_channel" or op.startswith("ps_")]
    return [
        family(
            "tiny",
            scenes.tiny,
            [
                *(_DTYPE, _ROIS_DTYPE, _LAYOUT, _GEOMETRY, Axis("data", kinds, shown=True)),
                apart("map", *scenes.MAPS, reshapes=True),
                apart("output", *scenes.OUTPUTS, reshapes=True, needs=_SIZES),
                *(
                    _SCALE,
                    _RATIO,
                    _ALIGNED,
                    X_MEMORY,
                    _ROIS_MEMORY,
                    GRAD_MEMORY,
                    INT_TYPE,
                    _SCALE_TYPE,
                ),
            ],
            pairs=_QUICK_PAIRS,
            triples=_NIGHTLY_TRIPLES,
            batch=100,
        ),
        Family(
            op,
            "rejects",
            [few_dtypes, Axis("fault", faults, shown=True), _OTHER_LAYOUTS],
            functools.partial(rejects.make, op),
            rejects.allows,
            [("dtype", "fault"), ("layout", "fault"), ("dtype", "layout")],
        ),
        family(
            "crowded",
            scenes.crowded,
            [
                apart("dtype", "float32", "float16", reshapes=True) if quick else _DTYPE,
                apart("samples", *scenes.CROWDS, shown=True, reshapes=True),
                # Data around zero would cancel, until the bound of so long a sum swamped it.
                Axis("data", ("constant", "negative", "large"), shown=True),
            ],
            beyond_quick=[_OTHER_LAYOUTS, _ALIGNED],
            pairs=[("dtype", "data")],
            triples=[("dtype", "samples", "data")],
        ),
        family(
            "thin",
            scenes.thin,
            [few_dtypes, apart("limit", *scenes.LIMITS, shown=True, reshapes=True)],
            beyond_quick=[
                _ROIS_DTYPE,
                _OTHER_LAYOUTS,
                apart("int_type", "int", "int8", "uint8"),  # whose products overflow here
                Axis("data", ("normal", "ties")),
                _TWO_RATIOS,
                _ALIGNED,
            ],
            triples=[("layout", "aligned", "limit")],
        ),
        family(
            "sweep",
            scenes.sweep,
            [
                few_dtypes,
                apart("bins", *bins, reshapes=True),
                apart("along", "x", "y", reshapes=True),
                Axis("data", ("ramp",)),
            ],
            beyond_quick=[_OTHER_LAYOUTS],
            full_only=[_TWO_RATIOS, _ALIGNED],
        ),
        family(
            "detector",
            scenes.detector,
            [few_dtypes, Axis("scale", ("0.25",))],
            beyond_quick=[
                _ROIS_DTYPE,
                _OTHER_LAYOUTS,
                apart("x_memory", "contiguous", "channels_last"),
                _TWO_RATIOS,
                _ALIGNED,
            ],
            batch=2,
        ),
    ]


def _has(op: str, axis: Axis) -> bool:
    return {"ratio": interpolates(op), "aligned": takes_aligned(op)}.get(axis.name, True)


def _make(op: str, scene: Callable[[str, Row], Scene], row: Row, rng: np.random.Generator) -> Case:
    return build(op, scene(op, row), row, rng)


def _allows(given: Row) -> bool:
    row = {**PLAIN, **given}
    layout, shape = row["layout"], row["geometry"]
    impossible = (
        (row["rois_dtype"] == "float32" and row["dtype"] not in dtypes.HALVES)
        or (row["int_type"].startswith("uint") and given.get("ratio") == "adaptive")
        or ("int" in row["scale_type"] and "." in row["scale"])
        or (layout in GROUPED and shape == "unsorted")
        or (layout == "unbatched" and row["data"] == "nan_elsewhere")
        or (layout == "unbatched" and row.get("limit") == "many_images")
    )
    # Without RoIs, or along a side of 1, these would repeat the row that has the default.
    repeated = (
        (shape == "none" and any(row[name] != PLAIN[name] for name in _NEED_ROIS))
        or (row.get("output") == "1" and row["grad_memory"] in ("channels_last", "transposed"))
        or (row.get("map") == "flat" and row["x_memory"] == "transposed")
        or (layout == "unbatched" and row["x_memory"] == "narrowed")
    )
    return not impossible and not repeated
