"""The order of the steps, from the problem's own call outwards. So a failure needs no more than
what the first step that finds it has changed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import diffharness
from diffharness.errors import UsageError

from . import steps
from .declaring import Freedom
from .isolation import Crashed, TooSlow, isolated
from .pair import Pair
from .source import Sizes
from .verdict import Failure, Verdict

#: The work, as `Sizing` counts it, whose bounds take the reference about a second.
_WORK_A_SECOND = 2**20
#: So many times the seconds go to a call at the problem's own sizes, and to judging one.
_OWN_CALL, _OWN_JUDGED = 4, 16
#: A call of more than so many times that work is not tried, for want of memory.
_OWN_WORK = 2**8
#: There are dozens of generated cases, so each gets that work over this.
_GENERATED = 16

#: The kinds that only judged values show.
_OF_VALUES = ("precision", "value", "nan", "inf", "shape", "dtype", "changed-input")
#: These say what this machine lacks, and nothing of the solution.
_REFUSALS = ("NotEmulated", "Unavailable")

_IDLE = "no kernel was launched"
_MORE = "To judge that, give more --seconds."


def examine(
    problem: str,
    solution: str,
    device: str,
    *,
    seed: int,
    out: Path | None,
    seconds: float,
    shrink: float,
    timeout: float,
) -> Verdict:
    verdict = Verdict(problem, solution, device)
    pair = Pair(os.path.abspath(problem), os.path.abspath(solution), device, seed)
    with tempfile.TemporaryDirectory() as scratch, _printing_to_stderr(), _one_thread():
        try:
            if out:
                (out := out.absolute()).mkdir(parents=True, exist_ok=True)
            _Examination(verdict, pair, Path(scratch), out, seconds, shrink, timeout).run()
        except UsageError as error:
            verdict.error = str(error)
    return verdict


@dataclasses.dataclass
class _Examination:
    verdict: Verdict
    own: Pair
    scratch: Path
    out: Path | None
    seconds: float
    shrink: float
    timeout: float
    #: The least work at which a call was not quick.
    _slow: float = math.inf

    def run(self) -> None:
        verdict = self.verdict
        self._load()
        pair = dataclasses.replace(self.own, sizes=self._quick_sizes())
        verdict.cut = pair.sizes
        facts = self._isolated(functools.partial(steps.described, pair), "making the models")
        verdict.notes += _notes(facts)
        if not self._is_light(pair.sizes, _OWN_JUDGED):
            verdict.is_partial = True
            verdict.notes.append("No values were judged: the smallest sizes need more --seconds.")
            found = self._called(pair, _OWN_CALL) or ()
            self._add([each for each in found if each.kind not in _OF_VALUES], [])
            return
        failures = self._compared("given", pair)
        if facts["unequal"] and any(each.kind in _OF_VALUES for each in failures or ()):
            pair, failures = self._with_its_own_parameters(pair, failures)
        self.own = dataclasses.replace(pair, sizes={})
        self._settle_own(pair, failures)
        is_wrong = failures is None or any(each.kind != "precision" for each in failures)
        if failures and self.shrink:
            self._shrink(pair, failures)
        if is_wrong or verdict.is_idle:
            return
        if facts["constant"]:
            trained = dataclasses.replace(pair, trained=True)
            for failure in self._add(self._compared("parameters", trained), ["parameters"]):
                self._try_own(failure, trained)
        self._generate(pair)

    def _generate(self, passed: Pair) -> None:
        """First other sizes with plain values, then other values at sizes that are right."""
        if not self._is_light((pair := self._smaller(passed)).sizes, 1):
            self.verdict.notes.append(
                "Not checked: other sizes and values. They need more --seconds."
            )
            return
        failures = self._generated(
            "sizes", pair, Freedom(sizes=True, values=False, work=self._work / 2)
        )
        for failure in self._add(failures, ["sizes"]):
            failure.at_own_sizes = False if self._is_clear_at_own(failure) else None
        is_free = failures is not None and all(each.kind == "precision" for each in failures)
        if not is_free and pair != passed and self._judged("smaller", pair) != []:
            pair = passed
        for part in ("values", "non-finite"):
            found = self._generated(
                part, pair, Freedom(sizes=is_free, values=True, work=self._work / 2)
            )
            for failure in self._add(found, [part]):
                self._try_own(failure, pair)

    def _shrink(self, pair: Pair, failures: list[Failure]) -> None:
        """Of those on the problem's own values, which keep their labels."""
        freedom, smaller = Freedom(sizes=True, values=True, work=0), self._smaller(pair)
        for start in [smaller, pair][: 1 + (smaller != pair)]:
            if not self._is_light(start.sizes, 1):
                return
            found = self._generated("examples", start, freedom, is_needed=False) or []
            alike = [(f, small) for f in failures for small in found if _is_alike(f, small)]
            for failure, small in alike:
                failure.shrink_to(small)
            if alike:
                return

    def _smaller(self, pair: Pair) -> Pair:
        """At sizes for many calls, or else the least."""
        sizing = pair.sizing
        for sizes in sizing.ladder():
            if sizing.work(sizes) <= min(self._work / _GENERATED, sizing.work(pair.sizes)):
                break
        return dataclasses.replace(pair, sizes=self._not_own(sizes))

    def _is_light(self, sizes: Sizes, times: float) -> bool:
        return self.own.sizing.work(sizes) <= times * self._work

    @property
    def _work(self) -> float:
        return self.seconds * _WORK_A_SECOND

    def _load(self) -> None:
        """A build may hang or crash, so it is made apart first. A copy of a process that has used
        a GPU cannot use it, so for that device each step loads the files again."""
        self.own.sizing.work({})
        self._isolated(lambda: bool(self.own.load()), f"loading {self.verdict.solution}")
        if self.own.device == "cuda-host":
            self.own.load()
        for name in ("check", "compare", "op"):  # once, and not in each step
            getattr(diffharness, name)
        if jit := sys.modules.get("triton.runtime.jit"):
            jit.mangle_type(1)  # whose first call imports for longer than a kernel may run

    def _isolated(self, step: Callable[[], Any], doing: str) -> Any:
        try:
            return isolated(step, self.timeout)
        except TooSlow:
            raise UsageError(f"{doing} took over {self.timeout:g} s, the --timeout.") from None
        except Crashed as error:
            raise UsageError(f"{doing} crashed: {error}.") from None

    def _quick_sizes(self) -> Sizes:
        """The largest that the reference can afford and at which a call is quick, or the least."""
        sizing, most = self.own.sizing, self._work
        for sizes in sizing.ladder():
            cut = self._not_own(sizes)
            if sizing.work(sizes) <= most:
                if self._called(dataclasses.replace(self.own, sizes=cut), 1) is not None:
                    break
                self._slow, most = sizing.work(sizes), sizing.work(sizes) / 4
        return cut

    def _not_own(self, sizes: Sizes) -> Sizes:
        return {name: size for name, size in sizes.items() if size != self.own.problem.sizes[name]}

    def _with_its_own_parameters(
        self, pair: Pair, failures: list[Failure] | None
    ) -> tuple[Pair, list[Failure] | None]:
        """A parameter may have the problem's name and another meaning, as with a folded scale."""
        other, before = dataclasses.replace(pair, copied=False), self.verdict.checks.copy()
        if self._compared("own_parameters", other) != []:
            self.verdict.checks = before
            return pair, failures
        self.verdict.checks -= before
        self.verdict.notes[0] = "Some parameters differ from the problem's, and are right so."
        return other, []

    def _settle_own(self, pair: Pair, failures: list[Failure] | None) -> None:
        """What the problem's own call does, given what it did at the cut sizes."""
        verdict = self.verdict
        at_own = self._own_call(failures or []) if pair.sizes else failures
        if not pair.sizes and failures is not None:
            verdict.own_sizes = "judged"
        for failure in self._add(failures, []):
            if any(_is_alike(failure, each) for each in at_own or ()):
                failure.at_own_sizes = True
            elif not at_own and self._is_clear_at_own(failure):
                failure.needs, failure.at_own_sizes = ["sizes"], False
        others = [f for f in at_own or () if not any(_is_alike(f, old) for old in failures or ())]
        for failure in self._add(others, []):
            failure.at_own_sizes = True

    def _own_call(self, at_cut: Sequence[Failure]) -> list[Failure] | None:
        verdict = self.verdict
        # If it cannot end in time, it may still have a fault at its start.
        times = 1 if self._slow < self.own.sizing.work({}) / _OWN_CALL else _OWN_CALL
        if (found := self._called(self.own, times)) is None:
            return None
        verdict.own_sizes = "ran"
        error = max((each.error or 0 for each in found), default=0)
        is_open = error or any(each.kind in _OF_VALUES for each in at_cut)
        if (found and not error) or not is_open or _bears_out(found, at_cut):
            return found
        if (judged := self._judged("own", self.own)) is not None:
            verdict.own_sizes = "judged"
            return judged
        if 0 < error < 1:  # which a long sum in another order may explain
            verdict.notes.append(f"At the problem's own sizes {found[0].detail}. {_MORE}")
            verdict.is_partial = True
            return []
        return found

    def _is_clear_at_own(self, failure: Failure) -> bool:
        needed = ["judged"] if failure.kind in _OF_VALUES else ["judged", "ran"]
        return self.verdict.own_sizes in needed

    def _try_own(self, failure: Failure, pair: Pair) -> None:
        """With its values, repeated to fill those sizes."""
        own, found, pattern = dataclasses.replace(pair, sizes={}), None, failure.pattern
        pattern = None if pair.trained else pattern
        if not failure.sizes:
            found = [failure]
        elif (pattern or pair.trained) and self.verdict.own_sizes != "not run":
            found = self._called(own, _OWN_CALL, pattern)
            if (
                found is not None
                and failure.kind in _OF_VALUES
                and not _bears_out(found, [failure])
            ):
                found = self._judged("again", own, pattern)
        if found is not None:
            failure.at_own_sizes = any(_is_alike(failure, each) for each in found)
            failure.needs += [] if failure.at_own_sizes else ["sizes"]

    def _judged(self, name: str, pair: Pair, pattern: steps.Pattern = None) -> list[Failure] | None:
        """For a label, so it is no check."""
        if not self._is_light(pair.sizes, _OWN_JUDGED):
            return None
        step = functools.partial(steps.compared, pair, *self._places(name), pattern)
        return self._step(step, pair)

    def _called(
        self, pair: Pair, times: int, pattern: steps.Pattern = None
    ) -> list[Failure] | None:
        if not self._is_light(pair.sizes, _OWN_WORK):
            return None
        step = functools.partial(steps.called, pair, times * self.seconds, pattern)
        return self._step(step, pair)

    def _compared(self, name: str, pair: Pair) -> list[Failure] | None:
        return self._step(functools.partial(steps.compared, pair, *self._places(name)), pair, name)

    def _generated(
        self, part: str, pair: Pair, freedom: Freedom, is_needed: bool = True
    ) -> list[Failure] | None:
        how = *self._places(part.replace("-", "_")), part, freedom, self.shrink
        return self._step(functools.partial(steps.generated, pair, *how), pair, part * is_needed)

    def _places(self, name: str) -> tuple[Path, Path | None]:
        return (self.out or self.scratch) / f"kernelbench_{name}.py", self.out and self.out / name

    def _step(self, step: Callable[[], Any], pair: Pair, name: str = "") -> list[Failure] | None:
        """None if it did not get to its end. A step with a `name` is one that a pass needs."""
        verdict = self.verdict
        try:
            found = isolated(step, self.timeout)
        except Crashed as error:
            return [Failure("crash", f"the process ended with {error}", pair.sizes)]
        except (TooSlow, UsageError) as error:
            found = {"failures": [{"kind": "", "detail": str(error) or "it took over --timeout."}]}
        verdict.checks.update(found.get("checks", {}) if name else {})
        notes = [each for each in found.get("notes", []) if each not in verdict.notes]
        verdict.notes += notes if name == "given" else []
        verdict.is_idle |= name == "given" and any(_IDLE in each for each in notes)
        failures = [each for each in found["failures"] if each["kind"] not in ("", *_REFUSALS)]
        if len(failures) < len(found["failures"]):
            if name:
                why = next(each["detail"] for each in found["failures"] if each not in failures)
                verdict.notes.append(f"The part '{name}' was not finished: {why}")
                verdict.is_partial = True
            if not failures:
                return None
        return [Failure(**each | {"sizes": self._not_own(each["sizes"])}) for each in failures]

    def _add(self, failures: list[Failure] | None, needs: list[str]) -> list[Failure]:
        """Gives those that are new. A loss of precision shows again in every part."""
        seen = {each.kind for each in self.verdict.failures} & {"precision"}
        new = [each for each in failures or () if each.kind not in seen]
        for failure in new:
            failure.needs = [*needs]
        self.verdict.failures += new
        return new


def _bears_out(found: Sequence[Failure], judged: Sequence[Failure]) -> bool:
    """A gross error needs no bounds of its own, where bounds have found one at other sizes."""
    return all(any((f.error or 0) >= steps.GROSS for f in each) for each in (found, judged))


def _is_alike(one: Failure, other: Failure) -> bool:
    """Whether a wrong number is finite may depend on the sizes."""
    return one.kind == other.kind or {one.kind, other.kind} <= {"precision", "value", "nan", "inf"}


def _notes(facts: dict[str, Any]) -> Iterator[str]:
    if facts["unequal"]:
        names = ", ".join(facts["unequal"])
        yield f"ModelNew starts with other values of {names}, and was given those of Model."
    if facts["lacking"]:
        yield f"ModelNew has no parameter for {', '.join(facts['lacking'])}."
    if facts["dropout"]:
        yield "Dropout is turned off in both models."


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What a solution or its compiler prints would spoil the JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """A copy of this process would lack the others."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
