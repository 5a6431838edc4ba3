"""The project's exceptions."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Wrong use or environment: exit status 2. The message gives problem, cause and remedy."""


class UnknownName(UsageError):
    """A name that is not among those on offer."""

    def __init__(self, kind: str, name: object, choices: Iterable[str]) -> None:
        self.name, choices = name, list(choices)
        nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.4)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        super().__init__(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


class InvalidInput(UsageError):
    """A call that its op does not define."""


class DamagedFile(UsageError):
    """A vectors, dump, results or known-divergence file that cannot be read as one."""


class MissingFramework(UsageError):
    """A backend whose framework is not installed."""


class Unsupported(Exception):
    """Raised by a function under test for a call that it does not support, which is no finding."""


class DeviceFault(Exception):
    """A kernel faulted. In a run this is a `crash`, with `kind` as its symptom."""

    def __init__(self, message: str, *, kind: str = "device-fault", fatal: bool = True) -> None:
        super().__init__(message)
        #: `fatal` says that the device is of no more use to this process.
        self.kind, self.fatal = kind, fatal


def is_out_of_memory(exception: str, message: str) -> bool:
    """As Python, torch and XLA say it."""
    signs = ("MemoryError", "can't allocate memory", "RESOURCE_EXHAUSTED", "std::bad_alloc")
    return any(sign in f"{exception}: {message}" for sign in signs)


def stop_if_out_of_memory(error: Exception) -> None:
    """For a handler that would take the error for a sign of what some function cannot do."""
    if is_out_of_memory(type(error).__name__, str(error)):
        raise MemoryError(str(error)) from error


def explained(error: Exception) -> str:
    """The message for wrong use, or for a machine that has run out of something."""
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return f"there is not enough memory{detail}. Use smaller arrays, or a lower -n."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
