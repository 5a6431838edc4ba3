"""Around the command line: Ctrl-C at any moment, or a machine that has run out of memory or disk,
ends it with one line. This module is imported before all that is slow to import."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from ..errors import explained


def run(load: Callable[[], Callable[[], int]]) -> int:
    """`load` imports the command, and gives it."""
    # Nothing is open yet, and a KeyboardInterrupt inside an import may come out as any other error.
    is_heard = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_heard:
        signal.signal(signal.SIGINT, _leave)
    command = load()
    try:
        if is_heard:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        return command()
    except KeyboardInterrupt:
        print("diffharness: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except (MemoryError, OSError) as error:
        # Python would try to flush it again as it exits, and change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        print(f"diffharness: {explained(error)}", file=sys.stderr)
        return 2


def _leave(*_: object) -> None:
    os.write(2, b"diffharness: interrupted\n")
    os._exit(128 + signal.SIGINT)
