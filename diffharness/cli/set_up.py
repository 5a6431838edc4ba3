"""`diffharness setup`: makes a backend's own environment from its recipe.

An environment cannot be moved, so it is made in its place. It is marked as unfinished until its
adapter has loaded in it, and nothing runs in one that is so marked.
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .. import registry
from ..adapter import Recipe
from ..errors import UsageError
from ..plan import options, startup
from ..workers import environments, interpreter
from ..workers.executor import Worker
from ..workers.session import Session

HELP = "make the environment of a backend that needs its own, or of another release"

_FORMAT = "diffharness-environment"
_FORMAT_VERSION = 1

_CONDAS = ("micromamba", "mamba", "conda")


def declare(add: Callable[..., object]) -> None:
    add("names", nargs="+", metavar="NAME[@RELEASE]", help="such as caffe2, or chainer@6.7.0")
    add("--dir", type=options.folder, help="make them here (default: in the cache folder)")


def main(arguments: argparse.Namespace) -> int:
    home = environments.root()
    every = [_Environment(text, arguments.dir or home) for text in dict.fromkeys(arguments.names)]
    for each in every:
        try:
            each.make(home / each.folder.name)
        except OSError as error:
            raise UsageError(f"cannot set up {each.label}: {error}.") from error
        print(f"{each.label} is ready in {each.folder}. Use --backend {each.label}", flush=True)
    return 0


class _Environment:
    def __init__(self, text: str, parent: Path) -> None:
        name, at, release = text.partition("@")
        self._spec = registry.adapter(name)
        if self._spec.recipe is None:
            others = ", ".join(each for each, spec in registry.adapters().items() if spec.recipe)
            remedy = f" Install it with: {self._spec.install}" if self._spec.install else ""
            raise UsageError(f"setup has no recipe for {name}, only for: {others}.{remedy}")
        self._recipe: Recipe = self._spec.recipe
        self._release = release if at else self._recipe.release
        if not environments.is_release(self._release):
            raise UsageError(
                f"expected a release such as {name}@{self._recipe.release}, not {text!r}."
            )
        # NAME alone means the framework beside the harness, if there is one.
        self.label = f"{name}@{self._release}" if at or startup.is_here(name) else name
        self.folder = Path(os.path.realpath(parent / f"{name}-{self._release}"))
        self._python = str(self.folder / "bin" / "python")

    def make(self, link: Path) -> None:
        """Runs find the environment at `link`."""
        is_elsewhere = os.path.realpath(link) != str(self.folder)
        if is_elsewhere and link.exists() and not link.is_symlink():
            raise UsageError(
                f"{self.label} is in {link} already. Delete that to have it elsewhere."
            )
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_name(f".{self.folder.name}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _say(f"Waiting for another setup of {self.label}.")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._is_current():
                self._build(lock.fileno())
        if is_elsewhere:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(self.folder)

    def _stamp(self) -> bytes:
        recipe = {**vars(self._recipe), "release": self._release}
        document = {"format": _FORMAT, "version": _FORMAT_VERSION, "recipe": recipe}
        return json.dumps(document, indent=1).encode()

    def _is_current(self) -> bool:
        if not environments.is_ready(self.folder):
            return False
        return (self.folder / environments.STAMP).read_bytes() == self._stamp() and not self._flaw()

    def _build(self, lock: int) -> None:
        mark, stamp = environments.unfinished_mark(self.folder), self.folder / environments.STAMP
        if self.folder.exists() and not (mark.exists() or stamp.exists()):
            raise UsageError(f"{self.folder} is in the way: setup did not make it. Give a --dir.")
        commands = list(self._commands())
        mark.touch()
        try:
            if self.folder.exists():
                shutil.rmtree(self.folder)
            for command in commands:
                self._run(command, lock)
            if flaw := self._flaw():
                raise UsageError(f"cannot set up {self.label}: {flaw}")
            stamp.write_bytes(self._stamp())
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            if not self.folder.exists():
                mark.unlink()
            raise
        mark.unlink()

    def _commands(self) -> Iterator[list[str]]:
        def filled(words: Sequence[str]) -> list[str]:
            return [word.replace("{release}", self._release) for word in words]

        recipe, ours = self._recipe, "{}.{}".format(*sys.version_info)
        version = recipe.python or ours
        base = sys.executable if version == ours else _python_on_path(version)
        if base and not recipe.conda:
            flags = [] if recipe.pip else ["--without-pip"]
            yield [base, "-I", "-m", "venv", *flags, str(self.folder)]
        elif conda := next(filter(None, map(shutil.which, _CONDAS)), None):
            create = [conda, "create", "--yes", "--quiet", "--prefix", str(self.folder)]
            channel = ["--override-channels", "--channel", "conda-forge"]
            pip = ["pip"] if recipe.pip else []
            yield [*create, *channel, f"python={version}", *pip, *filled(recipe.conda)]
        else:
            programs = _CONDAS if recipe.conda else (f"python{version}", *_CONDAS)
            raise UsageError(
                f"cannot set up {self.label}: it needs one of {', '.join(programs)} on PATH."
            )
        for arguments in recipe.pip:
            yield [self._python, "-I", "-m", "pip", "install", "--quiet", *filled(arguments)]

    def _run(self, command: Sequence[str], lock: int) -> None:
        _say(f"$ {shlex.join(command)}")
        process = Session(
            command,
            stdout=sys.__stderr__,
            env=interpreter.variables(self._python),
            pass_fds=[lock],  # held while any installer lives, even if this process is killed
        )
        if status := process.finish():
            raise UsageError(
                f"cannot set up {self.label}: the last command above ended with status {status}. "
                "Nothing of the environment is kept."
            )

    def _flaw(self) -> str:
        """What keeps the adapter from loading there."""
        if problem := interpreter.problem_with(self._python):
            return f"{self._python} {problem}."
        worker = Worker(self.label, self._spec, options.DEFAULT_TIMEOUT, python=self._python)
        with contextlib.closing(worker):
            try:
                worker.describe()
            except UsageError as error:
                return str(error)
        return ""


def _python_on_path(version: str) -> str | None:
    """A version manager's shim is on PATH even when it runs nothing."""
    found = shutil.which(f"python{version}")
    works = found and not subprocess.run([found, "-Ic", ""], capture_output=True).returncode
    return found if works else None


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
