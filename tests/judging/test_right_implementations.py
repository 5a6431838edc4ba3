"""Right implementations that differ in every legal way raise no alarm."""

import numpy as np
import pytest
import torch
from diffharness_adapters.numpy_backend import NumpyAdapter
from support import OPS, Altered, cases, changed, mutate, run, verdicts

from diffharness import Support, dtypes
from diffharness.precision import Precision


class InFloat64(NumpyAdapter):
    def forward(self, call, device):
        return [super().forward(self.wide(call), device)[0].astype(call.inputs["x"].dtype)]

    def backward(self, call, grad_outputs, device):
        grads = super().backward(self.wide(call), [dtypes.widen(grad_outputs[0])], device)
        return [grads[0].astype(call.inputs["x"].dtype)]

    def wide(self, call):
        return changed(call, **{name: dtypes.widen(call.inputs[name]) for name in ("x", "rois")})


def flush(array):
    denormal = Precision.of(array.dtype.name).flushable(dtypes.widen(array)) > 0
    return np.where(denormal, array.dtype.type(0), array)


class Port:
    """A port to torch: boxes by their centre, `grid_sample`, and `amax`, which splits ties."""

    def versions(self):
        return {}

    def supports(self):
        support = Support(("float32", "float64"), ("batched",))
        return {"cpu": dict.fromkeys(("roi_align", "roi_max_align"), support)}

    def forward(self, call, device):
        return [self.apply(call, torch.tensor(call.inputs["x"])).numpy()]

    def backward(self, call, grad_outputs, device):
        x = torch.tensor(call.inputs["x"], requires_grad=True)
        y = self.apply(call, x)
        if y.requires_grad:
            y.backward(torch.tensor(grad_outputs[0]))
        return [(torch.zeros_like(x) if x.grad is None else x.grad).numpy()]

    def apply(self, call, x):
        size, scale, ratio, aligned = call.arguments.values()
        bins = [int(n) for n in np.broadcast_to(size, 2)]
        y = x.new_zeros(len(call.inputs["rois"]), x.shape[1], *bins)
        for row, roi in enumerate(torch.tensor(call.inputs["rois"])):
            lines = []
            for (low, high), n, side in zip((roi[2::2], roi[1::2]), bins, x.shape[2:], strict=True):
                length = (high - low) * float(scale)
                centre = (high + low) * float(scale) / 2 - 0.5 * aligned
                grown = length if aligned else length.clamp(min=1)
                total = n * (int(ratio) if ratio > 0 else int(torch.ceil(grown / n)))
                share = (torch.arange(total, dtype=x.dtype) + 0.5) / max(total, 1) - 0.5
                t = centre + (grown - length) / 2 + share * grown
                lines.append(((2 * t + 1) / side - 1, (t >= -1) & (t <= side)))
            (down, valid_y), (across, valid_x) = lines
            if len(down) and len(across):
                grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[None]
                samples = torch.nn.functional.grid_sample(
                    x[int(roi[0])][None], grid, padding_mode="border", align_corners=False
                )[0] * (valid_y[:, None] & valid_x)
                samples = samples.unflatten(2, (bins[1], -1)).unflatten(1, (bins[0], -1))
                y[row] = samples.mean((2, 4)) if call.op == "roi_align" else samples.amax((2, 4))
        return y


def assert_no_alarm(records):
    assert [(r.case, r.detail) for r in records if r.finding] == []
    assert "pass" in verdicts(records)
    assert sum(r.verdict == "inconclusive" for r in records) < 0.02 * len(records)


@pytest.mark.parametrize("op", OPS)
def test_more_precision(op):
    assert_no_alarm(run(InFloat64(), cases(f"{op}-*-tiny-batched-*", seed=1)))


@pytest.mark.parametrize("op", OPS)
def test_flushed_denormals(op):
    adapter = Altered(lambda call: changed(call, x=flush(call.inputs["x"])), flush)
    assert_no_alarm(run(adapter, cases(f"{op}-float16-tiny-batched-*-tiny*", tier="nightly")))


@pytest.mark.parametrize("op", ["roi_align", "roi_max_align"])
def test_a_port_through_grid_sample(op):
    patterns = (f"{op}-*-{family}*" for family in ("tiny-batched", "detector", "crowded"))
    assert_no_alarm(run(Port(), cases(*patterns, seed=2)))


@pytest.mark.parametrize("op", ["roi_align", "roi_max_align"])
def test_stepping_from_sample_to_sample(op, monkeypatch):
    stepped = """np.cumsum(np.concatenate([
        np.cumsum(np.hstack([start, *[size] * (bins - 1)]), 1) + within[..., :1].sum(2)[:, None],
        np.tile(size / np.maximum(count, 1), (1, bins, len(sample))),
    ], axis=2), axis=2)[..., : len(sample)]"""
    mutate(monkeypatch, "start + np.arange(bins, dtype=kind)[:, None] * size + within", stepped)
    chosen = cases(f"{op}-float32-*-batched-*", f"{op}-*-sweep*", f"{op}-*-detector", seed=5)
    assert_no_alarm(run(NumpyAdapter(), chosen))
