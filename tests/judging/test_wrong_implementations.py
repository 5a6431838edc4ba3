"""The bounds bite, and the quick tier reaches each kind of fault."""

import dataclasses

import numpy as np
import pytest
from diffharness_adapters.numpy_backend import NumpyAdapter
from support import OPS, Altered, cases, changed, mutate, run, times, verdicts

from diffharness import dtypes


@pytest.mark.parametrize("op", OPS)
def test_a_gain_of_1_0002_fails_every_small_float32_case_with_a_value(op):
    chosen = cases(f"{op}-float32-tiny-batched-inside-*", f"{op}-float32-tiny-batched-integers-*")
    records = run(Altered(after=times(1.0002)), chosen)
    assert verdicts(records) == {"mismatch"}
    assert {record.check for record in records} == {"forward", "backward"}


@pytest.mark.parametrize("op", OPS)
def test_float32_posing_as_float64_fails(op):
    def narrow(call):
        return changed(call, **{name: call.inputs[name].astype("f4") for name in ("x", "rois")})

    chosen = cases(f"{op}-float64-tiny-batched-inside-normal*")
    assert verdicts(run(Altered(narrow, dtypes.widen), chosen)) == {"mismatch"}


def rois_with(change):
    def before(call):
        rois = call.inputs["rois"].copy()
        return changed(call, rois=change(rois)) if call.layout == "batched" else call

    return Altered(before)


def sort_images(rois):
    rois[:, 0].sort()
    return rois


def drop_past_a_block(rois):
    rois[1024:, 1:] = -9
    return rois


def ignore_strides(array):
    return np.lib.stride_tricks.as_strided(array, strides=np.ascontiguousarray(array).strides)


def trust_the_last_stride(call):
    x = call.inputs["x"]
    return changed(call, x=ignore_strides(x)) if x.strides[-1] == x.itemsize else call


class GradientReadAsContiguous(NumpyAdapter):
    def backward(self, call, grad_outputs, device):
        (grad,) = grad_outputs
        return super().backward(call, [grad if 0 in grad.strides else ignore_strides(grad)], device)


def first_column_as_index(call):
    if call.layout != "unbatched":
        return call
    return changed(call, rois=np.roll(call.inputs["rois"], -1))


FAULTS = {
    "assumes sorted images": rois_with(sort_images),
    "drops RoIs past a launch block": rois_with(drop_past_a_block),
    "corners through float16": rois_with(lambda rois: rois.astype("f2").astype(rois.dtype)),
    "clips boxes to the map": rois_with(lambda rois: np.maximum(rois, 0).astype(rois.dtype)),
    "x read as contiguous": Altered(lambda call: changed(call, x=ignore_strides(call.inputs["x"]))),
    "a last stride of 1 taken for contiguous": Altered(trust_the_last_stride),
    "a wrong vectorised path": Altered(after=lambda r: r[:, ::-1] if r.shape[1] % 4 == 0 else r),
    "one layout ignores `aligned`": Altered(
        lambda call: changed(call, aligned=True) if call.layout == "counted" else call
    ),
    "gradient read as contiguous": GradientReadAsContiguous(),
    "(R, 4) read with a batch column": Altered(first_column_as_index),
    "yx read as xy": Altered(
        lambda call: dataclasses.replace(call, layout=call.layout.replace("_yx", "_xy"))
    ),
    "scale by its printed value": Altered(
        lambda call: changed(call, spatial_scale=float(str(call.arguments["spatial_scale"])))
    ),
    "an epsilon": Altered(after=lambda r: np.where(np.abs(r) < 1e-20, 0, r).astype(r.dtype)),
}


def caught(adapter, op):
    chosen = cases(*(f"{op}-float32-{family}-*" for family in ("tiny", "thin")))
    return any("mismatch" in verdicts(run(adapter, [case])) for case in chosen)


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_caught(fault):
    assert caught(FAULTS[fault], "roi_align")


@pytest.mark.parametrize(
    ("op", "right", "wrong"),
    [
        ("roi_align", "position >= -1", "position > -1"),
        ("roi_align", "position <= side", "position < side"),
        ("ps_roi_align", "position <= side", "position <= side - 1"),
        ("roi_align", "np.ceil(size)", "np.floor(size) + 1"),
        ("roi_align", "np.ceil(size)", "np.maximum(np.ceil(size), 1)"),
        ("roi_align", "np.maximum(end - start, 1)", "end - start"),
        (
            "roi_max_align",
            "samples, -np.inf).max((-2, -1))",
            "samples, 0).max((-2, -1), initial=0)",
        ),
        (
            "roi_max_align",
            "grad_y[block.rows, ..., None, None]",
            "abs(grad_y[block.rows, ..., None, None])",
        ),
        ("roi_pool", "np.asarray(rounded,", "np.asarray(np.floor(corner + 0.5),"),
        ("roi_pool", "np.asarray(rounded,", "np.asarray(np.rint(corner),"),
        ("roi_pool", "(edges[:, 1:] + bins - 1) // bins", "edges[:, 1:] // bins + 1"),
        (
            "roi_pool",
            "takers.sum(axis=(-2, -1), keepdims=True)",
            "block.present.sum((-2, -1), keepdims=True)",
        ),
        ("roi_average_pool", '(op != "ps_roi_pool")', "0"),
        (
            "ps_roi_pool",
            "reshape(-1, *bins, 1, 1)",
            "reshape(-1, *bins[::-1], 1, 1).swapaxes(1, 2)",
        ),
        (
            "roi_align",
            "np.add.at(grad_x, index.ravel(), (share * weight).ravel())",
            "grad_x[index] += share * weight",
        ),
    ],
)
def test_mutant_of_the_numpy_backend_is_caught(op, right, wrong, monkeypatch):
    mutate(monkeypatch, right, wrong)
    assert caught(NumpyAdapter(), op)
