"""The output folder. A run deletes and overwrites only what a run wrote.

Every file and folder is entered in a ledger before it is made, and a file is never opened over an
existing one. The next run removes what the ledger lists and nothing else. The ledger also lets
parallel processes agree on who writes which dump.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import IO, Any

from .. import limits
from ..errors import UsageError

RUN = "run.json"
RESULTS = "results.jsonl"
FAILURES = "failures"
PREVIOUS = ".diffharness-previous"

_LEDGER = ".diffharness-files"
_HEADER = {"format": "diffharness-files", "version": 1}
_DRAFT = ".diffharness-draft"

#: A run that cannot write even so much leaves the last one as it is.
_LEAST_ROOM = 2**18

_MARK = "<!-- diffharness report -->"

#: How our files begin. Someone may have put one of theirs in the place of one in the ledger.
_OPENINGS = {RUN: b'{\n "format": "diffharness-run"', RESULTS: b'{"case":"'}
#: A report is known by its opening alone. Another file of its name is left, and the run goes on.
REPORTS = {
    "report.html": "<!doctype html>\n" + _MARK,
    "junit.xml": '<?xml version="1.0" encoding="utf-8"?>\n' + _MARK,
    "summary.md": _MARK,
}


class InTheWay(UsageError):
    """Someone else's file has the name of a report."""


class OutDir:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def reserved(self, wait: bool = False) -> Iterator[None]:
        """Holds the folder for one run, having checked that it can be used. Changes no file."""
        with self.locked(wait):
            with self.writing():
                self._check_ownership()
                with tempfile.TemporaryFile(dir=self.path, buffering=0) as probe:
                    append(probe, bytes(_LEAST_ROOM))
            yield

    @contextlib.contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
            for name in (FAILURES, PREVIOUS, _LEDGER):
                if (self.path / name).is_symlink():
                    raise self._refusal(f"its {name} is a symbolic link")
            descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise self._refusal("another run is writing to it") from None
            with self.writing():  # a copy made of hard links must not get what is appended
                if (self.path / _LEDGER).exists() and (self.path / _LEDGER).stat().st_nlink > 1:
                    self._overwrite(_LEDGER, self.read(_LEDGER))
            yield
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError as error:
            raise self._refusal(f"the file {error.filename} is in the way") from error
        except OSError as error:
            raise self._refusal(error.strerror or str(error)) from error

    def clear(self) -> None:
        """Removes the last run's own files, but for those that the new one writes over or keeps."""
        with self.writing():
            entries = self._entries()
            has_previous = (self.path / PREVIOUS).exists()
            stays = {
                entry["path"]
                for entry in entries
                if entry["path"] in (RUN, *REPORTS) or (has_previous and _is_in(PREVIOUS, entry))
            }
            self._remove([entry for entry in entries if entry["path"] not in stays])
            kept = [entry for entry in entries if entry["path"] in stays]
            lines = dict.fromkeys(_line(**entry) for entry in [_HEADER, *kept])
            self._overwrite(_LEDGER, b"".join(lines))

    def remove(self, folder: str) -> None:
        """Removes a folder of this run."""
        if os.path.lexists(self.path / folder):
            with self.writing():
                self._remove([entry for entry in self._entries() if _is_in(folder, entry)])

    def snapshot(self) -> dict[str, bytes | None]:
        """The files that say how a run ended, or None for those that are not there."""
        ours = [name for name in (_LEDGER, RUN, *REPORTS) if not self._is_foreign_report(name)]
        files = {name: self.read(name) if (self.path / name).exists() else None for name in ours}
        return files if (self.path / RESULTS).exists() else files | {RESULTS: None}

    def restore(self, snapshot: Mapping[str, bytes | None]) -> None:
        with self.writing():
            for name, data in snapshot.items():
                if data is None:
                    (self.path / name).unlink(missing_ok=True)
                else:
                    self._overwrite(name, data)

    def create(self, name: str) -> IO[bytes]:
        if os.path.lexists(self.path / name):
            raise self._refusal(f"the file {self.path / name} is in the way")
        self._enter("file", name)
        return (self.path / name).open("xb", buffering=0)

    def read(self, name: str) -> bytes:
        with self.writing():
            return (self.path / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        """Writes a file whole or not at all, over none but this run's own."""
        draft = str(PurePath(name).with_name(f".{PurePath(name).name}.new"))
        with self.writing():
            if self._is_foreign_report(name):
                raise InTheWay(f"{self.path / name} is not diffharness's, so it is left as it is.")
            self._make_parents(name)
            if not os.path.lexists(self.path / name):
                self._enter("file", name)
            elif name not in REPORTS and all(entry["path"] != name for entry in self._entries()):
                raise self._refusal(f"the file {self.path / name} is in the way")
            if os.path.lexists(self.path / draft):  # left by a killed run
                self._remove([entry for entry in self._entries() if entry["path"] == draft])
            self._replace(self.create(draft), data, name)

    def write_run(self, document: Any) -> None:
        with self.writing():
            text = json.dumps(document, indent=1, allow_nan=False) + "\n"
            if not os.path.lexists(self.path / RUN):
                self._enter("file", RUN)
            self._overwrite(RUN, text.encode())

    def claim(self, name: str, key: str) -> tuple[str, bool, bool]:
        """The folder for the dump `name` of the finding `key`; whether this caller is the one to
        write it; and whether it is the finding's first."""
        with self.writing(), self._ledger() as ledger:
            entries = self._entries()
            for entry in entries:
                if entry.get("dump") == name:
                    return entry["path"], False, False
            if not (self.path / FAILURES).is_dir():
                append(ledger, _line(kind="folder", path=FAILURES))
                (self.path / FAILURES).mkdir()
            stem = folder_for(name)
            choices = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            folder = next(each for each in choices if not os.path.lexists(self.path / each))
            append(ledger, _line(kind="folder", path=folder, dump=name, key=key))
            (self.path / folder).mkdir()
            return folder, True, all(entry.get("key") != key for entry in entries)

    def _make_parents(self, name: str) -> None:
        for parent in reversed(PurePath(name).parents[:-1]):
            path = self.path / parent
            if path.is_symlink() or not path.resolve().is_relative_to(self.path.resolve()):
                raise self._refusal(f"its {parent} is a link, or leads out of it")
            if not path.exists():
                self._enter("folder", str(parent))
                path.mkdir()

    def _overwrite(self, name: str, data: bytes) -> None:
        """By way of a new file, so never through a link."""
        (self.path / _DRAFT).unlink(missing_ok=True)
        self._replace((self.path / _DRAFT).open("xb", buffering=0), data, name)

    def _replace(self, draft: IO[bytes], data: bytes, name: str) -> None:
        try:
            with draft:
                append(draft, data)
            os.replace(draft.name, self.path / name)
        except OSError:
            os.unlink(draft.name)
            raise

    def _remove(self, entries: Sequence[Mapping[str, Any]]) -> None:
        for entry in reversed(entries):
            path = self.path / entry["path"]
            if not path.parent.resolve().is_relative_to(self.path.resolve()):
                continue
            if entry["kind"] == "file" and path.is_file():
                if not self._is_foreign_report(entry["path"]):
                    path.unlink()
            elif entry["kind"] == "folder" and path.is_dir():
                with contextlib.suppress(OSError):  # someone keeps a file of theirs in it
                    path.rmdir()

    def _is_foreign_report(self, name: str) -> bool:
        path = self.path / name
        if name not in REPORTS or not os.path.lexists(path):
            return False
        opening = REPORTS[name].encode()
        return not (path.is_file() and path.stat().st_size and _opens_with(path, opening))

    def _check_ownership(self) -> None:
        ours = {entry["path"] for entry in self._entries()}
        for name, opening in _OPENINGS.items():
            path = self.path / name
            if os.path.lexists(path) and not (name in ours and _opens_with(path, opening)):
                raise self._refusal(f"it holds a {name} that diffharness did not write there")
        if os.path.lexists(self.path / FAILURES) and not (self.path / FAILURES).is_dir():
            raise self._refusal(f"its {FAILURES} is not a folder")

    def _enter(self, kind: str, path: str) -> None:
        with self._ledger() as ledger:
            append(ledger, _line(kind=kind, path=path))

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[IO[bytes]]:
        """Locked, and ready for a new line."""
        with (self.path / _LEDGER).open("ab", buffering=0) as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            if not ledger.seek(0, os.SEEK_END):  # also in a run copied without its hidden files
                append(ledger, _line(**_HEADER))
            yield ledger

    def _entries(self) -> list[dict[str, Any]]:
        path = self.path / _LEDGER
        # A full disk may have left it without its first line.
        if not os.path.lexists(path) or not (size := path.stat().st_size):
            return []
        limits.FILE.check(size, str(path))
        try:
            # What follows the last newline is a line that a killed run did not finish.
            header, *entries = map(json.loads, path.read_text().split("\n")[:-1])
            if header == _HEADER and all(e["kind"] and isinstance(e["path"], str) for e in entries):
                return entries
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        raise self._refusal(f"its {_LEDGER} is damaged, or from a newer release")

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"cannot write results to {self.path}: {reason}. Give another --out.")


def append(file: IO[bytes], data: bytes) -> None:
    """Adds all of the data to an unbuffered file, or, as on a full disk, none of it."""
    size, rest = file.seek(0, os.SEEK_END), memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        file.truncate(size)
        raise


def _is_in(folder: str, entry: Mapping[str, Any]) -> bool:
    return PurePath(entry["path"]).is_relative_to(folder)


def _line(**entry: Any) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _opens_with(path: Path, opening: bytes) -> bool:
    """Also true of a file that a killed run left shorter than its opening."""
    with path.open("rb") as file:
        return opening.startswith(file.read(len(opening)))


def folder_for(name: str) -> str:
    """Where the dump of this name goes, unless the place is taken."""
    safe = (c if c.isascii() and (c.isalnum() or c in "_.") else "-" for c in name)
    return f"{FAILURES}/{''.join(safe)[:200]}"
