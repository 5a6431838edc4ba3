"""The `.npz` files of a dump, which NumPy loads without pickle."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import dtypes, limits
from ..dtypes import Array
from ..engine.evidence import Judgement
from ..spec.case import Case

_LARGE_BYTES = 2**22


def of_failure(case: Case, judgement: Judgement) -> bytes:
    """A file for `np.load`: the inputs, and each result with what it was held against."""
    arrays = {}
    for name, value in {**case.call.inputs, "grad_outputs": case.grad_outputs or []}.items():
        parts = enumerate(value) if isinstance(value, (list, tuple)) else [(None, value)]
        for index, array in parts:
            arrays[name if index is None else f"{name}_{index}"] = dtypes.plain(array)
    for each in judgement.evidence:
        arrays[f"{each.name}_got"] = dtypes.exact(each.got)
        arrays[f"{each.name}_expected"] = each.comparison.expected
        arrays[f"{each.name}_bound"] = each.comparison.bound
        arrays[f"{each.name}_ratio"] = each.comparison.ratio
    return pack(arrays)


def pack(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    # Random values do not compress, and trying is slow. A map that is nearly empty does.
    is_sparse = any(
        array.nbytes > _LARGE_BYTES and np.count_nonzero(array) < array.size // 8
        for array in arrays.values()
    )
    (np.savez_compressed if is_sparse else np.savez)(file, **arrays)
    return file.getvalue()


def read_buffers(path: Path) -> dict[str, Array]:
    """Each member as an array of bytes."""
    buffers = {}
    with zipfile.ZipFile(path) as archive:
        limits.DUMP.check(sum(member.file_size for member in archive.infolist()), "what it holds")
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise ValueError(f"{member.filename} is encrypted")
            with archive.open(member) as file:
                # The header alone is parsed; what follows is taken as bytes, whatever it claims.
                np.lib.format.read_magic(file)
                np.lib.format.read_array_header_1_0(file)
                data = file.read(member.file_size)  # without a size, all is inflated, then cut
                buffers[member.filename.removesuffix(".npy")] = np.frombuffer(data, np.uint8)
    return buffers
