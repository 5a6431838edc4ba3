"""Takes over `torch.utils.cpp_extension.load` and `load_inline`, and answers what they load."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.machinery
import importlib.util
import inspect
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from diffharness.cuda import CompileError, NotEmulated, Unavailable, host_calls
from diffharness.cuda.host_library import Region, Space

from . import build, dispatcher, inline, state
from .patches import patched

# Its import warns that there is no GPU.
_log = logging.getLogger("torch.utils.cpp_extension")
with patched(_log, disabled=True):
    from torch.utils import cpp_extension

_JIT_COMPILE = inspect.signature(cpp_extension._jit_compile)


class _Seen(ctypes.Structure):
    """As in storages.h."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("begin", "size", "item", "is_freed"))


@contextlib.contextmanager
def loader() -> Iterator[None]:
    """Both functions end in `_jit_compile`, however they were imported."""
    with contextlib.ExitStack() as stack:

        def scratch(*_: object, **__: object) -> str:
            # Torch's own folder goes by the name alone, which parallel runs may share.
            return stack.enter_context(tempfile.TemporaryDirectory())

        with patched(
            cpp_extension,
            _jit_compile=_jit_compile,
            _get_build_directory=scratch,
            _check_and_build_extension_h_precompiler_headers=lambda *_: None,
        ):
            yield


def _jit_compile(*args: Any, **kwargs: Any) -> ModuleType | str:
    given = _JIT_COMPILE.bind(*args, **kwargs).arguments
    sources, folders = given["sources"], list(given["extra_include_paths"] or ())
    if given["is_standalone"]:
        raise NotEmulated(f"cuda-host cannot emulate is_standalone=True, at {_place()}")
    if sys._getframe(1).f_code.co_name == "load_inline":
        sources = [inline.placed(Path(each), _user().f_code.co_filename) for each in sources]
        folders.append(given["build_directory"])

    def flags(name: str) -> list[str]:  # torch puts them on a command line
        return shlex.split(" ".join(given[name] or ()))

    includes = [f"-I{folder}" for folder in folders]
    host, cuda = ([*flags(name), *includes] for name in ("extra_cflags", "extra_cuda_cflags"))
    module = load(given["name"], sources, host, cuda, flags("extra_ldflags"))
    if not given["is_python_module"]:
        return str(module.__file__)
    if module.__spec__ is None:
        raise CompileError(
            f"the extension {given['name']} has no PYBIND11_MODULE of that name, at {_place()}. "
            "For one that only registers ops, pass is_python_module=False."
        )
    return module


def load(
    name: str,
    sources: Sequence[str | os.PathLike[str]],
    host_flags: Sequence[str],
    cuda_flags: Sequence[str],
    link_flags: Sequence[str] = (),
) -> ModuleType:
    """An extension with no Python module in it gives an empty one."""
    paths, last = [Path(each).absolute() for each in sources], name.rpartition(".")[2]
    with state.logged():
        if not paths or not last.isidentifier():
            raise CompileError(f"an extension needs sources and a name in C++, at {_place()}")
        try:
            folder = build.library(build.Extension(last, paths, host_flags, cuda_flags, link_flags))
        except Unavailable as error:
            raise Unavailable(f"cannot build {name}, at {_place()}: {error}") from None
    return _loaded(name, folder)


@functools.cache
def _loaded(name: str, folder: Path) -> ModuleType:
    path = str(host_calls.load(folder, _answer).path)
    dispatcher.take_up_new_kernels()
    if not hasattr(ctypes.CDLL(path), f"PyInit_{name.rpartition('.')[2]}"):
        module = ModuleType(name)
        module.__file__ = path
        return module
    finder = importlib.machinery.ExtensionFileLoader(name, path)
    module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(name, finder, origin=path)
    )
    finder.exec_module(module)
    module.__file__ = path
    return module


def _answer(method: str, seen: int, count: int, *values: int) -> int:
    """`diffharness_ask_python` in storages.h calls this."""
    tensors = [
        Region(
            "a tensor",
            Space.FREED if each.is_freed else Space.ARGUMENT,
            each.begin,
            each.size,
            each.item,
        )
        for each in (_Seen * count).from_address(seen)
    ]
    tensors += [
        Region("a tensor", Space.ARGUMENT, storage.data_ptr(), storage.nbytes(), item)
        for storage, item in state.addressed.items()
    ]
    with state.logged(launches=int(method == "launch")):
        return getattr(host_calls.HostCall(tensors), method)(*values) or 0


def _user() -> FrameType:
    """The call that asks for an extension."""
    frame = sys._getframe(1)
    ours = (__name__.rpartition(".")[0], cpp_extension.__name__)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(ours):
        frame = frame.f_back
    return frame


def _place() -> str:
    return f"{_user().f_code.co_filename}:{_user().f_lineno}"
