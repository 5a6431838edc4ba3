"""Builds for a GPU, with NVIDIA's compiler library NVRTC. That needs no driver."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import signature, stand_ins
from .errors import CompileError, Unavailable
from .signature import Parameter
from .source import INCLUDE, INSTALL, Source, cached, nvidia_headers

_MAX_LOG_LINES = 30

_VARIABLE = re.compile(
    rb"^(?:(?!const)[\w \t])*__(?:device|managed)__(?:(?!const|operator)[^(){};=\n])*[;=]",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Cubin:
    code: bytes
    #: The symbol and the parameters of each kernel.
    symbols: Mapping[str, str]
    parameters: Mapping[str, Sequence[Parameter]]
    #: Whether the source declares `__device__` variables that a kernel can change.
    has_variables: bool


def build(source: Source, kernels: Sequence[str], arch: str) -> Cubin:
    try:
        from cuda.bindings import nvrtc
        from cuda.core import Program, ProgramOptions

        version = nvrtc.nvrtcVersion()[1:]
    except (ImportError, RuntimeError) as error:
        raise Unavailable(f"cuda.core and NVRTC are needed: {error}. Run {INSTALL}.") from error
    probes = {name: f"&diffharness::probe<{signature.probe(name)}>" for name in kernels}
    text = (
        "#include <stdint.h>\n#include <math.h>\n"  # as nvcc does unasked
        f'#include "{source.path}"\n#include <diffharness/signature.h>\n'
        "namespace diffharness { template <class Codes> __global__ void probe() {} }\n"
    )
    folders = [*source.include_dirs, stand_ins.for_nvrtc(), INCLUDE, *nvidia_headers()]

    def compile_(folder: Path) -> None:
        options = ProgramOptions(
            name="kernels",
            arch=arch,
            std="c++17",
            include_path=[str(each) for each in folders],
            define_macro=source.macros or None,
            device_as_default_execution_space=True,
        )
        names = [*(f"&{name}" for name in kernels), *probes.values()]
        try:
            compiled = Program(text, "c++", options).compile("cubin", name_expressions=names)
        except Exception as error:  # cuda.core 1.0 exports none of its exception types
            log = "\n".join(str(error).splitlines()[:_MAX_LOG_LINES])
            raise CompileError(f"{source.path} does not compile for {arch}:\n{log}") from None
        (folder / "kernels.cubin").write_bytes(bytes(compiled.code))
        symbols = {name: os.fsdecode(symbol) for name, symbol in compiled.symbol_mapping.items()}
        (folder / "symbols.json").write_text(json.dumps(symbols))

    files = [source.path, INCLUDE / "diffharness" / "signature.h"]
    contents = list(_contents(files, source.include_dirs))
    key = [text, arch, str(version), *map(str, folders), *source.macros, *kernels, *contents]
    folder = cached(key, compile_)
    symbols = json.loads((folder / "symbols.json").read_text())
    return Cubin(
        (folder / "kernels.cubin").read_bytes(),
        {name: symbols[f"&{name}"] for name in kernels},
        {name: signature.parameters(symbols[probes[name]]) for name in kernels},
        any(_VARIABLE.search(os.fsencode(each)) for each in contents),
    )


def _contents(files: Sequence[Path], folders: Sequence[Path]) -> Iterator[str | bytes]:
    """These files and every file of the user's that they could include, whatever the macros."""
    waiting, seen = list(files), set()
    while waiting:
        if (path := waiting.pop().resolve()) in seen:
            continue
        seen.add(path)
        data = path.read_bytes()
        yield from (str(path), data)
        names = re.findall(rb'#\s*include\s*["<]([^">\n]+)[">]', data)
        for folder in [path.parent, *folders]:
            waiting += filter(os.path.isfile, (folder / os.fsdecode(name) for name in names))
        if re.search(rb"#\s*include\s+\w", data):  # named by a macro, so nothing can be reused
            yield os.urandom(16)
