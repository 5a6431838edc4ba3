"""The `cuda` backend: our own kernels, in two `.cu` files, on a GPU and on `cuda-host`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import diffharness
from diffharness import Call, Support
from diffharness.cuda import Module, Unavailable
from diffharness.dtypes import FLOATS, HALVES, Array
from diffharness.errors import MissingFramework

from .. import checks
from . import index
from .index import TYPES

SOURCE = Path(__file__).parent / "roi_ops.cu"

#: The last template arguments of each op's kernels: its geometry, and whether it takes a maximum.
_OPS = {
    "roi_align": "Align, false",
    "roi_max_align": "Align, true",
    "ps_roi_align": "Align, false",
    "roi_pool": "Pool, true",
    "roi_average_pool": "Pool, false",
    "ps_roi_pool": "Pool, false",
}

_FIELDS = (
    *("rois", "roi_columns", "channels", "out_channels", "height", "width", "bins_y", "bins_x"),
    *("position_sensitive", "sampling_ratio", "aligned", "inclusive_end"),
)
_PROBLEM = np.dtype([("scale", np.float64), *((name, np.int32) for name in _FIELDS)], align=True)


def _kernel(direction: str, op: str, dtype: str, rois_dtype: str) -> str:
    return f"roi_{direction}<{TYPES[dtype]}, {TYPES[rois_dtype]}, {_OPS[op]}>"


KERNELS = sorted(
    {
        *(
            _kernel(direction, op, dtype, rois_dtype)
            for direction, op, dtype in itertools.product(("forward", "backward"), _OPS, FLOATS)
            for rois_dtype in ([dtype, "float32"] if dtype in HALVES else [dtype])
        ),
        *(f"convert<{TYPES[dtype]}>" for dtype in HALVES),
        *("clear<float>", "clear<double>"),
    }
)


class CudaAdapter:
    block = 256
    max_blocks = 4096

    def __init__(self, source: Path = SOURCE, kernels: Sequence[str] = KERNELS) -> None:
        self._modules: dict[str, Module] = {}
        self._index_modules: dict[str, Module] = {}
        self._absent: dict[str, str] = {}
        for device in ("cuda-host", "cuda"):
            try:
                self._modules[device] = Module(source, device, kernels=kernels)
                self._index_modules[device] = Module(index.SOURCE, device, kernels=index.KERNELS)
            except Unavailable as error:
                self._absent[device] = str(error)
        if not self._modules:
            raise MissingFramework(self._absent["cuda-host"])

    def versions(self) -> Mapping[str, str]:
        return {"diffharness": diffharness.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        support = Support(
            dtypes=FLOATS,
            layouts=("batched", "unbatched"),
            features=("float32_rois",),
            rejects=("roi_width", "float_size", "zero_size", "batch_index", "channels"),
        )
        return {
            device: {**dict.fromkeys(_OPS, support), **index.SUPPORTS} for device in self._modules
        }

    def absent_devices(self) -> Mapping[str, str]:
        return self._absent

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        if call.op in index.SUPPORTS:
            return index.forward(call, functools.partial(self._launch, device))
        x, (problem, shape) = call.inputs["x"], _problem(call)
        y = _unwritten(shape, x.dtype)
        self._launch(device, _name("forward", call), y.size, problem, x, call.inputs["rois"], y)
        return [y]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        x, (grad_y,) = call.inputs["x"], grad_outputs
        launch = functools.partial(self._launch, device)
        if call.op in ("tril", "triu"):
            return [index.triangle(call, grad_y, launch)]
        sums = _unwritten(x.shape, "float32" if x.dtype.name in HALVES else x.dtype)
        launch(f"clear<{TYPES[sums.dtype.name]}>", x.size, np.int64(x.size), sums)
        if call.op in index.SUPPORTS:
            index.add_gradient(call, grad_y, sums, launch)
        else:
            arguments = (_problem(call)[0], x, call.inputs["rois"], grad_y, sums)
            launch(_name("backward", call), grad_y.size, *arguments)
        if sums.dtype == x.dtype:
            return [sums]
        grad_x = _unwritten(x.shape, x.dtype)
        launch(f"convert<{TYPES[x.dtype.name]}>", x.size, np.int64(x.size), sums, grad_x)
        return [grad_x]

    def _launch(self, device: str, kernel: str, count: int, *arguments: Any) -> None:
        if count:  # a GPU refuses a grid of no blocks
            blocks = min(math.ceil(count / self.block), self.max_blocks)
            modules = self._index_modules if kernel in index.KERNELS else self._modules
            modules[device].launch(kernel, blocks, self.block, *arguments)


def _name(direction: str, call: Call) -> str:
    return _kernel(direction, call.op, call.inputs["x"].dtype.name, call.inputs["rois"].dtype.name)


def _unwritten(shape: Sequence[int], dtype: Any) -> Array:
    """NaN throughout, so that an element which no kernel writes shows."""
    return np.full(shape, np.nan, dtype)


def _problem(call: Call) -> tuple[Array, tuple[int, ...]]:
    """`Problem` in roi_ops.cu, and the shape of the output."""
    x, rois, arguments = call.inputs["x"], call.inputs["rois"], call.arguments
    checks.arrays(x, rois)
    bins, by_position = checks.output_size(arguments["output_size"]), call.op.startswith("ps_")
    channels = checks.groups(x.shape[1], bins) if by_position else x.shape[1]
    values = (
        checks.real("spatial_scale", arguments["spatial_scale"]),
        *(*rois.shape, x.shape[1], channels, *x.shape[2:], *bins, by_position),
        checks.integer("sampling_ratio", arguments.get("sampling_ratio", 0)),
        arguments.get("aligned", True),
        call.op != "ps_roi_pool",
    )
    return np.array([values], _PROBLEM), (len(rois), channels, *bins)
