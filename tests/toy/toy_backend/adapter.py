import ctypes
import importlib.util

import toyflow
from diffharness_adapters.numpy_backend import NumpyAdapter

#: In the harness's environment, beside this package, in its working folder, and among its modules.
NOT_OURS = ("rich", "ml_dtypes", "diffharness_cases", "faulty_backends", "stray", "codec")


class Toy(NumpyAdapter):
    def versions(self):
        seen = {name: "leaked" for name in NOT_OURS if importlib.util.find_spec(name)}
        return {"toyflow": toyflow.__version__, **seen}

    def forward(self, call, device):
        print("noise from Python")
        ctypes.CDLL(None).puts(b"noise from C " * 10_000)
        return [(y * toyflow.GAIN).astype(y.dtype) for y in super().forward(call, device)]
