"""The worker's side: load one adapter and answer calls.

It talks over a socket of its own, so a framework may print what it likes. This module and what
it imports need only NumPy (1.x too) and Python 3.9.
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import importlib.util
import re
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import codec, dtypes, limits, races
from ..adapter import Adapter, Call, Support
from ..dtypes import Array, arrays_in
from ..errors import DeviceFault, Unsupported
from . import wire

_PR_SET_PDEATHSIG = 1

#: How frameworks report an error of the GPU, after which every later call would fail too.
_CUDA_ERROR = re.compile("CUDA error|CUDA_ERROR_|cudaError")


def describe(adapter: Adapter) -> dict[str, Any]:
    """Validates an adapter and returns what it says of itself, as plain data."""
    for method in ("versions", "supports", "forward", "backward"):
        if not callable(getattr(adapter, method, None)):
            raise TypeError(f"{type(adapter).__name__} has no method {method}()")
    return {
        "versions": {name: str(version) for name, version in adapter.versions().items()},
        "absent_devices": dict(getattr(adapter, "absent_devices", dict)()),
        "functions": dict(getattr(adapter, "functions", dict)()),
        "supports": {
            device: {op: _plain(support) for op, support in ops.items()}
            for device, ops in adapter.supports().items()
        },
    }


def _plain(support: Support) -> dict[str, Any]:
    if not isinstance(support, Support):
        raise TypeError(f"supports() must give a Support for each op, not {support!r}")
    sets = ("dtypes", "layouts", "features", "rejects", "unsupported")
    for name in sets:
        if isinstance(getattr(support, name), str):
            raise TypeError(f"Support.{name} must be a list of names, not one string")
    # Under another interpreter, NumPy may have no way to hold bfloat16.
    lacking = () if importlib.util.find_spec("ml_dtypes") else ("bfloat16",)
    return {
        **{name: sorted(getattr(support, name)) for name in sets},
        "dtypes": sorted(name for name in support.dtypes if name not in lacking),
        "conventions": dict(support.conventions),
        "offers": [dict(offer) for offer in support.offers],
        "backward": bool(support.backward),
    }


def answer(adapter: Adapter, request: Mapping[str, Any]) -> dict[str, Any]:
    """Makes one call, and reports its results or its exception, and the inputs that it changed."""
    with races.harmless(request["harmless"]):
        return _answer(adapter, request)


def _answer(adapter: Adapter, request: Mapping[str, Any]) -> dict[str, Any]:
    call, grad_outputs, device = Call(**request["call"]), request["grad_outputs"], request["device"]
    watched = [
        (name, array, codec.state_of(array))
        for name, value in {**call.inputs, "grad_outputs": grad_outputs}.items()
        for array in arrays_in(value)
    ]
    try:
        if grad_outputs is None:
            results = _checked(adapter.forward(call, device))
        else:
            results = _checked(adapter.backward(call, grad_outputs, device))
        variants, doubt = {}, getattr(adapter, "doubt", str)()
        if hasattr(adapter, "variants"):
            results = [result.copy() for result in results]  # or a later call could change them
            variants = adapter.variants(call, grad_outputs, device, results)
    except (Unsupported, NotImplementedError) as error:  # under that name, for a subclass too
        kind = Unsupported if isinstance(error, Unsupported) else NotImplementedError
        return {**_raised(error), "exception": kind.__name__}
    except DeviceFault as fault:
        return {"fault": fault.kind, "message": str(fault), "fatal": fault.fatal}
    except Exception as error:
        if _CUDA_ERROR.search(str(error)):
            return {"fault": "device-fault", "message": str(error), "fatal": True}
        return _raised(error)
    changed = [name for name, array, before in watched if codec.state_of(array) != before]
    return {"results": results, "changed": changed, "variants": variants, "doubt": doubt}


def _checked(results: Any) -> list[Array]:
    if not isinstance(results, (list, tuple)):
        raise TypeError(f"expected a list of NumPy arrays, got a {type(results).__name__}")
    for result in results:
        if not isinstance(result, np.ndarray):
            raise TypeError(f"expected NumPy arrays as results, got a {type(result).__name__}")
        if dtypes.name_of(result.dtype) not in dtypes.STORED or not result.dtype.isnative:
            raise TypeError(f"a result has the dtype {result.dtype}, which no op returns")
        limits.ARRAY.check(result.size, f"a result of shape {result.shape}")
    return list(results)


def _raised(error: BaseException) -> dict[str, Any]:
    return {
        "exception": type(error).__name__,
        "message": str(error),
        "traceback": traceback.format_exc(),
        "module": error.name if isinstance(error, ModuleNotFoundError) else None,
    }


def die_with_parent() -> None:
    """Where the system can, it ends this process with its parent, even in a hung native call."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def main(descriptor: int, target: str, *arguments: str) -> None:
    die_with_parent()
    faulthandler.enable()
    channel = socket.socket(fileno=descriptor)
    channel.setblocking(True)
    channel.set_inheritable(False)  # a child holding it open would hide this worker's death

    def send(message: Any) -> None:
        for piece in wire.pack(message):
            channel.sendall(piece)

    gc.disable()  # a framework's import makes many objects, and little garbage
    try:
        module, _, name = target.partition(":")
        adapter = getattr(importlib.import_module(module), name)(*arguments)
        send(describe(adapter))
    except Exception as error:
        send(_raised(error))
        return
    gc.freeze()  # or every full collection would walk all of the framework's modules
    gc.enable()
    try:
        while True:
            send(answer(adapter, wire.unpack(channel.recv_into)))
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
