"""Differential testing of tensor ops, with no tolerance to set.

The names in `__all__`, here and in `diffharness.cuda`, are the public Python interface; the other
submodules are internal. Importing this package imports no framework, not even NumPy.
"""

from __future__ import annotations

import importlib
from typing import Any

from .adapter import Adapter, AdapterSpec, Call, Support

__all__ = ["Adapter", "AdapterSpec", "Call", "Support"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "cuda":
        return importlib.import_module(f"{__name__}.cuda")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
