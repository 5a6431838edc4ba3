"""Takes over Triton's launches, of kernels that were defined before the context too."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from diffharness.cuda import NotEmulated

from ..emulation import state
from ..emulation.device import GPU, PROPERTIES
from ..emulation.patches import patched
from . import autotune

_DEVICE = {
    "multiprocessor_count": PROPERTIES.multi_processor_count,
    "max_shared_mem": PROPERTIES.shared_memory_per_block_optin,
    "max_num_regs": PROPERTIES.regs_per_multiprocessor,
    "warpSize": PROPERTIES.warp_size,
}
_TARGET = SimpleNamespace(
    backend="cuda", arch=10 * PROPERTIES.major + PROPERTIES.minor, warp_size=PROPERTIES.warp_size
)
#: What a kernel's Python asks of `triton.runtime.driver.active`.
_DRIVER = SimpleNamespace(
    get_current_target=lambda: _TARGET,
    get_current_device=lambda: 0,
    get_current_stream=lambda *_: 0,
    get_active_torch_device=lambda: GPU,
    utils=SimpleNamespace(get_device_properties=lambda _: _DEVICE),
)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with (
        patched(JITFunction, run=_run),
        patched(InterpretedFunction, run=_run),  # what a kernel is under TRITON_INTERPRET
        patched(Autotuner, run=_tune),
        patched(triton.runtime.driver, _active=_DRIVER),
    ):
        yield


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    with state.logged(launches=int(not warmup)):
        try:
            from . import launch
        except (AttributeError, ImportError) as error:
            raise NotEmulated(
                f"cuda-host cannot check kernels with Triton {triton.__version__}: {error}"
            ) from error
        if not warmup:
            launch.run(kernel, grid, args, kwargs)


def _tune(tuner: Any, *args: Any, **kwargs: Any) -> None:
    with state.logged():
        autotune.run(tuner, args, kwargs)
