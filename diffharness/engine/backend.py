"""A backend in a run: an adapter under a label, the executor that runs it, and what it supports."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .. import registry
from ..adapter import Support
from ..dtypes import arrays_in
from ..spec import shapes
from ..spec.case import Case
from ..spec.op import Op, conventions_of, traits_of
from ..workers.executor import Crashed, Executor, Outcome, Returned, Worker

# How much of a worker's past is kept, for failures that depend on it.
_EARLIER_CASES = 32
_EARLIER_BYTES = 2**24

#: In place of the framework of a reference that is a declared op.
DECLARED = "declared"

#: A case and the device that it ran on.
Earlier = tuple[Case, str]


@dataclass(frozen=True)
class Answer:
    """What a backend made of one case."""

    #: Of each supported check, up to the first that returned nothing.
    outcomes: Mapping[str, Outcome]
    #: What keeps it from each of the others.
    lacks: Mapping[str, str]
    #: The last cases that the same worker ran before.
    earlier: Sequence[Earlier]
    #: The places of the races that were let pass, and for each check the first such race.
    harmless: Sequence[str] = ()
    raced: Mapping[str, Crashed] = field(default_factory=dict)

    @property
    def crashed(self) -> bool:
        return any(isinstance(outcome, Crashed) for outcome in self.outcomes.values())


@dataclass(frozen=True)
class Origin:
    """Where a script finds what a backend runs: "FILE.py:NAME" or "MODULE:NAME"."""

    #: A framework's name, or "adapter" if `forward` is an adapter's class.
    framework: str
    #: Empty for a function that cannot be imported.
    forward: str
    #: None if the framework differentiates `forward`.
    backward: str | None = None
    #: Whether `backward` takes the inputs before the upstream gradients.
    inputs_first: bool = False
    #: The op's arguments that the function lacks, and those for which it has its own default.
    lacking: Sequence[str] = ()
    optional: Sequence[str] = ()
    #: The inputs, or "grad_outputs", that it may write to.
    overwrites: Sequence[str] = ()
    #: Where the reference is. With no framework, the op is a built-in one or the function itself.
    reference: str = ""
    reference_framework: str = ""

    def passed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """None asks for the default, so it is left out where there is one."""
        return {
            name: value
            for name, value in arguments.items()
            if name not in self.lacking and not (value is None and name in self.optional)
        }


class Backend:
    def __init__(
        self,
        label: str,
        adapter: str,
        start: Callable[[], Executor],
        function: Origin | None = None,
        allow: Sequence[str] = (),
    ) -> None:
        """`function` is an author's own, where no installed adapter has the name `adapter`.

        `allow` names the lower precision that is meant.
        """
        self.allow, self.is_strict = allow, False
        #: For a suite: the patterns of the generated cases that it takes, if not all.
        self.select: Sequence[str] = ()
        self.label, self.adapter, self._start, self.function = label, adapter, start, function
        self.executor = start()
        self._earlier: deque[Earlier] = deque(maxlen=_EARLIER_CASES)

    @staticmethod
    def in_worker(
        label: str, timeout: float, python: str | None = None, allow: Sequence[str] = ()
    ) -> Backend:
        adapter = label.partition("@")[0]
        start = functools.partial(Worker, label, registry.adapter(adapter), timeout, python=python)
        return Backend(label, adapter, start, allow=allow)

    def fresh(self) -> Backend:
        return Backend(self.label, self.adapter, self._start, self.function, self.allow)

    def close(self) -> None:
        self.executor.close()

    @functools.cached_property
    def versions(self) -> Mapping[str, str]:
        return self.executor.describe().versions

    @functools.cached_property
    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        return self.executor.describe().supports

    @property
    def built_on(self) -> str:
        """The backend whose kernels it runs, if any."""
        return getattr(registry.adapters().get(self.adapter), "built_on", "")

    @property
    def isolated(self) -> bool:
        """Whether `fresh` forgets the calls made so far."""
        return isinstance(self.executor, Worker)

    @functools.cached_property
    def _functions(self) -> Mapping[str, Mapping[str, Any]]:
        return self.executor.describe().functions

    def origin(self, op: str) -> Origin:
        if self.function:
            return replace(self.function, **self._functions[op])
        if op in self._functions:
            return Origin(**self._functions[op])
        spec = registry.adapters().get(self.adapter)
        return Origin("adapter", spec.target if spec else "")

    def op_for(self, case: Case, device: str) -> Op:
        op = registry.op_of(case)
        return op.against(self, device) if hasattr(op, "against") else op

    def conventions(self, op: Op, device: str) -> dict[str, str]:
        return conventions_of(op, self.supports[device][op.name].conventions)

    def fit(self, case: Case, device: str) -> Case:
        """The case as this backend gets it: with upstream gradients of the shapes that its outputs
        have, and asking for nothing that it does anyway."""
        if case.call.op not in self.supports[device]:
            return case
        own = self.conventions(op := registry.op_of(case), device)
        case = shapes.fitted(op, case, own)
        if case.call.conventions and case.call.conventions.items() <= own.items():
            return replace(case, call=replace(case.call, conventions={}))
        return case

    def lacks(self, case: Case, device: str, check: str) -> str:
        """What keeps the backend from this check, if anything."""
        call = case.call
        support = self.supports[device].get(call.op)
        if support is None:
            return f"no {call.op}"
        if case.dtype not in support.dtypes:
            return f"no {case.dtype}"
        op = registry.op_of(case)
        if call.layout is not None and call.layout not in support.layouts and len(op.layouts) > 1:
            return f"no {call.layout} layout"
        if case.invalid is not None:
            return "" if case.invalid in support.rejects else f"no check of {case.invalid}"
        if check == "backward" and not support.backward:
            return "no backward"
        if call.conventions or case.figures:
            own = self.conventions(op, device)
            asked = {**own, **call.conventions}
            if not any(asked == {**own, **offer} for offer in [{}, *support.offers]):
                return f"no such choice of {' and '.join(call.conventions)}"
            if case.figures and not case.figures.conventions.items() <= asked.items():
                return "other conventions than the figures"
        traits = traits_of(op)
        for name in support.unsupported:
            if traits[name](call):
                return f"no {name}"
        needs = set(op.features(call))
        values = [*call.inputs.values(), case.grad_outputs if check == "backward" else None]
        if not all(array.flags.c_contiguous for value in values for array in arrays_in(value)):
            needs.add("strides")
        return next((f"no {name}" for name in sorted(needs.difference(support.features))), "")

    def run(self, case: Case, device: str, harmless: Sequence[str] = ()) -> Answer:
        lacks = {check: why for check in case.checks if (why := self.lacks(case, device, check))}
        if len(lacks) == len(case.checks):
            return Answer({}, lacks, ())
        made, outcomes = self.fit(case, device), {}
        for check in (each for each in case.checks if each not in lacks):
            grad_outputs = made.grad_outputs if check == "backward" else None
            outcomes[check] = self.executor.run(made.call, device, grad_outputs, harmless)
            if not isinstance(outcomes[check], Returned):
                break
        answer = Answer(outcomes, lacks, list(self._earlier), harmless)
        self._earlier.append((case, device))
        if answer.crashed:
            self._earlier.clear()
        while len(self._earlier) > 1 and sum(c.bytes for c, _ in self._earlier) > _EARLIER_BYTES:
            self._earlier.popleft()
        return answer
