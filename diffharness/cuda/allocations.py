"""The memory that a launch from host code may use, found from the pointers in its arguments."""

from __future__ import annotations

import bisect
import ctypes
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..dtypes import Array
from .host_launch import Copies
from .host_library import Region, Space

_WORD = 8


class Argument(ctypes.Structure):
    """As in launch.h."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("begin", "size", "is_pointer"))


def words(begin: int, size: int) -> Array:
    """The aligned words in this memory, in place: where a pointer can be."""
    first = -(-begin // _WORD) * _WORD
    count = max(0, (begin + size - first) // _WORD)
    return np.frombuffer(memoryview((ctypes.c_uint64 * count).from_address(first)), np.uint64)


class Allocations:
    """Regions by their addresses. Those that overlap are one, and live memory hides freed."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self.all: list[Region] = []
        for region in sorted(regions, key=lambda each: each.begin):
            if not region.size:
                continue
            last = self.all[-1] if self.all else None
            if last is None or region.begin >= last.begin + last.size:
                self.all.append(region)
            elif last.space == region.space:
                size = max(last.size, region.begin + region.size - last.begin)
                self.all[-1] = dataclasses.replace(last, size=size)
            elif last.space == Space.FREED:
                self.all[-1] = region
        self._begins = [each.begin for each in self.all]

    def at(self, address: int) -> Region | None:
        """The one that this points into, or just past."""
        index = bisect.bisect_right(self._begins, address) - 1
        found = self.all[index] if index >= 0 else None
        return found if found and address <= found.begin + found.size else None

    def pointers(self, memory: Array) -> Iterator[tuple[int, Region]]:
        """Which of these words point to an allocation, and to which."""
        if self.all:
            lowest, highest = self.all[0].begin, self.all[-1].begin + self.all[-1].size
            for index in np.flatnonzero((memory >= lowest) & (memory <= highest)):
                if region := self.at(int(memory[index])):
                    yield int(index), region


class LaunchMemory:
    """What a kernel can reach.

    An allocation that only arguments point to is copied far from all others, where any overrun
    shows. One that a pointer in memory leads to must stay where it is.
    """

    def __init__(
        self,
        known: Allocations,
        arguments: Sequence[Argument],
        variables: Iterable[Region],
        copies: Copies,
    ) -> None:
        values = [words(each.begin, each.size) for each in arguments]
        positions: dict[Region, int] = {}
        #: The arguments that are pointers, and lead to no allocation.
        self.strays: list[int] = []
        for position, (argument, memory) in enumerate(zip(arguments, values, strict=True)):
            found = [region for _, region in known.pointers(memory)]
            positions = dict.fromkeys(found, position) | positions
            if argument.is_pointer and memory[0] and not found:
                self.strays.append(position)
        # A stray may be a base outside its tensor, as in `x - 1`, and that could be any tensor.
        fixed = set(known.all) if self.strays else _reachable(known, [*positions, *variables])
        self.regions: list[Region] = []
        self._moved: dict[Region, Region] = {}
        for region in dict.fromkeys([*positions, *sorted(fixed, key=lambda each: each.begin)]):
            used = region
            if region in positions:
                position = positions[region]
                used = dataclasses.replace(used, name=f"argument {position}", argument=position)
            if region not in fixed and region.space != Space.FREED:
                begin = copies.of(region.begin, region.size, used.name)
                used = self._moved[region] = dataclasses.replace(used, begin=begin)
            self.regions.append(used)
        for memory in values:
            _translate(memory, known, self._moved)

    def copy_back(self) -> None:
        back = {copy: region for region, copy in self._moved.items()}
        copied = Allocations(back)
        for region in self.regions:
            if region.space == Space.FREED:
                continue
            _translate(words(region.begin, region.size), copied, back)  # pointers that it stored
            if region in back:  # if it is unchanged, it may be a file that is mapped to be read
                now = ctypes.string_at(region.begin, region.size)
                if now != ctypes.string_at(back[region].begin, region.size):
                    ctypes.memmove(back[region].begin, now, region.size)


def _reachable(known: Allocations, start: list[Region]) -> set[Region]:
    found: set[Region] = set()
    while start:
        source = start.pop()
        if source.space != Space.FREED:
            new = {region for _, region in known.pointers(words(source.begin, source.size))} - found
            found |= new
            start += new
    return found


def _translate(memory: Array, known: Allocations, moved: dict[Region, Region]) -> None:
    for index, region in known.pointers(memory):
        if region in moved:
            memory[index] = int(memory[index]) - region.begin + moved[region].begin
