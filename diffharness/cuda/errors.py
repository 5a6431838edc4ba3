"""What can go wrong between a `.cu` file and its results."""

from __future__ import annotations

from ..errors import DeviceFault, UsageError

Index = tuple[int, int, int]


class Unavailable(UsageError):
    """The device needs a compiler, a driver or a package that this machine lacks."""


class CompileError(UsageError):
    """The file does not compile, or has no such kernel."""


class LaunchError(UsageError, ValueError, TypeError):
    """Arguments that do not fit the kernel, or a launch that a GPU would refuse."""


class NotEmulated(UsageError):
    """The kernel needs something that `cuda-host` cannot do as a GPU would."""


class KernelFault(DeviceFault):
    """A kernel did something wrong. What the device cannot tell is None."""

    def __init__(
        self,
        message: str,
        *,
        kind: str,
        kernel: str,
        file: str | None = None,
        line: int | None = None,
        block: Index | None = None,
        thread: Index | None = None,
        argument: int | None = None,
        offset: int | None = None,
        fatal: bool = False,
    ) -> None:
        super().__init__(message, kind=kind, fatal=fatal)
        self.kernel, self.file, self.line = kernel, file, line
        self.block, self.thread = block, thread
        #: The argument's position, from 0, and the offset into it in bytes.
        self.argument, self.offset = argument, offset
