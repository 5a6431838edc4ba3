"""Launches the kernels of a `.cu` file on NumPy arrays: on a GPU, or checked on any CPU.

A `module` checks each launch against the kernel's `signature`, and hands it to a device. For `gpu`,
NVRTC builds a `cubin`. For `host`, `host_build` compiles the same `source` as C++, against the
headers in `include/`, and `host_launch` runs it under the scheduler and the checks in `runtime/`.

Under `emulation`, a framework's adapter builds whole programs the same way. Their host code runs
too, and `host_calls` answers it.
"""

from .emulation import emulate
from .errors import CompileError, KernelFault, LaunchError, NotEmulated, Unavailable
from .module import Module

__all__ = [
    "CompileError",
    "KernelFault",
    "LaunchError",
    "Module",
    "NotEmulated",
    "Unavailable",
    "emulate",
]


def __dir__() -> list[str]:
    return __all__
