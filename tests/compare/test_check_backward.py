"""`check_backward` on right and wrong gradients."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from any_ops import OPS, like_chainer, through, tril_triu
from torchvision.ops import deform_conv2d

from diffharness import UsageError, check_backward, compare, dtypes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CHAINER = json.loads((Path(__file__).parent / "chainer_tril_triu.json").read_text())
X = np.random.default_rng(0).standard_normal((5, 6)).astype(np.float32)


def with_gradient(function, change, framework="torch"):
    changed = through(framework, lambda x: x, change)
    return lambda x, *others: function(changed(x), *others)


def failure(*arguments, framework="torch", **options):
    with pytest.raises(AssertionError) as caught:
        check_backward(*arguments, framework=framework, shrink=0, **options)
    return str(caught.value)


# Differences in float16 itself resolve about 2% on twelve elements, and in float64 about 0.5%.
@pytest.mark.parametrize(("only", "gain"), [(None, 1.02), (torch.float16, 1.05)])
def test_the_input_on_which_chainer_raised_a_false_alarm(only, gain):
    numeric, backward = CHAINER["gradient_numeric"], CHAINER["gradient_backward"]
    assert abs(numeric - backward) > CHAINER["atol"] + CHAINER["rtol"] * abs(backward)
    x, grads = (
        np.array(CHAINER["x"], np.float16),
        list(np.array(CHAINER["grad_outputs"], np.float16)),
    )
    for k, *arrays in [(CHAINER["k"], x, grads), *map(like_chainer, range(2))]:
        assert check_backward(tril_triu(k, 1.0, only), arrays[:1], arrays[1], framework="torch").ok
        assert "mismatch" in failure(tril_triu(k, gain, only), arrays[:1], arrays[1])


def test_the_dump_has_chainers_labels_in_order():
    text = failure(with_gradient(torch.sin, lambda grad: grad / 2), [X], [X])
    labels = [
        "verdict: mismatch",
        "likely cause: grad_x is off by a constant factor of 0.5",
        "check_backward failed (",
        "inputs[0]:",
        "grad_outputs[0]:",
        "gradients (numeric):",
        "gradients (backward):",
        "Mismatched elements:",
        "Max absolute difference:",
        "Max relative difference:",
        *("  shape:", "  dtype:", "  i:", "relative error[i]:", "absolute error[i]:"),
        "total tolerance:",
    ]
    places = [text.index(label) for label in labels]
    assert places == sorted(places)


KINKED = {
    "relu": (torch.relu, lambda x: jnp.maximum(x, 0)),
    "abs": (torch.abs, jnp.abs),
    "max": (lambda x: x.max(1).values, lambda x: x.max(1)),
    "clamp": (lambda x: x.clamp(-0.3, 1), lambda x: jnp.clip(x, -0.3, 1)),
}


@pytest.mark.parametrize(("name", "dtype"), [*zip(KINKED, dtypes.FLOATS, strict=True)])
def test_inputs_on_and_beside_kinks(name, dtype):
    rng, kind = np.random.default_rng(1), dtypes.by_name(dtype)
    x = rng.choice([0, -0.3, 1, 0.6, -2], (12, 4)) + rng.choice(
        [0, 0, 1e-12, -1e-6, 1e-3, -0.02], (12, 4)
    )
    x = x.astype(kind)
    for framework, fn in zip(("torch", "jax"), KINKED[name], strict=True):
        fn = jax.jit(fn) if framework == "jax" else fn
        assert check_backward(fn, [x], framework=framework).ok
    assert "mismatch" in failure(with_gradient(KINKED[name][0], lambda grad: grad * 1.2), [x])


def test_a_gradient_on_a_kink_must_be_between_its_sides():
    x = np.where(X > 0.5, 0, X)

    def run(at_zero):
        backward = lambda gy, x: gy * np.where(x == 0, at_zero, x > 0).astype(x.dtype)  # noqa: E731
        return check_backward(lambda x: np.maximum(x, 0), [x], framework="numpy", backward=backward)

    assert all(run(slope).ok for slope in (0, 0.5, 1))
    with pytest.raises(AssertionError, match="numeric"):
        run(5)


def test_a_piecewise_constant_function_has_a_zero_gradient():
    assert check_backward(torch.floor, [X], framework="torch").ok
    assert "mismatch" in failure(lambda x: x + (x.floor() - x).detach(), [X])


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_a_missing_gradient_fails_however_small_the_right_one_is(dtype):
    x = np.linspace(1, 2, 4096).astype(dtypes.by_name(dtype))
    assert "the gradient is missing" in failure(lambda x: x.detach().mean(), [x])


def test_a_nan_gradient_fails_only_where_the_function_is_smooth():
    text = failure(lambda x: torch.where(x > 0, x.sqrt(), 0), [X])
    assert "/backward/nan" in text
    with_origin = X * (np.arange(5) > 0)[:, None]
    assert check_backward(lambda x: jnp.linalg.norm(x, axis=1), [with_origin], framework="jax").ok


def test_a_gradient_that_changes_from_call_to_call_fails():
    chance = torch.Generator().manual_seed(0)
    noisy = lambda grad: grad * (1 + 1e-3 * torch.randn(grad.shape, generator=chance))  # noqa: E731
    assert "two results for the same inputs" in failure(with_gradient(torch.sin, noisy), [X])


def test_several_inputs_and_outputs_with_wrt():
    def fn(x, rows, w):
        return x[rows] * w.detach(), x.argmax(1), x.sum()

    inputs, grads = [X, np.array([4, 0, 0]), X[0]], [X[:3], None, 1.0]
    assert check_backward(fn, inputs, grads, framework="torch", wrt=[0]).ok
    assert "grad_w is all zeros" in failure(fn, inputs, grads)


def test_a_function_that_has_only_float32():
    w = torch.tensor(X.T.copy())
    assert check_backward(lambda x: (x @ w).tanh(), [X], framework="torch").ok
    assert "mismatch" in failure(with_gradient(lambda x: (x @ w).tanh(), lambda g: g * 1.01), [X])


def test_a_function_that_is_another_in_float64():
    fn = lambda x: x / (x.abs().mean() + 100 * torch.finfo(x.dtype).eps)  # noqa: E731
    assert check_backward(fn, [X.astype(np.float16)], framework="torch").ok


def test_a_function_that_refuses_steps_out_of_its_domain():
    inputs = [1 / (1 + np.exp(-X)), (X > 0).astype(np.float32)]
    assert check_backward(torch.nn.functional.binary_cross_entropy, inputs, framework="torch").ok


class Cube(torch.autograd.Function):
    """Its backward is right, but autograd cannot see how that depends on x."""

    @staticmethod
    def forward(ctx, x):
        ctx.slope = 3 * x * x
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope


@jax.custom_vjp
def jax_cube(x):
    return x**3


jax_cube.defvjp(lambda x: (x**3, x), lambda x, grad: (grad * 3 * jax.lax.stop_gradient(x) * x,))


@pytest.mark.parametrize(("framework", "cube"), [("torch", Cube.apply), ("jax", jax_cube)])
def test_double_backward(framework, cube):
    assert check_backward(cube, [X], framework=framework).ok
    assert "double backward" in failure(cube, [X], framework=framework, double_backward=True)
    op = OPS["softmax"]
    result = check_backward(op.function(framework), [X], framework=framework, double_backward=True)
    assert set(result.counts) == {"pass"}
    assert "The double backward check would have seen" in str(result)


def test_double_backward_on_kinks():
    x = np.where(X > 0.5, 0, X)
    fn = lambda x: x.relu() * x.sin().abs()  # noqa: E731
    assert check_backward(fn, [x], framework="torch", double_backward=True).ok


def test_a_broadcast_upstream_gradient_is_tried():
    blind = with_gradient(lambda x: x + 0, lambda grad: grad * (0 not in grad.stride()))
    assert "but not broadcast" in failure(blind, [X])


def test_a_wrong_gradient_of_a_kernel_on_its_kinks():
    """A deformable convolution starts with offsets of zero."""

    def conv(offset):
        x, w = torch.tensor(X[None, None, :3, :3]), torch.tensor(X[None, None, :2, :2])
        return deform_conv2d(x.to(offset.dtype), offset, w.to(offset.dtype))

    offset = np.zeros((1, 8, 2, 2), np.float32)
    assert check_backward(conv, [offset], framework="torch", shrink=0).ok
    assert "mismatch" in failure(with_gradient(conv, lambda grad: grad * 10), [offset])


def test_a_function_that_raises_fails_with_its_traceback():
    assert "IndexError" in failure(lambda x: x[99], [X])
    assert "ZeroDivisionError" in failure(with_gradient(torch.sin, lambda grad: 1 / 0), [X])


@pytest.mark.parametrize("grad", [np.zeros_like(X), np.ones_like(X)])
def test_a_check_that_could_see_nothing_warns(grad):
    with pytest.warns(UserWarning, match="inconclusive"):
        assert not check_backward(OPS["softmax"].torch, [X], [grad], framework="torch").ok


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"grad_outputs": X}, "not a list"),
        ({"grad_outputs": [X, X]}, "has 2 entries"),
        ({"grad_outputs": [X.T]}, "has the shape"),
        ({"grad_outputs": [X * np.inf]}, "not finite"),
        ({"wrt": []}, "no input gets a gradient"),
        ({"fn": torch.argmax}, "no floating array"),
        ({"framework": "numpy"}, "Give it as backward="),
        (
            {"framework": "numpy", "backward": np.multiply, "double_backward": True},
            "an op of its own",
        ),
    ],
)
def test_wrong_use(changes, words):
    with pytest.raises(UsageError, match=words):
        check_backward(**({"fn": torch.sin, "inputs": [X], "framework": "torch"} | changes))


def test_a_forward_pass_that_is_wrong_only_under_differentiation_fails():
    def fn(x):
        return x.tanh() + 0.5 * x.requires_grad

    inputs = [np.linspace(-1, 1, 12, dtype=np.float32)]
    with pytest.raises(AssertionError, match="when the call is differentiated"):
        check_backward(fn, inputs, framework="torch")
    (finding,) = compare(fn, np.tanh, inputs, framework="torch").findings
    assert finding.detail.startswith("when the call is differentiated")
