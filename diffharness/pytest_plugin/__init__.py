"""The `pytest11` plugin. It loads in every pytest run, so until a test of ours shows up it only
declares its options, and imports neither NumPy nor a framework.

A test of a `suite` or of the `matrix` may run in any of xdist's processes. It sends its records and
dumps along with its report, and the controller alone writes the `output` folder.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from .. import listeners
from ..plan import options
from .common import PREFIX, REPLAYS, SHARE, refusing
from .common import FindingWarning as FindingWarning  # as a warning filter names it

if TYPE_CHECKING:
    from .output import Output


#: The fixtures by which our tests are known.
_FIXTURES = {"diffharness_part", "_matrix_runner"}

#: What a test of ours sends before it runs.
_STARTS = "starts"

_DESELECTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("diffharness", "diffharness suites, and its matrix")
    options.declare(group.addoption, options.SELECTING | options.RUNNING | options.NIGHTLY, PREFIX)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Controller(config))
    else:
        config.stash[REPLAYS] = config.workerinput.get(PREFIX, "{}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "diffharness_part" in metafunc.fixturenames:
        from . import suite

        suite.parametrize(metafunc)


@pytest.fixture
def diffharness_part(request: pytest.FixtureRequest) -> Callable[[], None]:
    """One test of a `diffharness.suite`."""
    from . import suite

    return lambda: suite.run(request)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    listeners.calls = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """A test's own calls of `check` and `compare`: their whole accounts, and their results."""
    report, calls = (yield), listeners.calls or []
    if report.failed:
        report.sections += [("diffharness", str(result)) for result, _ in calls if not result.ok]
    if shares := [share for _, share in calls if share]:
        name = re.sub(r"[/\s]|::", ".", item.nodeid.replace(".py::", "::"))
        labels = [name + f"-{n}" * (n > 1) for n in range(1, len(shares) + 1)]
        report.diffharness_calls = [
            s.relabelled(n).to_json() for s, n in zip(shares, labels, strict=True)
        ]
    calls.clear()
    if report.when == "teardown":
        listeners.calls = None
    return report


def pytest_deselected(items: Sequence[pytest.Item]) -> None:
    if any(map(_will_share, items)):
        items[0].config.stash[_DESELECTED] = True


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if any(map(_will_share, session.items)):
        config.pluginmanager.register(_Sender())
    if hasattr(config, "workeroutput"):
        config.workeroutput[PREFIX] = _DESELECTED in config.stash


class _Sender:
    """In a process that runs tests of ours: puts the share of each into its report."""

    _planned: int | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if SHARE in item.stash:
            if self._planned is None:
                self._planned = sum(map(_will_share, item.session.items))
            report.diffharness = [self._planned, item.stash[SHARE]]
            del item.stash[SHARE]
        elif report.when == "setup" and _will_share(item):
            report.diffharness = [0, ""] if report.skipped else _STARTS
        return report


def _will_share(item: pytest.Item) -> bool:
    return bool(_FIXTURES.intersection(getattr(item, "fixturenames", ())))


class _Controller:
    """In the process that sees every test's report: the only one that writes the output folder."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._output: Output | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Refuses wrong options once, before xdist's workers would each stumble over them."""
        given = vars(self._config.option)
        if any(name.startswith(PREFIX) and value is not None for name, value in given.items()):
            with refusing():
                self._config.stash[REPLAYS] = self._opened().replays

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PREFIX] = self._config.stash.get(REPLAYS, "{}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for share in vars(report).pop("diffharness_calls", ()):
            self._opened().add_call(share)
        if sent := vars(report).pop("diffharness", None):
            with refusing():
                output = self._opened()
                if sent == _STARTS:
                    output.start()
                else:
                    output.add(report.nodeid, *sent)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if getattr(node, "workeroutput", {}).get(PREFIX):
            self._config.stash[_DESELECTED] = True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_empty = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if is_empty and _DESELECTED in self._config.stash and not self._config.option.collectonly:
            self._opened().select_nothing()
        if self._output is not None:
            self._output.finish(session)

    def _opened(self) -> Output:
        from .output import Output

        self._output = self._output or Output(self._config)
        return self._output

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._output is not None and self._output.summary:
            terminalreporter.section("diffharness")
            terminalreporter.write_line(self._output.summary)
