"""The two public calls."""

from __future__ import annotations

import dataclasses
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..api import output
from ..api.result import Result
from ..api.signature import name_of
from ..dtypes import Array
from ..errors import UsageError
from ..framework import Function
from ..records import Verdict
from . import arguments, repro
from .examination import Examination
from .function import Subject, is_float
from .report import Report
from .trial import Trial
from .verdicts import Ruling


def compare(
    fn: Function,
    reference: Function,
    inputs: Sequence[Any],
    *,
    framework: str,
    reference_framework: str = "numpy",
    wrt: int | Sequence[int] | None = None,
    backward: Function | None = None,
    device: str = "cpu",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """Checks `fn(*inputs)` against `reference(*inputs)`, forward and backward, in this process.

    `inputs` are NumPy arrays in the dtype under test; plain Python values among them are passed
    as they are. Each framework is "torch", "jax" or "numpy". `wrt` has the positions of the inputs
    whose gradients are checked, by default all floating ones. A NumPy function has a gradient only
    with `backward(*grad_outputs, *inputs)`. With `out`, results, dumps and reports are written to
    that folder.

    Raises `UsageError` for a wrong argument. docs/bounds.md describes the method and its limits.
    """
    subject, arrays = arguments.subject_of(fn, inputs, framework, device, wrt, backward)
    place = device if reference_framework == framework else "cpu"
    judge, _ = arguments.subject_of(
        reference, inputs, reference_framework, place, wrt, role="reference"
    )
    if reference_framework == "numpy":
        judge = dataclasses.replace(judge, function=_with_array_results(reference))
    seed, folder = arguments.seed_of(seed), output.folder_of(out)
    report = Report(name_of(fn), framework, seed, folder)
    functions = {"fn": fn, "reference": reference, "backward": backward}
    options = {"framework": framework, "reference_framework": reference_framework}
    call = repro.Invocation(functions, options, sys._getframe(1).f_globals)
    with output.reserved(folder):
        with np.errstate(all="ignore"):
            report.add(Examination(subject, arrays, seed).against(judge), call)
        report.save()
    return report.result(f"{name_of(fn)} against {name_of(reference)}")


def check_backward(
    fn: Function,
    inputs: Sequence[Any],
    grad_outputs: Sequence[Any] | None = None,
    *,
    framework: str,
    wrt: int | Sequence[int] | None = None,
    backward: Function | None = None,
    double_backward: bool = False,
    device: str = "cpu",
    seed: int = 0,
) -> Result:
    """Checks the gradient of `fn(*inputs)` against differences of its own forward pass.

    `grad_outputs` has an upstream gradient for each floating result, and is random by default.
    `double_backward` checks the gradient of the gradient too. The rest is as for `compare`.

    Raises `AssertionError` with the dump if the check fails, and `UsageError` for a wrong
    argument. Warns if it is `imprecise`, or could not have seen anything.
    """
    __tracebackhide__ = True
    subject, arrays = arguments.subject_of(fn, inputs, framework, device, wrt, backward)
    if not subject.differentiates:
        raise UsageError(
            f"{framework} cannot differentiate a function, so there is no gradient to check. "
            "Give it as backward=, which is called as backward(*grad_outputs, *inputs)."
        )
    if double_backward and not subject.framework.differentiates:
        raise UsageError(
            f"double_backward needs a framework that differentiates, and {framework} does not. "
            "Check the backward function as an op of its own instead."
        )
    if not subject.wrt:
        raise UsageError(
            "no input gets a gradient, so there is nothing to check. "
            "Give a floating array, and name it in wrt or leave wrt out."
        )
    seed = arguments.seed_of(seed)
    report = Report(name_of(fn), framework, seed, None)
    with np.errstate(all="ignore"):
        report.add(_trials(subject, arrays, grad_outputs, double_backward, seed), None)
    result = report.result(f"the gradient of {name_of(fn)}")
    if failed := [finding.dump for finding in result.findings if finding.fails]:
        raise AssertionError("\n".join(failed))
    if set(result.counts) != {Verdict.PASS}:
        warnings.warn(str(result), stacklevel=2)
    return result


def _trials(
    subject: Subject, arrays: Sequence[Array], grad_outputs: Any, double: bool, seed: int
) -> Iterator[Trial]:
    examination = Examination(subject, arrays, seed)
    outputs = examination.outputs()
    if isinstance(outputs, Ruling):
        yield examination.trial("forward", outputs)
        return
    if not any(map(is_float, outputs)):
        raise UsageError(
            "fn returns no floating array, so there is no gradient to check. "
            "Use compare for its values."
        )
    if grad_outputs is None:
        upstream = examination.random_upstream(outputs)
    else:
        upstream = arguments.upstream_of(grad_outputs, outputs)
    yield (first := examination.against_itself(outputs, upstream))
    if double and first.ruling.judgement.symptom is None:
        second = _trials(subject.gradient(len(upstream)), first.arrays, None, False, seed + 1)
        yield from (dataclasses.replace(trial, order=2) for trial in second)


def _with_array_results(reference: Function) -> Function:
    """A plain reference may return a Python number for a scalar."""

    def wrapped(*inputs: Any) -> Any:
        def array(result: Any) -> Any:
            return np.asarray(result) if isinstance(result, (int, float)) else result

        returned = reference(*inputs)
        return (
            list(map(array, returned)) if isinstance(returned, (tuple, list)) else array(returned)
        )

    return wrapped
