"""One-node models and tensors in ONNX's file format, by the field numbers of `onnx.proto`.

The `onnx` package would do, but ONNX Runtime and MNN must run in environments that lack it.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diffharness.dtypes import Array

_ELEMENT_TYPES = {
    **{"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7},
    **{"bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16},
}
_FLOAT, _INT, _STRING, _FLOATS, _INTS = 1, 2, 3, 6, 7

#: The dtype of a tensor, and its shape if that is declared.
_Type = tuple[str, "Sequence[int] | None"]


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    #: In the operator's order. None is an optional input that is left out.
    inputs: Mapping[str, Array | None]
    outputs: Mapping[str, _Type]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def feeds(self) -> dict[str, Array]:
        return {name: array for name, array in self.inputs.items() if array is not None}


def model(node: Node, constants: Sequence[str] = ()) -> bytes:
    """The inputs named in `constants` are stored in the model."""
    body = [
        *(_field(1, name if name in node.feeds else "") for name in node.inputs),
        *(_field(2, name) for name in node.outputs),
        _field(4, node.op_type),
        *(_field(5, _attribute(*item)) for item in node.attributes.items()),
    ]
    graph = [_field(1, b"".join(body)), _field(2, node.op_type)]
    for name, array in node.feeds.items():
        if name in constants:
            graph.append(_field(5, tensor(name, array)))
        else:
            graph.append(_field(11, _value(name, array.dtype.name, array.shape)))
    graph += [_field(12, _value(name, *kind)) for name, kind in node.outputs.items()]
    ir_version = 8 if node.opset <= 18 else 9 if node.opset <= 20 else 10
    header = _field(1, ir_version) + _field(2, "diffharness")
    return header + _field(7, b"".join(graph)) + _field(8, _field(1, "") + _field(2, node.opset))


def tensor(name: str, array: Array) -> bytes:
    dims = b"".join(_field(1, side) for side in array.shape)
    kind = _field(2, _ELEMENT_TYPES[array.dtype.name])
    return dims + kind + _field(8, name) + _field(9, array.tobytes())


def _value(name: str, dtype: str, shape: Sequence[int] | None) -> bytes:
    kind = _field(1, _ELEMENT_TYPES[dtype])
    if shape is not None:
        kind += _field(2, b"".join(_field(1, _field(1, side)) for side in shape))
    return _field(1, name) + _field(2, _field(1, kind))


def _attribute(name: str, value: Any) -> bytes:
    """A float stays one where the operator wants an integer, for the framework to refuse."""
    many = isinstance(value, (list, tuple))
    values = value if many else [value]
    if isinstance(value, str):
        kind, data = _STRING, [_field(4, value)]
    elif any(isinstance(each, (float, np.floating)) for each in values):
        kind = _FLOATS if many else _FLOAT
        data = [_varint((7 if many else 2) << 3 | 5) + struct.pack("<f", v) for v in values]
    else:
        kind = _INTS if many else _INT
        data = [_field(8 if many else 3, operator.index(each)) for each in values]
    return _field(1, name) + b"".join(data) + _field(20, kind)


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit ONNX's int64")
    value, data = value % 2**64, bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    return bytes([*data, value])
