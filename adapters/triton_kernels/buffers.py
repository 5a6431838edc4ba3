"""The storages that a launch can reach."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from diffharness.cuda.host_library import Region, Space
from diffharness.dtypes import Array


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Also those in tuples, descriptors and what `triton.reinterpret` gives."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for each in value:
            yield from tensors_in(each)
    elif isinstance(base := getattr(value, "base", None), torch.Tensor):
        yield base


def region_of(
    storage: torch.UntypedStorage, item: int, name: str, argument: int | None = None
) -> Region:
    return Region(name, Space.ARGUMENT, storage.data_ptr(), storage.nbytes(), item, argument)


def bytes_of(region: Region) -> Array:
    """In place."""
    return np.frombuffer(
        memoryview((ctypes.c_uint8 * region.size).from_address(region.begin)), np.uint8
    )
