"""Messages between the harness and a worker: a JSON header, then the arrays' bytes."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any

from .. import codec
from ..dtypes import Array

_LENGTH = struct.Struct("<Q")

#: Up to this size a message is sent in one piece, since each piece wakes the other side.
_JOINED_BYTES = 2**17


def pack(message: Any) -> list[memoryview]:
    """The pieces to send, in order."""
    buffers: list[Array] = []

    def put(data: Array) -> int:
        buffers.append(data)
        return len(buffers) - 1

    body = codec.encode(message, put)
    header = json.dumps([[data.size for data in buffers], body]).encode()
    pieces = [memoryview(_LENGTH.pack(len(header)) + header), *(data.data for data in buffers)]
    is_small = sum(piece.nbytes for piece in pieces) <= _JOINED_BYTES
    return [memoryview(b"".join(pieces))] if is_small else pieces


def unpack(read_into: Callable[[memoryview], int]) -> Any:
    """Reads one message. Raises EOFError if the other side has gone."""

    def fill(data: Any) -> Any:
        rest = memoryview(data)
        while rest.nbytes:
            count = read_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return data

    (length,) = _LENGTH.unpack(fill(bytearray(_LENGTH.size)))
    sizes, body = json.loads(fill(bytearray(length)))
    buffers = [fill(codec.aligned_bytes(size)) for size in sizes]
    return codec.decode(body, buffers.__getitem__)
