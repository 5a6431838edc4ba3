"""Reads a file that may be damaged, too large or from a newer release, and says which and where."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import DamagedFile, UsageError
from . import spelling, written

_CHUNK_BYTES = 2**20

_MALFORMED = (
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    EOFError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextlib.contextmanager
def reading(place: object) -> Iterator[None]:
    """Turns whatever a malformed file raises into one error that names the place."""
    try:
        yield
    except OSError as error:
        raise DamagedFile(f"{place}: {error.strerror or error}") from error
    except KeyError as error:
        raise DamagedFile(f"{place}: the key {error} is missing") from error
    except MemoryError as error:
        raise UsageError(f"{place}: there is not enough memory to read it") from error
    except RecursionError as error:
        raise DamagedFile(f"{place}: {limits.DEPTH.refusal('its nesting')}") from error
    except (UsageError, *_MALFORMED) as error:
        raise DamagedFile(f"{place}: {error}") from error


def _read_bytes(path: Path) -> bytes:
    data = bytearray()
    with path.open("rb") as file:
        limits.FILE.check(os.fstat(file.fileno()).st_size, "the file")
        while chunk := file.read(_CHUNK_BYTES):  # a pipe has no size
            data += chunk
            limits.FILE.check(len(data), "the file")
    return bytes(data)


def read_text(path: Path) -> str:
    """JSON or TOML that is small enough to parse."""
    data = _read_bytes(path)
    limits.VALUES.check(sum(map(data.count, b",[{=")), "the file")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: it is not in UTF-8. Save it as UTF-8.") from error


def read_json(path: Path) -> dict[str, Any]:
    return _parse_json(read_text(path))


def _parse_json(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise ValueError(f"expected a JSON object, found a {type(document).__name__}")
    return document


@contextlib.contextmanager
def edited(path: Path) -> Iterator[dict[str, Any]]:
    """A JSON file that someone wrote. While it is open, a misspelt name's error has its line."""
    text = read_text(path)
    with spelling.located(text):
        document = _parse_json(text)
        written.check_size(document)
        yield document


def files_in(path: Path, suffix: str) -> list[Path]:
    """The file itself, or those of a folder with this suffix. Hidden ones are an editor's."""
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.iterdir() if p.suffix.lower() == suffix and p.name[0] != ".")


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} stands twice")
        table[key] = value
    return table


def check_version(found: object, current: int) -> None:
    if found != current:
        raise ValueError(
            f"its format version is {found!r}, and this release reads version {current}. "
            "If a newer release wrote it, upgrade diffharness."
        )


def table_at(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """The optional table under `key`."""
    if not isinstance(table := document.get(key, {}), dict):
        raise ValueError(f"{key} must be a table of names and values, not {table!r}")
    return table
