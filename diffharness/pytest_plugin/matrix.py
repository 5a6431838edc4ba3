"""The pytest front: one test for each case on each backend, on the engine of `diffharness run`.

Each process that runs tests has a runner of its own, and sends its records and dumps to the
controller through the `pytest11` plugin.
"""

from __future__ import annotations

import contextlib
import json
import shlex
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ..errors import UsageError
from ..plan import startup
from ..plan.selection import Selection
from ..plan.settings import Settings
from ..records import SHOWED_NOTHING, Record, Verdict
from ..results.writer import Share
from ..run import runner
from ..run.runner import Runner
from ..store.memory_store import MemoryStore
from .common import PREFIX, REPLAYS, SHARE, FindingWarning, refusing


class Matrix:
    """What a matrix test calls."""

    def __init__(
        self, settings: Settings, runner: Runner, store: MemoryStore, item: pytest.Item
    ) -> None:
        self._settings, self._runner, self._store, self._item = settings, runner, store, item

    def check(self, label: str, case_id: str) -> None:
        records = self._runner.run(case_id, label)
        self._send(records)
        if failing := [record for record in records if record.fails(self._settings.strict)]:
            pytest.fail("\n".join(map(self._explain, failing)), pytrace=False)
        for record in records:
            if record.verdict == Verdict.IMPRECISE and record.known is None:
                warnings.warn(f"imprecise: {record.finding}", FindingWarning, stacklevel=1)
        if known := sorted({record.known for record in records if record.known}):
            pytest.xfail(f"known: {', '.join(known)}")
        if all(record.verdict in SHOWED_NOTHING for record in records):
            pytest.skip(f"{records[0].verdict}: {records[0].detail}" if records else "no case")

    def examine_known(self) -> None:
        statuses = self._runner.examine_known()
        self._send([], known=statuses)
        for each in statuses:
            if each["status"] != "present":
                message = f"{each['name']} is {each['status']} on {each['place']}"
                warnings.warn(message, FindingWarning, stacklevel=1)

    def _send(self, records: Sequence[Record], **header: Any) -> None:
        met = {record.known for record in records}
        header["causes"] = {e.name: e.cause for e in self._runner.divergences if e.name in met}
        header["backends"] = self._runner.describe()
        files, self._store.files = self._store.files, {}
        claims = {r.dump: self._store.claims[r.dump] for r in records if r.dump}
        self._item.stash[SHARE] = Share(records, header, claims, files, is_matrix=True).to_json()

    def _explain(self, record: Record) -> str:
        dump = shlex.quote(str(self._settings.out / (record.dump or "")))
        return (
            f"{record.verdict}: {record.finding}\n  {record.detail}\n"
            f"  first of its kind: diffharness replay {dump}"
        )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Refuses a wrong selection once, before xdist's workers would each stumble over it."""
    if not hasattr(session.config, "workerinput"):
        with refusing():
            settings = _settings(session.config)
            if settings.budget:
                raise UsageError("the matrix takes no budget here. Use `diffharness run --budget`.")
            if (
                settings.ops
                or settings.cases
                or settings.vectors
                or settings.dtypes
                or settings.tier == "full"
            ):
                _case_ids(settings)
            if settings.known_files:
                runner.divergences(settings)
            if settings.backends or settings.devices:
                with startup.started(settings):
                    pass


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "matrix_case" in metafunc.fixturenames:
        settings = _settings(metafunc.config)
        labels = startup.names(settings)
        pairs = [(label, case_id) for case_id in _case_ids(settings) for label in labels]
        ids = [f"{label}-{case_id}" for label, case_id in pairs]
        metafunc.parametrize(("matrix_backend", "matrix_case"), pairs, ids=ids)


@pytest.fixture(scope="session")
def _matrix_runner(pytestconfig: pytest.Config) -> Iterator[tuple[Settings, Runner, MemoryStore]]:
    settings = _settings(pytestconfig)
    store = MemoryStore(settings.out)
    with contextlib.ExitStack() as stack:
        with refusing():
            started = stack.enter_context(Runner.started(settings, store))
        yield settings, started, store


@pytest.fixture
def matrix(
    _matrix_runner: tuple[Settings, Runner, MemoryStore], request: pytest.FixtureRequest
) -> Matrix:
    return Matrix(*_matrix_runner, request.node)


def _settings(config: pytest.Config) -> Settings:
    settings = Settings.of(config.option, PREFIX)
    return replace(settings, replays=json.loads(config.stash.get(REPLAYS, "{}")))


def _case_ids(settings: Settings) -> list[str]:
    selection = Selection(settings)
    if selection.count is None:
        raise UsageError("the full tier is too large to collect. Use `diffharness run --budget`.")
    return [case_id for batch in selection.batches() for case_id in batch]
