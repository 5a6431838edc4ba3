"""A third party's backends, each with one fault. The folder goes on PYTHONPATH to install them."""

import ctypes
import os
import sys
import time

import numpy as np
from diffharness_adapters.cuda_backend import CudaAdapter
from diffharness_adapters.numpy_backend import NumpyAdapter

from diffharness import AdapterSpec
from diffharness.errors import DeviceFault


class Scaled(NumpyAdapter):
    def forward(self, call, device):
        gain = float(os.environ.get("GAIN", "1.5"))
        return [(y * gain).astype(y.dtype) for y in super().forward(call, device)]


class Segfault(NumpyAdapter):
    def backward(self, call, grad_outputs, device):
        if call.layout == "unbatched":
            print("last words", flush=True)
            ctypes.string_at(0)
        return super().backward(call, grad_outputs, device)


class Hang(NumpyAdapter):
    def forward(self, call, device):
        if call.layout == "unbatched":
            if "PID_FILE" in os.environ:
                with open(os.environ["PID_FILE"], "w") as file:
                    file.write(f"{os.getpid()} {os.getppid()}\n")
            time.sleep(600)
        return super().forward(call, device)


class Noisy(NumpyAdapter):
    def forward(self, call, device):
        os.write(1, b"\0" * 100_000)
        print("noise", file=sys.stderr)
        return super().forward(call, device)


class Stateful(NumpyAdapter):
    """Its gradient buffer is not cleared."""

    buffer = np.zeros(0)

    def backward(self, call, grad_outputs, device):
        (grad,) = super().backward(call, grad_outputs, device)
        self.buffer = self.buffer + grad if self.buffer.shape == grad.shape else grad
        return [self.buffer.astype(grad.dtype)]


class Raising(NumpyAdapter):
    def forward(self, call, device):
        if isinstance(call.arguments["spatial_scale"], np.generic):
            raise TypeError("scale must be a float \x1b[2J[bold]<é>")
        return super().forward(call, device)


class Poisoned(NumpyAdapter):
    """After one fault every call fails, as on a GPU."""

    error = DeviceFault("an illegal address")
    poisoned = False

    def forward(self, call, device):
        self.poisoned |= call.layout == "unbatched"
        if self.poisoned:
            raise self.error
        return super().forward(call, device)


class PoisonedFramework(Poisoned):
    error = RuntimeError("CUDA error: an illegal memory access was encountered")


class Wild(CudaAdapter):
    """Makes a real GPU fault."""

    def supports(self):
        return {"cuda": super().supports()["cuda"]}

    def forward(self, call, device):
        if call.layout == "unbatched":
            self._launch(device, "clear<float>", 1, np.int64(1), None)
        return super().forward(call, device)


class Absent:
    def __init__(self):
        import a_framework_that_is_absent  # noqa: F401


class Incomplete:
    def versions(self):
        return {}


SCALED = AdapterSpec("faulty_backends:Scaled")
SEGFAULT = AdapterSpec("faulty_backends:Segfault")
HANG = AdapterSpec("faulty_backends:Hang")
NOISY = AdapterSpec("faulty_backends:Noisy")
STATEFUL = AdapterSpec("faulty_backends:Stateful")
RAISING = AdapterSpec("faulty_backends:Raising")
POISONED = AdapterSpec("faulty_backends:Poisoned")
POISONED_FRAMEWORK = AdapterSpec("faulty_backends:PoisonedFramework")
WILD = AdapterSpec("faulty_backends:Wild")
INCOMPLETE = AdapterSpec("faulty_backends:Incomplete")
ABSENT = AdapterSpec(
    "faulty_backends:Absent", ["a_framework_that_is_absent"], "pip install absent-framework"
)
