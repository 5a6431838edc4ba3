"""Kernels that take the CPU's place in torch's dispatcher, for as long as a context is open."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from diffharness.cuda.host_calls import POISON

#: An extension registers its CUDA kernels under keys that no tensor has, so that they replace no
#: installed kernel. Each stands for the CPU's within the context.
SPARE_KEYS = {"PrivateUse3": "CPU", "AutogradPrivateUse3": "AutogradCPU"}

#: The ops that have such a kernel, with its key.
_emulated: list[tuple[str, str]] = []
#: The open context's registrations, if there is one.
_libraries: list[torch.library.Library] = []


@contextlib.contextmanager
def overridden() -> Iterator[None]:
    # Torch's other threads would wait for the GIL to make a tensor, while an extension holds it.
    threads = torch.get_num_threads()
    try:
        if threads > 1:
            torch.set_num_threads(1)
        for name in ("aten::empty.memory_format", "aten::empty_strided"):
            _override(name, "CPU", functools.partial(_poisoned, _kernel(name, "CPU")))
        for name, key in _emulated:
            _override(name, SPARE_KEYS[key], _kernel(name, key))
        yield
    finally:
        while _libraries:
            _libraries.pop()._destroy()  # type: ignore[no-untyped-call]
        if threads > 1:
            torch.set_num_threads(threads)


def take_up_new_kernels() -> None:
    """After an extension is loaded."""
    listed = torch._C._dispatch_get_registrations_for_dispatch_key
    _emulated[:] = [(name, key) for key in SPARE_KEYS for name in listed(key)]
    for name, key in _emulated if _libraries else ():
        _override(name, SPARE_KEYS[key], _kernel(name, key))


def _kernel(name: str, key: str) -> Callable[..., Any]:
    return torch._C._dispatch_get_computed_kernel_for_dispatch_key(name, key).call_boxed


def _override(name: str, key: str, kernel: Callable[..., Any]) -> None:
    namespace, _, op = name.partition("::")
    _libraries.append(torch.library.Library(namespace, "IMPL"))  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _libraries[-1].impl(op, kernel, key, with_keyset=True, allow_override=True)  # type: ignore[no-untyped-call]


def _poisoned(empty: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        tensor = empty(*args, **kwargs)
        # Not through its storage, whose Python object would look like one more owner of it.
        extent = zip(tensor.shape, tensor.stride(), strict=True)
        if tensor.numel():
            size = tensor.element_size() * (1 + sum((n - 1) * step for n, step in extent))
            ctypes.memset(tensor.data_ptr(), POISON, size)
    return tensor
