"""The flaws of the frameworks' kernels for the catalogue's ops, as changes to the right result."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from diffharness import dtypes
from diffharness.bounds.arithmetic import finite, roundoff
from diffharness.spec.case import Case

from .parts import formulas, norms
from .parts.model import Simulated
from .parts.pade import too_few_squarings
from .parts.sampling import half_coordinates
from .parts.slack import (
    APPROXIMATION,
    beside_one,
    few_roundoffs,
    magnified,
    right_results,
    slope_overflows,
    square_out_of_range,
    times_an_input,
)


def _unsmoothed(case: Case, check: str) -> Simulated:
    return beside_one(case.changed(label_smoothing=0.0), check)


def _zero_is_negative(case: Case, check: str) -> Simulated:
    """The sign of the first input's zeros is not read."""
    name, first = next(iter(case.call.inputs.items()))
    return beside_one(case.changed(**{name: np.where(first == 0, -abs(first), first)}), check)


def _through_log_softmax(case: Case, check: str) -> Simulated:
    """The gradient of the logits: that of the log-probabilities, plus the probabilities."""
    if not case.grad_outputs or check != "backward":
        return None
    (right,), logs = right_results(case, check), dtypes.widen(case.call.inputs["log_probs"])
    extra = np.exp(logs).astype(case.dtype) * dtypes.widen(case.grad_outputs[0])[:, None]
    given = np.where(np.isneginf(logs), np.nan, right.value + extra)
    slack = APPROXIMATION * roundoff(case.dtype) * finite(np.abs(extra))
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
    return beside_one(case.changed(grad_outputs=[grad.astype(x.dtype)]), check)


def _clamp_without_gradient(case: Case, check: str) -> Simulated:
    """A norm below 1e-8 is replaced by that, and still sends a gradient back."""
    rows = [dtypes.widen(x) for x in case.call.inputs.values()]
    lengths = [np.linalg.norm(x, axis=1, keepdims=True) for x in rows]
    clamped = [np.maximum(each, 1e-8) for each in lengths]
    products = rows[0] / clamped[0] * rows[1] / clamped[1]
    cosine, terms = (each.sum(1, keepdims=True) for each in (products, np.abs(products)))
    upstream, results = dtypes.widen((case.grad_outputs or ())[0])[:, None], []
    for right, x, length in zip(right_results(case, check), rows, lengths, strict=True):
        factor = finite(upstream * x / length / 1e-8) * (length < 1e-8)
        slack = 2 * few_roundoffs(case.dtype) * np.abs(factor) * terms
        results.append((right.value - factor * cosine, right.compare(right.value).bound + slack))
    return results


def _classes_moved_apart(case: Case, check: str) -> Simulated:
    """Each class is moved by a multiple of the largest coordinate plus 1, then all are one."""
    boxes, _, classes = case.call.inputs.values()
    moved = boxes + (classes * (boxes.max() + 1)).astype(boxes.dtype)[:, None]
    (kept,) = right_results(case.changed(boxes=moved, idxs=0 * classes), check)
    return [(kept.value, np.zeros(kept.value.shape))]


def _only_padding(case: Case, check: str) -> Simulated:
    """No result, if no tap of a dilated filter meets a column of the input."""
    inputs, given = case.call.inputs, case.call.arguments
    stride, padding, dilation = (int(given[name]) for name in ("stride", "padding", "dilation"))
    width, taps = inputs["x"].shape[-1], np.arange(inputs["weight"].shape[-1]) * dilation
    columns = np.arange(-padding, width + padding - taps[-1], stride)[:, None] + taps
    return [] if dilation > 1 and not ((columns >= 0) & (columns < width)).any() else None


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
    beside_one=beside_one,
    beside_one_in_float32=lambda case, check: beside_one(case, check, "float32"),
    square_out_of_range=square_out_of_range,
    slope_overflows=slope_overflows,
    times_an_input=times_an_input,
    magnified=magnified,
    log_of_a_tail=formulas.log_of_a_tail,
    log_of_a_sigmoid=formulas.log_of_a_sigmoid,
    log_of_a_sum=formulas.log_of_a_sum,
    shifted_once=formulas.shifted_once,
    uncentred=norms.uncentred,
    variance_in_one_pass=norms.variance_in_one_pass,
    half_statistics=norms.half_statistics,
    half_coordinates=half_coordinates,
    too_few_squarings=too_few_squarings,
    cancelling_exponent=formulas.cancelling_exponent,
    inverse_square=formulas.inverse_square,
    divided_first=formulas.divided_first,
    multiplied_first=formulas.multiplied_first,
    scaled_first=formulas.scaled_first,
    cube_of_a_denormal=formulas.cube_of_a_denormal,
    cancelling_quotient=formulas.cancelling_quotient,
    inverse_angle=formulas.inverse_angle,
    rounded_quotient=formulas.rounded_quotient,
    rounded_exponent=norms.rounded_exponent,
    inverse_norm=norms.inverse_norm,
    unsmoothed=_unsmoothed,
    zero_is_negative=_zero_is_negative,
    through_log_softmax=_through_log_softmax,
    whole_windows=_whole_windows,
    clamp_without_gradient=_clamp_without_gradient,
    classes_moved_apart=_classes_moved_apart,
    only_padding=_only_padding,
)
