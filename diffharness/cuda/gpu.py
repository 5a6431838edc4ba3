"""The device `cuda`: kernels launched on a GPU with `cuda.core`, between guard zones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..dtypes import Array
from . import cubin
from .errors import CompileError, KernelFault, LaunchError, Unavailable
from .signature import DEFAULT_SHARED_BYTES, Buffer, Launch, Parameter
from .source import Source, not_loaded

_GUARD_BYTES = 64 * 1024

# As any floating type this is NaN, so that a read past an end shows in the results too. The low
# bits are not those of a NaN that arithmetic makes, or of -1.
_GUARD = np.tile(np.array([0xF5, 0xFF], np.uint8), _GUARD_BYTES // 2)

#: A scalar is passed as the type of its size, with the same bytes.
_CARRIERS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


@contextlib.contextmanager
def _needs(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # cuda.core 1.0 exports none of its exception types
        raise Unavailable(
            f"the device cuda needs {what}: {str(error).rstrip('.')}. "
            "Without one, use the device cuda-host."
        ) from error


class Driver:
    """The few calls that need a GPU."""

    def __init__(self) -> None:
        try:
            from cuda import core
            from cuda.bindings import driver
        except (ImportError, RuntimeError) as error:
            raise not_loaded("cuda.core, which the device cuda needs", error) from error
        self._core, self._driver = core, driver
        with _needs("an NVIDIA GPU and its driver"):
            self._device = core.Device()
            self._device.set_current()
            self._stream = self._device.create_stream()
        self.arch = f"sm_{self._device.arch}"
        # A driver may put off loading a kernel until its launch, so only a launch shows a refusal.
        trial = self.load(cubin.empty(self.arch), {"empty": "empty"})["empty"]
        with _needs(f"a driver that runs NVRTC's code for {self.arch}"):
            core.launch(self._stream, core.LaunchConfig(grid=1, block=1), trial[1])
            self._stream.sync()

    def load(self, code: bytes, symbols: Mapping[str, str]) -> dict[str, Any]:
        with _needs(f"a driver that loads NVRTC's code for {self.arch}"):
            module = self._core.ObjectCode.from_cubin(code)
            return {name: (module, module.get_kernel(symbol)) for name, symbol in symbols.items()}

    @contextlib.contextmanager
    def copy_of(self, data: Array) -> Iterator[int]:
        """The address of these bytes on the device."""
        self._device.set_current()
        address = int(self._call("cuMemAlloc", data.nbytes)[0])
        try:
            self._call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)
            yield address
        finally:
            self._driver.cuMemFree(address)  # which fails after a fault, with the same error

    def read(self, address: int, into: Array) -> None:
        self._call("cuMemcpyDtoH", into.ctypes.data, address, into.nbytes)

    def run(self, kernel: Any, launch: Launch, arguments: Sequence[Any]) -> None:
        core = self._core
        self._device.set_current()
        config = core.LaunchConfig(
            grid=launch.grid, block=launch.block, shmem_size=launch.shared_bytes
        )
        self._device.sync()  # the copies went through another stream
        try:
            if launch.shared_bytes > DEFAULT_SHARED_BYTES:
                size = self._driver.CUfunction_attribute
                self._call(
                    "cuKernelSetAttribute",
                    size.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    launch.shared_bytes,
                    kernel[1].handle,
                    self._driver.CUdevice(self._device.device_id),
                )
            core.launch(self._stream, config, kernel[1], *arguments)
        except Exception as error:
            raise LaunchError(f"the GPU refuses {launch.kernel}: {error}") from None
        try:
            self._stream.sync()
        except Exception as error:
            message = f"device fault in {launch.kernel}: {error}. cuda-host can say where."
            raise KernelFault(
                message, kind="device-fault", kernel=launch.kernel, fatal=True
            ) from None

    def _call(self, function: str, *arguments: Any) -> Sequence[Any]:
        status, *results = getattr(self._driver, function)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise Unavailable(
                f"{function} failed with {status.name}. After a device fault the GPU is of no "
                "more use to this process."
            )
        return results


class GpuDevice:
    def __init__(self, source: Source, driver: Driver | None = None) -> None:
        self._source, self._driver = source, driver or Driver()
        self._kernels: dict[str, Any] = {}
        self._has_variables = False

    def build(self, kernels: Sequence[str]) -> Mapping[str, Sequence[Parameter]]:
        if self._has_variables:
            raise CompileError(
                f"{self._source.path} has __device__ variables, which only kernels that are built "
                "together share. Name all that you launch in Module(kernels=[...])."
            )
        built = cubin.build(self._source, kernels, self._driver.arch)
        self._has_variables = built.has_variables
        self._kernels |= self._driver.load(built.code, built.symbols)
        return built.parameters

    def launch(self, launch: Launch) -> None:
        values = [_carry(scalar, position) for position, scalar in enumerate(launch.scalars)]
        images = [np.concatenate([_GUARD, buffer.bytes, _GUARD]) for buffer in launch.buffers]
        with contextlib.ExitStack() as stack:
            addresses = [stack.enter_context(self._driver.copy_of(image)) for image in images]
            for buffer, address in zip(launch.buffers, addresses, strict=True):
                for position in buffer.positions:
                    values[position] = np.uint64(address + _GUARD_BYTES)
            self._driver.run(self._kernels[launch.kernel], launch, values)
            for address, image in zip(addresses, images, strict=True):
                self._driver.read(address, image)
        for buffer, image in zip(launch.buffers, images, strict=True):
            _check_guards(launch.kernel, buffer, image)
        for buffer, image in zip(launch.buffers, images, strict=True):
            if not buffer.is_const:
                buffer.bytes[:] = image[_GUARD_BYTES:-_GUARD_BYTES]


def _carry(scalar: bytes | None, position: int) -> Any:
    if scalar is None:
        return np.uint64(0)
    if len(scalar) not in _CARRIERS:
        raise LaunchError(
            f"argument {position} is a struct of {len(scalar)} bytes, which cuda.core cannot pass "
            "by value. Pass a pointer to it."
        )
    return np.frombuffer(scalar, _CARRIERS[len(scalar)])[0]


def _check_guards(kernel: str, buffer: Buffer, image: Array) -> None:
    inside = buffer.bytes if buffer.is_const else image[_GUARD_BYTES:-_GUARD_BYTES]
    changed = np.flatnonzero(image != np.concatenate([_GUARD, inside, _GUARD]))
    if changed.size:
        item, size, position = buffer.array.itemsize, buffer.array.nbytes, buffer.positions[0]
        offset = (int(changed[0]) - _GUARD_BYTES) // item * item
        how = "through a pointer to const" if 0 <= offset < size else "out of bounds"
        message = (
            f"out-of-bounds fault in {kernel}: a thread writes {how}\n  argument {position}, at "
            f"byte offset {offset} of {size} (element {offset // item} of {size // item})"
        )
        raise KernelFault(
            message, kind="out-of-bounds", kernel=kernel, argument=position, offset=offset
        )
