"""The context itself."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType

from diffharness.cuda import NotEmulated

from . import device, dispatcher, extensions, state


class Emulation(state.Log):
    def __init__(self, undo: contextlib.ExitStack, configuration: int | None) -> None:
        super().__init__(configuration=configuration)
        self._undo = undo

    def build(
        self,
        name: str,
        sources: Sequence[str | os.PathLike[str]],
        *,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
    ) -> ModuleType:
        if any(isinstance(each, (str, os.PathLike)) for each in (sources, include_dirs)):
            raise TypeError("sources and include_dirs are lists")
        flags = [f"-I{os.fspath(folder)}" for folder in include_dirs]
        flags += [f"-D{k}={1 if v is None else v}" for k, v in (defines or {}).items()]
        module = extensions.load(name, sources, flags, flags)
        if (before := sys.modules.get(name)) is None:
            self._undo.callback(sys.modules.pop, name, None)
        else:
            self._undo.callback(sys.modules.__setitem__, name, before)
        sys.modules[name] = module
        return module


_lock = threading.Lock()
#: Undoes what is changed for the whole process, when the last context closes.
_shared = contextlib.ExitStack()


@contextlib.contextmanager
def emulate(configuration: int | None = None) -> Iterator[Emulation]:
    with contextlib.ExitStack() as undo:
        emulation = Emulation(undo, configuration)
        _open(emulation)
        undo.callback(_close, emulation)
        undo.enter_context(device.AsCuda())
        yield emulation


def _open(log: state.Log) -> None:
    with _lock:
        if not state.logs:
            with contextlib.ExitStack() as parts:
                for part in (device.as_gpu, dispatcher.overridden, extensions.loader):
                    parts.enter_context(part())
                if importlib.util.find_spec("triton"):
                    parts.enter_context(_triton())
                _shared.push(parts.pop_all())
        state.logs.append(log)


def _triton() -> contextlib.AbstractContextManager[None]:
    try:
        from ..triton_kernels import hooks
    except ImportError as error:
        raise NotEmulated(f"cuda-host cannot check kernels with this Triton: {error}") from error
    return hooks.installed()


def _close(log: state.Log) -> None:
    with _lock:
        state.logs.remove(log)
        if not state.logs:
            _shared.close()


@contextlib.contextmanager
def call() -> Iterator[Emulation]:
    """For one call of a function under test. A function that catches what the emulation raises, and
    falls back to other code, would pass with its kernel unchecked."""
    with emulate() as emulation:
        yield emulation
        if emulation.errors:
            raise emulation.errors[0]
