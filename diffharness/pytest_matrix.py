"""The pytest front: one test for each case on each backend, on the engine of `diffharness run`.

Each process that runs tests has a bench of its own. Records travel as JSON text in the tests'
`user_properties`, and the controller alone writes them. Until a matrix test is collected, this
plugin does nothing.
"""

from __future__ import annotations

import contextlib
import json
import shlex
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from . import backend, bench, options
from .bench import Bench
from .errors import UsageError
from .outdir import OutDir
from .records import SHOWED_NOTHING, Record, Verdict
from .results import SavedRun, Writer
from .selection import Selection
from .settings import Settings

_PREFIX = "diffharness-"
_PROPERTY = "diffharness"
_MODULE = "test_matrix.py::"


class FindingWarning(UserWarning):
    """Something to look at that does not fail the run."""


class Matrix:
    """What a matrix test calls."""

    def __init__(self, settings: Settings, bench: Bench, item: pytest.Item) -> None:
        self._settings, self._bench, self._item = settings, bench, item

    def check(self, label: str, case_id: str) -> None:
        records = self._bench.run(case_id, label)
        self._send(records=[record.to_json() for record in records])
        if failing := [record for record in records if record.fails(self._settings.strict)]:
            pytest.fail("\n".join(map(self._explain, failing)), pytrace=False)
        for record in records:
            if record.verdict == Verdict.IMPRECISE and record.known is None:
                warnings.warn(f"imprecise: {record.finding}", FindingWarning, stacklevel=1)
        if known := sorted({record.known for record in records if record.known}):
            pytest.xfail(f"known: {', '.join(known)}")
        if all(record.verdict in SHOWED_NOTHING for record in records):
            pytest.skip(f"{records[0].verdict}: {records[0].detail}" if records else "no device")

    def examine_known(self) -> None:
        statuses = self._bench.examine_known()
        self._send(known=statuses)
        for each in statuses:
            if each["status"] != "present":
                message = f"{each['name']} is {each['status']} on {each['place']}"
                warnings.warn(message, FindingWarning, stacklevel=1)

    def _send(self, **fields: Any) -> None:
        message = json.dumps({**fields, "backends": self._bench.describe()})
        self._item.user_properties.append((_PROPERTY, message))

    def _explain(self, record: Record) -> str:
        dump = shlex.quote(str(self._settings.out / (record.dump or "")))
        return (
            f"{record.verdict}: {record.finding}\n  {record.detail}\n"
            f"  first of its kind: diffharness replay {dump}"
        )


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("diffharness", "the diffharness matrix")
    options.declare(group.addoption, options.SELECTING | options.RUNNING, _PREFIX)


def pytest_configure(config: pytest.Config) -> None:
    runs_tests = not (
        config.option.collectonly or config.option.setuponly or config.option.setupplan
    )
    if runs_tests and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Controller(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "matrix_case" in metafunc.fixturenames:
        settings = _settings(metafunc.config)
        labels = backend.names(settings)
        pairs = [(label, case_id) for case_id in _case_ids(settings) for label in labels]
        ids = [f"{label}-{case_id}" for label, case_id in pairs]
        metafunc.parametrize(("matrix_backend", "matrix_case"), pairs, ids=ids)


@pytest.fixture(scope="session")
def _matrix_bench(pytestconfig: pytest.Config) -> Iterator[tuple[Settings, Bench]]:
    settings = _settings(pytestconfig)
    with contextlib.ExitStack() as stack:
        with _refusing():
            started = stack.enter_context(Bench.started(settings))
        yield settings, started


@pytest.fixture
def matrix(_matrix_bench: tuple[Settings, Bench], request: pytest.FixtureRequest) -> Matrix:
    return Matrix(*_matrix_bench, request.node)


def _settings(config: pytest.Config) -> Settings:
    return options.settings(config.option, _PREFIX)


def _case_ids(settings: Settings) -> list[str]:
    selection = Selection(settings)
    if selection.count is None:
        raise UsageError("the full tier is too large to collect. Use `diffharness run --budget`.")
    return [case_id for batch in selection.batches() for case_id in batch]


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        pytest.exit(f"diffharness: {error}", returncode=2)


class _Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._stack = contextlib.ExitStack()
        self._writer: Writer | None = None
        self._saved: SavedRun | None = None
        self._waiting: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses wrong options once, before xdist's workers would each stumble over them."""
        with _refusing():
            settings = _settings(self._config)
            if settings != Settings():
                _case_ids(settings)
                bench.divergences(settings)
            if settings.backends or settings.devices:
                with backend.started(settings):
                    pass

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._begin([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._begin(ids)

    def _begin(self, ids: Sequence[str]) -> None:
        ours = {nodeid for nodeid in ids if _MODULE in nodeid}
        if self._writer is None and any("::test_case[" in nodeid for nodeid in ours):
            self._waiting, settings = ours, _settings(self._config)
            with _refusing():
                self._stack.enter_context(OutDir(settings.out).reserved())
                families = Selection(settings).families
                self._writer = Writer(settings, families, bench.divergences(settings), {})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        text = dict(report.user_properties).get(_PROPERTY)
        if self._writer is not None and report.when == "call" and text:
            message = json.loads(str(text))
            if records := message.pop("records", None):
                self._writer.add([Record.from_json(record) for record in records])
            self._writer.header.update(message)
            self._waiting.discard(report.nodeid)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        with self._stack:
            if self._writer is not None:
                self._writer.finish(complete=not self._waiting)
                self._saved = SavedRun.read(_settings(self._config).out)
                if self._saved.showed_nothing and session.exitstatus == pytest.ExitCode.OK:
                    session.exitstatus = 2

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._saved is not None:
            terminalreporter.section("diffharness")
            terminalreporter.write_line(self._saved.report())
