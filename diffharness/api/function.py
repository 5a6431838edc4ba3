"""An author's function as an adapter, in the caller's process or in a worker that imports it."""

from __future__ import annotations

import ast
import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import codec, dtypes, location, registry, variants
from ..adapter import AdapterSpec, Call, Support
from ..dtypes import Array
from ..engine.backend import Backend, Origin
from ..errors import DeviceFault, InvalidInput, UsageError
from ..framework import Framework, Function
from ..spec import shapes
from ..spec.case import Case
from ..spec.form import Form
from ..spec.op import Op, dtype_of, traits_of
from ..variants import INTERLEAVED, PLAIN, TRACKED
from ..workers.executor import InProcess, Worker
from . import signature

#: Several workers share a GPU, of which JAX would take most at the first call.
_WORKER = AdapterSpec(f"{__name__}:load", environment={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})

#: State that outlives a call shows on any input, so so many calls in a row without it are enough.
#: The function of a declared op may be an interpreted kernel, and gets fewer.
_INTERLEAVINGS, _FEW_INTERLEAVINGS = 64, 4

_Make = Callable[[], Sequence[Array]]


class _OtherCallFailed(Exception):
    pass


@dataclass(frozen=True)
class Claims:
    """What the author says of the function. With what its framework can do, that is a `Support`."""

    op: str
    #: If none is named, all that the framework has.
    dtypes: Sequence[str]
    layouts: Sequence[str]
    features: Sequence[str]
    unsupported: Sequence[str]
    conventions: Mapping[str, str]
    backward: bool
    rejects: Sequence[str]
    allow: Sequence[str]
    #: Whether a layout that the function's signature rules out is left out, rather than an error.
    probing: bool = False
    overwrites: Sequence[str] = ()
    devices: Sequence[str] = ()
    #: For `compare`: its functions take a form's flat arrays, and have only one input to try.
    is_flat: bool = False


class FunctionAdapter:
    def __init__(
        self,
        claims: Claims,
        framework: str,
        function: Function,
        backward: Function | None,
        op: Op | None = None,
    ) -> None:
        self._claims, self._op = claims, op or registry.op(claims.op)
        self._framework = registry.framework(framework)
        self._interleavings = self._most = _INTERLEAVINGS
        if isinstance(self._op, Form):
            self._interleavings = self._most = 0 if claims.is_flat else _FEW_INTERLEAVINGS
            if not claims.is_flat:
                signature.check_form(self._op, self._framework, function, backward)
                function = self._op.forward(function, self._framework, {})
                backward = backward and self._op.backward(backward, self._framework, {})
        self._function, self._backward = function, backward
        self._inputs_first = signature.takes_inputs_first(self._op, backward)
        self._keywords = signature.keywords(self._op, function, backward)
        problems = {layout: self._signature_problem(layout) for layout in claims.layouts}
        self._layouts = [layout for layout, problem in problems.items() if not problem]
        if not self._layouts or (any(problems.values()) and not claims.probing):
            raise UsageError(next(filter(None, problems.values())))

    def versions(self) -> Mapping[str, str]:
        return self._framework.versions()

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        claims, framework = self._claims, self._framework
        omissible = getattr(self._op, "omissible", {})
        support = Support(
            dtypes=claims.dtypes or dtypes_of(framework),
            layouts=self._layouts,
            features={*framework.features, *claims.features} - set(claims.unsupported),
            conventions=claims.conventions,
            backward=claims.backward and (framework.differentiates or self._backward is not None),
            rejects=claims.rejects,
            unsupported={*claims.unsupported, *(omissible[n] for n in self._keywords.lacking)}
            - {"strides"},
        )
        return {device: {claims.op: support} for device in framework.devices()}

    def functions(self) -> Mapping[str, Mapping[str, Any]]:
        keywords = {"lacking": self._keywords.lacking, "optional": self._keywords.optional}
        ways = {"inputs_first": self._inputs_first, "overwrites": list(self._claims.overwrites)}
        return {self._claims.op: {**ways, **keywords}}

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        return self._framework.call(self._bound(call), list(call.inputs.values()), device)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        inputs = list(call.inputs.values())
        if "grad_outputs" in self._claims.overwrites:  # which needs an element of its own for each
            grad_outputs = [g.copy() if 0 in g.strides else codec.copy(g) for g in grad_outputs]
        if self._backward is None:
            wrt = self._wrt(call)
            return self._framework.pull_back(self._bound(call), inputs, wrt, grad_outputs, device)
        inputs = [
            codec.copy(x) if n in self._claims.overwrites else x for n, x in call.inputs.items()
        ]
        given = [*inputs, *grad_outputs] if self._inputs_first else [*grad_outputs, *inputs]
        backward = _bare(
            self._backward, self._keywords.passed(call.arguments), len(self._op.gradient_names)
        )
        return self._framework.call(backward, given, device)

    def doubt(self) -> str:
        return self._framework.doubt

    def variants(
        self, call: Call, grad_outputs: Sequence[Array] | None, device: str, plain: Sequence[Array]
    ) -> dict[str, Sequence[Array]]:
        """The results of the call made in other ways, where they are not the `plain` ones."""
        found = {}
        for name, make in self._ways(call, grad_outputs, device):
            try:
                results = [result.copy() for result in make()]
            except DeviceFault:
                raise
            except _OtherCallFailed:  # the other call's own case shows that
                continue
            except Exception as error:
                if name == TRACKED:  # the backward check shows that
                    continue
                self._interleavings = self._most
                check = "forward" if grad_outputs is None else "backward"
                raise RuntimeError(
                    f"{variants.when(name, check)}: {type(error).__name__}: {error}"
                ) from error
            if [(r.shape, r.tobytes()) for r in results] != [(r.shape, r.tobytes()) for r in plain]:
                found[name] = results
        if INTERLEAVED in found:
            self._interleavings = self._most
        return dict(found)

    def _ways(
        self, call: Call, grad_outputs: Sequence[Array] | None, device: str
    ) -> Iterator[tuple[str, _Make]]:
        framework, function, wrt = self._framework, self._bound(call), self._wrt(call)
        inputs = list(call.inputs.values())
        is_own = self._claims.backward and framework.differentiates and self._backward is None
        is_own = is_own and all(dtypes.name_of(inputs[i].dtype) in dtypes.FLOATS for i in wrt)
        # The cases of a form have the same values in each layout, so one of those is enough.
        is_repeat = isinstance(self._op, Form) and not all(x.flags.c_contiguous for x in inputs)
        if grad_outputs is None:
            yield from self._configured(PLAIN, lambda: self.forward(call, device))
        else:
            yield from self._configured(PLAIN, lambda: self.backward(call, grad_outputs, device))
        if grad_outputs is None and is_own and wrt and not is_repeat:
            yield TRACKED, (track := lambda: framework.track(function, inputs, wrt, device))
            yield from self._configured(TRACKED, track)
        if not self._interleavings or not hasattr(self._op, "sibling"):
            return
        dtype = ""
        try:
            if not isinstance(self._op, Form):  # which has only valid calls
                self._op.validate(call)
                dtype = dtype_of(self._op, call)
        except InvalidInput:
            return
        self._interleavings -= 1
        other = self._op.sibling(Case("", call, dtype)).call
        traits = traits_of(self._op)
        if any(traits[name](other) for name in self._claims.unsupported if name in traits):
            return
        both = [*inputs, *codec.copy(list(other.inputs.values()))]

        def interleaved(*arrays: Any) -> Any:
            result = function(*arrays[: len(inputs)])
            try:
                function(*arrays[len(inputs) :])
            except DeviceFault:
                raise
            except Exception as error:
                raise _OtherCallFailed from error
            return result

        if grad_outputs is None:
            yield INTERLEAVED, lambda: framework.call(interleaved, both, device)
            if self._backward is not None:  # which may use what its forward call saved
                self.forward(call, device)
        elif is_own:
            yield (
                INTERLEAVED,
                lambda: framework.pull_back(interleaved, both, wrt, grad_outputs, device),
            )

    def _configured(self, way: str, make: _Make) -> Iterator[tuple[str, _Make]]:
        """The call that was just made, in each other configuration that a GPU may choose."""

        def again(number: int) -> Sequence[Array]:
            with self._framework.configured(number):
                return make()

        for number, description in sorted(self._framework.other_configurations.items()):
            yield variants.configured(way, number, description), functools.partial(again, number)

    def _bound(self, call: Call) -> Function:
        def function(*arrays: Any, **arguments: Any) -> Any:
            pairs = zip(call.inputs, arrays, strict=True)
            writable, names = self._framework.writable, self._claims.overwrites
            return self._function(
                *(writable(x) if n in names else x for n, x in pairs), **arguments
            )

        return _bare(function, self._keywords.passed(call.arguments), len(self._op.output_names))

    def _wrt(self, call: Call) -> list[int]:
        names = list(call.inputs)
        return [names.index(name.removeprefix("grad_")) for name in self._op.gradient_names]

    def _signature_problem(self, layout: str) -> str:
        inputs, grads = self._op.layouts[layout], shapes.upstream_names(self._op)
        order = [*inputs, *grads] if self._inputs_first else [*grads, *inputs]
        keywords = self._keywords.passed(dict.fromkeys(self._op.arguments, 0))
        for function, arrays in ((self._function, inputs), (self._backward, order)):
            if problem := signature.problem(
                function, self._op, arrays, keywords, self._op.arguments
            ):
                return problem
        return ""


def dtypes_of(framework: Framework) -> list[str]:
    return [*framework.dtypes, *dtypes.INTEGERS, "bool"]


def _bare(function: Function, arguments: Mapping[str, Any], count: int) -> Function:
    """With the call's arguments. A single result stands alone, as the op's callers expect."""

    def bound(*arrays: Any) -> Any:
        result = function(*arrays, **arguments)
        if count == 1 and isinstance(result, tuple) and len(result) == 1:
            raise TypeError("expected the array itself as the result, got a tuple that holds it")
        return result

    return bound


def in_process(
    name: str,
    claims: Claims,
    origin: Origin,
    function: Function,
    backward: Function | None,
    op: Op | None = None,
) -> Backend:
    adapter = FunctionAdapter(claims, origin.framework, function, backward, op)
    return Backend(name, name, lambda: InProcess(adapter), origin, claims.allow)


def in_worker(name: str, claims: Claims, origin: Origin, timeout: float, op: Op) -> Backend:
    form = repr(op.literal()) if isinstance(op, Form) else None
    given = {"claims": vars(claims), "origin": vars(origin), "path": sys.path, "form": form}
    config = json.dumps(given)
    start = functools.partial(Worker, name, _WORKER, timeout, config)
    return Backend(name, name, start, origin, claims.allow)


def load(config: str) -> FunctionAdapter:
    """In the worker."""
    given = json.loads(config)
    sys.path[:] = dict.fromkeys([*given["path"], *sys.path, ""])
    origin, claims = Origin(**given["origin"]), Claims(**given["claims"])
    form: Any = given["form"] and Form.of_literal(ast.literal_eval(given["form"]))
    return FunctionAdapter(claims, origin.framework, *imported(origin, claims.devices), form)


def imported(origin: Origin, devices: Sequence[str]) -> tuple[Function, Function | None]:
    """A file for a GPU may build its extension as it is imported."""
    is_emulated = origin.framework == "torch" and "cuda-host" in devices
    with contextlib.ExitStack() as stack:
        if is_emulated:
            from ..cuda import emulate  # which no other check needs to load

            stack.enter_context(emulate())
        return location.load(origin.forward), location.load(
            origin.backward
        ) if origin.backward else None
