"""Where dumps are put: the output folder, or memory until they get there."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from .outdir import folder_for


class Store(Protocol):
    @property
    def path(self) -> Path | None:
        """The output folder, if there is one."""

    def claim(self, name: str, key: str) -> tuple[str, bool, bool]:
        """The folder for the dump `name` of the finding `key`; whether this caller is the one to
        write it; and whether it is the finding's first."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, data: bytes) -> None: ...


class MemoryStore:
    """A store in memory, for a process that does not write the output folder, or not yet."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        #: The name and the key of each folder.
        self.claims: dict[str, tuple[str, str]] = {}
        self.files: dict[str, bytes] = {}

    def claim(self, name: str, key: str) -> tuple[str, bool, bool]:
        folder, is_first = folder_for(name), all(key != each for _, each in self.claims.values())
        while self.claims.get(folder, (name, key)) != (name, key):
            folder += "_"
        is_ours = folder not in self.claims
        self.claims[folder] = name, key
        return folder, is_ours, is_first

    def read(self, name: str) -> bytes:
        return self.files[name]

    def write(self, name: str, data: bytes) -> None:
        self.files[name] = data
