"""Attributes of other packages that are replaced while a context is open."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from diffharness.cuda import NotEmulated

_ABSENT = object()


@contextlib.contextmanager
def patched(owner: object, **replacements: object) -> Iterator[None]:
    """Refuses a release that lacks one, since code would then run past the checks."""
    for name in replacements:
        if not hasattr(owner, name):
            where = getattr(owner, "__name__", type(owner).__name__)
            raise NotEmulated(f"cuda-host needs {where}.{name}, which the installed release lacks.")
    before = {name: vars(owner).get(name, _ABSENT) for name in replacements}
    try:
        for name, value in replacements.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)
