"""Keeps a function under `torch.compile` from being judged in eager mode.

After eight recompilations of one function, or an error that it was told to suppress, Dynamo runs
that function eagerly from then on. A check's dtypes and layouts are enough to get there.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import torch

_NO_LIMIT = 2**30

#: How often Dynamo had given up on a function when its caches were last cleared.
_given_up = 0


def _could_give_up() -> bool:
    """torchvision imports Dynamo, and changing its settings would slow every small call."""
    if "torch._dynamo" not in sys.modules:
        return False
    dynamo = torch._dynamo
    has_compiled = bool(dynamo.convert_frame.input_codes.seen)
    is_default = dynamo.eval_frame._stance.stance == "default"
    return has_compiled or dynamo.config.suppress_errors or not is_default


@contextlib.contextmanager
def always_compiled() -> Iterator[None]:
    global _given_up
    if not _could_give_up():
        yield
        return
    reasons = torch._dynamo.utils.counters["unimplemented"]
    if (count := sum(n for why, n in reasons.items() if "recompile" in why)) != _given_up:
        torch.compiler.reset()
        _given_up = count
    limits = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT}
    with torch._dynamo.config.patch({**limits, "suppress_errors": False}):
        if torch._dynamo.eval_frame._stance.stance == "default":
            yield
        else:
            with torch.compiler.set_stance("default"):
                yield
