"""A child that is a copy of this process, and so has nothing to import."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable

#: Jobs are the parallelism, so the reference's matrix products get one thread each.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def is_safe() -> bool:
    """Whether this process has one thread, native ones counted. A copy would lack the others."""
    with contextlib.suppress(OSError):
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    return False


class Forked:
    """Runs `main` in a session of its own, with no input and one of our open files.

    The methods are those of `subprocess.Popen`.
    """

    def __init__(self, main: Callable[[], None], kept: int) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._status: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setsid()
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, kept}:
                    os.closerange(descriptor, descriptor + 1)
                with contextlib.suppress(SystemExit):
                    main()
                sys.stdout.flush()
                os._exit(0)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)  # never back into the parent's code

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def wait(self, timeout: float | None = None) -> int:
        start = time.monotonic()
        while self._status is None:
            pid, status = os.waitpid(self._pid, 0 if timeout is None else os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
            elif timeout is not None and time.monotonic() - start > timeout:
                raise subprocess.TimeoutExpired("fork", timeout)
            else:
                time.sleep(0.002)
        return self._status

    def _signal(self, number: int) -> None:
        if self._status is None:
            os.kill(self._pid, number)
