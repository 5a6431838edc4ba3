"""Headers that let one file build for both devices."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np

from .source import cached

_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdlib", "string")
_CPP_HEADERS = ("array", "limits", "tuple", "type_traits", "utility")
#: What these declare for a kernel is built into NVRTC.
_EMPTY = ("cuda.h", "cuda_runtime.h", "device_launch_parameters.h", "cstdio", "stdio.h")

_MACROS = {
    "float": {
        f"{prefix}_{name}": f"{float(value).hex()}{suffix}"
        for prefix, suffix, info in (("FLT", "f", np.finfo("f4")), ("DBL", "", np.finfo("f8")))
        for name, value in (("MAX", info.max), ("MIN", info.tiny), ("EPSILON", info.eps))
    },
    "math": {
        "INFINITY": "__int_as_float(0x7f800000)",
        "NAN": "__int_as_float(0x7fffffff)",
        "M_PI": math.pi.hex(),
        "M_E": math.e.hex(),
        "M_LN2": math.log(2).hex(),
        "M_LN10": math.log(10).hex(),
        "M_LOG2E": math.log2(math.e).hex(),
        "M_PI_2": (math.pi / 2).hex(),
        "M_1_PI": (1 / math.pi).hex(),
        "M_2_PI": (2 / math.pi).hex(),
        "M_2_SQRTPI": (2 / math.sqrt(math.pi)).hex(),
        "M_SQRT2": math.sqrt(2).hex(),
        "M_SQRT1_2": math.sqrt(0.5).hex(),
    },
}


_ALGORITHM = """#pragma once
namespace std {
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
}
"""

_AS_HOST_CODE = """#pragma push_macro("__CUDACC__")
#pragma push_macro("__CUDA_ARCH__")
#undef __CUDACC__
#undef __CUDA_ARCH__
#include_next <{}>
#pragma pop_macro("__CUDA_ARCH__")
#pragma pop_macro("__CUDACC__")
"""


def for_host() -> Path:
    """libcu++'s standard headers, in the versions for a host compiler."""
    names = [f"cuda/std/{name}" for name in (*_CPP_HEADERS, *(f"c{n}" for n in _C_HEADERS))]
    return _folder({name: _AS_HOST_CODE.format(name) for name in names})


def for_nvrtc() -> Path:
    """The standard headers, which NVRTC lacks: libcu++'s, and the macros that those leave out."""
    headers = dict.fromkeys(_EMPTY, "") | {name: _forward(name) for name in _CPP_HEADERS}
    for name in _C_HEADERS:
        macros = _MACROS.get(name, {}).items()
        defines = "".join(f"#ifndef {m}\n#define {m} {value}\n#endif\n" for m, value in macros)
        headers[f"c{name}"] = headers[f"{name}.h"] = _forward(f"c{name}") + defines
    return _folder({**headers, "algorithm": _ALGORITHM})


def _folder(headers: dict[str, str]) -> Path:
    def write(draft: Path) -> None:
        for name, text in headers.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)

    return cached([json.dumps(headers)], write)


def _forward(header: str) -> str:
    return (
        f"#include <cuda/std/{header}>\n#include <cuda/std/cstddef>\n"
        "namespace std { using namespace ::cuda::std; }\n"
    )
