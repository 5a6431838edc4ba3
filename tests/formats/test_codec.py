"""Strides, dtypes and scalar types survive, all the way into the framework."""

import json

import numpy as np
import pytest
import torch
import torchvision
from diffharness_adapters.torchvision_backend import TorchvisionAdapter
from support import PLAIN, build, run, verdicts

from diffharness import codec, dtypes
from diffharness.strides import lay_out


def round_trip(value):
    text = json.dumps(codec.encode(value, codec.put_inline), allow_nan=False)
    return codec.decode(json.loads(text), codec.get_inline)


@pytest.mark.parametrize("dtype", dtypes.NAMES)
@pytest.mark.parametrize(
    "memory",
    ["contiguous", "channels_last", "transposed", "sliced", "narrowed", "offset", "broadcast"],
)
def test_arrays(dtype, memory):
    array = lay_out(np.arange(120).reshape(2, 3, 4, 5).astype(dtypes.by_name(dtype)), memory)
    for view in (array, array[::-1, 1:]):
        copy = round_trip(view)
        assert (copy.dtype, copy.strides, copy.tobytes()) == (
            view.dtype,
            view.strides,
            view.tobytes(),
        )
        assert codec.base_bytes(copy)[1] == codec.base_bytes(view)[1]


@pytest.mark.parametrize(
    "value",
    [1, 1.0, True, None, "x", float("inf"), np.float16(0.6), np.float64(2), np.uint64(2**64 - 1)],
)
def test_scalars(value):
    assert repr(round_trip({"type": [(value, value)]})) == repr({"type": [(value, value)]})


@pytest.mark.parametrize(
    "damage", [{"offset": 8}, {"strides": [80]}, {"shape": [2**40]}, {"base": ""}]
)
def test_an_array_cannot_leave_its_bytes(damage):
    node = codec.encode(np.ones(3), codec.put_inline)
    with pytest.raises((ValueError, TypeError)):
        codec.decode(node | damage, codec.get_inline)


def test_what_reaches_torchvision(monkeypatch):
    seen, real = {}, torchvision.ops.roi_align

    def spy(x, rois, **arguments):
        y = real(x, rois, **arguments)
        seen.update(x=x, rois=rois, arguments=arguments)
        if y.requires_grad:
            y.register_hook(lambda grad: seen.update(grad=grad))
        return y

    monkeypatch.setattr(torchvision.ops, "roi_align", spy)
    memory = "x_memory=sliced-rois_memory=transposed-grad_memory=channels_last"
    case = build(f"{PLAIN}-{memory}-int_type=int8-scale_type=float16")
    assert verdicts(run(TorchvisionAdapter(), [case])) == {"pass"}
    for name, array in {**case.call.inputs, "grad": case.grad_outputs[0]}.items():
        assert not seen[name].is_contiguous()
        assert seen[name].stride() == torch.from_numpy(array).stride()
    assert seen["x"].storage_offset() > 0
    assert repr(seen["arguments"]) == repr(case.call.arguments)
    assert type(seen["arguments"]["sampling_ratio"]) is np.int8
