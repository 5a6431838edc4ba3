"""A model of Caffe2's operators on the CPU, flaw by flaw. It never judges a result right."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from diffharness import Call
from diffharness.case import Case
from diffharness.dtypes import Array

from . import roi_kernel, taps

FLAWS = {
    "empty-mean": roi_kernel.FLAWS["empty-mean"],
    "every-tie": "each cell that equals a window's maximum gets its whole gradient",
    "lowest-start": "with channels last, a maximum starts from the lowest finite float32",
    "nan-undefined": "the maximum of a window with a NaN is undefined, and equals no cell",
    "window-past-end": "without padding, rounding up keeps a window that starts past the map",
}


class Caffe2Model:
    flaws = FLAWS

    def simulate(
        self, case: Case, check: str, flaws: Collection[str], device: str
    ) -> Sequence[tuple[Array, Array]] | None:
        call = case.call
        if call.op == "roi_align":
            return roi_kernel.MODEL.simulate(_batched(case), check, flaws, device)
        if call.op != "max_pool2d":
            return None
        if _starts_past_end(call):  # a wrong shape has no values to reproduce
            return [] if "window-past-end" in flaws else None
        grad = case.grad_outputs[0] if check == "backward" and case.grad_outputs else None
        return [_max_pool(call, grad, flaws)]


MODEL = Caffe2Model()


def _batched(case: Case) -> Case:
    if case.call.layout != "unbatched":
        return case
    inputs = {**case.call.inputs, "rois": np.pad(case.call.inputs["rois"], [(0, 0), (1, 0)])}
    return replace(case, call=replace(case.call, inputs=inputs, layout="batched"))


def _starts_past_end(call: Call) -> bool:
    sizes = (taps.pair(call.arguments[name]) for name in ("kernel_size", "stride", "padding"))
    return bool(call.arguments["ceil_mode"]) and any(
        not padding and -((kernel - side) // stride) * stride >= side
        for side, kernel, stride, padding in zip(call.inputs["x"].shape[2:], *sizes, strict=True)
    )


def _max_pool(call: Call, grad: Array | None, flaws: Collection[str]) -> tuple[Array, Array]:
    x, windows = call.inputs["x"], taps.Windows(call, {})
    values = windows.read(x, -np.inf)
    y = values.max(axis=-1)
    channels_last = not x.flags.c_contiguous and x.transpose(0, 2, 3, 1).flags.c_contiguous
    if channels_last and "lowest-start" in flaws:
        y = np.maximum(y, np.finfo(np.float32).min)
    undefined = np.isnan(y) & ("nan-undefined" in flaws)
    if grad is None:
        return y, np.where(undefined, np.inf, 0)
    takers = (values == y[..., None]) & windows.inside
    if "every-tie" not in flaws:
        takers &= takers.cumsum(axis=-1) == 1
    reached = windows.add(np.broadcast_to(undefined[..., None], takers.shape))
    return windows.add(takers * grad[..., None]), np.where(reached, np.inf, 0)
