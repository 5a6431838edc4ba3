"""`diffharness replay`: a dump's case again, in a fresh worker."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import location, registry, words
from ..api import function
from ..api.compare import backend_of
from ..api.function_op import FunctionOp
from ..declared.oracle_op import Side
from ..engine.backend import DECLARED, Backend, Origin
from ..engine.evidence import Judgement
from ..engine.loop import Engine, Judged
from ..errors import UsageError
from ..plan import labels, options, startup
from ..plan.settings import Settings
from ..records import SHOWED_NOTHING
from ..spec.case import Case
from ..spec.form import Form
from ..store import dump, dump_text, known_file
from ..store.dump import Dump, Shrunk
from ..store.outdir import FAILURES
from ..triage import repro_form
from ..workers import environments

HELP = "run a dump again; exit 1 if its finding shows"


def declare(add: Callable[..., object]) -> None:
    add("dump", type=Path, metavar="DUMP", help="a folder in failures/")
    add("--function", metavar="FILE.py:NAME", help="in place of the function that the dump names")
    add("--backward", metavar="FILE.py:NAME", help="in place of its backward")
    add("--reference", metavar="FILE.py:NAME", help="in place of its reference or op")
    backend = {**options.SELECTING["backend"], "help": "run it under this interpreter or release"}
    options.declare(add, {"backend": backend, "timeout": options.RUNNING["timeout"], **options.OPS})


def main(arguments: argparse.Namespace) -> int:
    settings = Settings.of(arguments)
    failed, text = _replay(arguments.dump, settings, arguments)
    print(text, end="")
    return int(failed)


def _replay(path: Path, settings: Settings, named: argparse.Namespace) -> tuple[bool, str]:
    """Whether the check still has a finding, and what to say about it.

    The functions that are `named` stand in for those that the dump names, and a backend
    in `settings` for its backend.
    """
    stored, folder = dump.read(path), dump.folder_of(path)
    if stored.function is None and (named.function or named.backward):
        raise UsageError(f"this dump is of the backend {stored.adapter}, not of a function.")
    if stored.function and settings.backends:
        raise UsageError("this dump is of a function, not of a backend. Give --function.")
    if stored.sources and not settings.sources:
        options = " ".join(f"--ops {words.printable(each)}" for each in stored.sources)
        raise UsageError(f"a dump chooses no code, and this op is not installed. Add {options}.")
    entries = known_file.load(built_in=stored.function is None, ops=[stored.case.call.op])
    entries = [entry for entry in entries if stored.case.call.op in entry.ops]
    engine = Engine(known_file.bound(entries), stored.harmless)
    if stored.function:
        stored = replace(stored, function=_origin(stored, stored.function, folder, named))
    if stored.case.op:
        is_compared = stored.function and stored.function.reference_framework != DECLARED
        stored = _with_op(stored) if is_compared else _with_declared(stored)
    with _started(stored, settings) as started:
        if not settings.backends:
            started.label = stored.backend
        judged, history = _judge(engine, stored, stored, started)
        small = stored.shrunk and _judge(engine, stored, stored.shrunk, started)[0]
        small = small if small and small.symptom else None
        shown = judged if judged.symptom else small
        if shown is None:
            versions = words.versions(started.versions)
            when = f"with {started.label} ({versions})" if settings.backends else "now"
            text = f"verdict: pass. {stored.finding} does not show on {stored.case.id} {when}.\n"
            return False, text
        case = stored.case if shown is judged or not stored.shrunk else stored.shrunk.case
        entry = engine.match(case, started, stored.device, stored.check, shown)
        found = Dump.of(Judged(case, started, stored.device, stored.check, shown, entry))
    found = replace(found, case=stored.case, shrunk=stored.shrunk)
    # An older release's detail lacks the pattern at its end.
    if found.symptom == stored.symptom and found.detail.startswith(stored.detail):
        found = replace(found, cause=found.cause or stored.cause, clues=stored.clues)
    as_found = judged if judged.symptom else None
    return True, dump_text.render(found, as_found, small, folder, history)


def _judge(
    engine: Engine, stored: Dump, failure: Dump | Shrunk, started: Backend
) -> tuple[Judgement, str]:
    case, device, check = failure.case, stored.device, stored.check
    judgement, history = engine.judge(case, started, device, [check])[check], ""
    if judgement.symptom is None and failure.earlier:
        earlier = [each for each in failure.earlier if each[1] in started.supports]
        with contextlib.closing(started.fresh()) as fresh:
            for before in earlier:
                fresh.run(*before)
            judgement = engine.judge(case, fresh, device, [check])[check]
        history = f"fails only after the {len(earlier)} stored earlier case(s)"
    if judgement.verdict in SHOWED_NOTHING and failure is stored:
        raise UsageError(f"the replay of {case.id} is {judgement.verdict}: {judgement.detail}.")
    return judgement, history


@contextlib.contextmanager
def _started(stored: Dump, settings: Settings) -> Iterator[Backend]:
    if stored.function is None:
        settings = replace(
            _with_backend(settings, stored), devices=[stored.device], allow=stored.allow
        )
        with startup.started(settings) as (started,):
            yield started
        return
    origin, call, op = stored.function, stored.case.call, registry.op_of(stored.case)
    if isinstance(stored.case.op, FunctionOp):
        yield backend_of(stored.case.op, stored.adapter, origin, stored.allow)
        return
    cases = [stored.case, *(case for case, _ in stored.earlier)]
    claims = function.Claims(
        op=call.op,
        dtypes=sorted({case.dtype for case in cases}),
        layouts=sorted({case.call.layout for case in cases if case.call.layout}),
        features=[] if stored.case.invalid else [*op.features(call)],
        unsupported=[],
        conventions=stored.conventions,
        backward=True,
        rejects=sorted({case.invalid for case in cases if case.invalid}),
        allow=stored.allow,
        overwrites=origin.overwrites,
        devices=[stored.device],
    )
    started = function.in_worker(stored.adapter, claims, origin, settings.timeout, op)
    with contextlib.closing(started):
        if stored.device not in started.supports:
            raise UsageError(f"{origin.framework} has no device {stored.device!r} here.")
        yield started


def _origin(stored: Dump, origin: Origin, folder: Path, named: argparse.Namespace) -> Origin:
    registry.check_framework(origin.framework)
    forward = named.function or _found(origin.forward, stored, folder, "--function")
    backward, reference = named.backward, named.reference
    if backward is None and origin.backward is not None:
        backward = _found(origin.backward, stored, folder, "--backward")
    if reference is None and origin.reference.isidentifier():  # an installed op
        reference = origin.reference
    elif reference is None and origin.reference_framework:
        reference = _found(origin.reference, stored, folder, "--reference")
    return replace(origin, forward=forward, backward=backward, reference=reference or "")


def _with_declared(stored: Dump) -> Dump:
    """With the op that the dump names, or that is installed."""
    name = stored.case.call.op
    place = stored.function.reference if stored.function else name
    if ":" not in place and place not in registry.ops():
        raise UsageError(f"the op {name} is not installed. Name its file with --ops.")
    op = registry.op(location.load(place) if ":" in place else place)

    def bound(case: Case) -> Case:
        if found := registry.bound(case, op if case.call.op == name else None):
            return found
        raise UsageError(f"the op {case.call.op} has other inputs or outputs than in this dump.")

    def failure(each: Any) -> Any:
        earlier = [(bound(case), device) for case, device in each.earlier]
        return replace(each, case=bound(each.case), earlier=earlier)

    return replace(failure(stored), shrunk=stored.shrunk and failure(stored.shrunk))


def _with_op(stored: Dump) -> Dump:
    """A dump of `compare`, with its functions loaded into this process as they were then."""
    origin, form = stored.function, stored.case.op
    if origin is None or not isinstance(form, Form):
        raise UsageError("this dump is damaged: it has the form of a function, and no function.")
    if objects := repro_form.objects_of(form):
        raise UsageError(f"the argument {objects[0]} could not be stored. Fill it in, in repro.py.")
    if stored.device not in registry.framework(origin.framework).devices():
        raise UsageError(f"{origin.framework} has no device {stored.device!r} here.")
    forward, backward = function.imported(origin, [stored.device])
    own = Side(origin.framework, forward, stored.device, backward)
    reference = None
    if framework := origin.reference_framework:
        reference = own.beside(Side(framework, location.load(origin.reference)))
    op, shrunk = FunctionOp(form, own, reference, {}, stored.allow), stored.shrunk
    shrunk = shrunk and replace(shrunk, case=replace(shrunk.case, op=op), earlier=())
    return replace(stored, case=replace(stored.case, op=op), shrunk=shrunk, earlier=())


def _with_backend(settings: Settings, stored: Dump) -> Settings:
    """A dump is data, so it names no interpreter: at most a release that was set up here."""
    name, (_, at, tag) = stored.adapter, stored.backend.partition("@")
    if settings.backends:
        if [*map(labels.adapter_of, settings.backends)] != [name]:
            raise UsageError(f"this dump is of {name}. Give --backend once, as {name}[@PYTHON].")
        return settings
    recipe = registry.adapter(name).recipe
    if not at:
        return replace(settings, backends=[name])
    if python := environments.python(name, tag):
        return replace(settings, backends=[f"{name}@{tag}"], pythons={f"{name}@{tag}": python})
    remedy = f"Name one with --backend {name}@PYTHON"
    if recipe and environments.is_release(tag):
        remedy += f", or run: diffharness setup {name}@{tag}"
    raise UsageError(f"this dump is of {stored.backend!r}, under another interpreter. {remedy}")


def _found(named: str, stored: Dump, folder: Path, option: str) -> str:
    """The function that this user's own dump names. Any other dump is data, and chooses no code."""
    remedy = f"Name it with {option} FILE.py:FUNCTION."
    if not named:
        raise UsageError(f"the function of this dump had no name by which to import it. {remedy}")
    if not stored.is_own:
        raise UsageError(
            "this dump was not made by you on this machine, so the function that it names, "
            f"{words.printable(named)}, is not run. {remedy}"
        )
    place, _ = location.split(named)
    if place.endswith(".py") and not Path(place).is_file():
        raise UsageError(f"the function of this dump was in {place}, which is not here. {remedy}")
    results = folder.resolve().parent
    results = results.parent if results.name == FAILURES else folder.resolve()
    is_inside = place.endswith(".py") and Path(place).resolve().is_relative_to(results)
    if is_inside and not Path.cwd().is_relative_to(results):  # as it is after --out .
        raise UsageError(f"the dump names {place}, which came with it and is not run. {remedy}")
    return named
