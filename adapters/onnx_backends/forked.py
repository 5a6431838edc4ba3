"""A call in a copy of the worker, which may die at a fiftieth of the cost of a new worker."""

from __future__ import annotations

import os
import signal
import traceback
from collections.abc import Callable, Sequence

from diffharness.dtypes import Array
from diffharness.errors import DeviceFault
from diffharness.workers import wire
from diffharness.workers.worker import die_with_parent


def forked(function: Callable[[], Sequence[Array]]) -> Sequence[Array]:
    """What it returns. Its death is a `crash`, with the same symptom as a worker's."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            die_with_parent()
            _answer(function, writer)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        try:
            reply = wire.unpack(pipe.readinto)
        except EOFError:
            reply = None
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        name = signal.Signals(-status).name
        raise DeviceFault(f"the process was killed by {name}", kind=name, fatal=False)
    if reply is None:
        raise DeviceFault(f"the process exited with status {status}", kind="exit", fatal=False)
    if "exception" in reply:
        raise type(reply["exception"], (Exception,), {})(reply["message"])
    return reply["results"]


def _answer(function: Callable[[], Sequence[Array]], writer: int) -> None:
    reply: dict[str, object]
    try:
        reply = {"results": list(function())}
    except Exception as error:
        traceback.print_exc()
        reply = {"exception": type(error).__name__, "message": str(error)}
    with open(writer, "wb") as pipe:
        pipe.writelines(wire.pack(reply))
