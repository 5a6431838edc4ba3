"""Differential testing of tensor ops, with no tolerance to set.

The names in `__all__`, here and in `diffharness.cuda` and `diffharness.extend`, are the public
Python interface. All else is internal: the modules beside this one are the vocabulary that ops,
cases and backends are written in, and the packages are layers over it, as docs/architecture.md
lists them. Importing this package imports no framework, not even NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import cuda as cuda
    from . import extend as extend
    from .adapter import Adapter, AdapterSpec, Call, Recipe, Support
    from .api.check import check
    from .api.compare import check_backward, compare
    from .api.result import Finding, Result
    from .api.suite import suite
    from .declared.declaration import op
    from .declared.tensor import Tensor
    from .errors import Unsupported, UsageError

__all__ = [
    "Adapter",
    "AdapterSpec",
    "Call",
    "Finding",
    "Recipe",
    "Result",
    "Support",
    "Tensor",
    "Unsupported",
    "UsageError",
    "check",
    "check_backward",
    "compare",
    "op",
    "suite",
]
__version__ = "0.3.0"

# Every pytest run imports this package, so even its lightest parts load only when they are named.
_HOMES = {
    **dict.fromkeys(["Adapter", "AdapterSpec", "Call", "Recipe", "Support"], "adapter"),
    **dict.fromkeys(["Unsupported", "UsageError"], "errors"),
    "Finding": "api.result",
    "Result": "api.result",
    "Tensor": "declared.tensor",
    "op": "declared.declaration",
    "check": "api.check",
    "check_backward": "api.compare",
    "compare": "api.compare",
    "suite": "api.suite",
}
_SUBMODULES = ("cuda", "extend")


# A type checker that saw this would take any misspelt name for one that exists.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
