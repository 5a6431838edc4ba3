"""A dump's `.npz` file, read in pieces, so that an array of any size costs little memory."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal

import numpy as np

from diffharness import limits
from diffharness.dtypes import Array

_PIECE = 2**20


class Stored:
    """One array of an open archive. Raises `ValueError` if it is damaged."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self.name = archive, name
        with archive.open(f"{name}.npy") as file:
            self.shape, is_fortran, self.dtype = _header(file)
        self._order: Literal["C", "F"] = "F" if is_fortran else "C"
        self.size = math.prod(self.shape)
        limits.ARRAY.check(self.size, name)

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "biuf"

    def over(self, limit: float) -> tuple[Array, tuple[int, ...]]:
        """Which elements are over the limit, and the index of the largest."""
        mask, largest, at = np.zeros(self.size, bool), -math.inf, 0
        for start, piece in self._pieces():
            mask[start : start + piece.size] = piece > limit
            if piece.max() > largest:
                largest, at = piece.max(), start + int(piece.argmax())
        index = np.unravel_index(at, self.shape, self._order) if self.size else ()
        return mask.reshape(self.shape, order=self._order), tuple(map(int, index))

    def windows(self, windows: Sequence[Sequence[range]]) -> list[Array]:
        """The elements of each, row by row. A window has a range for each axis."""
        places = [
            np.ravel(np.ravel_multi_index(np.ix_(*each), self.shape, order=self._order))
            if each
            else np.zeros(1, int)
            for each in windows
        ]
        wanted = np.concatenate(places)
        values = np.zeros(wanted.size, self.dtype)
        for start, piece in self._pieces():
            here = (start <= wanted) & (wanted < start + piece.size)
            values[here] = piece[wanted[here] - start]
        return np.split(values, np.cumsum([each.size for each in places[:-1]], dtype=int))

    def _pieces(self) -> Iterator[tuple[int, Array]]:
        if not self.is_real:
            raise ValueError(f"{self.name} does not hold real numbers")
        with self._archive.open(f"{self.name}.npy") as file:
            _header(file)
            for start in range(0, self.size, _PIECE):
                length = min(_PIECE, self.size - start)
                data = file.read(length * self.dtype.itemsize)
                yield start, np.frombuffer(data, self.dtype, length)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    np.lib.format.read_magic(file)
    return np.lib.format.read_array_header_1_0(file)
