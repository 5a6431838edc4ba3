"""The loads, stores and atomics of one launch, each checked for its bounds and for a race.

Programs run one after another, so their order proves nothing. An access is ordered after another
program's only if an atomic there released it, and this one has since used an atomic's result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from diffharness import races
from diffharness.cuda import KernelFault, NotEmulated, lines
from diffharness.cuda.errors import Index
from diffharness.cuda.host_library import Region
from diffharness.dtypes import Array

from .buffers import bytes_of

#: A pointer that comes from an argument has its storage's number above this bit, so that no overrun
#: leads into another. One that was read from memory has none.
_TAG_BIT = 52
ADDRESS_BITS = 2**_TAG_BIT - 1

#: A program that gets one same answer this often waits for a program that has not run.
_SPIN_LIMIT = 4096

_READS, _WRITES, _UPDATES = "reads", "writes", "atomically updates"


@dataclass(frozen=True)
class _Access:
    program: Index
    line: lines.Line | None
    verb: str
    #: A loop of these starts from a plain load, and is right whatever that returns.
    is_swap: bool = False


class _Buffer:
    def __init__(self, region: Region) -> None:
        self.region, self._bytes = region, bytes_of(region)
        self._granule = region.item or 1
        #: For each verb and granule, the number of an access that a later one may race with, or 0.
        self.last: dict[str, Array] = {}

    def values(self, dtype: np.dtype[Any]) -> Array:
        return self._bytes[: self.region.size // dtype.itemsize * dtype.itemsize].view(dtype)

    def granules(self, index: Array, size: int) -> Array:
        """A row for each element. They shrink to the finest access seen."""
        if size < self._granule:
            self.last = {k: np.repeat(v, self._granule // size) for k, v in self.last.items()}
            self._granule = size
        count = size // self._granule
        return index[:, None] if count == 1 else index[:, None] * count + np.arange(count)

    def history(self, verb: str) -> Array:
        if verb not in self.last:
            self.last[verb] = np.zeros(-(-self.region.size // self._granule), np.int32)
        return self.last[verb]


@dataclass(frozen=True)
class _Part:
    """The lanes of one access that lie in one buffer."""

    buffer: _Buffer
    lanes: Array
    #: Of each lane's element.
    index: Array
    size: int


class Memory:
    def __init__(
        self, kernel: str, regions: Iterable[Region], line: Callable[[], lines.Line | None]
    ) -> None:
        self._kernel, self._line = kernel, line
        largest_first = sorted(regions, key=lambda each: -each.size)
        by_address = {each.begin: each for each in reversed(largest_first)}
        self._buffers = [_Buffer(each) for each in by_address.values()]
        self._tags = {begin: tag for tag, begin in enumerate(by_address, 1)}
        self._accesses = [_Access((0, 0, 0), None, "")]
        self._is_released = bytearray(1)
        self._shape: tuple[int, ...] = ()
        self.start((0, 0, 0))

    def start(self, program: Index) -> None:
        self._program, self._first = program, len(self._accesses)
        self.has_acquired = False
        self._polled, self._polls = b"", 0

    def pointer(self, address: int, storage: int) -> int:
        return address | self._tags[storage] << _TAG_BIT

    def load(self, pointers: Array, mask: Array, other: Array, is_volatile: bool) -> Array:
        result = np.array(np.broadcast_to(other, pointers.shape), order="C")
        for part in self._parts(pointers, mask, result.dtype, _Access(*self._here(), _READS)):
            # A volatile load is how a kernel watches a flag.
            self._check(part, [_WRITES] if is_volatile else [_WRITES, _UPDATES])
            if not is_volatile:
                self._note(part, _READS)
            result.reshape(-1)[part.lanes] = part.buffer.values(result.dtype)[part.index]
        if is_volatile:
            self.has_acquired = True
            self._poll(pointers, result)
        return result

    def store(self, pointers: Array, mask: Array, values: Array) -> None:
        bits = _flat(values, pointers).view(f"u{values.itemsize}")
        for part in self._parts(pointers, mask, bits.dtype, _Access(*self._here(), _WRITES)):
            memory, new = part.buffer.values(bits.dtype), bits[part.lanes]
            # Programs may all store one same value.
            self._check(part, [_WRITES, _UPDATES, _READS], memory[part.index] != new)
            self._note(part, _WRITES)
            memory[part.index] = new
            if (lost := memory[part.index] != new).any() and not races.is_harmless(self._line()):
                self._raise("race", "writes two values to one address at once", part, lost.argmax())
        self._polls = 0

    def update(
        self,
        pointers: Array,
        mask: Array,
        function: Callable[..., Array],
        operands: list[Array],
        *,
        acquires: bool,
        releases: bool,
    ) -> Array:
        """Stores `function(old, *operands)`, and returns the old values. A swap has two."""
        dtype, flat = operands[-1].dtype, [_flat(each, pointers) for each in operands]
        result, is_swap = np.zeros(pointers.size, dtype), len(operands) == 2
        access = _Access(*self._here(), _UPDATES, is_swap)
        for part in self._parts(pointers, mask, dtype, access):
            self._check(part, [_WRITES] if is_swap else [_WRITES, _READS])
            self._note(part, _UPDATES)
            memory, lanes, index = part.buffer.values(dtype), part.lanes, part.index
            while lanes.size:  # lanes with one same address take turns
                turn = np.unique(index, return_index=True)[1]
                old = result[lanes[turn]] = memory[index[turn]]
                memory[index[turn]] = function(old, *(each[lanes[turn]] for each in flat))
                lanes, index = np.delete(lanes, turn), np.delete(index, turn)
        if releases:
            self._is_released[self._first :] = b"\1" * (len(self._accesses) - self._first)
        self.has_acquired |= acquires
        if is_swap or (function(result, *flat) == result).all():
            self._poll(pointers, result)
        return result.reshape(pointers.shape)

    def trap(self, what: str) -> NoReturn:
        self._raise("trap", what)

    def _here(self) -> tuple[Index, lines.Line | None]:
        return self._program, self._line()

    def _parts(
        self, pointers: Array, mask: Array, dtype: np.dtype[Any], access: _Access
    ) -> Iterator[_Part]:
        self._accesses.append(access)
        self._is_released.append(0)
        self._shape, size = pointers.shape, dtype.itemsize
        lanes = np.flatnonzero(_flat(mask, pointers))
        addresses = pointers.reshape(-1).view(np.int64)[lanes]
        while lanes.size:
            buffer, base = self._owner(int(addresses[0]))
            offsets = addresses - base
            inside = (offsets >= 0) & (offsets <= (buffer.region.size if buffer else 0) - size)
            if buffer is None or not inside[0]:
                what = f"{access.verb} {size} bytes out of bounds"
                self._raise_at("out-of-bounds", what, buffer, int(offsets[0]), int(lanes[0]))
            if (odd := inside & (offsets & (size - 1) != 0)).any():
                what = f"{access.verb} at an address that is no multiple of {size}"
                self._raise_at("misaligned", what, buffer, int(offsets[odd][0]), int(lanes[odd][0]))
            if inside.all():
                yield _Part(buffer, lanes, offsets // size, size)
                return
            yield _Part(buffer, lanes[inside], offsets[inside] // size, size)
            lanes, addresses = lanes[~inside], addresses[~inside]

    def _owner(self, address: int) -> tuple[_Buffer | None, int]:
        """The buffer that a pointer belongs to, and the pointer to its start."""
        if 1 <= (tag := address >> _TAG_BIT) <= len(self._buffers):
            return self._buffers[tag - 1], self._buffers[tag - 1].region.begin | tag << _TAG_BIT
        for buffer in self._buffers:
            if 0 <= address - buffer.region.begin < buffer.region.size:
                return buffer, buffer.region.begin
        return None, 0

    def _unordered(self, numbers: Array) -> Array:
        found = (numbers > 0) & (numbers < self._first)
        if self.has_acquired:
            found &= ~np.frombuffer(self._is_released, bool)[numbers]
        return found

    def _check(self, part: _Part, verbs: list[str], counts: Array | None = None) -> None:
        ours, granules = self._accesses[-1], part.buffer.granules(part.index, part.size)
        for verb in verbs:
            if verb not in part.buffer.last:
                continue
            numbers = part.buffer.last[verb][granules]
            racing = self._unordered(numbers)
            if counts is not None:
                racing &= counts[:, None]
            for number in np.unique(numbers[racing]) if racing.any() else ():
                theirs = self._accesses[number]
                is_right = theirs.is_swap and ours.verb == _READS
                if not (is_right or races.is_harmless(ours.line) or races.is_harmless(theirs.line)):
                    what = f"{ours.verb} memory that another program {verb}"
                    at = (racing & (numbers == number)).any(axis=1).argmax()
                    self._raise("race", f"{what}, with nothing to order the two", part, at, theirs)

    def _note(self, part: _Part, verb: str) -> None:
        """An earlier read or atomic that is still unordered is the one to keep."""
        granules, number = part.buffer.granules(part.index, part.size), len(self._accesses) - 1
        history = part.buffer.history(verb)
        if verb == _WRITES:
            history[granules] = number
        else:
            old = history[granules]
            history[granules] = np.where(self._unordered(old), old, number)

    def _poll(self, pointers: Array, result: Array) -> None:
        polled = pointers.tobytes() + result.tobytes()
        self._polled, self._polls = polled, self._polls + 1 if polled == self._polled else 0
        if self._polls > _SPIN_LIMIT:
            raise NotEmulated(
                "cuda-host cannot emulate spinning until another program changes a value: "
                f"{self._kernel}, program {self._program}{lines.at(self._line())}"
            )

    def _raise(
        self,
        kind: str,
        what: str,
        part: _Part | None = None,
        at: Any = 0,
        other: _Access | None = None,
    ) -> NoReturn:
        if part is None:
            self._raise_at(kind, what, None, 0, None)
        offset, lane = int(part.index[at]) * part.size, int(part.lanes[at])
        self._raise_at(kind, what, part.buffer, offset, lane, other)

    def _raise_at(
        self,
        kind: str,
        what: str,
        buffer: _Buffer | None,
        offset: int,
        lane: int | None,
        other: _Access | None = None,
    ) -> NoReturn:
        line, where = self._line(), f"program {self._program}"
        if lane is not None and math.prod(self._shape) > 1:
            where += f", lane {[int(each) for each in np.unravel_index(lane, self._shape)]}"
        text = [f"{kind} fault in {self._kernel}: a program {what}", f"in {where}{lines.at(line)}"]
        if buffer:
            text.append(buffer.region.place(offset))
        if other:
            text.append(f"the other program: {other.program}{lines.at(other.line)}")
        raise KernelFault(
            "\n  ".join(text),
            kind=kind,
            kernel=self._kernel,
            file=line[0] if line else None,
            line=line[1] if line else None,
            block=self._program,
            argument=buffer.region.argument if buffer else None,
            offset=offset if buffer else None,
        )


def _flat(values: Array, pointers: Array) -> Array:
    same = values if values.shape == pointers.shape else np.broadcast_to(values, pointers.shape)
    return same.reshape(-1)
