"""Messages between the harness and a worker: a JSON header, then the arrays' bytes."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Callable
from typing import Any

from . import codec
from .dtypes import Array

_LENGTH = struct.Struct("<Q")


def pack(message: Any) -> list[memoryview]:
    """The pieces to send, in order."""
    buffers: list[Array] = []

    def put(data: Array) -> int:
        buffers.append(data)
        return len(buffers) - 1

    body = codec.encode(message, put)
    header = json.dumps([[data.size for data in buffers], body]).encode()
    return [memoryview(_LENGTH.pack(len(header)) + header), *(data.data for data in buffers)]


def unpack(read_into: Callable[[memoryview], int]) -> Any:
    """Reads one message. Raises EOFError if the other side has gone."""

    def read(size: int) -> Array:
        data = codec.aligned_bytes(size)
        rest = data.data
        while rest.nbytes:
            count = read_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return data

    (length,) = _LENGTH.unpack(read(_LENGTH.size).tobytes())
    sizes, body = json.loads(read(length).tobytes())
    buffers = [read(size) for size in sizes]
    return codec.decode(body, buffers.__getitem__)


def copy(message: Any) -> Any:
    """The message as the other side would get it: in memory of its own, with the same strides."""
    return unpack(io.BytesIO(b"".join(pack(message))).readinto)
