"""A pool of processes. Each member has a runner of its own: reference, judge and workers.

The controller sends a member batches of case IDs and gets back the records of each case. They are
outside the terminal's process group, so Ctrl-C reaches the controller alone, which ends them.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

from ..errors import UsageError, explained
from ..plan.settings import Settings
from ..records import Record
from ..store.outdir import OutDir
from ..triage.diagnosis import Diagnosis
from ..workers.worker import die_with_parent
from . import forked
from .runner import Runner, Supported

_EXAMINE_KNOWN = "examine known"
_DIAGNOSE = "diagnose"

_Process = subprocess.Popen[bytes] | forked.Forked


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._processes: dict[Connection, _Process] = {}

    def start(self, count: int) -> tuple[dict[str, Any], Supported]:
        """Starts the pool. Once all are ready, describes their backends and what those have."""
        for _ in range(count):
            ours, theirs = socket.socketpair()
            with theirs:
                process = _start(theirs.fileno())
            connection = Connection(ours.detach())
            self._processes[connection] = process
            connection.send(self._settings)
        answers = [self._receive(member) for member in self._processes]
        described, supported = answers[0]
        return described, supported

    def run(
        self, batches: Iterator[list[str]], deadline: float, labels: Collection[str]
    ) -> Iterator[list[Record]]:
        """The records of each case on these backends. Past the deadline no case is started."""
        waiting: set[Connection] = set()

        def feed(member: Connection) -> None:
            waiting.discard(member)
            for batch in batches:
                if batch:
                    member.send((batch, deadline - time.monotonic(), list(labels)))
                    waiting.add(member)
                if batch or time.monotonic() > deadline:
                    return

        for member in self._processes:
            feed(member)
        while waiting:
            for member in waiting.intersection(wait(waiting)):
                if (records := self._receive(member)) is not None:
                    yield records
                elif time.monotonic() < deadline:
                    feed(member)
                else:
                    waiting.remove(member)

    def examine_known(self) -> list[dict[str, str]]:
        member = next(iter(self._processes))
        member.send(_EXAMINE_KNOWN)
        statuses: list[dict[str, str]] = self._receive(member)
        return statuses

    def diagnose(
        self, jobs: Iterable[tuple[list[Record], set[str]]], seconds: float
    ) -> dict[str, Diagnosis]:
        """Each job is the arguments of `Runner.diagnose`. A member is started if one is needed."""
        diagnoses: dict[str, Diagnosis] = {}
        busy: set[Connection] = set()
        deadline = time.monotonic() + seconds

        def collect() -> None:
            for member in busy.intersection(wait(busy)):
                diagnoses.update(self._receive(member))
                busy.remove(member)

        for job in jobs:
            if not self._processes:
                self.start(1)
            if len(busy) == len(self._processes):
                collect()
            member = next(each for each in self._processes if each not in busy)
            member.send((_DIAGNOSE, *job, deadline - time.monotonic()))
            busy.add(member)
        while busy:
            collect()
        return diagnoses

    def close(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for connection, process in self._processes.items():
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            connection.close()

    def _receive(self, member: Connection) -> Any:
        try:
            message = member.recv()
        except (EOFError, ConnectionError):
            status = self._processes[member].wait()
            raise UsageError(
                f"a judging process ended with status {status}. Unless it ran out of memory "
                "(try a lower -n), this is a fault in diffharness or in a plug-in."
            ) from None
        if isinstance(message, str):
            raise UsageError(message)
        return message


def _start(descriptor: int) -> _Process:
    if forked.is_safe():
        return forked.Forked(lambda: _main(descriptor), descriptor)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(descriptor)],
        stdin=subprocess.DEVNULL,
        env={**forked.ONE_THREAD, **os.environ},
        pass_fds=[descriptor],
        start_new_session=True,
    )


def _run_batch(
    controller: Connection, runner: Runner, batch: list[str], seconds: float, labels: list[str]
) -> None:
    deadline = time.monotonic() + seconds
    for case_id in batch:
        controller.send(runner.run(case_id, *labels))
        if time.monotonic() > deadline:
            break
    controller.send(None)


def _serve(controller: Connection) -> None:
    die_with_parent()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinds, which ends the workers
    try:
        settings = controller.recv()
        with Runner.started(settings, OutDir(settings.out)) as runner:
            controller.send((runner.describe(), runner.supported()))
            while True:
                work = controller.recv()
                if work == _EXAMINE_KNOWN:
                    controller.send(runner.examine_known())
                elif work[0] == _DIAGNOSE:
                    controller.send(runner.diagnose(*work[1:]))
                else:
                    _run_batch(controller, runner, *work)
    except ConnectionError:
        raise
    except (UsageError, MemoryError, OSError) as error:
        controller.send(explained(error))
        controller.recv()  # stays until the controller has read it


def _main(descriptor: int) -> None:
    os.environ.update({**forked.ONE_THREAD, **os.environ})  # for the workers
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(descriptor))


if __name__ == "__main__":
    _main(int(sys.argv[1]))
