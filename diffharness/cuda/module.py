"""A `.cu` file, loaded for one device."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ..errors import UnknownName
from . import signature
from .errors import CompileError
from .gpu import GpuDevice
from .host import HostDevice
from .signature import Launch, Parameter
from .source import Source


class _Device(Protocol):
    def build(self, kernels: Sequence[str]) -> Mapping[str, Sequence[Parameter]]:
        """Builds these kernels together, and returns the parameters of each."""

    def launch(self, launch: Launch) -> None: ...


class Module:
    """The kernels of one file, on the device "cuda" (a GPU) or "cuda-host" (checked, on the CPU).

    A kernel is built at its first launch. Those named in `kernels` are built at once and
    together, which is faster for many.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "cuda-host",
        *,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
        kernels: Sequence[str] = (),
    ) -> None:
        if device not in ("cuda", "cuda-host"):
            raise UnknownName("device", device, ("cuda", "cuda-host"))
        if not Path(path).is_file():
            raise CompileError(f"there is no kernel file {path}")
        if isinstance(include_dirs, (str, os.PathLike)) or isinstance(kernels, str):
            raise TypeError("include_dirs and kernels are lists")
        folders = [Path(folder).absolute() for folder in include_dirs]
        source = Source(Path(path).absolute(), folders, dict(defines or {}))
        self.device = device
        self._device: _Device = GpuDevice(source) if device == "cuda" else HostDevice(source)
        self._parameters: dict[str, Sequence[Parameter]] = {}
        if kernels:
            self._build(list(dict.fromkeys(kernels)))

    def launch(
        self,
        kernel: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        """Runs `kernel`, a C++ name such as "scale<float>", and waits for it.

        A pointer takes a C-contiguous NumPy array, which is updated in place, or None. Any other
        parameter takes a NumPy scalar of its type. After a `KernelFault` the arrays are unchanged.
        """
        if kernel not in self._parameters:
            self._build([kernel])
        wanted = self._parameters[kernel]
        self._device.launch(signature.check(kernel, wanted, grid, block, shared_bytes, arguments))

    def _build(self, kernels: Sequence[str]) -> None:
        for kernel in kernels:
            if not re.fullmatch(r"[\w:]+ *(<[\w:<>, *&+()-]*>)?", kernel):
                raise CompileError(f"{kernel!r} is not the name of a kernel, as 'scale<float>' is")
        self._parameters.update(self._device.build(kernels))
