"""Headers that let one file build for both devices."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from pathlib import Path

from . import nvrtc_library
from .source import cached, nvidia_headers

_AS_HOST_CODE = """#pragma push_macro("__CUDACC__")
#pragma push_macro("__CUDA_ARCH__")
#undef __CUDACC__
#undef __CUDA_ARCH__
#include_next <{}>
#pragma pop_macro("__CUDA_ARCH__")
#pragma pop_macro("__CUDACC__")
"""


#: Headers whose device code is PTX or compiler built-ins, and what takes their place: enough for a
#: file's declarations to compile. `missing` then refuses each function that uses more.
_REPLACED = {
    "cub/**/*.cuh": "#include <diffharness/cub.h>",
    "cooperative_groups.h": "#include <diffharness/groups.h>",
    "cooperative_groups/*.h": "#include <diffharness/groups.h>",
    "thrust/*.h": "namespace thrust {}",
    "thrust/iterator/*.h": "namespace thrust {}",
    "thrust/system/cuda/*.h": "namespace thrust {}",
    "mma.h": "namespace nvcuda::wmma {}",
    "cuda_pipeline*.h": "",
    "cuda_awbarrier*.h": "",
    **{
        f"cuda/{folder}{name}": "namespace cuda::std {}"
        for folder in ("", "std/")
        for name in ("atomic", "barrier", "latch", "pipeline", "semaphore", "ptx")
    },
}
_CURAND_STATES = ("", "XORWOW", "MRG32k3a", "Philox4_32_10")


def for_host() -> Path:
    return folder_with(_host_headers())


@functools.cache
def _host_headers() -> Mapping[str, str]:
    """With libcu++'s standard headers and the smallest floats in their versions for a host."""
    names = ["array", "limits", "tuple", "type_traits", "utility", "functional"]
    names += [f"c{name}" for name in nvrtc_library.C_HEADERS]
    names = [*(f"cuda/std/{name}" for name in names), "cuda/functional"]
    names += [f"cuda_fp{bits}.h" for bits in (4, 6, 8)]
    headers = {name: _AS_HOST_CODE.format(name) for name in names}
    for root in nvidia_headers():
        for pattern, text in _REPLACED.items():
            headers |= {str(file.relative_to(root)): text for file in sorted(root.glob(pattern))}
    states = (f"typedef struct curandState{s} {{}} curandState{s}_t;" for s in _CURAND_STATES)
    return {**headers, "curand_kernel.h": "\n".join(["#pragma once", *states])}


def for_nvrtc() -> Path:
    return folder_with(nvrtc_library.headers())


def definitions(macros: Mapping[str, str]) -> Path:
    """A header that defines these."""
    text = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return folder_with({"defines.h": text}) / "defines.h"


def folder_with(headers: Mapping[str, str]) -> Path:
    def write(draft: Path) -> None:
        for name, text in headers.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)

    return cached([json.dumps(headers)], write)
