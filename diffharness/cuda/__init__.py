"""Launches the kernels of a `.cu` file on NumPy arrays: on a GPU, or checked on any CPU.

A `module` checks each launch against the kernel's `signature`, and hands it to a device. For `gpu`,
NVRTC builds a `cubin`. For `host`, `host_build` compiles the same `source` as C++, against the
headers in `include/` and the scheduler and memory checks in `runtime/`.
"""

from .errors import CompileError, KernelFault, LaunchError, NotEmulated, Unavailable
from .module import Module

__all__ = ["CompileError", "KernelFault", "LaunchError", "Module", "NotEmulated", "Unavailable"]


def __dir__() -> list[str]:
    return __all__
