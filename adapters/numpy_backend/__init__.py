"""The `numpy` backend: plain NumPy, in the dtype under test.

It shares nothing with the reference and is judged like any other backend.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from diffharness import Call, Support, dtypes
from diffharness.dtypes import Array

from . import arguments, catalogue, index, kernels


class NumpyAdapter:
    def versions(self) -> Mapping[str, str]:
        return {"numpy": np.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        support = Support(
            dtypes=dtypes.FLOATS,
            layouts=arguments.LAYOUTS,
            features=("strides", "float32_rois"),
            rejects=("roi_width", "float_size", "zero_size", "batch_index", "channels"),
        )
        own = Support(("float16", "float32", "float64"), features=("strides",), backward=False)
        bound = dict.fromkeys(catalogue.FUNCTIONS, own)
        return {"cpu": {**dict.fromkeys(kernels.OPS, support), **index.SUPPORTS, **bound}}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        if call.op in index.SUPPORTS:
            return index.forward(call)
        if call.op in catalogue.FUNCTIONS:
            with np.errstate(all="ignore"):
                function = catalogue.FUNCTIONS[call.op]
                return [np.asarray(function(*call.inputs.values(), **call.arguments))]
        return [kernels.forward(call.op, arguments.parse(call))]

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        if call.op in index.SUPPORTS:
            return [index.backward(call, grad_outputs[0])]
        return [kernels.backward(call.op, arguments.parse(call), grad_outputs[0])]
