"""`compare` where a bound is hard to estimate: kinks, ties, tails, cancellation and long sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from anyop_ops import (
    SEVEN,
    gelu,
    normal,
    passes,
    softmax,
    symptoms,
    through,
)

from diffharness import compare, dtypes


def _running_sum(x):
    total = x[..., 0]
    for column in range(1, x.shape[-1]):
        total = total + x[..., column]
    return total


def _uniform(low, high):
    return lambda rng: rng.uniform(low, high, 40)


def _small_integers(rng):
    return rng.integers(-2, 3, (6, 9))


# Right implementations at awkward inputs: function, reference, input.
AWKWARD = {
    "saturated tanh": (torch.tanh, np.tanh, _uniform(3, 9)),
    "the tail of gelu": (F.gelu, gelu, _uniform(-7, -2)),
    "peaked softmax": (SEVEN["softmax"].torch, softmax, lambda rng: rng.normal(0, 40, (4, 9))),
    "masked softmax": (
        SEVEN["softmax"].torch,
        softmax,
        lambda rng: np.where(np.tri(6), rng.normal(size=(6, 6)), -np.inf),
    ),
    "a naive reference": (torch.expm1, lambda x: np.exp(x) - 1, _uniform(-1e-3, 1e-3)),
    "a sum that cancels": (*[lambda x: (x - x.mean()).sum()] * 2, _uniform(-1, 1)),
    "a running sum": (_running_sum, lambda x: x.sum(-1), lambda rng: rng.normal(size=(8, 48))),
    "sqrt at 0": (torch.sqrt, np.sqrt, lambda rng: np.r_[0, rng.uniform(0, 2, 9)]),
    "acos at 1": (torch.acos, np.arccos, lambda rng: np.r_[1, -1, rng.uniform(-1, 1, 9)]),
    "NaN results": (torch.log, np.log, _uniform(-1, 2)),
    "a NaN input": (torch.sin, np.sin, lambda rng: np.r_[np.nan, rng.normal(size=9)]),
    "floor": (torch.floor, np.floor, _uniform(-5, 5)),
    "floor of a rounded product": (
        lambda x: torch.floor(x * 10),
        lambda x: np.floor(x * 10),
        lambda rng: rng.integers(0, 30, 50) / 10,
    ),
    "kinks at 1": (lambda x: x.clamp(-1, 1), lambda x: np.clip(x, -1, 1), _small_integers),
    "ties": (lambda x: x.max(1).values, lambda x: x.max(1), _small_integers),
    "median of ties": (lambda x: x.median(1).values, lambda x: np.median(x, 1), _small_integers),
    "a scalar": (torch.sin, np.sin, lambda rng: np.array(0.3)),
    "no elements": (*[lambda x: x.sum(0)] * 2, lambda rng: np.zeros((0, 3))),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_no_false_alarm_at_an_awkward_input(name):
    fn, reference, draw = AWKWARD[name]
    for dtype in dtypes.FLOATS:
        x = draw(np.random.default_rng(0)).astype(dtypes.by_name(dtype))
        result = compare(fn, reference, [x], framework="torch")
        assert not result.findings, result


@pytest.mark.parametrize(
    "name", ["sqrt at 0", "NaN results", "masked softmax", "kinks at 1", "ties", "a scalar"]
)
def test_a_wrong_gradient_shows_at_an_awkward_input(name):
    fn, reference, draw = AWKWARD[name]
    scaled = through("torch", lambda x: x, lambda grad: grad * 1.001)
    x = draw(np.random.default_rng(0)).astype(np.float32)
    result = compare(lambda x: fn(scaled(x)), reference, [x], framework="torch")
    assert symptoms(result) == [("mismatch", "backward", "value")]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_frameworks_may_differ_on_kinks_and_ties(dtype):
    x = _small_integers(np.random.default_rng(0)).astype(dtype)
    result = compare(
        jax.jit(lambda x: (jnp.maximum(x, 0), x.max(1), jnp.clip(x, -1, 1))),
        lambda x: (x.relu(), x.max(1).values, x.clamp(-1, 1)),
        [x],
        framework="jax",
        reference_framework="torch",
    )
    passes(result)


@pytest.mark.parametrize("reference_framework", ["numpy", "torch"])
def test_the_whole_gradient_for_every_tie_fails(reference_framework):
    def greedy(x):
        top = x.detach().amax(1, keepdim=True)
        return top[:, 0] + ((x - x.detach()) * (x == top)).sum(1)

    reference = {"numpy": lambda x: x.max(1), "torch": lambda x: x.amax(1)}[reference_framework]
    x = _small_integers(np.random.default_rng(0)).astype(np.float32)
    result = compare(
        greedy, reference, [x], framework="torch", reference_framework=reference_framework
    )
    assert symptoms(result) == [("mismatch", "backward", "value")]
    assert "tied elements" in result.findings[0].cause


def test_an_exact_half_tests_the_rule_of_rounding():
    x = np.arange(-3, 3, 0.5, dtype=np.float32)
    passes(compare(torch.round, np.rint, [x], framework="torch"))
    result = compare(lambda x: torch.floor(x + 0.5), np.rint, [x], framework="torch")
    assert symptoms(result) == [("mismatch", "forward", "value")]


def test_a_running_sum_of_equal_terms_passes():
    x = np.full(20_000, 0.1, np.float32)
    passes(compare(np.cumsum, np.cumsum, [x], framework="numpy", wrt=[]))


def test_a_long_running_sum_in_bfloat16_is_imprecise_and_a_gain_is_not():
    x = normal(64, 2048, dtype="bfloat16")

    def run(gain):
        fn = lambda x: _running_sum(x) * x.dtype.type(gain)  # noqa: E731
        return compare(fn, lambda x: x.sum(-1), [x], framework="numpy", wrt=[])

    assert symptoms(run(1)) == [("imprecise", "forward", "half-arithmetic")]
    assert run(1).ok
    assert not run(1.1).ok


def _resized(x):
    return np.interp(np.maximum((np.arange(333) + 0.5) * 200 / 333 - 0.5, 0), np.arange(200), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounded_coordinates_are_imprecise_and_a_fault_beside_them_is_not(dtype):
    def run(change):
        fn = lambda x: change(F.interpolate(x[None, None], 333, mode="linear")[0, 0])  # noqa: E731
        return compare(fn, _resized, [normal(200, dtype=dtype)], framework="torch")

    result = run(lambda y: y)
    assert result.ok
    assert symptoms(result)[0] == ("imprecise", "forward", "hidden-rounding")
    assert not run(lambda y: y + 1e-5 * y.roll(1)).ok
    if dtype == "float32":  # a fault that the run in float64 does not have
        assert not run(lambda y: y * 1.00002 if y.dtype == torch.float32 else y).ok


def test_a_missing_term_is_not_excused_as_a_running_sum():
    def wrong(x):
        e = (x - x.detach().amax(-1, keepdim=True)).exp()
        return e / e.sum(-1, keepdim=True).detach()

    for seed in range(4):
        x = normal(4, 100, dtype="bfloat16", seed=seed)
        assert "imprecise" not in compare(wrong, softmax, [x], framework="torch").counts


def against_torch(fn, reference, inputs, framework="torch"):
    return compare(fn, reference, inputs, framework=framework, reference_framework="torch")


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_a_small_coordinate_that_an_offset_rounds_onto_a_kink(dtype):
    fn = lambda x, grid: F.grid_sample(x, grid, align_corners=False)  # noqa: E731
    grid = normal(1, 4, 4, 2, dtype=dtype, scale=0.5)
    grid[0, 0, 0, 0] = -2e-4
    passes(against_torch(fn, fn, [normal(1, 2, 5, 7, dtype=dtype), grid]))


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_the_start_of_a_tail(dtype):
    x = np.linspace(2, 4, 200).astype(dtypes.by_name(dtype))
    passes(against_torch(jax.nn.sigmoid, torch.sigmoid, [x], "jax"))


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_a_gradient_whose_terms_cancel_everywhere(dtype):
    fn = lambda x: F.batch_norm(x, None, None, training=True)  # noqa: E731
    plain = lambda x: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)  # noqa: E731
    for seed in range(4):
        x = normal(2, 4, dtype=dtype, seed=seed)
        assert against_torch(fn, fn, [x]).ok
        assert compare(fn, plain, [x], framework="torch").ok


def test_a_row_of_padding_hides_nothing_in_bfloat16():
    x, fn = normal(4, 16, dtype="bfloat16"), lambda x: F.layer_norm(x, (16,))
    x[2] = 0
    passes(against_torch(fn, fn, [x]))
    scaled = through("torch", lambda x: x, lambda grad: grad * 1.2)
    assert not against_torch(lambda x: fn(scaled(x)), fn, [x]).ok


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize(
    ("fn", "at_zero", "ok"),
    [
        (torch.relu, 0.3, True),
        (torch.relu, 1.5, False),
        (torch.relu, -1, False),
        (F.leaky_relu, 0, True),
        (torch.sin, 0, False),
        (lambda x: (100 * x).tanh() + 50 * x, 150, True),
    ],
)
def test_the_gradient_at_a_round_input_lies_between_the_slopes(fn, at_zero, ok, dtype):
    x = (np.arange(-12, 12) % 5 / 2 - 1).astype(dtypes.by_name(dtype))
    chosen = lambda x: torch.where(x == 0, at_zero * x, fn(x))  # noqa: E731
    assert against_torch(chosen, fn, [x]).ok is ok
    plain = lambda x: fn(torch.from_numpy(x)).numpy()  # noqa: E731
    assert compare(chosen, plain, [x], framework="torch").ok is ok


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_a_result_that_cancels_to_zero_may_keep_a_rounding(dtype):
    fn, x = lambda x: F.layer_norm(x, (1,)), normal(9, 1, dtype=dtype)
    assert against_torch(fn, fn, [x]).ok
    assert not against_torch(lambda x: fn(x) + x / 50 * (x.element_size() == 2), fn, [x]).ok
