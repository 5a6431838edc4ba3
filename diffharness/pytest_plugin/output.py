"""The output folder of a pytest session, written from what its tests send, on whatever host."""

from __future__ import annotations

import contextlib
import dataclasses
import json

import pytest

from ..errors import UsageError
from ..plan import startup
from ..plan.selection import Selection
from ..plan.settings import Settings
from ..results import baseline
from ..results.baseline import Baseline
from ..results.header import CALLS, read_header
from ..results.restart import restarted
from ..results.saved import SavedRun
from ..results.writer import Share, Writer
from ..run import causes
from ..run.pool import Pool
from ..store.outdir import RUN
from .common import PREFIX


class Output:
    def __init__(self, config: pytest.Config) -> None:
        self._settings = Settings.of(config.option, PREFIX)
        self._stack = contextlib.ExitStack()
        self._is_held = False
        self._writer: Writer | None = None
        #: Until a case has run, the last run's results stay.
        self._waiting: list[Share] = []
        self._done: set[str] = set()
        self._planned, self._has_matrix = 0, False
        self._calls: list[Share] = []
        self._names_folder = getattr(config.option, PREFIX + "out") is not None
        self.summary = ""
        self._before = Baseline.of(self._settings)
        self.replays = json.dumps(self._before.replays if self._before else {})

    def start(self) -> None:
        """From the first test of ours on, the folder says that the session is incomplete."""
        if not self._is_held:
            self._stack.enter_context(restarted(self._settings))
            self._is_held = True

    def add(self, test: str, planned: int, text: str) -> None:
        self._done.add(test)
        self._planned = max(self._planned, planned)
        if text:
            self._waiting.append(share := Share.from_json(text))
            if self._writer or share.records:
                self._write()

    def add_call(self, text: str) -> None:
        self._calls.append(Share.from_json(text))

    def select_nothing(self) -> None:
        header = {"not_checked": ["any test, since all were deselected"]}
        self._waiting.append(Share([], header, {}, {}))

    def finish(self, session: pytest.Session) -> None:
        is_stopped = self._is_held and session.exitstatus == pytest.ExitCode.INTERRUPTED
        has_news = any({"not_checked", "problems"} & set(each.header) for each in self._waiting)
        has_suites, status = self._writer or is_stopped or has_news, session.exitstatus
        self._waiting += self._calls
        try:
            with self._stack:
                if has_suites:
                    self._close(self._write(), session, is_stopped)
                elif self._calls:
                    self._check_folder()
                    self._waiting.append(Share([], {CALLS: {}}, {}, {}))
                    self._close(self._write(), session, status == pytest.ExitCode.INTERRUPTED)
        except UsageError as error:
            self.summary, session.exitstatus = str(error), 2
        if not has_suites and not self._names_folder:  # the tests have judged their own calls
            session.exitstatus = status

    def _check_folder(self) -> None:
        """Unasked, calls of `compare` replace no run of another kind."""
        out = self._settings.out
        if not self._names_folder and (out / RUN).exists() and CALLS not in read_header(out):
            raise UsageError(f"{out} holds another run. For a report, give --diffharness-out.")

    def _write(self) -> Writer:
        self.start()
        self._writer = writer = self._writer or Writer(self._settings, [], [], {})
        while self._waiting:
            share = self._waiting.pop(0)
            if share.is_matrix and not self._has_matrix:
                self._has_matrix = True
                writer.cover(Selection(self._settings).families)
            writer.merge(share)
        return writer

    def _close(self, writer: Writer, session: pytest.Session, is_stopped: bool) -> None:
        has_all = len(self._done) >= self._planned and not is_stopped
        complete = has_all and not writer.header.get("problems")
        out = self._settings.out
        try:
            if self._has_matrix and complete:
                # A suite in the same session has diagnosed its own.
                settings = dataclasses.replace(self._settings, replays=json.loads(self.replays))
                with contextlib.closing(Pool(settings)) as pool:
                    causes.diagnose(pool, writer, None, startup.names(settings))
        finally:
            if self._before:
                self._before.begin(writer)
                baseline.label(writer.out, writer.header, final=True)
            writer.finish(complete)
        saved = SavedRun.read(out)
        text = saved.report()
        # A suite's failures have said the rest.
        lines = text.split("\n")
        closing = [line for line in lines if line.startswith("Not checked") or f"in {out}." in line]
        is_whole = self._has_matrix or saved.showed_nothing or self._settings.baseline
        self.summary = text if is_whole else "\n".join(closing)
        if session.exitstatus == pytest.ExitCode.OK:
            is_lost = saved.header.get("baseline", {}).get("missing")
            is_part = self._settings.shard not in (None, (1, 1))  # their merge tells
            session.exitstatus = 1 if is_lost else 2 * (saved.showed_nothing and not is_part)
