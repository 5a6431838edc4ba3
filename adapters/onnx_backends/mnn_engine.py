"""The `mnn` backend, on the CPU, in MNN's packed format NC4HW4.

The RoI ops are calls of `MNN.expr`. The others are ONNX models, through MNN's converter, and get
their gradients from its training graph. `MNN.tools` is never imported, since it runs pip and logs
remotely; `_tools` is the converter alone.
"""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import _tools
import MNN
import numpy as np
from MNN import expr

from diffharness import Call, Support
from diffharness.dtypes import Array
from diffharness.errors import Unsupported

from ..arguments import pair
from . import nodes, proto
from .forked import forked

_FLOAT = Support(["float32"], features=["strides"])
# The converter narrows every wider type to one of these.
_FORWARD = Support(["float32", "int32"], features=["strides"], backward=False)

# CPUROIPooling.cpp and CPUROIAlign.cpp have the default conventions. A batch index out of range is
# at most logged.
_ROI = replace(_FLOAT, layouts=["batched"])
_ARG = replace(
    _FORWARD,
    conventions={"default_axis": "0", "nan": "skipped"},  # CPUArgMax.cpp
    unsupported=["last_index"],  # ArgMaxOnnx.cpp: "does not support this yet"
)

_SUPPORTS = {
    "roi_align": _ROI,
    "roi_max_align": _ROI,
    "roi_pool": _ROI,
    "max_pool2d": replace(
        _FLOAT,
        # poolingMaxWithRedice in CPUPool.hpp, and ShapePool.cpp
        conventions={"index_base": "plane", "last_window": "kept", "nan": "either"},
        unsupported=["dilated"],  # its Pool has no such parameter
    ),
    "argmax": _ARG,
    "argmin": _ARG,
    "upsample_nearest": replace(
        _FORWARD,
        backward=True,
        rejects=["neither", "length"],
        conventions=nodes.CONVENTIONS["upsample_nearest"],
        offers=[  # ResizeOnnx.cpp
            offer
            for offer in nodes.OFFERS["upsample_nearest"]
            if offer["coordinates"] != "half_pixel_symmetric" and "ceil" not in offer["rounding"]
        ],
        unsupported=["leading_axes"],  # ShapeInterp.cpp: "Don't support batch / channel resize"
    ),
    # The converter builds these from a Select that runs in a module, and not in a training graph.
    **dict.fromkeys(("tril", "triu"), replace(_FORWARD, rejects=["vector", "float_k"])),
}


class MnnAdapter:
    def versions(self) -> Mapping[str, str]:
        return {"MNN": MNN.version()}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        return {"cpu": _SUPPORTS}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        if call.op in nodes.LAYOUTS:
            return _roi(call)
        # Some of these kernels write past their buffers, which must not reach a later call.
        with _converted(node := nodes.node_of(call)) as convert:
            return forked(lambda: _run(convert(), node))

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        (grad,) = grad_outputs
        if call.op in nodes.LAYOUTS:
            run = functools.partial(_roi, call, True, _packed(grad))
            return forked(run) if call.op == "roi_max_align" else run()
        if call.inputs["x"].ndim != 4:  # asserted in InterpGrad.cpp
            raise Unsupported("no backward but for four axes")
        node = nodes.node_of(call)
        with _converted(replace(node, outputs={"y": node.outputs["y"]})) as convert:
            return forked(lambda: _differentiate(convert(), call.inputs["x"], grad))


def _roi(call: Call, *backward: Any) -> list[Array]:
    arguments = call.arguments
    x, rois = _packed(call.inputs["x"]), _variable(call.inputs["rois"])
    common = x, rois, *pair(arguments["output_size"]), arguments["spatial_scale"]
    if call.op == "roi_pool":
        return [_read(expr.roi_pooling(*common, *backward))]
    mode = expr.AVEPOOL if call.op == "roi_align" else expr.MAXPOOL
    sampling = arguments["sampling_ratio"], arguments["aligned"]
    return [_read(expr.roi_align(*common, *sampling, mode, *backward))]


@contextlib.contextmanager
def _converted(node: proto.Node) -> Iterator[Callable[[], str]]:
    """A function that converts the node and names the file. The folder outlasts its crash."""
    with tempfile.TemporaryDirectory(prefix="diffharness-mnn-") as folder:
        source, target = Path(folder, "model.onnx"), Path(folder, "model.mnn")
        source.write_bytes(proto.model(node, constants=[n for n in node.feeds if n != "x"]))

        def convert() -> str:
            files = "--modelFile", str(source), "--MNNModel", str(target)
            _tools.mnnconvert(["mnnconvert", "--framework", "ONNX", *files])
            if not target.exists():  # its only sign of failure
                raise RuntimeError("MNN's converter refused the model")
            return str(target)

        yield convert


def _run(file: str, node: proto.Node) -> list[Array]:
    module = MNN.nn.load_module_from_file(file, ["x"], list(node.outputs))
    (declared,) = module.get_info()["inputs"]  # NC4HW4 for a pool or a resize
    results = module.forward([expr.convert(_variable(node.feeds["x"]), declared.data_format)])
    if not results:
        raise RuntimeError("MNN's module returned nothing")
    return [_read(each) for each in results]


def _differentiate(file: str, x: Array, grad: Array) -> list[Array]:
    graph = expr.load_as_dict(file)
    graph["x"].replace(expr.convert(_variable(x), graph["x"].data_format))
    upstream = expr.convert(_variable(grad), graph["y"].data_format)
    optimizer = MNN.optim.SGD(MNN.nn.Module())
    _, (result,) = optimizer.grad([graph["y"]], [upstream], [graph["x"]])
    return [_read(result)]


def _variable(array: Array) -> Any:
    kind = {"float32": expr.float, "int32": expr.int}[array.dtype.name]
    return expr.const(array, list(array.shape), expr.NCHW, kind)


def _packed(array: Array) -> Any:
    return expr.convert(_variable(array), expr.NC4HW4)


def _read(variable: Any) -> Array:
    plain = expr.convert(variable, expr.NCHW)
    if plain.shape and 0 in plain.shape:  # `read` refuses any variable without elements
        return np.empty(plain.shape, np.float32 if plain.dtype == expr.float else np.int32)
    return np.array(plain.read())  # which is a view of the variable's memory
