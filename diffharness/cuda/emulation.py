"""`emulate`, the context in which torch extensions and Triton kernels run on `cuda-host`."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from types import ModuleType
from typing import Protocol

from .. import races
from ..errors import UsageError
from .errors import Unavailable


class Emulation(Protocol):
    """What `with emulate() as emulation` gives."""

    #: How many kernels have run in the context.
    launches: int
    #: The configurations of autotuned kernels that gave another result, by their numbers.
    other_configurations: dict[int, str]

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
def emulate(
    *, harmless_races: Sequence[str] = (), configuration: int | None = None
) -> Iterator[Emulation]:
    """Within it torch's CPU stands in for a GPU, and each kernel runs with every access checked.

    `harmless_races` has places such as "softmax.cu:41". A race with an access on one of those
    lines is let pass, and the kernel goes on. With a `configuration`, an autotuned Triton kernel
    runs only the one of that number.
    """
    if configuration is not None and (type(configuration) is not int or configuration < 0):
        raise UsageError(f"configuration is a number, 0 or more, not {configuration!r}.")
    with races.harmless(harmless_races), _context()(configuration) as emulation:
        yield emulation


@functools.cache
def _context() -> Callable[[int | None], contextlib.AbstractContextManager[Emulation]]:
    try:
        return metadata.entry_points(group="diffharness.emulation")["torch"].load()
    except ModuleNotFoundError as error:
        raise Unavailable(f"emulate() needs {error.name}, which is not installed.") from error
