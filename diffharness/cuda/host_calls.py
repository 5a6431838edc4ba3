"""What a program's host code asks for: launches, and the memory of CUDA's runtime API."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ..dtypes import Array
from . import host_build, host_launch, host_library, lines, signature
from .allocations import Allocations, Argument, LaunchMemory
from .errors import KernelFault, LaunchError, NotEmulated
from .host_library import Library, Region, Space

#: In every byte of memory that nothing has written: NaN in each floating type, or -1.
POISON = 0xFF

_ALIGNMENT = 256


class _Request(ctypes.Structure):
    """As in launch.h."""

    _fields_ = (
        *(("name", ctypes.c_char_p), ("entry", ctypes.c_uint64), ("function", ctypes.c_uint64)),
        *(("grid", ctypes.c_uint * 3), ("block", ctypes.c_uint * 3)),
        *(("shared_bytes", ctypes.c_uint64), ("arguments", ctypes.POINTER(Argument))),
        ("count", ctypes.c_uint64),
    )


_libraries: list[Library] = []
#: What cudaMalloc gave out, by address.
_blocks: dict[int, Array] = {}
#: The dynamic shared memory that each kernel has asked for, by its address.
_allowed_shared: dict[int, int] = {}


def load(folder: Path, answer: Callable[..., int]) -> Library:
    """The program calls `answer` from its static initialisers on, for as long as it is loaded."""
    with host_launch.running:
        runtime = host_launch.runtime(host_build.runtime())
        ctypes.c_void_p.in_dll(runtime, "diffharness_host").value = id(answer)
        if (library := host_library.load(folder)) not in _libraries:
            _libraries.append(library)
    return library


class HostCall:
    """Its methods are those that `diffharness_ask` names. Each takes three numbers."""

    def __init__(self, tensors: Iterable[Region]) -> None:
        blocks = (
            Region("memory from cudaMalloc", Space.ARGUMENT, begin, block.size)
            for begin, block in _blocks.items()
        )
        self._known = Allocations([*tensors, *blocks])

    def allocate(self, size: int, *_: int) -> int:
        memory = np.full(size + _ALIGNMENT + 1, POISON, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        _blocks[memory.ctypes.data + start] = memory[start : start + size]
        return memory.ctypes.data + start

    def free(self, address: int, *_: int) -> None:
        if _blocks.pop(address, None) is None:
            raise _host_fault("frees memory that is not from cudaMalloc, or frees it twice")

    def check_range(self, address: int, size: int, is_written: int) -> None:
        """Of a copy or a fill. An address that is not known is taken for host memory."""
        variables = (each for library in _libraries for each in library.variables.values())
        region = self._known.at(address) or Allocations(variables).at(address)
        verb = "writes" if is_written else "reads"
        if size and not address:
            raise _host_fault(f"{verb} {size} bytes through a null pointer")
        if size and region and region.space == Space.FREED:
            raise _host_fault(f"{verb} a tensor that was freed")
        if region and address + size > region.begin + region.size:
            place = region.place(address - region.begin)
            raise _host_fault(f"{verb} {size} bytes, which ends out of bounds", place)

    def allow_shared(self, kernel: int, size: int, *_: int) -> None:
        if size > signature.MAX_SHARED_BYTES:
            raise LaunchError(
                f"a GPU refuses {size:,} bytes of shared memory, as a block has at most "
                f"{signature.MAX_SHARED_BYTES:,}{lines.at(_caller())}"
            )
        _allowed_shared[kernel] = size

    def invalid(self, what: int, *_: int) -> None:
        raise LaunchError(f"a GPU refuses {ctypes.string_at(what).decode()}{lines.at(_caller())}")

    def refuse(self, what: int, *_: int) -> None:
        name = ctypes.string_at(what).decode()
        raise NotEmulated(f"cuda-host cannot emulate {name}{lines.at(_caller())}")

    def launch(self, address: int, *_: int) -> None:
        request = _Request.from_address(address)
        name = request.name.decode()
        library = next(each for each in _libraries if each.holds(request.entry))
        try:
            grid, block = signature.extents(list(request.grid), list(request.block))
            shape = grid, block, request.shared_bytes, _shared_limit(request, library)
        except LaunchError as error:
            raise LaunchError(f"{error}: {name}{lines.at(_caller())}") from None
        call, *arguments = values = request.arguments[: request.count]
        own = [Region("", Space.UNCHECKED, each.begin, each.size) for each in values]
        run = host_launch.Run(
            name, library, request.entry, *shape, [each.begin for each in (call, *arguments)]
        )
        with host_launch.running, host_launch.Copies(library) as copies:
            memory = LaunchMemory(self._known, arguments, library.variables.values(), copies)
            try:
                host_launch.run(run, [*memory.regions, *own])
            except KernelFault as fault:
                if fault.kind == "out-of-bounds" and memory.strays:
                    fault.args = (f"{fault}\n  {_strays(memory.strays)}",)
                raise
            memory.copy_back()


def _strays(positions: Sequence[int]) -> str:
    return (
        f"argument {', '.join(map(str, positions))} points to no tensor and to no memory from "
        "cudaMalloc. A kernel cannot use host memory."
    )


def _shared_limit(request: _Request, library: Library) -> int:
    """A kernel known only by its arguments has the most that any in its library asked for."""
    asked = [
        size
        for kernel, size in _allowed_shared.items()
        if kernel == request.function or (not request.function and library.holds(kernel))
    ]
    if request.shared_bytes > (most := max(asked, default=signature.DEFAULT_SHARED_BYTES)):
        raise LaunchError(
            f"a GPU refuses {request.shared_bytes:,} bytes of dynamic shared memory, as no "
            f"cudaFuncSetAttribute allows more than {most:,}"
        )
    return signature.MAX_SHARED_BYTES if asked else signature.DEFAULT_SHARED_BYTES


def _caller() -> lines.Line | None:
    """The line of host code that is asking."""
    frames = (ctypes.c_uint64 * 128)()
    addresses = frames[: ctypes.CDLL(None).backtrace(frames, len(frames))]
    library = next((each for at in addresses for each in _libraries if each.holds(at)), None)
    if library is None:
        return None
    offsets = [at - library.base for at in addresses if library.holds(at)]
    return host_build.source_line(library.path, offsets)


def _host_fault(what: str, place: str = "") -> KernelFault:
    line = _caller()
    return KernelFault(
        f"out-of-bounds fault in host code: it {what}{lines.at(line)}\n  {place}".rstrip(),
        kind="out-of-bounds",
        kernel="host code",
        file=line[0] if line else None,
        line=line[1] if line else None,
    )
