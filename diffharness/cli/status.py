"""The exit status of a run: 0 clean, 1 a finding that is not known. Wrong use is raised."""

from __future__ import annotations

import signal

from ..errors import UsageError
from ..results.saved import SavedRun

INTERRUPTED = 128 + signal.SIGINT


def of(saved: SavedRun) -> int:
    if not saved.header["complete"] and not saved.failed:
        problems = saved.header.get("problems") or ["It was stopped before its end."]
        raise UsageError(f"the run is incomplete. {' '.join(problems)}")
    if saved.showed_nothing and not saved.failed:
        raise UsageError(
            "nothing was shown: every selected check is unsupported or inconclusive. "
            "`diffharness list` says what each backend supports."
        )
    return int(saved.failed)
