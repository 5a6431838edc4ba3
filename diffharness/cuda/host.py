"""The device `cuda-host`: threads run one at a time on the CPU, with every access checked."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import host_build, host_library
from .errors import Index, KernelFault, LaunchError, NotEmulated
from .host_library import Library, Region, Space
from .signature import Launch, Parameter
from .source import Source, nvidia_headers

_MAX_THREADS = 2**32 - 2

#: `FaultKind` in state.h.
_KINDS = (
    *("none", "out-of-bounds", "race", "barrier", "misaligned", "uninitialised", "trap"),
    *("not-emulated", "bad-launch", "interrupted"),
)

# Arguments are placed a terabyte apart, so that no 32-bit index leads from one into another.
_FIRST_ADDRESS, _SPACING = 2**44, 2**40

_running = threading.Lock()


class _RegionSpec(ctypes.Structure):
    _fields_ = (
        *(("begin", ctypes.c_uint64), ("size", ctypes.c_uint64)),
        *(("space", ctypes.c_int32), ("granule", ctypes.c_int32)),
    )


class _Place(ctypes.Structure):
    _fields_ = (("thread", ctypes.c_int64), ("frames", ctypes.c_uint64 * 32))


class _Fault(ctypes.Structure):
    _fields_ = (
        *(("kind", ctypes.c_int32), ("region", ctypes.c_int32), ("offset", ctypes.c_int64)),
        *(("place", _Place), ("other", _Place), ("message", ctypes.c_char * 256)),
    )


@functools.cache
def _runtime(path: Path) -> ctypes.CDLL:
    runtime, pointer = ctypes.CDLL(str(path)), ctypes.c_void_p
    runtime.diffharness_launch.argtypes = [*[pointer] * 5, ctypes.c_int, pointer, pointer]
    runtime.diffharness_allocate.argtypes = runtime.diffharness_free.argtypes = [
        pointer,
        ctypes.c_size_t,
    ]
    runtime.diffharness_allocate.restype = runtime.diffharness_dynamic_shared.restype = pointer
    return runtime


class HostDevice:
    def __init__(self, source: Source) -> None:
        host_build.compiler()
        nvidia_headers()
        self._source = source
        self._kernels: dict[str, tuple[Library, int, ctypes.CDLL]] = {}
        #: This module's `__device__` variables, which its libraries share.
        self._variables: dict[str, bytes] = {}

    def build(self, kernels: Sequence[str]) -> Mapping[str, Sequence[Parameter]]:
        folder, runtime = host_build.kernels(self._source, kernels), _runtime(host_build.runtime())
        with _running:
            library = host_library.load(folder)
        self._kernels |= {name: (library, index, runtime) for index, name in enumerate(kernels)}
        return {name: library.parameters(index) for index, name in enumerate(kernels)}

    def launch(self, launch: Launch) -> None:
        if math.prod(launch.grid) * math.prod(launch.block) > _MAX_THREADS:
            raise NotEmulated(
                f"cuda-host cannot emulate more than {_MAX_THREADS:,} threads a launch"
            )
        library, index, runtime = self._kernels[launch.kernel]
        arguments: list[Region] = []
        with _running:
            try:
                for buffer in launch.buffers:
                    array, position = buffer.array, buffer.positions[0]
                    hint = _FIRST_ADDRESS + _SPACING * len(arguments)
                    if not (begin := runtime.diffharness_allocate(hint, array.nbytes)):
                        raise MemoryError(f"no room for argument {position} of {launch.kernel}")
                    space = Space.CONST_ARGUMENT if buffer.is_const else Space.ARGUMENT
                    name = f"argument {position}"
                    arguments.append(
                        Region(name, space, begin, array.nbytes, array.itemsize, position)
                    )
                    ctypes.memmove(begin, array.ctypes.data, array.nbytes)
                self._run(launch, library, index, runtime, arguments)
                for buffer, region in zip(launch.buffers, arguments, strict=True):
                    if not buffer.is_const:
                        ctypes.memmove(buffer.array.ctypes.data, region.begin, region.size)
            finally:
                for region in arguments:
                    runtime.diffharness_free(region.begin, region.size)

    def _run(
        self,
        launch: Launch,
        library: Library,
        index: int,
        runtime: Any,
        arguments: Sequence[Region],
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
        dynamic = runtime.diffharness_dynamic_shared()
        regions = [
            *arguments,
            Region("dynamic shared memory", Space.DYNAMIC_SHARED, dynamic, launch.shared_bytes),
            *library.regions(),
        ]
        # The largest power of two in the element's size; the runtime refines it as needed.
        specs = [_RegionSpec(r.begin, r.size, r.space, (n := r.item or 4) & -n) for r in regions]
        for name, region in library.variables.items():
            ctypes.memmove(region.begin, self._variable(library, name), region.size)
        fault = _Fault()
        runtime.diffharness_launch(
            library.entry(index),
            (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values)),
            (ctypes.c_uint * 3)(*launch.grid),
            (ctypes.c_uint * 3)(*launch.block),
            (_RegionSpec * len(specs))(*specs),
            len(specs),
            library.base,
            ctypes.byref(fault),
        )
        if _KINDS[fault.kind] == "interrupted":
            raise KeyboardInterrupt
        if fault.kind:
            raise _error(fault, launch, library, regions)
        for name, region in library.variables.items():
            if (now := ctypes.string_at(region.begin, region.size)) != self._variable(
                library, name
            ):
                self._variables[name] = now

    def _variable(self, library: Library, name: str) -> bytes:
        kept, initial = self._variables.get(name, b""), library.initial[name]
        return kept if len(kept) == len(initial) else initial


def _error(fault: _Fault, launch: Launch, library: Library, regions: Sequence[Region]) -> Exception:
    def locate(place: _Place) -> tuple[Index, Index, tuple[str, int] | None]:
        block, thread = divmod(place.thread, math.prod(launch.block))
        offsets = [at - library.base for at in place.frames if 0 < at - library.base < library.size]
        line = host_build.source_line(library.path, offsets)
        return _index(block, launch.grid), _index(thread, launch.block), line

    def words(block: Index, thread: Index, line: tuple[str, int] | None) -> str:
        return f"block {block}, thread {thread}" + (f", at {line[0]}:{line[1]}" if line else "")

    kind, what = _KINDS[fault.kind], fault.message.decode(errors="replace")
    block, thread, line = here = locate(fault.place)
    if kind == "not-emulated":
        return NotEmulated(f"cuda-host cannot emulate {what}: {launch.kernel}, {words(*here)}")
    if kind == "bad-launch":
        return LaunchError(f"a GPU refuses {launch.kernel}: {what}")
    lines = [f"{kind} fault in {launch.kernel}: a thread {what}", f"  in {words(*here)}"]
    region = regions[fault.region] if fault.region >= 0 else None
    if region is not None:
        where = f"  {region.name}, at byte offset {fault.offset} of {region.size}"
        if region.item:
            where += f" (element {fault.offset // region.item} of {region.size // region.item})"
        lines.append(where)
    if fault.other.thread >= 0:
        lines.append(f"  the other thread: {words(*locate(fault.other))}")
    return KernelFault(
        "\n".join(lines),
        kind=kind,
        kernel=launch.kernel,
        file=line[0] if line else None,
        line=line[1] if line else None,
        block=block,
        thread=thread,
        argument=region.argument if region else None,
        offset=fault.offset if region else None,
    )


def _index(number: int, extent: Index) -> Index:
    return number % extent[0], number // extent[0] % extent[1], number // (extent[0] * extent[1])
