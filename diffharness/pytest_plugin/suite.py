"""The tests of a `diffharness.suite`: one for each device, dtype and check.

Those are all of a finding's key but its symptom, so one finding fails one test.
"""

from __future__ import annotations

import functools
import json
import warnings
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import pytest

from .. import dtypes, location, registry
from ..api import function
from ..api.catalogue import CatalogueExamination, Portion
from ..api.options import Options
from ..api.suite import Suite
from ..engine.backend import Backend
from ..errors import UsageError
from ..plan.settings import Settings
from ..records import SHOWED_NOTHING
from ..results.writer import Share
from ..store import vectors
from .common import PREFIX, REPLAYS, SHARE, FindingWarning

#: The command line's options that replace a suite's own.
_OVERRIDES = ("tier", "seed", "timeout", "shrink", "strict", "allow", "devices")

_WORKER = pytest.StashKey["_Worker"]()


@dataclass
class _Worker:
    """One at a time is kept, since a suite's tests stand together and each holds a framework."""

    suite: Suite | None = None
    backend: Backend | None = None

    def close(self) -> None:
        if self.backend:
            self.backend.close()
        self.suite = self.backend = None


def parametrize(metafunc: pytest.Metafunc) -> None:
    options, settings = _options(metafunc), Settings.of(metafunc.config.option, PREFIX)
    has = options.dtypes or function.dtypes_of(registry.framework(options.framework))
    checks = ["forward"]
    if options.backward and options.op.gradient_names:
        checks.append("backward")
    if options.rejects:
        checks.append("rejects")
    parts = [
        (device, dtype, check)
        for device in options.devices
        for dtype in options.offered("dtype")
        if dtype in has and settings.wants(options.op.name, dtype)
        for check in checks
        if check != "backward" or dtype in dtypes.FLOATS
    ]
    names_device = list(options.devices) != ["cpu"]
    ids = ["-".join(part if names_device else part[1:]) for part in parts]
    # Where the filters leave nothing, one test stays to say so.
    metafunc.parametrize("diffharness_part", parts or [None], ids=ids or ["none"], indirect=True)


def run(request: pytest.FixtureRequest) -> None:
    __tracebackhide__ = True
    item = request.node
    item.stash[SHARE] = Share([], {}, {}, {}).to_json()
    if request.param is None:
        _skip(item, "the filters select none of its dtypes, or not its op")
    device, dtype, check = request.param
    options, settings = _options(request), Settings.of(request.config.option, PREFIX)
    try:
        backend = _backend(request, options)
        if device not in backend.supports and not settings.devices:
            _skip(item, f"{options.framework} has no device {device} here")
        examination = CatalogueExamination(options, backend, settings.out)
        examination.run_all(device, dtype, [check], _portion(request, options, settings))
    except UsageError as error:
        problem = f"diffharness: {error}"
        header = {"problems": [f"{item.nodeid} could not run: {error}"]}
        item.stash[SHARE] = Share([], header, {}, {}).to_json()
    else:
        item.stash[SHARE], result = examination.share().to_json(), examination.verdict()
        if all(verdict in SHOWED_NOTHING for verdict in result.counts):
            reasons = [*result.notes, *(record.detail for record in examination.records), "no case"]
            pytest.skip(reasons[0])
        problem = "" if result.ok else str(result)
    if problem:
        pytest.fail(problem, pytrace=False)
    statuses = {each["status"] for each in examination.share().header["known"]}
    if result.findings or statuses - {"present"}:
        warnings.warn_explicit(str(result), FindingWarning, str(item.path), 0)
    if known := sorted({record.known for record in examination.records if record.known}):
        pytest.xfail(f"known: {', '.join(known)}")


def _portion(request: pytest.FixtureRequest, options: Options, settings: Settings) -> Portion:
    """A budget is shared evenly among the tests that it is for."""
    config, seconds = request.config, None
    tests = [
        e for e in request.session.items if "diffharness_part" in getattr(e, "fixturenames", ())
    ]
    if settings.budget:
        seconds = (
            settings.budget * getattr(config, "workerinput", {}).get("workercount", 1) / len(tests)
        )
    elif options.budget:
        seconds = options.budget / sum(
            getattr(e, "function", None) is request.function for e in tests
        )
    stored = json.loads(config.stash.get(REPLAYS, "{}")).values()
    own = [each for each in stored if each["call"]["op"] == options.op.name]
    return Portion(seconds, settings.shard, list(map(vectors.read_stored, own)))


def _skip(item: pytest.Item, why: str) -> NoReturn:
    __tracebackhide__ = True
    header = {"not_checked": [f"{item.nodeid.partition('[')[0]}, since {why}"]}
    item.stash[SHARE] = Share([], header, {}, {}).to_json()
    pytest.skip(why)


def _suite_of(test: Any) -> tuple[Suite, str]:
    """With the attributes that lead to it through any decorators."""
    inside = ""
    while not hasattr(test, "diffharness"):
        test, inside = test.__wrapped__, f"{inside}.__wrapped__"
    return test.diffharness, inside


def _options(test: pytest.Metafunc | pytest.FixtureRequest) -> Options:
    suite, _ = _suite_of(test.function)
    given = functools.partial(_given, test.config)
    options = replace(suite.options, **{n: given(n) for n in _OVERRIDES if given(n) is not None})
    known = [] if given("use_known") is False else [*options.known, *(given("known_files") or ())]
    return replace(options, known=known, select=given("cases") or options.select)


def _given(config: pytest.Config, name: str) -> Any:
    return getattr(config.option, PREFIX + name)


def _backend(request: pytest.FixtureRequest, options: Options) -> Backend:
    (suite, inside), stash = _suite_of(request.function), request.config.stash
    if _WORKER not in stash:
        stash[_WORKER] = _Worker()
        request.config.add_cleanup(stash[_WORKER].close)
    worker = stash[_WORKER]
    if worker.suite is not suite or worker.backend is None:
        worker.close()
        names = [request.cls.__qualname__] if request.cls else []
        test = ".".join([*names, request.node.originalname])
        here = f"{location.of_module(request.module)}:{test}{inside}"
        worker.suite, worker.backend = suite, suite.start(options, here, _label(request, test))
    return worker.backend


def _label(request: pytest.FixtureRequest, test: str) -> str:
    """Unique in the project, since two suites may test one function."""
    file = request.node.nodeid.partition("::")[0].removesuffix(".py").replace("/", ".")
    return f"{file or request.path.stem}.{test}"
