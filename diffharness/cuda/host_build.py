"""Builds for `cuda-host`: the runtime, and a library of kernels with its checks compiled in."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import assembly, missing, rewrite, signature, stand_ins
from .errors import CompileError, NotEmulated, Unavailable
from .lines import Line
from .source import INCLUDE, Source, cached, nvidia_headers

LIBRARY = "kernels.so"
SYMBOLS = "symbols.txt"

_RUNTIME = Path(__file__).parent / "runtime"
_MAX_LOG_LINES, _MAX_LOG_COLUMNS = 12, 400

COMPILE = [
    *(
        "-fPIC",
        "-g1",
        "-w",
        "-fvisibility=hidden",
        "-ffunction-sections",
        "-fdata-sections",
    ),
    # Higher levels load ahead of a condition and merge or copy calls, which would look like races
    # and diverging barriers.
    "-Og",
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-threadsafe-statics"),
    *("-fno-builtin-memcpy", "-fno-builtin-memmove", "-fno-builtin-memset"),
    *("-fsanitize=thread", "--param=tsan-distinguish-volatile=1"),
    "-fsanitize=alignment,bounds,return,float-cast-overflow,shift-exponent,integer-divide-by-zero",
]
#: Leaves a gap around each `__device__` variable, for overruns to hit.
_SPREAD = [f"--set-section-alignment={name}.*=65536" for name in (".data", ".bss")]
_SPREAD.append("--set-section-alignment=!.data.rel.*=1")  # host code has hundreds of those
_WRAPPED = (
    "memcpy",
    "memmove",
    "memset",
    "malloc",
    "_Znwm",
    "_Znam",
    "__assert_fail",
    "abort",
    "exit",
)
LINK = [
    "-shared",
    f"-Wl,--gc-sections,-z,defs,-u,{assembly.SYMBOL}",
    *(f"-Wl,--wrap={name}" for name in _WRAPPED),
]

#: What every library exports, so that its shared memory can be found.
ANCHOR = """thread_local char diffharness_anchor;
extern "C" __attribute__((visibility("default"))) void* diffharness_shared_anchor() {
  return &diffharness_anchor;
}"""

#: A fault in a file under one of these is blamed on the line that called it.
_NOT_THE_USERS = re.compile(r"^/usr/(include|lib)/|^\?\?|>$|/(torch|emulation)/include/")


@functools.cache
def compiler() -> tuple[str, str]:
    """The path and the version of GCC."""
    remedy = "Install g++ 11 or later, with binutils (apt-get install g++), or name it in CXX."
    if sys.platform != "linux":
        raise Unavailable("cuda-host runs on Linux only.")
    path = shutil.which(os.environ.get("CXX") or "g++")
    if path is None or not all(map(shutil.which, ("readelf", "objcopy", "addr2line", "nm"))):
        raise Unavailable(f"cuda-host needs a C++ compiler, and found none. {remedy}")
    macros = run([path, "-dM", "-E", "-xc++", "-"]).stdout
    version = re.search(r'__VERSION__ "((\d+)[^"]*)"', macros)
    if "__clang__" in macros or version is None or int(version[2]) < 11:
        raise Unavailable(f"cuda-host needs GCC's sanitizer hooks, and {path} lacks them. {remedy}")
    return path, version[1]


def runtime() -> Path:
    command = [
        compiler()[0],
        "-std=c++17",
        "-O2",
        "-fPIC",
        "-shared",
        str(_RUNTIME / "runtime.cpp"),
    ]
    sources = [*sorted(_RUNTIME.glob("*.*")), INCLUDE / "diffharness" / "interface.h"]

    def build(folder: Path) -> None:
        check(run([*command, "-o", str(folder / "runtime.so")]), "the cuda-host runtime")

    return cached([*compiler(), *(path.read_bytes() for path in sources)], build) / "runtime.so"


def header_flags() -> list[str]:
    folders = [INCLUDE, stand_ins.for_host(), *nvidia_headers()]
    return [
        *("-w", "-ftrack-macro-expansion=0", "-U_FORTIFY_SOURCE", "-fno-working-directory"),
        *(f"-isystem{folder}" for folder in folders),
    ]


def recipe() -> list[str | bytes]:
    """All that a build depends on besides its preprocessed text, for the cache's key."""
    modules = [rewrite.__file__, missing.__file__, assembly.__file__, __file__]
    return [*(Path(module).read_bytes() for module in modules), str(runtime())]


def kernels(source: Source, names: Sequence[str]) -> Path:
    """A folder with the library and its symbols."""
    path, own = compiler()[0], ["-std=c++17"]
    flags = [
        *(f"-I{folder}" for folder in source.include_dirs),
        *header_flags(),
        *(f"-D{macro}" for macro in source.switches),
        *("-include", "diffharness/prelude.h"),
        *("-include", str(stand_ins.definitions(source.macros))),
    ]
    preprocessed = run([path, *own, "-E", "-xc++", *flags, str(source.path)])
    # The preprocessed text holds every header and the effect of every flag, so it is the key.
    text = check(preprocessed, source.path) + _entries(names)

    def build(folder: Path) -> None:
        code = folder / "kernels.o"
        compile_to(code, rewrite.to_cpp(text), own, source.path)
        check(run([path, *LINK, code, runtime(), "-o", folder / LIBRARY]), source.path)
        os.remove(code)
        list_symbols(folder)

    return cached([text, *recipe()], build)


def compile_to(code: Path, text: str, flags: Sequence[str], what: object) -> None:
    """Makes an object file of preprocessed C++."""
    command = [compiler()[0], *COMPILE, *flags, "-xc++-cpp-output", "-S", "-", "-o", "-"]
    while (result := run(command, text)).returncode and (uses := missing.uses(result.stderr)):
        if text == (text := missing.refused(text, uses)):
            name, file, line = uses[0].name, uses[0].file, uses[0].line
            raise NotEmulated(f"cuda-host cannot emulate {name}, at {file}:{line}")
    corrected = assembly.corrected(check(result, what))
    check(run([compiler()[0], "-xassembler", "-c", "-", "-o", code], corrected), what)
    check(run(["objcopy", *_SPREAD, code]), what)


def list_symbols(folder: Path) -> None:
    listing = run(["readelf", "--wide", "--segments", "--syms", folder / LIBRARY])
    (folder / SYMBOLS).write_text(check(listing, folder / LIBRARY))


def _entries(names: Sequence[str]) -> str:
    exported = 'extern "C" __attribute__((visibility("default")))'
    lines = ['# 1 "<kernel names>"', ANCHOR]
    for index, name in enumerate(names):
        lines += [
            f"{exported} void diffharness_kernel_{index}(void** __values) "
            f"{{ diffharness::call(&{name}, __values); }}",
            f"{exported} const char* diffharness_signature_{index}() "
            f"{{ return typeid({signature.probe(name)}).name(); }}",
        ]
    return "\n".join(["", *lines, ""])


def run(command: Sequence[object], text: str = "") -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "LC_ALL": "C"}
    return subprocess.run(
        list(map(str, command)),
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env=environment,
    )


def check(result: subprocess.CompletedProcess[str], what: object) -> str:
    if result.returncode == 0:
        return result.stdout
    log = _shortened(result.stderr)
    if re.match(r"<kernel names>", result.stderr):
        raise CompileError(
            f"{what} has no such kernel. A template needs its arguments, as in 'scale<float>', and "
            f"an overloaded name cannot be launched:\n{log}"
        )
    raise CompileError(f"{what} does not compile for cuda-host:\n{log}")


def _shortened(log: str) -> str:
    """The errors, and the user's lines that led to those in a header, each with its source."""
    kept = []
    for entry in re.findall(r"^\S.*(?:\n +\d* *\|.*)*", log, re.MULTILINE):
        head, *source = entry.splitlines()
        is_cause = "required from" in head and _is_the_users(head.partition(":")[0])
        if is_cause or re.search(r"\berror: |undefined reference|multiple definition", head):
            # The mark under the source is for the column in the preprocessed text.
            kept += [head[:_MAX_LOG_COLUMNS], *source[:1]]
    return "\n".join((kept or log.splitlines())[:_MAX_LOG_LINES])


def _is_the_users(file: str) -> bool:
    ours = tuple(map(str, [INCLUDE, *nvidia_headers()]))
    return not file.startswith(ours) and not _NOT_THE_USERS.search(file)


def source_line(library: Path, offsets: Sequence[int]) -> Line | None:
    """The innermost of these return addresses that lies in the user's own files."""
    if not offsets:
        return None
    addresses = [hex(offset - 1) for offset in offsets]
    listing = run(["addr2line", "--inlines", "-e", library, *addresses]).stdout
    found = re.findall(r"^(.*):(\d+)(?: \(.*\))?$", listing, re.MULTILINE)
    return next(((file, int(line)) for file, line in found if _is_the_users(file)), None)
