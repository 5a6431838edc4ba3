"""What the parts of the emulation share."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from diffharness.cuda import CompileError, KernelFault, LaunchError, NotEmulated, Unavailable


@dataclass(eq=False)
class Log:
    """Of one open context."""

    launches: int = 0
    #: The one configuration of each autotuned kernel that is to run, if not all are.
    configuration: int | None = None
    #: Those that gave another result than the one that the caller got, by number.
    other_configurations: dict[int, str] = field(default_factory=dict)
    #: What the emulation raised, whether or not the caller caught it.
    errors: list[Exception] = field(default_factory=list)


logs: list[Log] = []

#: The storages whose addresses Python code has taken, with the sizes of their elements.
addressed: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def logged(launches: int = 0) -> Iterator[None]:
    for log in logs:
        log.launches += launches
    try:
        yield
    except (CompileError, KernelFault, LaunchError, NotEmulated, Unavailable) as error:
        for log in logs:
            log.errors.append(error)
        raise


def configuration() -> int | None:
    """That of the innermost context that names one."""
    return next((log.configuration for log in logs[::-1] if log.configuration is not None), None)


def differs(number: int, description: str) -> None:
    for log in logs:
        known = log.other_configurations.setdefault(number, description)
        if description not in known:
            log.other_configurations[number] = f"{known} and {description}"


def forget(error: Exception) -> None:
    """One that the emulation has dealt with itself."""
    for log in logs:
        log.errors[:] = [each for each in log.errors if each is not error]
