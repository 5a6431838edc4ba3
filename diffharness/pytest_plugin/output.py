"""The output folder of a pytest session, written from what its tests send, on whatever host."""

from __future__ import annotations

import contextlib

import pytest

from ..errors import UsageError
from ..formats.outdir import OutDir
from ..planning.selection import Selection
from ..planning.settings import Settings
from ..running import causes
from ..running.lanes import Lanes
from ..saved.results import SavedRun
from ..saved.writer import Share, Writer
from .common import PREFIX


class Output:
    def __init__(self, config: pytest.Config) -> None:
        self._settings = Settings.of(config.option, PREFIX)
        self._stack = contextlib.ExitStack()
        self._writer: Writer | None = None
        #: Until a case has run, the last run's results stay.
        self._waiting: list[Share] = []
        self._done: set[str] = set()
        self._planned, self._has_matrix = 0, False
        self.summary = ""

    def add(self, test: str, planned: int, text: str) -> None:
        self._done.add(test)
        self._planned = max(self._planned, planned)
        if not text:
            return
        self._waiting.append(share := Share.from_json(text))
        if self._writer is None and share.records:
            self._stack.enter_context(OutDir(self._settings.out).reserved())
            self._writer = Writer(self._settings, [], [], {})
        if self._writer is not None:
            if share.is_matrix and not self._has_matrix:
                self._has_matrix = True
                self._writer.cover(Selection(self._settings).families)
            while self._waiting:
                self._writer.merge(self._waiting.pop(0))

    def finish(self, session: pytest.Session) -> None:
        if self._writer is None:
            return
        try:
            with self._stack:
                self._close(self._writer, session)
        except UsageError as error:
            self.summary, session.exitstatus = str(error), 2

    def _close(self, writer: Writer, session: pytest.Session) -> None:
        complete = len(self._done) >= self._planned and not writer.header.get("problems")
        out = self._settings.out
        try:
            if self._has_matrix and complete:
                with contextlib.closing(Lanes(self._settings)) as lanes:
                    causes.diagnose(lanes, writer, None)
        finally:
            writer.finish(complete)
        saved = SavedRun.read(out)
        text = saved.report()
        # A suite's failures have said it all.
        self.summary = text if self._has_matrix else f"Results are in {out}."
        if saved.showed_nothing and session.exitstatus == pytest.ExitCode.OK:
            self.summary = text
            session.exitstatus = 2
