"""An op made of a reference function, whose bounds come from the oracle."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import dtypes, limits, registry, strides
from ..adapter import Call
from ..bounds.arithmetic import TF32_KINDS, Arithmetic, roundoff
from ..bounds.oracle import Oracle, Passes
from ..bounds.programs import Code
from ..errors import InvalidInput, UsageError, is_out_of_memory, stop_if_out_of_memory
from ..framework import Function
from ..precision import Precision
from ..spec import shapes
from ..spec.case import Case, arrays_of
from ..spec.form import Form
from ..spec.op import Result, Step
from ..workers.executor import Outcome, Raised


@dataclass(frozen=True)
class Side:
    """A function as its author wrote it."""

    framework: str
    function: Function
    device: str = "cpu"
    backward: Function | None = None

    def beside(self, reference: Side) -> Side:
        """A reference of the same framework runs on the same GPU, and any other on the CPU."""
        is_near = reference.framework == self.framework and self.device == "cuda"
        return dataclasses.replace(reference, device=self.device) if is_near else reference


class FunctionOp(Form):
    def __init__(
        self,
        form: Form,
        own: Side,
        reference: Side | None,
        objects: Mapping[str, Any],
        allow: Collection[str],
    ) -> None:
        """`own` is the function under test. Without a `reference`, it is its own."""
        super().__init__(
            **{each.name: getattr(form, each.name) for each in dataclasses.fields(Form)}
        )
        self.own, self._reference, self.objects = own, reference, objects
        framework = registry.framework(own.framework)
        self._tf32 = TF32_KINDS if "tf32" in allow else tuple(framework.tf32(own.device))
        self._shapes: dict[bytes, list[tuple[int, ...]]] = {}
        self.oracles: dict[tuple[bytes, bool], Oracle] = {}
        self._last: tuple[Call, bytes] | None = None
        self.steps = [Step(self._fewer_rows)]

    def flat(self, side: Side) -> tuple[Function, Function | None]:
        framework = registry.framework(side.framework)
        backward = side.backward and self.backward(side.backward, framework, self.objects)
        return self.forward(side.function, framework, self.objects), backward

    def passes(self, side: Side, arguments: Mapping[str, Any]) -> Passes:
        framework, count = registry.framework(side.framework), len(self.inputs)
        forward, own = (each and functools.partial(each, **arguments) for each in self.flat(side))
        assert forward is not None
        backward = None
        if own:
            backward = lambda *arrays: own(*arrays[count:], *arrays[:count])  # noqa: E731
        elif framework.differentiates:
            backward = framework.gradient(forward, count, self._wrt)
        code, other = Code(framework, forward, side.device), registry.framework(self.own.framework)
        if not backward and side is not self.own and (lifted := other.lift(forward)):
            return Passes(code, None, Code(other, other.gradient(lifted, count, self._wrt), "cpu"))
        return Passes(code, backward and dataclasses.replace(code, function=backward))

    def validate(self, call: Call) -> None:
        self.outputs(call)

    def features(self, call: Call) -> Collection[str]:
        return ()

    def outputs(self, call: Call) -> Sequence[Result]:
        if (key := self._key(call)) not in self._shapes:
            code = self.passes(self._reference or self.own, call.arguments).forward
            try:
                with np.errstate(all="ignore"):
                    results = code.first_working([x.copy() for x in call.inputs.values()])[1]
            except limits.PastLimit:
                raise
            except Exception as error:
                stop_if_out_of_memory(error)
                raise InvalidInput(f"the reference raises {error!r}") from error
            if len(results) != len(self.dtypes):
                raise InvalidInput("the reference gives another number of results")
            self._shapes[key] = [each.shape for each in results]
        pairs = zip(self.dtypes.items(), self._shapes[key], strict=True)
        return [Result(name, shape, dtype) for (name, dtype), shape in pairs]

    def gradients(self, call: Call) -> Sequence[Result]:
        varied = ((f"grad_{name}", call.inputs[name]) for name in self.wrt)
        return [Result(name, x.shape, dtypes.name_of(x.dtype)) for name, x in varied]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Oracle:
        """One for all memory layouts of the same values."""
        dtype = self.dtype_of(call)
        dtype = dtype if dtype in dtypes.FLOATS else "float32"
        key = self._key(call), (in_half := Precision.of(dtype).is_half)
        if key not in self.oracles:
            names = [dtypes.name_of(each.dtype) for each in call.inputs.values()]
            finest = "float64" if "float64" in [dtype, *names] else "float32"
            own = self.passes(self.own, call.arguments)
            for old in list(self.oracles)[:-1]:
                del self.oracles[old]
            self.oracles[key] = Oracle(
                self.passes(self._reference, call.arguments) if self._reference else own,
                own,
                [np.asarray(each, order="C") for each in call.inputs.values()],
                self._wrt,
                self.outputs(call),
                self.gradients(call),
                Arithmetic(dtype, finest, in_half, in_half, self._tf32),
            )
        return self.oracles[key]

    def dtype_of(self, call: Call) -> str:
        """The coarsest of the inputs, or else of the outputs."""
        names = [dtypes.name_of(each.dtype) for each in call.inputs.values()]
        for choices in (names, self.dtypes.values()):
            if floats := [name for name in choices if name in dtypes.FLOATS]:
                return max(floats, key=roundoff)
        return names[0]

    def excuse(self, case: Case, check: str, outcome: Outcome) -> str:
        """Why a failure is not held against the function, if the reference does no better."""
        if isinstance(outcome, Raised) and is_out_of_memory(outcome.exception, outcome.message):
            raise MemoryError(outcome.message)
        arrays = arrays_of(case.up_to(check))
        is_strided = any(map(strides.describe, arrays))
        if not self._reference or not (is_strided or isinstance(outcome, Raised)):
            return ""
        oracle = self.reference(case.call, {})
        if (code := getattr(oracle.reference, check)) is None:
            return ""
        try:
            with np.errstate(all="ignore"):
                results = code(arrays)
        except Exception as error:
            stop_if_out_of_memory(error)
            message = str(error).partition("\n")[0]
            if not isinstance(outcome, Raised) or outcome.message.partition("\n")[0] != message:
                return ""
            try:
                code.first_working([each.copy() for each in arrays])
            except Exception:
                raise UsageError(
                    f"the reference has no gradient either: {message.rstrip('.')}. "
                    "Name the inputs that have one in wrt=."
                ) from error
            return f"it raises {outcome.exception}, as the reference does: {message}"
        if is_strided and not oracle.is_no_worse(results, case.up_to(check).grad_outputs):
            return "the reference's own result depends on the memory layout"
        return ""

    def _key(self, call: Call) -> bytes:
        if self._last is None or self._last[0] is not call:
            self._last = call, _digest(call)
        return self._last[1]

    @property
    def _wrt(self) -> list[int]:
        return [self.inputs.index(name) for name in self.wrt]

    def _fewer_rows(self, case: Case) -> Iterator[Case]:
        """A kernel may need its inner sizes, so only the first input's leading axis is cut, and
        with it each other leading axis of that length."""
        first = next(iter(case.call.inputs.values()))
        rows = len(first) if first.ndim > 1 + (self.inputs[0] in self.complex) else 0
        for part in (slice(rows // 2), slice(rows // 2, None)) if rows > 1 else ():
            cut = {
                name: strides.like(x[part], x)
                for name, x in case.call.inputs.items()
                if x.shape[:1] == (rows,) and name not in self.parameters
            }
            smaller = case.changed(**cut)
            try:
                wanted = shapes.upstream(self, self.outputs(smaller.call))
            except InvalidInput:
                return
            grads = [
                shapes.resized(
                    g[part] if g.shape[:1] == (rows,) != each.shape[:1] else g, each.shape
                )
                for g, each in zip(case.grad_outputs or (), wanted, strict=False)
            ]
            yield smaller.changed(grad_outputs=grads or None)


def _digest(call: Call) -> bytes:
    """Of its values, whatever their layout."""
    digest = hashlib.sha1(repr(dict(call.arguments)).encode(), usedforsecurity=False)
    for array in call.inputs.values():
        digest.update(repr((array.shape, array.dtype)).encode())
        digest.update(np.ascontiguousarray(array).view(f"u{array.itemsize}").data)
    return digest.digest()


def with_cases_of(op: FunctionOp, case: Case) -> Case | None:
    """A stored case as one of this op, unless it is of another form."""
    fits = isinstance(case.op, Form) and all(
        list(getattr(case.op, each)) == list(getattr(op, each))
        for each in ("name", "inputs", "arguments", "wrt", "dtypes")
    )
    return dataclasses.replace(case, op=op) if fits else None
