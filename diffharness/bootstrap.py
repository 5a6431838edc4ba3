"""Starts a worker under another interpreter, which runs this file by its path.

That interpreter gets single packages of the harness's environment, each by its own location. A
folder on `sys.path` would bring all their neighbours, our NumPy among them.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules would hide others of their names

import importlib.util
import json
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _Lender:
    def __init__(self, files: Mapping[str, str | None]) -> None:
        self._files = files

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._files:
            return None
        if file := self._files[name]:
            return importlib.util.spec_from_file_location(name, file)
        return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)


def lend(files: Mapping[str, str | None]) -> None:
    """Has each module imported from its file. A namespace package has none."""
    sys.meta_path.insert(0, _Lender(files))


if __name__ == "__main__":
    lend(json.loads(sys.argv[1]))
    importlib.import_module("diffharness.workers.worker").main(int(sys.argv[2]), *sys.argv[3:])
