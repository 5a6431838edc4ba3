"""Generates ONNX's node test cases, and reads each as a call of a catalogue op.

It runs in a process of its own, since importing a case module seeds NumPy's global generator.
"""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node as node_tests

from diffharness import Call, codec, dtypes, registry
from diffharness.dtypes import Array
from diffharness.errors import InvalidInput, Unsupported
from diffharness.spec.case import Case, Figures
from diffharness.store import vectors

from . import nodes

#: `collect_testcases` would import the modules of all 200 operators.
_MODULES = ("roialign", "maxpool", "argmax", "argmin", "resize", "upsample", "trilu")

#: RoiAlign's inputs and figures are each printed to four decimals. The others are exact.
_FOUR_DECIMALS = 1e-4

_DISPUTED = "its figures are the largest weighted corner, not the largest sample; it runs without"

#: A call, and the conventions that its answer depends on.
_Reading = tuple[Call, dict[str, str]]


def _entries() -> Iterator[dict[str, Any]]:
    for module in _MODULES:
        importlib.import_module(f"{node_tests.__name__}.{module}")
    for test in node_tests._NodeTestCases:
        node, *others = test.model.graph.node
        attributes = {each.name: _value(each) for each in node.attribute}
        if others or (node.op_type in ("Resize", "Upsample") and not _is_nearest(attributes)):
            continue
        entry = {"operator": node.op_type, "name": test.name, "op": None, "case": None}
        try:
            case = _case(test, node, attributes)
        except (Unsupported, InvalidInput) as error:
            yield {**entry, "reason": str(error)}
        else:
            stored = vectors.write_stored(case, codec.put_inline)
            reason = "" if case.figures else _DISPUTED
            yield {**entry, "op": case.call.op, "case": stored, "reason": reason}


def _value(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _is_nearest(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("mode", "nearest") == "nearest"


def _case(test: Any, node: Any, attributes: dict[str, Any]) -> Case:
    ((given, outputs),) = test.data_sets
    present = iter(given)
    inputs = [np.asarray(next(present)) if name else None for name in node.input]
    assert inputs[0] is not None
    if (dtype := inputs[0].dtype.name) not in dtypes.NAMES:
        raise Unsupported(f"no {dtype}")
    if node.op_type not in _READERS:
        raise Unsupported(f"no op for {node.op_type}")
    call, conventions = _READERS[node.op_type](node, [*inputs, None, None, None], attributes)
    if attributes:  # each reader takes out those that it understands
        raise Unsupported(f"no argument like {' or '.join(attributes)}")
    op = registry.op(call.op)
    op.validate(call)
    arrays = dict(zip(op.output_names, map(np.asarray, outputs), strict=False))
    printed = {"forward": _FOUR_DECIMALS * (node.op_type == "RoiAlign"), "backward": 0.0}
    figures = Figures(arrays, printed, conventions, f"{test.name} of onnx {onnx.__version__}")
    case_id = f"{op.name}-{dtype}-vectors-onnx_{test.name.removeprefix('test_')}"
    disputed = op.name == "roi_max_align"
    return Case(
        case_id, call, dtype, None, {"family": "vectors"}, None, None if disputed else figures
    )


def _roi_align(node: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> _Reading:
    take = attributes.pop
    arguments = {
        "output_size": (take("output_height", 1), take("output_width", 1)),
        "spatial_scale": take("spatial_scale", 1.0),
        "sampling_ratio": take("sampling_ratio", 0),
        "aligned": take("coordinate_transformation_mode", "half_pixel") == "half_pixel",
    }
    op = "roi_align" if take("mode", "avg") == "avg" else "roi_max_align"
    named = dict(zip(("x", "rois", "indices"), inputs, strict=False))
    return Call(op, named, arguments, "indexed_xy"), {}


def _max_pool(node: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> _Reading:
    x, take = inputs[0], attributes.pop
    if x.ndim != 4:
        raise Unsupported("it pools one axis or three, not two")
    kernel, stride, dilation = (
        take("kernel_shape"),
        take("strides", [1, 1]),
        take("dilations", [1, 1]),
    )
    before, after = np.reshape(take("pads", [0] * 4), (2, 2))
    if take("auto_pad", "NOTSET").startswith("SAME"):
        sides = np.array(x.shape[2:])
        reach = (-(-sides // stride) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
        total = np.maximum(reach - sides, 0)
        before, after = total // 2, total - total // 2
    if (before != after).any():
        raise Unsupported("its padding differs between the two ends of an axis")
    arguments = {
        "kernel_size": tuple(kernel),
        "stride": tuple(stride),
        "padding": tuple(before.tolist()),
        "dilation": tuple(dilation),
        "ceil_mode": bool(take("ceil_mode", 0)),
    }
    base = nodes.STORAGE_ORDERS[take("storage_order", 0)]
    asks = {"index_base": base} if len(node.output) > 1 else {}
    rule = {"last_window": "dropped"} if arguments["ceil_mode"] else {}
    return Call("max_pool2d", {"x": x}, arguments, "plain", asks), asks | rule


def _extreme(node: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> _Reading:
    arguments = {
        "axis": attributes.pop("axis", 0),
        "keepdims": bool(attributes.pop("keepdims", 1)),
        "select_last_index": bool(attributes.pop("select_last_index", 0)),
    }
    return Call(node.op_type.lower(), {"x": inputs[0]}, arguments, "plain"), {}


def _resize(node: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> _Reading:
    x, take = inputs[0], attributes.pop
    take("mode", None)
    if node.op_type == "Upsample":
        scales, sizes, asks = inputs[1], None, {"coordinates": "asymmetric", "rounding": "floor"}
    else:
        scales, sizes = inputs[2:4]
        asks = {
            "coordinates": take("coordinate_transformation_mode", "half_pixel"),
            "rounding": take("nearest_mode", "round_prefer_floor"),
        }
    if asks["coordinates"] not in nodes.COORDINATES:
        raise Unsupported(f"no coordinates like {asks['coordinates']}")
    if attributes.get("keep_aspect_ratio_policy") == "stretch":
        take("keep_aspect_ratio_policy")
    axes = take("axes", range(x.ndim))

    def on_every_axis(values: Array | None, others: Sequence[float]) -> tuple[Any, ...] | None:
        if values is None or not values.size:
            return None
        given = dict(zip((axis % x.ndim for axis in axes), values.tolist(), strict=True))
        return tuple(given.get(axis, other) for axis, other in enumerate(others))

    arguments = {
        "scales": on_every_axis(scales, [1.0] * x.ndim),
        "sizes": on_every_axis(sizes, x.shape),
    }
    rule = {"scale": "given"} if arguments["scales"] else {}
    return Call("upsample_nearest", {"x": x}, arguments, "plain", asks), asks | rule


def _triangle(node: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> _Reading:
    op, k = "triu" if attributes.pop("upper", 1) else "tril", inputs[1]
    return Call(op, {"x": inputs[0]}, {"k": 0 if k is None else k.item()}, "plain"), {}


_READERS = {
    "RoiAlign": _roi_align,
    "MaxPool": _max_pool,
    **dict.fromkeys(("ArgMax", "ArgMin"), _extreme),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Trilu": _triangle,
}

if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(list(_entries())))
