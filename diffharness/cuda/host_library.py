"""A library of kernels built for `cuda-host`, loaded: its entry points and its own memory."""

from __future__ import annotations

import ctypes
import enum
import functools
import re
from dataclasses import dataclass
from pathlib import Path

from . import assembly, host_build, signature

_SEGMENT = re.compile(r"^ +LOAD +\S+ (\S+) \S+ \S+ (\S+) (.{3})", re.MULTILINE)
_RELOCATED = re.compile(r"^ +GNU_RELRO +\S+ (\S+) \S+ \S+ (\S+)", re.MULTILINE)
_SYMBOL = re.compile(r"^ *\d+: (\w+) +(\w+) (OBJECT|TLS|FUNC) +\w+ +\w+ +\d+ (\S+)$", re.MULTILINE)

#: Guards of static variables, and what the toolchain adds.
_BOOKKEEPING = ("_ZGV", "__dso", "__TMC", "__tls", "completed.", "DW.", "diffharness_")


class Space(enum.IntEnum):
    """`Space` in state.h."""

    ARGUMENT = 0
    CONST_ARGUMENT = 1
    VARIABLE = 2
    STATIC_SHARED = 3
    DYNAMIC_SHARED = 4
    UNCHECKED = 5
    FREED = 6


@dataclass(frozen=True)
class Region:
    """Memory that a kernel may use."""

    name: str
    space: Space
    begin: int
    size: int
    #: The size of an element, where that is known.
    item: int | None = None
    argument: int | None = None

    def place(self, offset: int) -> str:
        words = f"{self.name}, at byte offset {offset} of {self.size}"
        if self.item:
            words += f" (element {offset // self.item} of {self.size // self.item})"
        return words


class Library:
    def __init__(self, folder: Path) -> None:
        self.path, self.runtime = folder / host_build.LIBRARY, host_build.runtime()
        self._handle = ctypes.CDLL(str(self.path))
        listing = (folder / host_build.SYMBOLS).read_text()
        symbols = [(int(m[1], 16), int(m[2], 0), m[3], m[4]) for m in _SYMBOL.finditer(listing)]
        offsets = {name: offset for offset, _, _, name in symbols}
        self.base = (
            self._address("diffharness_shared_anchor") - offsets["diffharness_shared_anchor"]
        )
        self.correction = self.base + offsets[assembly.SYMBOL]
        self._anchor = offsets["diffharness_anchor"]
        self._thread_local = [symbol for symbol in symbols if symbol[2] == "TLS"]
        segments = [(int(at, 16), int(n, 16), use) for at, n, use in _SEGMENT.findall(listing)]
        self.size = max(offset + size for offset, size, _ in segments)
        constant = [(at, size) for at, size, use in segments if "W" not in use]
        constant += [(int(at, 16), int(size, 16)) for at, size in _RELOCATED.findall(listing)]
        self._unchecked = [Region("", Space.UNCHECKED, self.base + at, n) for at, n in constant]
        #: The `__device__` variables, by symbol, and the bytes that they start with.
        self.variables: dict[str, Region] = {}
        for offset, size, kind, name in symbols:
            if kind != "OBJECT" or not size or any(0 <= offset - at < n for at, n in constant):
                continue
            # What has a guard is a reference to dynamic shared memory.
            if name.startswith(_BOOKKEEPING) or f"_ZGV{name[2:]}" in offsets:
                self._unchecked.append(Region("", Space.UNCHECKED, self.base + offset, size))
            else:
                label = f"the variable {_plain(name)}"
                self.variables[name] = Region(label, Space.VARIABLE, self.base + offset, size)
        self.initial = {
            name: ctypes.string_at(each.begin, each.size) for name, each in self.variables.items()
        }

    def holds(self, address: int) -> bool:
        return 0 < address - self.base < self.size

    def entry(self, index: int) -> int:
        return self._address(f"diffharness_kernel_{index}")

    def _address(self, symbol: str) -> int:
        return ctypes.cast(self._handle[symbol], ctypes.c_void_p).value or 0

    def parameters(self, index: int) -> list[signature.Parameter]:
        function = self._handle[f"diffharness_signature_{index}"]
        function.restype = ctypes.c_char_p
        return signature.parameters(function().decode())

    def regions(self) -> list[Region]:
        """Shared memory, whose address depends on the calling thread; variables; the rest."""
        anchor = self._handle.diffharness_shared_anchor
        anchor.restype = ctypes.c_void_p
        start = anchor() - self._anchor
        shared = [
            Region(
                f"the shared array {_plain(name)}",
                Space.UNCHECKED if name.startswith(_BOOKKEEPING) else Space.STATIC_SHARED,
                start + offset,
                size,
            )
            for offset, size, _, name in self._thread_local
        ]
        return [*shared, *self.variables.values(), *self._unchecked]


#: A library is loaded once for each process, so its initial bytes are read before any launch.
load = functools.cache(Library)


def _plain(symbol: str) -> str:
    """The last name in a mangled symbol."""
    for length in reversed(
        list(re.finditer(r"[1-9]\d?", symbol)) if symbol.startswith("_Z") else []
    ):
        name, rest = (
            symbol[length.end() :][: int(length[0])],
            symbol[length.end() + int(length[0]) :],
        )
        if len(name) == int(length[0]) and re.fullmatch(r"E?(_\d|__\d+_)?", rest):
            return name
    return symbol
