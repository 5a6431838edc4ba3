"""The op of a declaration, which may serve any number of functions."""

from __future__ import annotations

import copy
import dataclasses
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes, registry
from ..adapter import Call
from ..bounds.arithmetic import TF32_KINDS, roundoff
from ..bounds.oracle import Passes
from ..bounds.programs import Code
from ..dtypes import Array
from ..engine.backend import Backend
from ..errors import UsageError, stop_if_out_of_memory
from ..spec.case import Case
from ..spec.form import Form, mapped
from ..spec.op import INDEX, Result, Step, traits_of
from ..workers.executor import Returned
from .oracle_op import OracleOp, Side, find_outputs


class DeclaredOp(OracleOp):
    is_quick = True
    steps: Sequence[Step] = ()
    clues: Callable[[Case, Callable[[Case], bool | None]], Iterator[str]]
    #: Who is being judged, if anyone.
    _subject: tuple[Backend, str] | None = None

    def __init__(
        self, form: Form, side: Side, call: Call, varied: Sequence[str], source: object
    ) -> None:
        """The outputs are as in this `call`. The `varied` inputs have the dtype under test."""
        self.notes: list[str] = []
        self.source, self._varied = source, varied
        lifter = next(filter(importlib.util.find_spec, ("torch", "jax")), "numpy")
        super().__init__(self._completed(form, side, call), side, {}, lifter)

    def against(self, backend: Backend, device: str) -> DeclaredOp:
        """The same op, with the same oracles, for judging this backend."""
        other = copy.copy(self)
        other._subject = backend, device
        if "tf32" in backend.allow:
            other.tf32 = TF32_KINDS
        elif device == "cuda":
            name = backend.function.framework if backend.function else self.side.framework
            other.tf32 = registry.framework(name).tf32(device)
        return other

    def own_passes(self, call: Call) -> Passes:
        """The function may be in another process, so its steps are hidden."""

        def run(*arrays: Array) -> Sequence[Array]:
            if self._subject is None:
                raise RuntimeError("no function is being judged")
            backend, device = self._subject
            made = dataclasses.replace(call, inputs=dict(zip(self.inputs, arrays, strict=False)))
            # A wider dtype than it claims is worth a try, since that shows its formula.
            outcome = backend.executor.run(made, device)
            if (grads := arrays[len(self.inputs) :]) and isinstance(outcome, Returned):
                outcome = backend.executor.run(made, device, grads)
            if not isinstance(outcome, Returned):
                raise RuntimeError("the function does not take these inputs")
            return outcome.results

        code = Code(registry.framework("numpy"), run, "elsewhere")
        return Passes(code, dataclasses.replace(code) if self._subject else None)

    def described(self, call: Call, results: Sequence[Array], is_native: bool) -> list[Result]:
        """A reference that computes in float64, or in NumPy, may leave its result in any type."""
        given = {dtypes.name_of(each.dtype) for each in call.inputs.values()}
        under_test, is_meant = self.dtype_of(call), is_native and self.side.framework != "numpy"
        described = []
        for (name, usual), result in zip(self.dtypes.items(), results, strict=True):
            own = dtypes.name_of(result.dtype)
            is_own = own in given or (is_meant and own != "float64") or not self._varied
            dtype = usual if name in self.index_names else own if is_own else under_test
            described.append(Result(name, result.shape, dtype))
        return described

    def outputs(self, call: Call) -> Sequence[Result]:
        """NumPy and JAX give a wider result for a NumPy scalar, as their rules say."""
        promotes = traits_of(self)["numpy_scalars"](call)
        return [dataclasses.replace(each, may_widen=promotes) for each in super().outputs(call)]

    def plain(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return mapped(lambda v, _: v.item() if isinstance(v, np.generic) else v, arguments)

    def dtype_of(self, call: Call) -> str:
        if not self._varied:
            names = [dtypes.name_of(each.dtype) for each in call.inputs.values()]
            return max((n for n in names if n in dtypes.FLOATS), key=roundoff, default=names[0])
        return dtypes.name_of(call.inputs[self._varied[0]].dtype)

    def _completed(self, form: Form, side: Side, call: Call) -> Form:
        try:
            with np.errstate(all="ignore"):
                names, results, _ = find_outputs(form, side, call.inputs, call.arguments, True)
        except Exception as error:
            stop_if_out_of_memory(error)
            problem = f"the reference raises {type(error).__name__}: {error}"
            raise refusal(call, str(error) if isinstance(error, UsageError) else problem) from error
        kept = dict(zip(names, results, strict=True))
        # Beside a returned result, an input that has a gradient may be only scratch memory.
        for name, output in zip(list(form.written), names[len(form.paths) :], strict=True):
            if form.paths and name in form.wrt:
                self.notes.append(f"what is written to {name}, which the reference does not return")
                form.written = [each for each in form.written if each != name]
                del kept[output]
        for name, result in kept.items():
            own = dtypes.name_of(result.dtype)
            form.dtypes = {
                **form.dtypes,
                name: own if own == "bool" or dtypes.is_float(own) else INDEX,
            }
        if len(form.index_names) == len(kept):
            form.wrt = []
        return form


def refusal(call: Call, problem: str, remedy: str = "") -> UsageError:
    """A mistake in a description, with the call that shows it."""

    def words() -> Iterator[str]:
        yield from (f"{name}: {x.dtype.name}{list(x.shape)}" for name, x in call.inputs.items())
        yield from (f"{name}={value!r}" for name, value in call.arguments.items())

    remedy = remedy or "Correct the description, or rule such calls out with sizes= or where=."
    shown = f"{call.op}({', '.join(words())})"
    return UsageError(f"the description allows {shown}, but {problem.rstrip('.')}. {remedy}")
