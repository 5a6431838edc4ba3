"""Launches the kernels of a `.cu` file on NumPy arrays: on a GPU, or checked on any CPU."""

from .errors import CompileError, KernelFault, LaunchError, NotEmulated, Unavailable
from .module import Module

__all__ = ["CompileError", "KernelFault", "LaunchError", "Module", "NotEmulated", "Unavailable"]


def __dir__() -> list[str]:
    return __all__
