"""`compare` and `check_backward`: any function, at the inputs that are given."""

from __future__ import annotations

import dataclasses
import os
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes, location, registry
from ..declared.given import Inputs
from ..declared.oracle_op import Side
from ..engine.backend import Backend, Origin
from ..errors import UnknownName, UsageError
from ..framework import Function
from ..plan.options import DEFAULT_SHRINK
from ..plan.settings import Settings
from ..records import SHOWED_NOTHING, Verdict
from ..spec.case import Case
from ..spec.op import check_names
from . import function, given, options, output, signature
from .examination import Examination
from .function_op import FunctionOp
from .result import Result

_Names = str | Sequence[str]
_Places = int | str | Sequence[int | str]
_Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclasses.dataclass(frozen=True)
class Options:
    """Those that both calls have. docs/your-op.md describes them."""

    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wrt: _Places | None = None
    backward: Function | None = None
    device: str = ""
    seed: int = 0
    out: str | os.PathLike[str] | None = None
    overwrites: _Places = ()
    unsupported: _Names = ()
    allow: _Names = ()
    strict: bool = False
    known: _Files = ()
    name: str = ""
    shrink: float = DEFAULT_SHRINK

    @staticmethod
    def of(values: Mapping[str, Any]) -> Options:
        check_names("option", values, [each.name for each in dataclasses.fields(Options)])
        made = Options(**{name: value for name, value in values.items() if value is not None})
        if (
            isinstance(made.seed, bool)
            or not isinstance(made.seed, (int, np.integer))
            or made.seed < 0
        ):
            raise UsageError(f"seed={made.seed!r} is not a seed. Give an integer, 0 or more.")
        options.check_type("name", [made.name], str, "text")
        options.check_type("shrink", [made.shrink], (int, float), "seconds")
        check_names("kind of call", options.listed("unsupported", made.unsupported), ["strides"])
        return made

    def settings(self) -> Settings:
        return Settings(
            seed=int(self.seed),
            strict=bool(self.strict),
            allow=options.listed("allow", self.allow),
            known_files=options.files(self.known),
            shrink=self.shrink,
        )


def compare(
    fn: Function,
    reference: Function,
    inputs: Sequence[Any],
    *,
    framework: str,
    reference_framework: str = "numpy",
    **options: Any,
) -> Result:
    """Checks `fn(*inputs)` against `reference(*inputs)`, forward and backward, in this process.

    Each framework is "torch", "jax" or "numpy". `inputs` are arrays in the dtype under test, of
    NumPy or of either framework, or lists and dicts of them. Other values are passed as they are.
    The options are `kwargs`, `wrt`, `backward`, `device`, `seed`, `out`, `overwrites`,
    `unsupported`, `allow`, `strict`, `known`, `name` and `shrink`; docs/your-op.md describes them.

    Raises `UsageError` for a wrong argument, and for a reference that raises.
    """
    theirs = Side(str(reference_framework), _callable("reference", reference))
    return Comparer(fn, theirs, inputs, framework, Options.of(options)).run(None)


def check_backward(
    fn: Function,
    inputs: Sequence[Any],
    grad_outputs: Sequence[Any] | None = None,
    *,
    framework: str,
    double_backward: bool = False,
    **options: Any,
) -> Result:
    """Checks the gradient of `fn(*inputs)` against differences of its own forward pass.

    `grad_outputs` has an upstream gradient for each floating result, and is random by default.
    `double_backward` checks the gradient of the gradient too. The rest is as for `compare`.

    Raises `AssertionError` with the dump if the check fails, and `UsageError` for a wrong
    argument. Warns if it is `imprecise`, or could not have seen anything.
    """
    __tracebackhide__ = True
    chosen = Options.of(options)
    if not registry.framework(str(framework)).differentiates:
        if chosen.backward is None:
            raise UsageError(
                f"{framework} cannot differentiate a function, so there is no gradient to check. "
                "Give it as backward=, which is called as backward(*grad_outputs, *inputs)."
            )
        if double_backward:
            raise UsageError(
                f"double_backward needs a framework that differentiates, and {framework} does not. "
                "Check the backward function as an op of its own instead."
            )
    try:
        comparison = Comparer(fn, None, inputs, framework, chosen)
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise AssertionError(f"fn raised {type(error).__name__}: {error}") from error
    if not comparison.op.wrt:
        raise UsageError(
            "no input gets a gradient, or fn returns no floating array, so there is nothing to "
            "check. Give a floating array and leave wrt out, or use compare for the values."
        )
    result = comparison.run(grad_outputs)
    if double_backward and result.ok:
        result = _joined(result, comparison.second_order().run(None))
    if failed := [finding.dump for finding in result.findings if finding.fails]:
        raise AssertionError("\n".join([result.subject, *failed]))
    if result.findings or not result.ok:
        warnings.warn(str(result), stacklevel=2)
    return result


class Comparer:
    def __init__(
        self, fn: Function, reference: Side | None, inputs: Any, framework: str, chosen: Options
    ) -> None:
        self._chosen, self._settings = chosen, chosen.settings()
        self._folder = output.folder_of(chosen.out)
        backward = (
            chosen.backward if chosen.backward is None else _callable("backward", chosen.backward)
        )
        own = Side(str(framework), _callable("fn", fn), backward=backward)
        self._inputs = Inputs(own, reference, inputs, chosen.kwargs)
        device = chosen.device or next(iter(self._inputs.arrays.values())).device
        if device not in (devices := registry.framework(own.framework).devices()):
            raise UnknownName(f"{own.framework} device", device, devices)
        own = dataclasses.replace(own, device=device)
        reference = reference and own.beside(reference)
        self._name = signature.label(chosen.name) or signature.name_of(fn)
        name = signature.name_of(reference.function) if reference else self._name
        self._subject = f"{self._name} against {name}" if reference else f"the gradient of {name}"
        with np.errstate(all="ignore"):
            self.op, self._call, self._outputs = given.op_of(
                name,
                self._inputs,
                own,
                reference,
                chosen.wrt,
                chosen.overwrites,
                self._settings.allow,
            )
        self._scope = scope = _callers_globals()
        self._origin = Origin(
            own.framework,
            location.find(fn, scope),
            backward and location.find(backward, scope),
            reference=location.find(reference.function, scope) if reference else "",
            reference_framework=reference.framework if reference else "",
        )

    def run(self, grad_outputs: Any) -> Result:
        op, device, settings = self.op, self.op.own.device, self._settings
        dtype = op.dtype_of(self._call)
        upstream = given.upstream_of(op, self._outputs, self._inputs, grad_outputs, settings.seed)
        self.case = self._laid_out(Case("", self._call, dtype, upstream, op=op), "given")
        is_strided = "strides" not in options.listed("unsupported", self._chosen.unsupported)
        backend = backend_of(op, self._name, self._origin, settings.allow, is_strided)
        with output.adding(self._folder, op.name, backend, device, dtype, self._scope) as save:
            examination = Examination(op, backend, self._folder, settings)
            with np.errstate(all="ignore"):
                self._examine(examination, is_strided)
            result = examination.result(self._subject)
            result = dataclasses.replace(result, notes=[*result.notes, *self._inputs.notes])
            if not self._origin.reference_framework:
                result = _of_the_gradient(result, examination)
            save(examination.share(), settings, result)
        return result

    def second_order(self) -> Comparer:
        """The backward pass, as a function of the inputs and the upstream gradients."""
        op, upstream = self.op, self.case.grad_outputs or []
        code = op.passes(op.own, self._call.arguments).backward
        assert code is not None
        names = [*op.inputs, *(f"g{name}" for name in op.dtypes if name not in op.index_names)]

        def backward(**arrays: Any) -> dict[str, Any]:
            grads = code.function(*arrays.values())
            return {f"d{name}": grad for name, grad in zip(op.wrt, grads, strict=True)}

        chosen = dataclasses.replace(
            self._chosen,
            kwargs=dict(zip(names, [*self._call.inputs.values(), *upstream], strict=True)),
            wrt=[*op.wrt, *names[len(op.inputs) :]],
            **{"backward": None, "overwrites": (), "device": op.own.device},  # type: ignore[arg-type]
            name=f"{self._name}.backward",
        )
        return Comparer(backward, None, [], op.own.framework, chosen)

    def _examine(self, examination: Examination, is_strided: bool) -> None:
        """As given, and then each check that did not fail in the other memory layouts."""
        case, device, op = self.case, self.op.own.device, self.op
        records = examination.run(case, device)
        checks = [
            r.check for r in records if not r.fails(False) and r.verdict != Verdict.UNSUPPORTED
        ]
        if is_strided and "strides" in registry.framework(op.own.framework).features:
            arrays: dict[Any, Any] = {
                n: x for n, x in case.call.inputs.items() if n not in op.parameters
            }
            grads = dict(enumerate(case.grad_outputs or ()))
            for layout, changed in (
                given.other_layouts(arrays | grads) if "forward" in checks else ()
            ):
                upstream = [changed.pop(number) for number in grads] or None
                other = case.changed(**changed, grad_outputs=upstream)
                examination.run(self._laid_out(other, layout), device, checks)
            is_finite = all(np.isfinite(dtypes.plain(each)).all() for each in self._outputs)
            is_right = [each.verdict for each in records] == [Verdict.PASS] * 2
            if is_finite and is_right and any(g.size > 1 for g in grads.values()):
                # What `y.sum().backward()` sends.
                ones = [np.broadcast_to(np.ones((), g.dtype), g.shape) for g in grads.values()]
                other = case.changed(grad_outputs=ones)
                examination.run(self._laid_out(other, "broadcast"), device, ["backward"])
        examination.conclude(device)

    def _laid_out(self, case: Case, layout: str) -> Case:
        axes = {"family": "own", "memory": layout}
        return dataclasses.replace(case, id=f"{self.op.name}-{case.dtype}-{layout}", axes=axes)


def backend_of(
    op: FunctionOp, name: str, origin: Origin, allow: Sequence[str], is_strided: bool = True
) -> Backend:
    claims = function.Claims(
        op=op.name,
        dtypes=dtypes.STORED,
        layouts=list(op.layouts),
        features=[],
        unsupported=[] if is_strided else ["strides"],
        conventions={},
        backward=True,
        rejects=[],
        allow=allow,
        overwrites=[each for each in op.overwrites if each not in op.inputs],
        is_flat=True,
    )
    return function.in_process(name, claims, origin, *op.flat(op.own), op)


def _of_the_gradient(result: Result, examination: Examination) -> Result:
    """A forward pass that is its own reference shows nothing by passing."""
    counted = (r for r in examination.records if r.check == "backward" or r.finding)
    counts = Counter("known" if each.known else str(each.verdict) for each in counted)
    notes = [note for note in result.notes if not note.startswith("The forward check")]
    return dataclasses.replace(result, counts=dict(counts), notes=notes)


def _joined(first: Result, second: Result) -> Result:
    notes = [note.replace("The backward", "The double backward") for note in second.notes]
    is_blind = all(verdict in SHOWED_NOTHING for verdict in second.counts)
    if is_blind:
        warnings.warn(f"The double backward check showed nothing. {second}", stacklevel=3)
    return Result(
        f"{first.subject}, and its double backward",
        [*first.findings, *second.findings],
        dict(Counter(first.counts) + Counter(second.counts)),
        [*first.notes, *notes],
    )


def _callable(name: str, value: Any) -> Function:
    if not callable(value):
        raise UsageError(
            f"{name} is a {type(value).__name__}, which cannot be called. "
            "Give the function itself, not its result."
        )
    return value


def _callers_globals() -> dict[str, Any]:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    return frame.f_globals
