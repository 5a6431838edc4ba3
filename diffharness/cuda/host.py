"""The device `cuda-host`: threads run one at a time on the CPU, with every access checked."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from . import host_build, host_launch, host_library, signature
from .host_library import Library, Region, Space
from .signature import Launch, Parameter
from .source import Source, nvidia_headers


class HostDevice:
    def __init__(self, source: Source) -> None:
        host_build.compiler()
        nvidia_headers()
        self._source = source
        self._kernels: dict[str, tuple[Library, int]] = {}
        #: This module's `__device__` variables, which its libraries share.
        self._variables: dict[str, bytes] = {}

    def build(self, kernels: Sequence[str]) -> Mapping[str, Sequence[Parameter]]:
        folder = host_build.kernels(self._source, kernels)
        with host_launch.running:
            library = host_library.load(folder)
        self._kernels |= {name: (library, index) for index, name in enumerate(kernels)}
        return {name: library.parameters(index) for index, name in enumerate(kernels)}

    def launch(self, launch: Launch) -> None:
        library, index = self._kernels[launch.kernel]
        arguments: list[Region] = []
        with host_launch.running, host_launch.Copies(library) as copies:
            for buffer in launch.buffers:
                array, position = buffer.array, buffer.positions[0]
                name = f"argument {position}"
                begin = copies.of(array.ctypes.data, array.nbytes, f"{name} of {launch.kernel}")
                space = Space.CONST_ARGUMENT if buffer.is_const else Space.ARGUMENT
                arguments.append(Region(name, space, begin, array.nbytes, array.itemsize, position))
            self._run(launch, library, index, arguments)
            for buffer, region in zip(launch.buffers, arguments, strict=True):
                if not buffer.is_const:
                    ctypes.memmove(buffer.array.ctypes.data, region.begin, region.size)

    def _run(
        self, launch: Launch, library: Library, index: int, arguments: Sequence[Region]
    ) -> None:
        addresses = {
            position: region.begin
            for buffer, region in zip(launch.buffers, arguments, strict=True)
            for position in buffer.positions
        }
        values = [
            ctypes.create_string_buffer(scalar or np.uintp(addresses.get(position, 0)).tobytes())
            for position, scalar in enumerate(launch.scalars)
        ]
        for name, region in library.variables.items():
            ctypes.memmove(region.begin, self._variable(library, name), region.size)
        is_opted_in = launch.shared_bytes > signature.DEFAULT_SHARED_BYTES
        limit = signature.MAX_SHARED_BYTES if is_opted_in else signature.DEFAULT_SHARED_BYTES
        shape = launch.grid, launch.block, launch.shared_bytes, limit
        pointers = list(map(ctypes.addressof, values))
        host_launch.run(
            host_launch.Run(launch.kernel, library, library.entry(index), *shape, pointers),
            arguments,
        )
        for name, region in library.variables.items():
            now = ctypes.string_at(region.begin, region.size)
            if now != self._variable(library, name):
                self._variables[name] = now

    def _variable(self, library: Library, name: str) -> bytes:
        kept, initial = self._variables.get(name, b""), library.initial[name]
        return kept if len(kept) == len(initial) else initial
