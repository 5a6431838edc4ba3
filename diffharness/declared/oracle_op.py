"""An op made of a reference function, whose bounds come from the oracle."""

from __future__ import annotations

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import dtypes, limits, registry, strides
from ..adapter import Call
from ..bounds.arithmetic import Arithmetic, Kind, roundoff
from ..bounds.oracle import Oracle, Passes
from ..bounds.programs import Code
from ..dtypes import Array
from ..errors import InvalidInput, UsageError, is_out_of_memory, stop_if_out_of_memory
from ..framework import Function
from ..precision import Precision
from ..spec.case import Case, arrays_of
from ..spec.form import Form, free_name, leaves
from ..spec.op import Result
from ..workers.executor import Outcome, Raised

#: How many calls' outputs are remembered.
_KEPT = 256

#: The oracles of the op that last made one.
_latest: list[dict[tuple[Any, ...], Oracle]] = []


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


class OracleOp(Form, abc.ABC):
    #: The kinds of step that may run in TF32.
    tf32: Collection[Kind] = ()
    is_quick = False

    def __init__(self, form: Form, side: Side, objects: Mapping[str, Any], lifter: str) -> None:
        """`side` is the reference. If that has no gradient, the framework `lifter` may make one."""
        super().__init__(**form.fields())
        self.side, self.objects, self._lifter = side, objects, lifter
        self._outputs: dict[bytes, list[Result]] = {}
        self.oracles: dict[tuple[Any, ...], Oracle] = {}
        self._last: tuple[Call, bytes] | None = None

    @abc.abstractmethod
    def own_passes(self, call: Call) -> Passes | None:
        """Those of the function under test. None if it is the reference itself."""

    @abc.abstractmethod
    def described(self, call: Call, results: Sequence[Array], is_native: bool) -> list[Result]:
        """The outputs, from those that the reference gave, perhaps on wider inputs."""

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
        code = Code(framework, forward, side.device)

        def lift() -> Code | None:
            other = registry.framework(self._lifter)
            lifted = other.lift(forward)
            return Code(other, other.gradient(lifted, count, self._wrt), "cpu") if lifted else None

        if not backward and side is self.side:
            return Passes(code, None, lift)
        return Passes(code, backward and dataclasses.replace(code, function=backward))

    def validate(self, call: Call) -> None:
        self.outputs(call)

    def features(self, call: Call) -> Collection[str]:
        return ()

    def outputs(self, call: Call) -> Sequence[Result]:
        if self._key(call) not in self._outputs:
            self.run(call)
        return self._outputs[self._key(call)]

    def run(self, call: Call) -> list[Array]:
        """The reference's own results."""
        inputs = [x.copy() for x in call.inputs.values()]
        code = self.passes(self.side, self.plain(call.arguments)).forward
        try:
            with np.errstate(all="ignore"):
                working, results = code.first_working(inputs)
        except limits.PastLimit:
            raise
        except Exception as error:
            stop_if_out_of_memory(error)
            raise InvalidInput(f"the reference raises {type(error).__name__}: {error}") from error
        if len(results) != len(self.dtypes):
            raise InvalidInput("the reference gives another number of results")
        for old in list(self._outputs)[:-_KEPT]:
            del self._outputs[old]
        self._outputs[self._key(call)] = self.described(call, results, working is inputs)
        return results

    def plain(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """As the reference gets them."""
        return arguments

    def gradients(self, call: Call) -> Sequence[Result]:
        varied = ((f"grad_{name}", call.inputs[name]) for name in self.wrt)
        return [Result(name, x.shape, dtypes.name_of(x.dtype)) for name, x in varied]

    def reference(self, call: Call, conventions: Mapping[str, str]) -> Oracle:
        """One for all memory layouts of the same values, and for all functions."""
        dtype = self.dtype_of(call)
        dtype = dtype if dtype in dtypes.FLOATS else "float32"
        key = self._key(call), (in_half := Precision.of(dtype).is_half), tuple(self.tf32)
        if key not in self.oracles:
            names = [dtypes.name_of(each.dtype) for each in call.inputs.values()]
            finest = "float64" if "float64" in [dtype, *names] else "float32"
            _keep_only(self.oracles)
            for old in list(self.oracles)[:-1]:
                del self.oracles[old]
            passes = self.passes(self.side, self.plain(call.arguments))
            self.oracles[key] = Oracle(
                passes,
                passes,
                [np.asarray(each, order="C") for each in call.inputs.values()],
                self._wrt,
                self.outputs(call),
                self.gradients(call),
                Arithmetic(dtype, finest, in_half, in_half, self.tf32, is_quick=self.is_quick),
            )
        oracle = self.oracles[key]
        oracle.own = self.own_passes(call) or oracle.reference
        return oracle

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
        if not (is_strided or isinstance(outcome, Raised)):
            return ""
        oracle = self.reference(case.call, {})
        if oracle.reference is oracle.own or (code := getattr(oracle.reference, check)) is None:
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
                    "Say which inputs have one: by wrt=, or by grad=False for the others."
                ) from error
            return f"it raises {outcome.exception}, as the reference does: {message}"
        if is_strided and not oracle.is_no_worse(results, case.up_to(check).grad_outputs):
            return "the reference's own result depends on the memory layout"
        return ""

    def _key(self, call: Call) -> bytes:
        if self._last is None or self._last[0] is not call:
            self._last = call, _digest(call, self.plain(call.arguments))
        return self._last[1]

    @property
    def _wrt(self) -> list[int]:
        return [self.inputs.index(name) for name in self.wrt]


def find_outputs(
    form: Form,
    side: Side,
    arrays: Mapping[str, Array],
    values: Mapping[str, Any],
    is_reference: bool,
) -> tuple[list[str], list[Array], bool]:
    """Their names and values, and whether it took the inputs' own dtypes. Completes `form`."""
    framework, names = registry.framework(side.framework), list[str]()
    # What the reference writes to, the function may write to as well.
    written = [name for name in arrays if name in form.overwrites or is_reference]
    trial = dataclasses.replace(form, overwrites=written)

    def flat(*inputs: Any) -> list[Any]:
        given = {**dict(zip(arrays, inputs, strict=True)), **values}
        returned, given = trial.call(side.function, framework, given)
        found = dict(leaves(returned))
        form.paths, fields = (
            list(found),
            getattr(returned, "_fields", getattr(returned, "__match_args__", ())),
        )
        wanted = [
            fields[path[0]] if fields and len(path) == 1 else "_".join(map(str, path))
            for path in found
        ]
        names.clear()
        results = [*found.values(), *(given[name] for name in written)]
        for word, result in zip([*wanted, *(f"new_{n}" for n in written)], results, strict=True):
            word = "y" + word * (len(found) > 1) if not word or word[0].isdigit() else word
            names.append(free_name(word, [*arrays, *values, *names]))
            if "complex" in str(getattr(result, "dtype", type(result))):
                form.complex = [*form.complex, names[-1]]
        return list(map(framework.as_real, results))

    inputs = list(arrays.values())
    working, results = Code(framework, flat, side.device).first_working(inputs)
    count = len(form.paths)
    changed = [
        result.tobytes() != working[list(arrays).index(name)].tobytes()
        for name, result in zip(written, results[count:], strict=True)
    ]
    form.written = [name for name, is_changed in zip(written, changed, strict=True) if is_changed]
    form.overwrites = list(dict.fromkeys([*form.overwrites, *form.written]))
    kept = [n for n, is_kept in enumerate([*[True] * count, *changed]) if is_kept]
    if not kept:
        raise UsageError(
            "no array is returned, so there is nothing to check. If the result is written to an "
            "input, name that in overwrites=."
        )
    return [names[n] for n in kept], [results[n] for n in kept], working is inputs


def _keep_only(oracles: dict[tuple[Any, ...], Oracle]) -> None:
    """Or a run would hold the arrays of the last cases of every op."""
    for others in _latest:
        if others is not oracles:
            others.clear()
    _latest[:] = [oracles]


def _digest(call: Call, arguments: Mapping[str, Any]) -> bytes:
    """Of its values, whatever their layout."""
    digest = hashlib.sha1(repr(dict(arguments)).encode(), usedforsecurity=False)
    for array in call.inputs.values():
        digest.update(repr((array.shape, array.dtype)).encode())
        digest.update(np.ascontiguousarray(array).view(f"u{array.itemsize}").data)
    return digest.digest()
