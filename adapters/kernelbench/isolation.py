"""Runs a step in a copy of this process, which a solution may crash or keep busy."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from diffharness.errors import UsageError, explained


class TooSlow(Exception):
    pass


class Crashed(Exception):
    """With the name of the signal, or the exit status."""


def isolated(step: Callable[[], Any], seconds: float) -> Any:
    """What it returns, through JSON."""
    with tempfile.TemporaryFile("w+") as answer:
        sys.stdout.flush()
        sys.stderr.flush()
        ended, alive = os.pipe()
        if not (child := os.fork()):
            _answer(step, answer)
        os.close(alive)
        try:
            is_late = not select.select([ended], [], [], seconds)[0]
        except BaseException:
            is_late = True
            raise
        finally:
            os.close(ended)
            if is_late:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                    os.killpg(child, signal.SIGKILL)  # a compiler, for one
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if is_late or status == -signal.SIGPROF:
            raise TooSlow
        answer.seek(0)
        if status or not (text := answer.read()):
            raise Crashed(signal.Signals(-status).name if status < 0 else f"exit status {status}")
    reply = json.loads(text)
    if "problem" in reply:
        raise UsageError(reply["problem"])
    return reply["value"]


def _answer(step: Callable[[], Any], answer: Any) -> NoReturn:
    try:
        os.setpgid(0, 0)
        try:
            reply = {"value": step()}
        except (UsageError, MemoryError, OSError) as error:
            reply = {"problem": explained(error)}
        except Exception as error:  # ours, and so not to be taken for a crash of the solution
            traceback.print_exc()
            reply = {"problem": f"a fault in diffharness: {error!r}"}
        json.dump(reply, answer)
        for each in (answer, sys.stdout, sys.stderr):
            each.flush()
    finally:
        os._exit(0)


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Within a step: ends it as `TooSlow`. A busy machine does not bring that on sooner."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
