"""RMS norm from a CUDA extension, written as for a GPU."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.cpp_extension import load


@functools.cache
def _extension() -> Any:
    return load("rms_norm", [str(Path(__file__).with_name("rms_norm.cu"))])


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return _extension().rms_norm(x, weight, eps)
