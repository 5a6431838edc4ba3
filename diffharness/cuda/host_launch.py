"""One launch on `cuda-host`: the call into the runtime, and its fault in words."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import races
from . import host_build, lines
from .errors import Index, KernelFault, LaunchError, NotEmulated
from .host_library import Library, Region, Space

_MAX_THREADS = 2**32 - 2

#: `FaultKind` in state.h.
_KINDS = (
    *("none", "out-of-bounds", "race", "barrier", "misaligned", "uninitialised", "trap"),
    *("not-emulated", "bad-launch", "interrupted"),
)
_WRITABLE = (Space.ARGUMENT, Space.VARIABLE)

# Copies are placed a terabyte apart, so that no 32-bit index leads from one into another, and at
# addresses that no ordinary number looks like.
_FIRST_ADDRESS, _SPACING = 2**44 + 0x5A3C9E7000, 2**40

#: The runtime has the state of one launch.
running = threading.RLock()


class _RegionSpec(ctypes.Structure):
    _fields_ = (
        *(("begin", ctypes.c_uint64), ("size", ctypes.c_uint64)),
        *(("space", ctypes.c_int32), ("granule", ctypes.c_int32)),
    )


class _LaunchSpec(ctypes.Structure):
    _fields_ = (
        *(("entry", ctypes.c_void_p), ("arguments", ctypes.POINTER(ctypes.c_uint64))),
        *(("grid", ctypes.c_uint * 3), ("block", ctypes.c_uint * 3)),
        *(("regions", ctypes.POINTER(_RegionSpec)), ("region_count", ctypes.c_uint64)),
        *(("excused", ctypes.POINTER(ctypes.c_uint32)), ("excused_count", ctypes.c_uint64)),
        *(("library", ctypes.c_uint64), ("shared_limit", ctypes.c_uint64)),
        ("correction", ctypes.c_void_p),
    )


class _Place(ctypes.Structure):
    _fields_ = (("thread", ctypes.c_int64), ("frames", ctypes.c_uint64 * 32))


class _Fault(ctypes.Structure):
    _fields_ = (
        *(("kind", ctypes.c_int32), ("region", ctypes.c_int32), ("offset", ctypes.c_int64)),
        *(("place", _Place), ("other", _Place), ("message", ctypes.c_char * 256)),
    )


@functools.cache
def runtime(path: Path) -> Any:
    loaded, pointer = ctypes.CDLL(str(path)), ctypes.c_void_p
    loaded.diffharness_launch.argtypes = [pointer, pointer]
    loaded.diffharness_allocate.argtypes = [pointer, ctypes.c_size_t]
    loaded.diffharness_free.argtypes = [pointer, ctypes.c_size_t]
    loaded.diffharness_allocate.restype = loaded.diffharness_dynamic_shared.restype = pointer
    return loaded


class Copies:
    """Memory for one launch, in which each array is far from the others."""

    def __init__(self, library: Library) -> None:
        self._runtime = runtime(library.runtime)
        self._mapped: list[tuple[int, int]] = []

    def __enter__(self) -> Copies:
        return self

    def __exit__(self, *_: object) -> None:
        for begin, size in self._mapped:
            self._runtime.diffharness_free(begin, size)

    def of(self, address: int, size: int, name: str) -> int:
        hint = _FIRST_ADDRESS + _SPACING * len(self._mapped)
        if not (begin := self._runtime.diffharness_allocate(hint, size)):
            raise MemoryError(f"no room for a copy of {name}")
        self._mapped.append((begin, size))
        ctypes.memmove(begin, address, size)
        return begin


@dataclass(frozen=True)
class Run:
    kernel: str
    library: Library
    entry: int
    grid: Index
    block: Index
    shared_bytes: int
    #: The most shared memory that a block may have, static and dynamic together.
    shared_limit: int
    #: The address of each value that `entry` takes.
    values: Sequence[int]


def run(launch: Run, arguments: Sequence[Region]) -> None:
    """After a race that is known to be harmless it starts again, and lets that one pass."""
    if math.prod(launch.grid) * math.prod(launch.block) > _MAX_THREADS:
        raise NotEmulated(f"cuda-host cannot emulate more than {_MAX_THREADS:,} threads a launch")
    library = launch.library
    dynamic = runtime(library.runtime).diffharness_dynamic_shared()
    regions = [
        *arguments,
        Region("dynamic shared memory", Space.DYNAMIC_SHARED, dynamic, launch.shared_bytes),
        *library.regions(),
    ]
    writable = [each for each in regions if races.places and each.space in _WRITABLE]
    before = [(each.begin, ctypes.string_at(each.begin, each.size)) for each in writable]
    excused: list[int] = []
    while (fault := _attempt(launch, regions, excused)).kind:
        if _KINDS[fault.kind] == "interrupted":
            raise KeyboardInterrupt
        places = [fault.place, fault.other] if _KINDS[fault.kind] == "race" else []
        if not (races.places and any(races.is_harmless(_line(library, p)) for p in places)):
            raise _error(fault, launch, regions)
        excused += [place.frames[0] - library.base for place in places]
        for begin, data in before:
            ctypes.memmove(begin, data, len(data))


def _attempt(launch: Run, regions: Sequence[Region], excused: Sequence[int]) -> _Fault:
    # The largest power of two in the element's size; the runtime refines it as needed.
    specs = [_RegionSpec(r.begin, r.size, r.space, (n := r.item or 4) & -n) for r in regions]
    library, fault = launch.library, _Fault()
    spec = _LaunchSpec(
        launch.entry,
        (ctypes.c_uint64 * len(launch.values))(*launch.values),
        launch.grid,
        launch.block,
        (_RegionSpec * len(specs))(*specs),
        len(specs),
        (ctypes.c_uint32 * len(excused))(*excused),
        len(excused) // 2,
        library.base,
        launch.shared_limit,
        library.correction,
    )
    runtime(library.runtime).diffharness_launch(ctypes.byref(spec), ctypes.byref(fault))
    return fault


def _line(library: Library, place: _Place) -> lines.Line | None:
    offsets = [at - library.base for at in place.frames if library.holds(at)]
    return host_build.source_line(library.path, offsets)


def _error(fault: _Fault, launch: Run, regions: Sequence[Region]) -> Exception:
    def locate(place: _Place) -> tuple[Index, Index, lines.Line | None]:
        block, thread = divmod(place.thread, math.prod(launch.block))
        line = _line(launch.library, place)
        return _index(block, launch.grid), _index(thread, launch.block), line

    def words(block: Index, thread: Index, line: lines.Line | None) -> str:
        return f"block {block}, thread {thread}{lines.at(line)}"

    kind, what = _KINDS[fault.kind], fault.message.decode(errors="replace")
    block, thread, line = here = locate(fault.place)
    if kind == "not-emulated":
        return NotEmulated(f"cuda-host cannot emulate {what}: {launch.kernel}, {words(*here)}")
    if kind == "bad-launch":
        return LaunchError(f"a GPU refuses {launch.kernel}: {what}{lines.at(line)}")
    text = [f"{kind} fault in {launch.kernel}: a thread {what}", f"  in {words(*here)}"]
    region = regions[fault.region] if fault.region >= 0 else None
    if region is not None:
        text.append(f"  {region.place(fault.offset)}")
    if fault.other.thread >= 0:
        text.append(f"  the other thread: {words(*locate(fault.other))}")
    return KernelFault(
        "\n".join(text),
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
