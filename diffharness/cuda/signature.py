"""A kernel's parameters, and the check that a launch fits them and a GPU's limits."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dtypes import Array
from .errors import Index, LaunchError

_MAX_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)
#: For a block: what any kernel may have, and what one may ask for on an H100.
DEFAULT_SHARED_BYTES, MAX_SHARED_BYTES = 48 * 1024, 227 * 1024

#: The dtypes of each `Kind` in signature.h, by their size in bits.
_KINDS: list[Sequence[str]] = [
    *([], ["int{}"], ["uint{}"], ["float{}"], ["float16"], ["bfloat16"], ["bool"], []),
    ["int{}", "uint{}"],
]
_VOID = 7


def probe(kernel: str) -> str:
    """The C++ type whose mangled name `parameters` reads."""
    return f"decltype(diffharness_codes(&{kernel}))"


@dataclass(frozen=True)
class Parameter:
    is_pointer: bool
    is_const: bool
    is_void: bool
    #: Of the value or of what the pointer points to: its size, and the dtypes of its elements.
    size: int
    dtypes: Sequence[str]
    is_compound: bool

    def takes(self, dtype: np.dtype[Any]) -> bool:
        if dtype.hasobject or not dtype.isnative:
            return False
        if self.is_void or (self.is_pointer and dtype.name in self.dtypes):
            return True
        if not self.is_compound:
            return dtype.name in self.dtypes
        # A struct takes a record of its size; one with no `x` may also wrap a plain number.
        return dtype.itemsize == self.size and (dtype.names is not None or not self.dtypes)

    def __str__(self) -> str:
        names = [] if self.is_compound and not self.is_pointer else list(self.dtypes)
        what = " or ".join([*names, *([f"{self.size}-byte records"] if self.is_compound else [])])
        if self.is_pointer:
            return "an array" + (f" of {what}" if what else "")
        return f"a NumPy scalar of {what}"


def parameters(mangled: str) -> list[Parameter]:
    found = []
    for code in map(int, re.findall(r"Lx(\d+)E", mangled)):
        flags, kind, item, size = code % 4, code // 4 % 16, code // 64 % 16, code // 1024
        names = [name.format(8 * item) for name in _KINDS[kind]]
        found.append(
            Parameter(bool(flags & 1), flags == 3, kind == _VOID, size, names, size != item)
        )
    return found


@dataclass(frozen=True)
class Buffer:
    """An array, and the positions at which it is passed."""

    array: Array
    positions: list[int]
    is_const: bool

    @property
    def bytes(self) -> Array:
        return self.array.reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: Index
    block: Index
    shared_bytes: int
    #: The bytes of each scalar, and None for each pointer.
    scalars: Sequence[bytes | None]
    buffers: Sequence[Buffer]


def check(
    kernel: str,
    wanted: Sequence[Parameter],
    grid: Any,
    block: Any,
    shared: Any,
    given: Sequence[Any],
) -> Launch:
    grid, block = extents(grid, block)
    if not isinstance(shared, (int, np.integer)) or not 0 <= shared <= MAX_SHARED_BYTES:
        raise LaunchError(f"shared_bytes must be from 0 to {MAX_SHARED_BYTES:,}, not {shared!r}")
    if len(given) != len(wanted):
        raise LaunchError(f"{kernel} takes {len(wanted)} arguments, and {len(given)} were given")
    scalars: list[bytes | None] = []
    buffers: list[Buffer] = []
    for position, (parameter, value) in enumerate(zip(wanted, given, strict=True)):
        name = f"argument {position} of {kernel}"
        scalars.append(None)
        if value is None and parameter.is_pointer:
            continue
        kind = np.ndarray if parameter.is_pointer else np.generic
        if not isinstance(value, kind) or not parameter.takes(value.dtype):
            raise LaunchError(f"{name} must be {parameter}, not {_describe(value)}")
        if isinstance(value, np.ndarray):
            _add_buffer(buffers, Buffer(value, [position], parameter.is_const), name)
        else:
            scalars[-1] = np.asarray(value).tobytes()
    return Launch(kernel, grid, block, int(shared), scalars, buffers)


def extents(grid: Any, block: Any) -> tuple[Index, Index]:
    grid, block = _extent("grid", grid, _MAX_GRID), _extent("block", block, _MAX_BLOCK)
    if math.prod(block) > _MAX_THREADS:
        raise LaunchError(f"a block has at most 1,024 threads, and {block} is {math.prod(block):,}")
    return grid, block


def _add_buffer(buffers: list[Buffer], new: Buffer, name: str) -> None:
    array = new.array
    if not array.flags.c_contiguous:
        raise LaunchError(f"{name} must be C-contiguous, since a kernel gets only a pointer")
    if not new.is_const and not array.flags.writeable:
        raise LaunchError(f"{name} is read-only, and the kernel does not take it as const")
    for index, old in enumerate(buffers):
        if np.may_share_memory(old.array, array):
            if (old.array.ctypes.data, old.array.nbytes) != (array.ctypes.data, array.nbytes):
                raise LaunchError(f"{name} overlaps argument {old.positions[0]} in part")
            kept = old if new.is_const else new
            buffers[index] = Buffer(kept.array, old.positions + new.positions, kept.is_const)
            return
    buffers.append(new)


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype}"
    if isinstance(value, np.generic):
        return f"a scalar of {value.dtype}"
    return f"a Python {type(value).__name__}"


def _extent(name: str, value: Any, limits: Index) -> Index:
    try:
        sides = [operator.index(side) for side in (value if np.ndim(value) else [value])]
    except (TypeError, ValueError):
        sides = []
    if not 1 <= len(sides) <= 3:
        raise LaunchError(f"the {name} must be one to three integers, not {value!r}")
    x, y, z = [*sides, 1, 1][:3]
    if not all(1 <= side <= limit for side, limit in zip((x, y, z), limits, strict=True)):
        raise LaunchError(f"a GPU refuses the {name} {(x, y, z)}: its sides go from 1 to {limits}")
    return x, y, z
