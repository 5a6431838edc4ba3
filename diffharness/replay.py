"""`diffharness replay`: a dump's case again, in a fresh worker."""

from __future__ import annotations

from pathlib import Path

from . import backend, dump, dump_text, known_file
from .engine import Engine, describe
from .errors import UsageError
from .records import SHOWED_NOTHING
from .settings import Settings


def replay(path: Path, timeout: float) -> tuple[bool, str]:
    """Whether the check still has a finding, and what to say about it."""
    stored = dump.read(path)
    case, device, check = stored.case, stored.device, stored.check
    engine = Engine(known_file.load())
    settings = Settings(backends=[stored.adapter], devices=[device], timeout=timeout)
    with backend.started(settings) as (started,):
        started.label = stored.backend
        judgement, history = engine.judge(case, started, device)[check], ""
        if judgement.symptom is None and stored.earlier:
            earlier = [each for each in stored.earlier if each[1] in started.supports]
            judgement = engine.replay(case, started, device, earlier)[check]
            history = f"fails only after the {len(earlier)} stored earlier case(s)"
        if judgement.verdict in SHOWED_NOTHING:
            raise UsageError(f"the replay of {case.id} is {judgement.verdict}: {judgement.detail}.")
        if judgement.symptom is None:
            return False, f"verdict: pass. {stored.finding} does not show on {case.id} now.\n"
        found = describe(case, started, device, check, judgement)
        entry = engine.match(case, started, device, check, judgement)
        return True, dump_text.render(found, judgement, dump.folder_of(path), entry, history)
