"""The headers that an extension finds in the place of torch's own."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import torch

from diffharness.cuda import NotEmulated, stand_ins

TORCH = Path(torch.__file__).parent

#: With this macro, a source gets all that these headers have. See torch_prelude.h.
WHOLE = "DIFFHARNESS_WHOLE_TORCH"
_WHOLE_HEADERS = [f"torch/{name}.h" for name in ("all", "extension", "python", "torch")]

#: torch_cuda.h takes the place of these.
_GPU_HEADERS = (
    *(f"c10/cuda/CUDA{name}.h" for name in ("Exception", "Functions", "Guard", "Macros", "Stream")),
    *(f"ATen/cuda/{name}.h" for name in ("CUDAContext", "CUDAContextLight", "Exceptions")),
)

#: The inline functions of these are a third of what an extension compiles. GCC's pragmas leave them
#: to one object, which is made of this source.
PYBIND_SOURCE = '#pragma implementation "pybind11"\n#include <pybind11/pybind11.h>\n'
_PYBIND_CORE = (
    *("pybind11", "pytypes", "cast", "gil", "class", "internals", "type_caster_base"),
    *("exception_translation", "function_record_pyobject", "cpp_conduit"),
)


def folder() -> Path:
    return stand_ins.folder_with(_headers())


@functools.cache
def _headers() -> dict[str, str]:
    blas = "#if __has_include(<cublas_api.h>)\n#include <cublas_v2.h>\n#endif\n"
    headers = {
        "cublas_v2.h": "#include_next <cublas_v2.h>\n#include <diffharness/cublas.h>\n",
        **{each: blas if "Context" in each else "" for each in _GPU_HEADERS},
        **{each: f"#ifdef {WHOLE}\n#include_next <{each}>\n#endif\n" for each in _WHOLE_HEADERS},
    }
    root = TORCH / "include"
    copies = {(path := root / "ATen/core/TensorBase.h"): _with_hooks(path.read_text())}
    for path in sorted(root.glob("pybind11/**/*.h")):  # all, as they include by relative paths
        pragma = r'_Pragma("interface \"pybind11\"") ' if path.stem in _PYBIND_CORE else ""
        copies[path] = pragma + path.read_text()
    for path, text in copies.items():
        headers[str(path.relative_to(root))] = f'#line 1 "{path}"\n{text}'
    return headers


def _with_hooks(tensor_base: str) -> str:
    """See storages.h."""
    text, count = re.subn(
        r"return (this->unsafeGetTensorImpl\(\)|impl_)->(data|mutable_data|storage)\(\);",
        r"return diffharness_seen(this->unsafeGetTensorImpl())->\2();",
        tensor_base,
    )
    if count != 3:
        raise NotEmulated(f"cuda-host cannot follow Tensor::data_ptr in torch {torch.__version__}.")
    return text
