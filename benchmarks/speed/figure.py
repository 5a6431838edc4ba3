"""One line of the table, and the ways to measure it."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    ours: float
    peer: str
    theirs: float
    #: One of the two: the least of theirs over ours, or the most of ours over theirs.
    faster: float | None = None
    at_most: float | None = None
    unit: str = "s"

    @property
    def holds(self):
        if self.faster:
            return self.theirs >= self.faster * self.ours
        return self.ours <= self.at_most * self.theirs

    def __str__(self):
        if self.faster:
            ratio, target = f"{self.theirs / self.ours:.3g} times as fast", f"≥ {self.faster:g}"
        else:
            ratio, target = f"{self.ours / self.theirs:.3g} times as much", f"≤ {self.at_most:g}"
        ours, theirs = (self._amount(each) for each in (self.ours, self.theirs))
        cells = (self.work, ours, self.peer, theirs, ratio, target, "yes" if self.holds else "NO")
        return f"| {' | '.join(cells)} |"

    def _amount(self, number):
        if self.unit == "calls":
            return str(number)
        if self.unit == "bytes":
            return f"{number / 1e6:,.0f} MB"
        return f"{number:.3g} s" if number >= 1 else f"{number * 1e3:.3g} ms"


def best_times(rounds, *works, calls=1):
    """The least CPU time of each. They take turns, so that a busy moment meets them alike."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, times, strict=True):
            for _ in range(calls):
                start = time.process_time()
                work()
                own.append(time.process_time() - start)
    return [min(own) for own in times]


@dataclass(frozen=True)
class Cost:
    seconds: float
    #: Of the process and of all that it started.
    cpu_seconds: float
    #: The peak of the largest of them.
    bytes: int


# A child's peak starts at the size of its parent, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 1 if sys.platform == "darwin" else 1024
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * unit)
sys.exit(status)
"""


def python(*arguments, folder=None, **variables):
    """Runs Python, which must succeed."""
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
        env = {**os.environ, **variables}
        done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=log)
        if done.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}\npython {' '.join(map(str, arguments))} failed.")
    seconds, cpu_seconds, size = map(float, done.stdout.split())
    return Cost(seconds, cpu_seconds, int(size))
