"""The flaws of the frameworks' kernels for the catalogue's ops, as changes to the right result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from diffharness import dtypes, registry
from diffharness.bounds.arithmetic import finite, roundoff
from diffharness.precision import Precision
from diffharness.spec.case import Case

from .parts.model import Simulated
from .parts.pade import too_few_squarings
from .parts.sampling import half_coordinates

#: The roundoffs of a formula's few steps, and of an approximation that is no better than usual.
_STEPS, _APPROXIMATION = 4, 32

#: How far float32 arithmetic may move a statistic before it is rounded to a half type.
_NEAR_A_TIE = 2.0**-16


def _right(case: Case, check: str) -> Sequence[Any]:
    oracle = registry.op_of(case).reference(case.call, {})
    return oracle.forward() if check == "forward" else oracle.backward(case.grad_outputs or ())


def _largest(case: Case) -> float:
    return max(finite(np.abs(dtypes.widen(x))).max(initial=0) for x in case.call.inputs.values())


def _upstream(case: Case) -> float:
    return max((np.abs(dtypes.widen(g)).max(initial=0) for g in case.grad_outputs or ()), default=0)


def _unit(dtype: str) -> float:
    return max(_STEPS * roundoff(dtype), _APPROXIMATION * min(roundoff(dtype), 2.0**-24))


def _beside_one(case: Case, check: str, dtype: str = "") -> Simulated:
    """Each result is as exact as a number near 1, as after exp(x) - 1, and then scaled by its
    upstream gradient."""
    unit = _unit(dtype or case.dtype)
    one = np.ones(()) if check == "forward" else np.abs(dtypes.widen((case.grad_outputs or ())[0]))
    results = []
    for each in _right(case, check):
        scale = one if one.shape == each.value.shape else one.max(initial=0)
        own = each.compare(each.value).bound
        results.append((each.value, own + unit * (finite(np.abs(each.value)) + scale)))
    return results


def _times_an_input(case: Case, check: str) -> Simulated:
    """A factor of each result is only that exact."""
    return [(y, slack * (1 + _largest(case))) for y, slack in _beside_one(case, check) or ()]


def _magnified(case: Case, check: str) -> Simulated:
    """A rounded number as large as the inputs goes into an exponential."""
    share = np.expm1(min(_STEPS * roundoff(case.dtype) * (1 + _largest(case)), 50))
    terms = _upstream(case) if check == "backward" else 0  # which may cancel in a gradient
    near = _beside_one(case, check) or ()
    return [(y, slack + share * (finite(np.abs(y)) + terms)) for y, slack in near]


def _square_out_of_range(case: Case, check: str) -> Simulated:
    """A term is lost if its square underflows, so it is below the root of the least number."""
    lost = 2 * np.sqrt(Precision.of(case.dtype).smallest_normal) * max(_upstream(case), 1)
    return [(each.value, each.compare(each.value).bound + lost) for each in _right(case, check)]


def _moved_logarithm(logarithm: Any, error: float) -> Any:
    """How far it moves if its argument is off by `error`: without limit, if that is all of it."""
    return -np.log1p(-np.fmin(error * np.exp(-logarithm), 1))


def _log_of_a_tail(case: Case, check: str) -> Simulated:
    """The logarithm of a probability that is only as exact as a number near 1."""
    ((y, slack),) = _beside_one(case, check) or ()
    return [(y, slack + _moved_logarithm(y, _unit(case.dtype)))]


def _log_of_a_sigmoid(case: Case, check: str) -> Simulated:
    """The same for the sigmoid of each logit of a loss, or of a mean of losses."""
    ((y, slack),), x = _times_an_input(case, check) or (), dtypes.widen(case.call.inputs["x"])
    moved = _moved_logarithm(-np.logaddexp(0, -x), _unit(case.dtype))
    return [(y, slack + (moved if y.ndim else moved.mean()))]


def _log_of_a_sum(case: Case, check: str, shift: Any = 0) -> Simulated:
    """The logarithm of a sum of exp(x - shift), which loses its digits outside the normal range."""
    ((y, slack),), held = _beside_one(case, check) or (), Precision.of(case.dtype)
    shifted = y - shift
    moved = _moved_logarithm(shifted, held.smallest_normal) + _unit(case.dtype) * finite(abs(shift))
    return [(y, np.where(shifted + slack > np.log(held.largest), np.inf, slack + moved))]


def _shifted_once(case: Case, check: str) -> Simulated:
    rows = dtypes.widen(case.call.inputs["x"])
    return _log_of_a_sum(case, check, rows.max(-1, keepdims=True, initial=-np.inf))


def _unsmoothed(case: Case, check: str) -> Simulated:
    return _beside_one(case.changed(label_smoothing=0.0), check)


def _zero_is_negative(case: Case, check: str) -> Simulated:
    """The sign of the first input's zeros is not read."""
    name, first = next(iter(case.call.inputs.items()))
    return _beside_one(case.changed(**{name: np.where(first == 0, -abs(first), first)}), check)


def _uncentred(case: Case, check: str) -> Simulated:
    """A norm's gradient is b * x + c, whose terms are up to x times its upstream over the variance.
    Each has a few roundings, and so has the difference of sums from which b comes."""
    x, weight, _ = map(dtypes.widen, case.call.inputs.values())
    upstream = np.abs(dtypes.widen((case.grad_outputs or ())[0]) * weight)
    largest = np.prod([each.max(-1, keepdims=True, initial=0) for each in (abs(x), upstream)], 0)
    term = finite(largest / (x.var(-1, keepdims=True) + case.call.arguments["eps"]))
    (y, own), *others = ((e.value, e.compare(e.value).bound) for e in _right(case, check))
    return [(y, own + 2 * _STEPS * min(roundoff(case.dtype), 2.0**-24) * term), *others]


def _half_statistics(case: Case, check: str) -> Simulated:
    """The same formula, from a mean and an inverse deviation that were rounded to the half type.

    Either may have been just across a tie. The sums over the rows are made in the half type too.
    """
    x, weight, _ = map(dtypes.widen, case.call.inputs.values())
    grad, eps = dtypes.widen((case.grad_outputs or ())[0]), case.call.arguments["eps"]
    near = np.array([1 - _NEAR_A_TIE, 1, 1 + _NEAR_A_TIE]).reshape(-1, *[1] * x.ndim)
    mean, scale = (
        dtypes.widen((each * factors).astype(case.dtype))
        for each, factors in (
            (x.mean(-1, keepdims=True), near.repeat(3, 0)),
            ((x.var(-1, keepdims=True) + eps) ** -0.5, np.concatenate([near] * 3)),
        )
    )
    standard, upstream = (x - mean) * scale, grad * weight
    along = (upstream * standard).mean(-1, keepdims=True)
    given = scale * (upstream - upstream.mean(-1, keepdims=True) - standard * along)
    (_, own), *others = _uncentred(case, check) or ()
    rows = tuple(range(x.ndim - 1))
    share = min(roundoff(case.dtype) * grad.size / max(x.shape[-1], 1), 1)
    moved = np.abs(standard - (x - x.mean(-1, keepdims=True)) * scale).max(0)
    terms = [np.abs(grad) * (moved + share * np.abs(standard).max(0)), np.abs(grad) * share]
    return [
        (given, own + _STEPS * roundoff(case.dtype) * np.abs(given)),
        *((y, slack + each.sum(rows)) for (y, slack), each in zip(others, terms, strict=True)),
    ]


def _inverse_square(case: Case, check: str) -> Simulated:
    """The larger input's gradient has the term upstream * small**2 / large**2. It loses its digits
    if a factor leaves the normal range, and is not finite if one overflows. Likewise the smaller's,
    upstream * small / large, is rounded among the denormals before it is divided."""
    inputs = np.broadcast_arrays(*map(dtypes.widen, case.call.inputs.values()))
    small, large = np.sort(np.abs(inputs), 0)
    grad, held = np.abs(dtypes.widen((case.grad_outputs or ())[0])), Precision.of(case.dtype)
    factors = np.array([large**2, large**-2.0, grad * small**2])
    lost = finite(grad * (small / large) ** 2) * (factors.min(0) < held.smallest_normal)
    denormal = _STEPS * roundoff(case.dtype) * held.smallest_normal
    lost += finite(denormal * (1 + 1 / large)) * (grad * small < _STEPS * held.smallest_normal)
    lost = np.where(factors[1:].max(0) > held.largest / 2, np.inf, lost)
    return [
        (each.value, each.compare(each.value).bound + _summed_to(lost, each.value.shape))
        for each in _right(case, check)
    ]


def _summed_to(terms: Any, shape: tuple[int, ...]) -> Any:
    """As the gradient of an input of that shape, which was broadcast."""
    padded = (1,) * (terms.ndim - len(shape)) + shape
    return terms.sum(tuple(axis for axis, side in enumerate(padded) if side == 1)).reshape(shape)


def _rounded_quotient(case: Case, check: str) -> Simulated:
    """The divisor's gradient is off by one upstream where the quotient rounds to a whole number."""
    quotient = np.divide(*map(dtypes.widen, case.call.inputs.values()))
    rounded = dtypes.widen(quotient.astype(case.dtype))
    moved = np.abs(np.trunc(rounded) - np.trunc(quotient)) * np.abs(
        dtypes.widen((case.grad_outputs or ())[0])
    )
    first, (y, own) = ((e.value, e.compare(e.value).bound) for e in _right(case, check))
    return [first, (y, own + _summed_to(finite(moved), y.shape))]


def _norms(case: Case) -> tuple[Any, int]:
    x, order = dtypes.widen(case.call.inputs["x"]), int(case.call.arguments["ord"])
    return np.linalg.norm(x, order, -1, keepdims=True), order


def _rounded_exponent(case: Case, check: str) -> Simulated:
    """The sum of powers magnifies the rounding of its exponent by its logarithm. That adds to
    the bias of powers that underflow, which the reference has too."""
    (right,), (norms, order) = _right(case, check), _norms(case)
    unit, logarithm = roundoff(case.dtype), order * np.log(norms)
    lost = unit * Precision.of(case.dtype).smallest_normal * case.call.inputs["x"].shape[-1]
    share = unit * (_STEPS + finite(np.abs(logarithm))) + finite(_moved_logarithm(logarithm, lost))
    moved = np.abs(right.value) * np.expm1(share if check == "backward" else share[..., 0])
    return [(right.value, right.compare(right.value).bound + finite(moved))]


def _inverse_norm(case: Case, check: str) -> Simulated:
    """A row's gradient has the factor norm ** (1 - ord), which overflows alone or with the
    upstream. The power of so small a norm is a denormal, and may be half of what it should."""
    (right,), (norms, order) = _right(case, check), _norms(case)
    upstream = np.abs(dtypes.widen((case.grad_outputs or ())[0]))[..., None]
    factor = np.maximum(upstream, 1) * norms ** (1.0 - order)
    is_over = (norms > 0) & (factor > Precision.of(case.dtype).largest / 2)
    return [(right.value, np.where(is_over, np.inf, right.compare(right.value).bound))]


def _through_log_softmax(case: Case, check: str) -> Simulated:
    """The gradient of the logits: that of the log-probabilities, plus the probabilities."""
    if not case.grad_outputs or check != "backward":
        return None
    (right,), logs = _right(case, check), dtypes.widen(case.call.inputs["log_probs"])
    extra = np.exp(logs).astype(case.dtype) * dtypes.widen(case.grad_outputs[0])[:, None]
    given = np.where(np.isneginf(logs), np.nan, right.value + extra)
    slack = _APPROXIMATION * roundoff(case.dtype) * finite(np.abs(extra))
    return [(given.astype(case.dtype), right.compare(right.value).bound + slack)]


def _whole_windows(case: Case, check: str) -> Simulated:
    """A window that `ceil_mode` cuts short has the gradient of a whole one."""
    given, x = case.call.arguments, case.call.inputs["x"]
    kernel, stride, padding = (int(given[name]) for name in ("kernel_size", "stride", "padding"))
    if check != "backward" or not case.grad_outputs or not given["count_include_pad"]:
        return None
    grad = dtypes.widen(case.grad_outputs[0]).copy()
    for axis in range(2, x.ndim):
        left = x.shape[axis] + 2 * padding - (grad.shape[axis] - 1) * stride
        grad.swapaxes(0, axis)[-1] *= min(left / kernel, 1)
    return _beside_one(case.changed(grad_outputs=[grad.astype(x.dtype)]), check)


def _classes_moved_apart(case: Case, check: str) -> Simulated:
    """Each class is moved by a multiple of the largest coordinate plus 1, then all are one."""
    boxes, _, classes = case.call.inputs.values()
    moved = boxes + (classes * (boxes.max() + 1)).astype(boxes.dtype)[:, None]
    (kept,) = _right(case.changed(boxes=moved, idxs=0 * classes), check)
    return [(kept.value, np.zeros(kept.value.shape))]


class _Model:
    def __init__(self, **flaws: Callable[[Case, str], Simulated]) -> None:
        self.flaws = {name.replace("_", "-"): each for name, each in flaws.items()}

    def simulate(self, case: Case, check: str, flaws: Collection[str], device: str) -> Simulated:
        """Flaws combine only if each leaves the right result, and adds slack."""
        with np.errstate(all="ignore"):
            first, *others = (self.flaws[name](case, check) for name in flaws)
        for other in others:
            if not first or not other:
                return None
            pairs = list(zip(first, other, strict=True))
            if not all(np.array_equal(a, b, equal_nan=True) for (a, _), (b, _) in pairs):
                return None
            first = [(y, slack + more) for (y, slack), (_, more) in pairs]
        return first


MODEL = _Model(
    beside_one=_beside_one,
    beside_one_in_float32=lambda case, check: _beside_one(case, check, "float32"),
    square_out_of_range=_square_out_of_range,
    times_an_input=_times_an_input,
    magnified=_magnified,
    log_of_a_tail=_log_of_a_tail,
    log_of_a_sigmoid=_log_of_a_sigmoid,
    log_of_a_sum=_log_of_a_sum,
    shifted_once=_shifted_once,
    uncentred=_uncentred,
    half_statistics=_half_statistics,
    half_coordinates=half_coordinates,
    too_few_squarings=too_few_squarings,
    inverse_square=_inverse_square,
    rounded_quotient=_rounded_quotient,
    rounded_exponent=_rounded_exponent,
    inverse_norm=_inverse_norm,
    unsmoothed=_unsmoothed,
    zero_is_negative=_zero_is_negative,
    through_log_softmax=_through_log_softmax,
    whole_windows=_whole_windows,
    classes_moved_apart=_classes_moved_apart,
)
