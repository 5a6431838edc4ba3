"""`emulate`, the context in which torch extensions and Triton kernels run on `cuda-host`."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from types import ModuleType
from typing import Protocol

from . import lines
from .errors import Unavailable


class Emulation(Protocol):
    """What `with emulate() as emulation` gives."""

    #: How many kernels have run in the context.
    launches: int

    def build(
        self,
        name: str,
        sources: Sequence[str | os.PathLike[str]],
        *,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        defines: Mapping[str, object] | None = None,
    ) -> ModuleType:
        """Builds what a setup.py would, and makes `import name` find it within the context."""


@contextlib.contextmanager
def emulate(*, harmless_races: Sequence[str] = ()) -> Iterator[Emulation]:
    """Within it torch's CPU stands in for a GPU, and each kernel runs with every access checked.

    `harmless_races` has places such as "softmax.cu:41". A race with an access on one of those
    lines is let pass, and the kernel goes on.
    """
    with lines.harmless_races(harmless_races), _context()() as emulation:
        yield emulation


@functools.cache
def _context() -> Callable[[], contextlib.AbstractContextManager[Emulation]]:
    try:
        return metadata.entry_points(group="diffharness.emulation")["torch"].load()
    except ModuleNotFoundError as error:
        raise Unavailable(f"emulate() needs {error.name}, which is not installed.") from error
