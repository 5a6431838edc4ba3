"""Awkward inputs: kinks, ties, jumps, tails, cancellation, infinities and free signs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from any_ops import gelu, logsumexp, normal, passes, softmax, symptoms, through

from diffharness import dtypes

FORWARD, BACKWARD = ("mismatch", "forward", "value"), ("mismatch", "backward", "value")


def _uniform(low, high):
    return lambda rng: rng.uniform(low, high, 40)


def _small_integers(rng):
    return rng.integers(-2, 3, (6, 9))


# Right implementations at awkward inputs: function, NumPy reference, input.
AWKWARD = {
    "saturated tanh": (torch.tanh, np.tanh, _uniform(3, 9)),
    "the tail of gelu": (F.gelu, gelu, _uniform(-7, -2)),
    "peaked softmax": (lambda x: x.softmax(-1), softmax, lambda rng: rng.normal(0, 40, (4, 9))),
    "masked softmax": (
        lambda x: x.softmax(-1),
        softmax,
        lambda rng: np.where(np.tri(6), rng.normal(size=(6, 6)), -np.inf),
    ),
    "a naive reference": (torch.expm1, lambda x: np.exp(x) - 1, _uniform(-1e-3, 1e-3)),
    "a sum that cancels": (*[lambda x: (x - x.mean()).sum()] * 2, _uniform(-1, 1)),
    "equal elements": (*[lambda x: (x * 1.1 + 0.3) * x / 1.7] * 2, lambda rng: np.full(300, 0.7)),
    "sqrt at 0": (torch.sqrt, np.sqrt, lambda rng: np.r_[0, rng.uniform(0, 2, 9)]),
    "acos at 1": (torch.acos, np.arccos, lambda rng: np.r_[1, -1, rng.uniform(-1, 1, 9)]),
    "NaN results": (torch.log, np.log, _uniform(-1, 2)),
    "a NaN input": (torch.sin, np.sin, lambda rng: np.r_[np.nan, rng.normal(size=9)]),
    "underflow": (lambda x: x.exp() * x, lambda x: np.exp(x) * x, _uniform(-110, -5)),
    "floor of a rounded product": (
        lambda x: torch.floor(x * 10),
        lambda x: np.floor(x * 10),
        lambda rng: rng.integers(0, 30, 50) / 10,
    ),
    "a remainder": (*[lambda x: x * 10 % 1] * 2, lambda rng: rng.integers(0, 30, 50) / 10),
    "kinks at 1": (lambda x: x.clamp(-1, 1), lambda x: np.clip(x, -1, 1), _small_integers),
    "ties": (lambda x: x.max(1).values, lambda x: x.max(1), _small_integers),
    "median of ties": (lambda x: x.median(1).values, lambda x: np.median(x, 1), _small_integers),
    "a scalar": (torch.sin, np.sin, lambda rng: np.array(0.3)),
    "no elements": (*[lambda x: x.sum(0)] * 2, lambda rng: np.zeros((0, 3))),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_no_false_alarm_at_an_awkward_input(compare, name):
    fn, reference, draw = AWKWARD[name]
    for number, dtype in enumerate(dtypes.FLOATS):
        x = draw(np.random.default_rng(0)).astype(dtypes.by_name(dtype))
        is_own = (number + len(name)) % 2
        result = compare(fn, fn if is_own else reference, x, against="torch" if is_own else "numpy")
        assert not result.findings, str(result)


@pytest.mark.parametrize("against", ["numpy", "torch"])
@pytest.mark.parametrize(
    "name", ["sqrt at 0", "NaN results", "masked softmax", "kinks at 1", "ties", "a scalar"]
)
def test_a_wrong_gradient_shows_at_an_awkward_input(compare, name, against):
    fn, reference, draw = AWKWARD[name]
    scaled = through("torch", lambda x: x, lambda grad: grad * 1.001)
    x = draw(np.random.default_rng(0)).astype(np.float32)
    result = compare(
        lambda x: fn(scaled(x)), fn if against == "torch" else reference, x, against=against
    )
    assert symptoms(result) == [BACKWARD]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_frameworks_may_differ_on_kinks_and_ties(compare, dtype):
    x = _small_integers(np.random.default_rng(0)).astype(dtype)
    ours = jax.jit(lambda x: (jnp.maximum(x, 0), jnp.clip(x, -1, 1)))
    passes(compare(ours, lambda x: (x.relu(), x.clamp(-1, 1)), x, framework="jax"))
    passes(compare(jax.jit(lambda x: x.max(1)), lambda x: x.max(1).values, x, framework="jax"))
    passes(compare(lambda x: x.max(1).values, lambda x: x.max(1), x, against="jax"))


def test_any_member_of_a_large_tie_may_get_the_gradient(compare):
    x = np.ones((2, 300), np.float32)
    passes(compare(lambda x: x[:, 123] + 0, lambda x: x.amax(1), x))
    passes(compare(lambda x: x.amax(1), lambda x: x.max(1).values, x))


@pytest.mark.parametrize("against", ["numpy", "torch"])
def test_the_whole_gradient_for_every_tie_fails(compare, against):
    def greedy(x):
        top = x.detach().amax(1, keepdim=True)
        return top[:, 0] + ((x - x.detach()) * (x == top)).sum(1)

    reference = {"numpy": lambda x: x.max(1), "torch": lambda x: x.amax(1)}[against]
    x = _small_integers(np.random.default_rng(0)).astype(np.float32)
    assert symptoms(compare(greedy, reference, x, against=against)) == [BACKWARD]


@pytest.mark.parametrize("against", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("fn", "at_zero", "ok"),
    [
        (torch.relu, 0.3, True),
        (torch.relu, 1.5, False),
        (torch.relu, -1, False),
        (torch.sin, 0, False),
    ],
)
def test_the_gradient_on_a_kink_lies_between_the_slopes(compare, fn, at_zero, ok, against):
    x = (np.arange(-12, 12) % 5 / 2 - 1).astype(dtypes.by_name("bfloat16"))
    chosen = lambda x: torch.where(x == 0, at_zero * x, fn(x))  # noqa: E731
    plain = np.sin if fn is torch.sin else lambda x: np.maximum(x, 0)
    assert compare(chosen, fn if against == "torch" else plain, x, against=against).ok is ok


def test_a_mask_of_floats_is_no_kink(compare):
    def masked(x, mask, leak=0):
        return x.masked_fill(mask == 0, 0) + leak * (x - x.detach()) * (mask == 0)

    inputs = normal(20), np.float32(np.arange(20) % 2)
    passes(compare(masked, masked, *inputs))
    assert symptoms(compare(lambda x, mask: masked(x, mask, 1), masked, *inputs)) == [BACKWARD]


def test_what_is_exact_has_one_answer(compare):
    x = np.arange(-3, 3, 0.5, dtype=np.float32)
    passes(compare(torch.round, np.rint, x, against="numpy"))
    assert symptoms(compare(lambda x: (x + 0.5).floor(), np.rint, x, against="numpy")) == [FORWARD]
    result = compare(lambda x: (x * 2).ceil() - 1, lambda x: (x * 2).floor(), x, wrt=[])
    assert symptoms(result) == [FORWARD]


def test_either_side_of_a_jump_is_right_and_nothing_between(compare):
    x, reference = np.float32(np.arange(1, 30) / 10), lambda x: (x * 10).floor()
    near = lambda x, less: (x * 10).round() - less * ((x * 2) % 1 != 0)  # noqa: E731
    passes(compare(lambda x: near(x, 0), reference, x, wrt=[]))
    passes(compare(lambda x: near(x, 1), reference, x, wrt=[]))
    assert not compare(lambda x: near(x, 0.5), reference, x, wrt=[]).ok
    assert not compare(lambda x: near(x, 2), reference, x, wrt=[]).ok


@pytest.mark.parametrize("against", ["torch", "jax", "numpy"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_index_may_name_any_member_of_a_tie_and_no_other(compare, against, dtype):
    x = np.array([7, 2, 7, 7, 3, 7], dtype)
    for index in range(6):
        result = compare(
            lambda x, n=index: torch.tensor(n), lambda x: x.argmax(), x, against=against
        )
        assert result.ok == (x[index] == 7)


def test_an_order_of_ties_names_each_once(compare):
    x, reference = np.float32([3, 1, 3, 3]), lambda x: x.argsort()
    assert compare(lambda x: torch.tensor([1, 3, 0, 2]), reference, x).ok
    assert "stands twice" in str(compare(lambda x: torch.tensor([1, 3, 3, 2]), reference, x))


def test_a_tie_that_only_rounding_makes(compare):
    x = np.float32([[6, 7, 8, 1]]).astype(dtypes.by_name("bfloat16"))
    reference = lambda x: x.sigmoid().argmax(1)  # noqa: E731
    assert compare(lambda x: torch.tensor([1]), reference, x).ok
    assert not compare(lambda x: torch.tensor([3]), reference, x).ok


def test_an_eigenvector_has_a_free_sign_as_a_whole(compare):
    def vectors(signs):
        return lambda x: torch.linalg.eigh(x + x.T)[1] * torch.tensor(signs)

    x = normal(3, 3)
    passes(compare(vectors([1, -1, -1]), vectors([1, 1, 1]), x, wrt=[]))
    assert not compare(vectors([[1], [-1], [1]]), vectors([1, 1, 1]), x, wrt=[]).ok


def test_a_running_sum_of_equal_terms_passes(compare):
    x = np.full(20_000, 0.1, np.float32)
    passes(compare(np.cumsum, lambda x: x.cumsum(0), x, framework="numpy", wrt=[]))


@pytest.mark.parametrize("against", ["numpy", "torch"])
def test_a_gradient_at_a_masked_input_is_judged(compare, against):
    x = np.float32([-np.inf, -np.inf, 0.7])
    reference = {"torch": lambda x: x.logsumexp(0), "numpy": lambda x: np.log(np.exp(x).sum())}[
        against
    ]
    passes(compare(lambda x: x.logsumexp(0), reference, x, against=against))
    nested = lambda x: torch.logaddexp(torch.logaddexp(x[0], x[1]), x[2])  # noqa: E731
    assert symptoms(compare(nested, reference, x, against=against)) == [
        ("mismatch", "backward", "nan")
    ]


def test_coordinates_may_be_rounded_and_not_shifted(compare):
    def by_hand(x, shift=0.5):
        at = ((torch.arange(333) + shift) / 333 * 200 - 0.5).clamp(0, 199)
        low = at.floor().clamp(max=198)
        return torch.lerp(x[low.long()], x[low.long() + 1], at - low)

    reference = lambda x: F.interpolate(x[None, None], 333, mode="linear")[0, 0]  # noqa: E731
    passes(compare(by_hand, reference, normal(200)))
    assert not compare(lambda x: by_hand(x, 0.501), reference, normal(200), wrt=[]).ok


def test_a_grid_on_the_pixels_themselves(compare):
    sample = lambda x, grid: F.grid_sample(x, grid, align_corners=False)  # noqa: E731
    grid = F.affine_grid(torch.eye(2, 3)[None], (1, 1, 3, 5), align_corners=False)
    passes(compare(sample, sample, normal(1, 1, 3, 5), grid, unsupported="strides"))


def test_a_row_of_padding_hides_nothing_in_bfloat16(compare):
    x, fn = normal(4, 16, dtype="bfloat16"), lambda x: F.layer_norm(x, (16,))
    x[2] = 0
    passes(compare(fn, fn, x))
    scaled = through("torch", lambda x: x, lambda grad: grad * 1.1)
    assert not compare(lambda x: fn(scaled(x)), fn, x).ok


def test_the_signs_that_a_factorisation_chose_hold_for_all_its_results(compare):
    def qr(x, of_q=-1, of_r=-1):
        q, r = torch.linalg.qr(x)
        return q * torch.tensor([1, of_q, 1]), r * torch.tensor([[1], [of_r], [1]])

    x, detached = normal(3, 3), through("torch", lambda x: x, torch.zeros_like)
    passes(compare(qr, torch.linalg.qr, x))
    assert not compare(lambda x: qr(x, of_r=1), torch.linalg.qr, x, wrt=[]).ok
    assert symptoms(compare(lambda x: qr(detached(x)), torch.linalg.qr, x)) == [BACKWARD]


@pytest.mark.parametrize("against", ["torch", "jax"])
def test_the_gradients_of_overlapping_windows_are_a_sum(compare, against):
    window = (1, 3, 3), (1, 1, 1), "VALID"
    reference = {
        "torch": lambda x: F.max_pool2d(x, 3, 1),
        "jax": lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window),
    }[against]
    unfolded = lambda x: x.unfold(1, 3, 1).unfold(2, 3, 1).amax((3, 4))  # noqa: E731
    passes(compare(unfolded, reference, normal(4, 9, 9), against=against))


def test_a_backward_pass_may_start_from_a_rounded_logsumexp(compare):
    x = normal(2048, 90, dtype="bfloat16")
    passes(compare(lambda x: x.logsumexp(-1), logsumexp, x, against="numpy"))
    passes(compare(lambda x: x.logsumexp(-1), lambda x: jax.nn.logsumexp(x, -1), x, against="jax"))
