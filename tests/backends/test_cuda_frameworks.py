"""A function gives the same in its framework on the CPU and on a GPU."""

import numpy as np
import pytest
from diffharness_adapters.frameworks.with_jax import Jax
from diffharness_adapters.frameworks.with_torch import Torch

from diffharness import codec, dtypes

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def array(dtype="float32"):
    return np.arange(12).reshape(3, 4).astype(dtypes.by_name(dtype))


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("framework", [Torch, Jax])
def test_a_call_and_its_gradient(framework, dtype, device):
    x, twos = codec.copy([array(dtype), np.full_like(array(dtype), 2)])
    (y,) = framework().call(lambda x: x * x, [x], device)
    (grad,) = framework().pull_back(lambda x: x * x, [x], [0], [twos], device)
    assert y.dtype == grad.dtype == x.dtype
    assert np.array_equal(y, x * x)
    assert np.array_equal(grad, 4 * x)


def test_jax_runs_on_the_device_that_is_named(device):
    seen = []
    Jax().call(lambda x: seen.extend(x.devices()) or x, [array()], device)
    assert [each.platform for each in seen] == ["cpu" if device == "cpu" else "gpu"]


def test_torch_keeps_strides_and_shows_a_changed_input(device):
    def function(x):
        assert (x.device.type, x.stride()) == (device, (2, 4))
        return x.neg_()

    (x,) = codec.copy([array()[:, 1::2].T])
    Torch().call(function, [x], device)
    assert np.array_equal(x, -array()[:, 1::2].T)
