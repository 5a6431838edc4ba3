"""Builds a torch extension for `cuda-host`, against one precompiled header."""

from __future__ import annotations

import functools
import re
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from diffharness.cuda import CompileError, host_build, rewrite, stand_ins
from diffharness.cuda.host_build import check, run
from diffharness.cuda.source import INCLUDE, cached, nvidia_headers

from . import device_names, headers
from .headers import TORCH

_INCLUDE = Path(__file__).parent / "include"

# Without the reordering, the unused tables in pybind11's headers are compiled into every source.
_FLAGS = ["-std=c++20", "-ftoplevel-reorder", "-fno-gnu-unique"]
#: What torch passes to nvcc. They change the half types, and so the precompiled header.
_SWITCHES = (
    *("__CUDA_NO_HALF_OPERATORS__", "__CUDA_NO_HALF_CONVERSIONS__"),
    *("__CUDA_NO_BFLOAT16_CONVERSIONS__", "__CUDA_NO_HALF2_OPERATORS__"),
)

_MAY_NEED_THE_WHOLE = re.compile(r"error: .*(?:'torch|not been declared|incomplete type)")

_TYPED_ADDRESS = re.compile(r"_ZNK2at10TensorBase\d+\w*data_ptrI")
_GPU_LIBRARY = re.compile(
    r"cu(?:da|blas|dnn|rand|sparse|fft|solver)?[A-Z]|nccl|nvtx|_ZNK?(?:3c10|2at)4cuda"
)
_ENTRIES = """
# 1 "<extension>"
extern "C" { void (*diffharness_kept)(const at::TensorBase*) = diffharness_seen_tensor; }
__attribute__((constructor(101))) static void diffharness_connect() {
  diffharness_host.ask = diffharness_ask_python;
}
"""


@dataclass(frozen=True)
class Extension:
    name: str
    sources: Sequence[Path]
    #: For the host's compiler, nvcc and the linker. Those that only tune the code are passed over.
    host_flags: Sequence[str]
    cuda_flags: Sequence[str]
    link_flags: Sequence[str]


def library(extension: Extension) -> Path:
    """A folder with the library and its symbols."""
    # Of an inline function that several sources have, the linker keeps the first.
    sources = sorted(extension.sources, key=lambda path: not _is_cuda(path))
    header = _precompiled(tuple(s for s in _SWITCHES if f"-U{s}" not in extension.cuda_flags))
    texts = [_preprocessed(extension, path, header) for path in sources]
    # The entries need much of pybind11, which the source of the module has anyway.
    main = next((index for index, text in enumerate(texts) if "PyInit_" in text), 0)
    objects = [
        _compiled(extension, path, header, text, _ENTRIES if index == main else "")
        for index, (path, text) in enumerate(zip(sources, texts, strict=True))
    ]
    objects.append(_pybind())
    flags = [
        each for each in extension.link_flags if not re.match(r"-l(cu|nv|nccl|\w+_cuda)", each)
    ]
    link = functools.partial(_link, objects, flags, extension.name)
    return cached([*map(str, objects), *flags, *_recipe()], link)


def _is_cuda(path: Path) -> bool:
    return path.suffix in (".cu", ".cuh")


@functools.cache
def _recipe() -> list[str | bytes]:
    return [Path(device_names.__file__).read_bytes(), Path(__file__).read_bytes()]


def _header_flags() -> list[str]:
    roots = TORCH / "include", TORCH / "include/torch/csrc/api/include"
    folders = [headers.folder(), _INCLUDE, *roots, sysconfig.get_path("include")]
    return [*(f"-isystem{folder}" for folder in folders), *host_build.header_flags()]


def _pybind() -> Path:
    """Host code alone, so it needs no checks."""
    command = [host_build.compiler()[0], *_FLAGS, "-fPIC", "-fvisibility=hidden", *_header_flags()]
    command += ["-ffunction-sections", "-xc++", "-c", "-", "-o"]

    def build(folder: Path) -> None:
        check(run([*command, folder / "code.o"], headers.PYBIND_SOURCE), "pybind11")

    return cached([*host_build.compiler(), *command], build) / "code.o"


def _precompiled(switches: Sequence[str]) -> list[str]:
    """The flags with which a source uses it."""
    compiler = host_build.compiler()
    flags = [*host_build.COMPILE, *_FLAGS, *_header_flags(), *(f"-D{each}" for each in switches)]
    flags.append("-DTORCH_API_INCLUDE_EXTENSION_H")

    def build(folder: Path) -> None:
        (header := folder / "torch.h").write_text("#include <torch_prelude.h>\n")
        command = [compiler[0], *flags, "-xc++-header", _INCLUDE / "torch_prelude.h"]
        check(run([*command, "-o", f"{header}.gch"]), f"torch {torch.__version__}")

    ours = sorted([*_INCLUDE.glob("*.h"), *INCLUDE.glob("diffharness/*.h")])
    release = [torch.__version__, torch.version.git_version]
    texts = [path.read_bytes() for path in [*ours, nvidia_headers()[0] / "cuda_runtime_api.h"]]
    folder = cached([*compiler, *flags, *release, *texts], build)
    return [*flags, "-fpch-preprocess", "-include", str(folder / "torch.h")]


def _preprocessed(extension: Extension, path: Path, header: Sequence[str], *more: str) -> str:
    """Short, since it names the precompiled header in place of that text."""
    if not path.is_file():
        raise CompileError(f"there is no source file {path}")
    lines = [f"#define TORCH_EXTENSION_NAME {extension.name}", *(f"#define {m}" for m in more)]
    if _is_cuda(path):
        lines += ["#define __CUDACC__", "#define __NVCC__", "#define __CUDA_ARCH__ 900"]
    passed = []
    for option, value in _options(extension.cuda_flags if _is_cuda(path) else extension.host_flags):
        name, equals, text = value.partition("=")
        if option not in ("-D", "-U"):
            passed += [option, str(Path(value).absolute())]
        elif name != "Py_LIMITED_API":  # the precompiled header has all of Python's already
            definition = f"#define {name} {text if equals else 1}" if option == "-D" else ""
            lines += [f"#undef {name.partition('(')[0]}", definition]
    defines = stand_ins.folder_with({"defines.h": "\n".join([*lines, "#include <assert.h>\n"])})
    command = [host_build.compiler()[0], *header, "-include", defines / "defines.h", *passed]
    return check(run([*command, "-E", "-xc++", path]), path)


def _options(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Those of the preprocessor, with their values."""
    rest = iter(flags)
    for flag in rest:
        if found := re.fullmatch(r"(-[DUI]|-isystem|-include)=?(.*)", flag, re.DOTALL):
            yield found[1], found[2] or next(rest, "")


def _compiled(extension: Extension, path: Path, header: list[str], text: str, more: str) -> Path:
    def compile_to(code: Path, text: str) -> None:
        text = device_names.on_cpu(text)
        text = rewrite.to_cpp(text, launches=True) if _is_cuda(path) else text
        host_build.compile_to(code, text + more, _FLAGS, _shown(path, text))

    def build(folder: Path) -> None:
        try:
            compile_to(folder / "code.o", text)
        except CompileError as error:
            if not _MAY_NEED_THE_WHOLE.search(str(error)):
                raise
            compile_to(folder / "code.o", _preprocessed(extension, path, header, headers.WHOLE))

    return cached([text, more, *_recipe(), *host_build.recipe()], build) / "code.o"


def _shown(path: Path, text: str) -> object:
    """An inline source goes by the Python file that has it."""
    last = [marker["file"] for marker in rewrite.MARKER.finditer(text)][-1]
    return last if last.endswith(".py") else path


def _link(objects: Sequence[Path], flags: Sequence[str], name: str, folder: Path) -> None:
    def symbols(*options: str) -> list[str]:
        listing = check(run(["nm", "--no-sort", *options, *objects]), name)
        return re.findall(r"^[ \w]{16} \w (.+)$", listing, re.MULTILINE)

    defined = set(symbols("--defined-only", "--extern-only"))
    wanted = dict(zip(symbols("-u"), symbols("-u", "--demangle"), strict=True))
    glue = [host_build.ANCHOR, 'extern "C" {', "void diffharness_refuse(const char*);"]
    glue.append("void diffharness_seen_tensor(const void*);")
    options = []
    for symbol in sorted(wanted.keys() - defined):
        if _TYPED_ADDRESS.match(symbol):
            options.append(f"-Wl,--wrap={symbol}")
            glue.append(
                f"void* __real_{symbol}(const void*); void* __wrap_{symbol}(const void* tensor) "
                f"{{ diffharness_seen_tensor(tensor); return __real_{symbol}(tensor); }}"
            )
        elif _GPU_LIBRARY.match(symbol):
            plain = wanted[symbol].partition("(")[0].removesuffix("_v2")
            glue.append(f'void {symbol}() {{ diffharness_refuse("{plain}"); }}')
        elif re.match(r"_?Py", symbol):  # the interpreter has it
            options.append(f"-Wl,--ignore-unresolved-symbol={symbol}")
    command = [
        *(host_build.compiler()[0], "-fPIC", "-fvisibility=hidden", *host_build.LINK, *options),
        *("-Wl,-Bsymbolic-functions", "-xc++", "-", "-xnone", *objects, host_build.runtime()),
        *(f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}"),
        *("-lc10", "-ltorch_cpu", "-ltorch_python", *flags, "-o", folder / host_build.LIBRARY),
    ]
    check(run(command, "\n".join([*glue, "}"])), f"the extension {name}")
    host_build.list_symbols(folder)
