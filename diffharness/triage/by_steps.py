"""Causes for an op whose reference is an oracle. Each is named only on an experiment's proof."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import dtypes, strides
from ..bounds.arithmetic import TF32_KINDS, finite, is_representable, roundoff
from ..bounds.oracle import Oracle, Pass
from ..bounds.programs import is_random
from ..dtypes import Array
from ..engine.evidence import Evidence
from ..engine.judge import Judge
from ..errors import stop_if_out_of_memory
from ..precision import Precision
from ..records import Record, Verdict
from ..spec.case import Case, arrays_of
from ..workers.executor import Returned
from .diagnosis import Diagnosis
from .rerunner import Rerunner

#: A factor is shown by so many different values that each stand clear of their bounds.
_LEAST_VALUES = 4

#: An error above this, over the result's scale, is not worth the experiment.
_TF32_ERROR = 0.1

_ALLOW = 'if that is meant, say allow="{}"'


def find(rerunner: Rerunner, record: Record) -> Diagnosis | None:
    case, check = rerunner.build(record.case).up_to(record.check), record.check
    op = rerunner.backend.op_for(case, rerunner.device)
    oracle = op.reference(case.call, {})
    assert isinstance(oracle, Oracle)
    plain = _contiguous(case)
    first, second = (rerunner.backend.run(plain, rerunner.device).outcomes.get(check) for _ in "12")
    if not isinstance(first, Returned) or not isinstance(second, Returned):
        return None
    judgement = Judge(op, plain, {})(check, first)
    if is_random(first.results, second.results) or oracle.first.is_random:
        who = (
            "the reference"
            if oracle.first.is_random and oracle.reference is not oracle.own
            else "it"
        )
        cause = f"{who} gives two results for the same inputs: it is random, or depends on state"
        return Diagnosis(
            "state", cause, "seed a random op within the function, and its reference alike"
        )
    if judgement.verdict in (Verdict.PASS, Verdict.INCONCLUSIVE):
        if kind := next(filter(None, map(strides.describe, arrays_of(case))), ""):
            cause = f"strides are mishandled: the same values pass when contiguous, but not {kind}"
            remedy = (
                "use each array's strides, or make it contiguous first, the upstream gradient too. "
                'If no caller can pass such arrays, say unsupported=["strides"]'
            )
            return Diagnosis("strides", cause, remedy)
    if record.verdict != Verdict.MISMATCH or judgement.form or not (failed := judgement.failed):
        return None
    derivatives = [getattr(each.expectation, "derivative", None) for each in failed]
    if all(d and d.admits(each.got) for d, each in zip(derivatives, failed, strict=True)):
        cause = f"{failed[0].comparison.warning}, and the function's is"
        return Diagnosis(
            "reference", cause, "the reference stops this gradient on purpose, or is wrong"
        )
    names = " and ".join(each.name for each in failed)
    if check == "backward" and not any(each.got.any() for each in failed):
        return Diagnosis("zeros", f"the gradient is missing: {names} is all zeros, as if detached")
    got = [each.got for each in judgement.evidence]
    dtype, factor = oracle.arithmetic.dtype, _factor(failed, names)
    if factor and dtype not in dtypes.HALVES:  # where a sum that stalls gives one too
        return factor
    try:
        found = _precision(oracle, case.grad_outputs, got, record.error or 0)
        return found or factor or _stored_narrow(failed, names, dtype)
    except Exception as error:  # an experiment that the function does not take
        stop_if_out_of_memory(error)
        return factor


def _contiguous(case: Case) -> Case:
    inputs = {name: each.copy() for name, each in case.call.inputs.items()}
    return case.changed(**inputs, grad_outputs=[g.copy() for g in case.grad_outputs or ()] or None)


def _factor(failed: Sequence[Evidence], names: str) -> Diagnosis | None:
    """The shortest number that, divided out, leaves every wrong result right."""
    clear = [np.abs(e.comparison.expected) > 4 * e.comparison.bound for e in failed]
    right = np.concatenate(
        [e.comparison.expected[e.wrong & c] for e, c in zip(failed, clear, strict=True)]
    )
    got = np.concatenate([e.got[e.wrong & c] for e, c in zip(failed, clear, strict=True)])
    if np.unique(np.abs(right)).size < _LEAST_VALUES or not all(e.comparison.parts for e in failed):
        return None
    fitted = float(finite(got) @ finite(right) / (finite(right) @ finite(right)))
    # What is left must be far less than what the factor explains.
    if not np.linalg.norm(got - fitted * right) < np.linalg.norm(got - right) / 3:
        return None
    for digits in range(1, 17):
        factor = float(f"{fitted:.{digits}g}")
        is_near = abs(factor - fitted) < abs(fitted - 1) / 20
        if (
            factor
            and is_near
            and all(e.expectation and e.expectation.admits(e.got / factor) for e in failed)
        ):
            return Diagnosis("factor", f"{names} is off by a constant factor of {factor:.12g}")
    return None


def _precision(
    oracle: Oracle, upstream: Sequence[Array] | None, got: Sequence[Array], error: float
) -> Diagnosis | None:
    arithmetic, dtype = oracle.arithmetic, oracle.arithmetic.dtype

    def fits(results: Sequence[Array], **changes: object) -> bool:
        changed = dataclasses.replace(arithmetic, **changes)  # type: ignore[arg-type]
        other = dataclasses.replace(oracle, arithmetic=changed) if changes else oracle
        expected = other.forward() if upstream is None else other.backward(upstream)
        return all(e.compare(result).ok for e, result in zip(expected, results, strict=True))

    def explains(steps: Pass) -> bool:
        return all(e.compare(result).ok for e, result in zip(steps.expectations, got, strict=True))

    if (
        dtype == "float32"
        and error < _TF32_ERROR
        and oracle.first.simulation.notes.kinds & {*TF32_KINDS}
    ):
        if any(fits(got, tf32=TF32_KINDS, tf32_as=way) for way in ("round", "cut")):
            cause = "TF32: the operands of a matrix product keep only 10 bits after the point"
            return Diagnosis("precision:tf32", cause, _ALLOW.format("tf32"))
    # Its own steps, run in float64, tell lost precision from a wrong formula.
    own = oracle.own_pass(upstream)
    if not _is_wider(own) or not fits(own.simulation.values):
        return None
    narrowest = max(own.simulation.notes.dtypes - {*dtypes.FLOAT8S}, key=roundoff, default=dtype)
    if roundoff(narrowest) > roundoff(dtype):
        if explains(own) and not explains(oracle.own_pass(upstream, dtype)):
            return Diagnosis("precision", f"precision is lost: a step goes through {narrowest}")
    remedy = _ALLOW.format("half-arithmetic")
    if dtype in dtypes.HALVES and fits(got, narrow_steps=True):
        cause = f"a step that the reference keeps in float32 goes through {dtype}"
        return Diagnosis("precision", f"precision is lost: {cause}", remedy)
    # Either its steps add up a total in the half type, or one of them does so within itself.
    has_sum = max(own.simulation.notes.totals.values(), default=0) > 2 or not explains(own)
    if dtype in dtypes.HALVES and has_sum and fits(got, narrow_steps=True, narrow_sums=True):
        cause = f"a half accumulator: a sum is kept in {dtype}, where float32 is expected"
        return Diagnosis("precision:sum", cause, remedy)
    cause = f"the formula is right in {own.simulation.program.dtype}, but not in {dtype}"
    return Diagnosis("precision", f"{cause}: a step overflows, cancels or rounds too early")


def _stored_narrow(failed: Sequence[Evidence], names: str, dtype: str) -> Diagnosis | None:
    """For a function whose steps are hidden: its results are the right ones, rounded too far."""
    for narrow in (each for each in ("bfloat16", "float16", "float32") if each != dtype):

        def fits(each: Evidence, narrow: str = narrow) -> bool:
            right, bound = each.comparison.expected, each.comparison.bound
            is_near = each.comparison.error <= bound + Precision.of(narrow).half_ulp(
                np.abs(right) + bound
            )
            is_varied = np.unique(each.got[each.wrong]).size >= _LEAST_VALUES
            return is_varied and bool((is_near & is_representable(each.got, narrow)).all())

        if all(each.comparison.parts and fits(each) for each in failed):
            return Diagnosis("precision", f"precision is lost: {names} goes through {narrow}")
    return None


def _is_wider(own: Pass) -> bool:
    return roundoff(own.simulation.program.dtype) < roundoff(own.simulation.arithmetic.dtype) or (
        len(own.simulation.notes.dtypes) > 1
    )
