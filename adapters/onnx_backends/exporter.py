"""A call and its right answer as the files of one of ONNX's node test cases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from diffharness import Call, dtypes, registry
from diffharness.bounds import Expectation
from diffharness.errors import InvalidInput, Unsupported
from diffharness.spec.op import conventions_of

from ..reference.roi.layouts import read_rois
from . import nodes, proto

_DATA = "test_data_set_0"

#: ONNX leaves these open, so the answer keeps those of the finding.
_OPEN = ("nan", "ties")


def files(call: Call, conventions: Mapping[str, str]) -> dict[str, bytes]:
    """Raises `Unsupported` unless an ONNX node has the same right answer as the call."""
    if call.op not in nodes.OPERATORS:
        raise Unsupported(f"ONNX has no operator for {call.op}")
    op_type, dtype = nodes.OPERATORS[call.op][0], call.inputs["x"].dtype
    if dtype.name not in nodes.DTYPES[op_type]:
        raise Unsupported(f"ONNX's {op_type} takes no {dtype.name}")
    translated = _translated(call, conventions)
    node = nodes.node_of(translated)
    answers = [
        expectation.value.astype(dtypes.by_name(kind))
        for expectation, (kind, _) in zip(
            _expectations(call, translated, conventions), node.outputs.values(), strict=True
        )
    ]
    outputs = dict(zip(node.outputs, answers, strict=True))
    types = {name: (array.dtype.name, array.shape) for name, array in outputs.items()}
    written = {"model.onnx": proto.model(replace(node, outputs=types))}
    for kind, arrays in (("input", node.feeds), ("output", outputs)):
        for number, item in enumerate(arrays.items()):
            written[f"{_DATA}/{kind}_{number}.pb"] = proto.tensor(*item)
    return written


def _translated(call: Call, conventions: Mapping[str, str]) -> Call:
    """In ONNX's layout, and with the finding's conventions as far as they are ONNX's options."""
    x, arguments, asks = call.inputs["x"], dict(call.arguments), {}
    if call.op in nodes.LAYOUTS:
        return _with_onnx_rois(call)
    if call.op == "max_pool2d" and conventions["index_base"] in nodes.STORAGE_ORDERS:
        asks = {"index_base": conventions["index_base"]}
    elif call.op == "upsample_nearest":
        asks = {name: conventions[name] for name in ("coordinates", "rounding")}
        if conventions["scale"] == "recomputed":
            arguments = {"scales": None, "sizes": registry.op(call.op).outputs(call)[0].shape}
        elif arguments["scales"] is not None:
            arguments["scales"] = tuple(float(np.float32(each)) for each in arguments["scales"])
    elif arguments.get("axis", 0) is None:
        if conventions["default_axis"] == "all" and x.ndim != 1:
            raise Unsupported("ONNX has no reduction over all axes to one index")
        arguments["axis"] = -1 if conventions["default_axis"] == "last" else None
    return replace(call, arguments=arguments, conventions=asks)


def _with_onnx_rois(call: Call) -> Call:
    x, rois, layout = call.inputs["x"], read_rois(call), nodes.LAYOUTS[call.op]
    if rois.dtype != x.dtype.name:
        raise Unsupported(f"ONNX takes no {rois.dtype} RoIs beside a {x.dtype.name} input")
    boxes = np.stack([rois.x, rois.y], axis=-1).reshape(-1, 4)
    if layout == "batched":
        inputs = {"rois": np.column_stack([rois.image, boxes]).astype(x.dtype)}
    else:
        inputs = {"rois": boxes.astype(x.dtype), "indices": rois.image}
    return Call(call.op, {"x": x, **inputs}, call.arguments, layout)


def _expectations(
    call: Call, translated: Call, conventions: Mapping[str, str]
) -> Sequence[Expectation]:
    """Those of the ONNX node, having checked that they are the finding's too."""
    op = registry.op(call.op)
    kept = {name: conventions[name] for name in _OPEN if name in conventions}
    theirs = conventions_of(
        op, {**nodes.CONVENTIONS.get(call.op, {}), **kept, **translated.conventions}
    )
    try:
        op.validate(translated)
    except InvalidInput as error:
        raise Unsupported(f"in ONNX's terms it is no valid call: {error}") from error
    expectations = op.reference(translated, theirs).forward()
    # An index may count from elsewhere, and still name the same cell.
    ours = {**conventions, **{name: theirs[name] for name in theirs if name == "index_base"}}
    originals = op.reference(replace(call, conventions={}), ours).forward()
    for expectation, original in zip(expectations, originals, strict=True):
        if expectation.value.shape != original.value.shape or not original.admits(
            expectation.value
        ):
            others = [f"{name}={ours[name]}" for name in ours if ours[name] != theirs[name]]
            cause = " or ".join(others) or "an argument finer than float32"
            raise Unsupported(f"its right answer depends on {cause}, which ONNX does not have")
    return expectations
