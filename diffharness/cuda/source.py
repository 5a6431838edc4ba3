"""A kernel file with its flags, NVIDIA's headers, and the cache of builds."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import cache
from .errors import Unavailable

INCLUDE = Path(__file__).parent / "include"

INSTALL = "pip install '.[cuda]' in diffharness's folder"


@dataclass(frozen=True)
class Source:
    path: Path
    include_dirs: Sequence[Path]
    defines: Mapping[str, object]

    @property
    def macros(self) -> list[str]:
        return [
            name if value is None else f"{name}={value}" for name, value in self.defines.items()
        ]


@functools.cache
def nvidia_headers() -> list[Path]:
    """The folders of `cuda_fp16.h` and of libcu++, from NVIDIA's wheels or a CUDA toolkit."""
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError as error:
        raise Unavailable(f"NVIDIA's headers are not installed. Run {INSTALL}.") from error
    # The runtime's wheel may be installed without the others, beside a whole toolkit.
    for name in ("cudart", "nvcc"):
        folder = Path(find_nvidia_header_directory(name) or "/absent")
        if all((folder / file).exists() for file in ("cuda_fp16.h", "crt/host_defines.h")):
            for cccl in (folder / "cccl", folder):
                if (cccl / "nv" / "target").exists():
                    return list(dict.fromkeys([folder, cccl]))
    raise Unavailable(f"NVIDIA's runtime, crt and cccl headers are not all here. Run {INSTALL}.")


def cached(key: Iterable[str | bytes], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for this key. It is built once, however many processes ask,
    and appears whole or not at all."""
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(os.fsencode(part)).digest())
    root = cache.root() / "kernels"
    folder = root / digest.hexdigest()[:32]
    if folder.is_dir():
        return folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise Unavailable(
            f"cannot keep kernel builds in {root}: {error.strerror}. "
            "Set DIFFHARNESS_CACHE to a folder that can be written."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            draft = Path(tempfile.mkdtemp(dir=root, suffix=".draft"))
            try:
                build(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
