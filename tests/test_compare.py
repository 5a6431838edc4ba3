"""`compare` on right and wrong implementations. `benchmarks/any_op.py` runs many more seeds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from anyop_ops import OPS, SEVEN, gelu, layer_norm, planted_gain, softmax, through

from diffharness import compare, dtypes


def normal(*shape, dtype="float32", seed=0, scale=1.0):
    draws = scale * np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(draws).astype(dtypes.by_name(dtype))


def symptoms(result):
    return [(each.verdict, each.check, each.symptom) for each in result.findings]


def passes(result):
    assert set(result.counts) == {"pass"}, result


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("name", OPS)
def test_torch_passes_and_fails_with_a_gain(name, dtype):
    op, seed = OPS[name], len(name)
    inputs = op.inputs(dtype, seed)
    passes(compare(op.torch, op.numpy, inputs, framework="torch"))
    for fault in ("forward", "backward"):
        wrong = op.function("torch", fault, planted_gain(dtype, seed))
        wrt = [] if fault == "forward" else [0]
        result = compare(wrong, op.numpy, inputs, framework="torch", wrt=wrt)
        assert symptoms(result) == [("mismatch", fault, "value")], result


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", SEVEN)
def test_a_port_to_jax_passes_and_fails_with_a_gain(name, dtype):
    op, port = OPS[name], {"framework": "jax", "reference_framework": "torch"}
    inputs = op.inputs(dtype, 1)
    passes(compare(op.function("jax"), op.torch, inputs, **port))
    wrong = op.function("torch", "backward", planted_gain(dtype, 1))
    result = compare(wrong, op.torch, inputs, framework="torch", reference_framework="torch")
    assert symptoms(result) == [("mismatch", "backward", "value")]
    assert "gradients (reference):" in result.findings[0].dump


@pytest.mark.parametrize("name", OPS)
def test_one_zeroed_element_is_found(name):
    op = OPS[name]
    result = compare(
        op.function("torch", "element"), op.numpy, op.inputs("float32", 0), framework="torch"
    )
    assert symptoms(result) == [("mismatch", "backward", "value")]
    assert "] is 0, where differences give" in result.findings[0].cause


def test_the_tanh_approximation_of_gelu_fails_in_float32_alone():
    def verdicts(dtype):
        x = normal(200, dtype=dtype)
        return symptoms(
            compare(lambda x: F.gelu(x, approximate="tanh"), gelu, [x], framework="torch")
        )

    assert verdicts("float32") == [
        ("mismatch", "forward", "value"),
        ("mismatch", "backward", "value"),
    ]
    assert verdicts("bfloat16") == []


def test_another_epsilon_fails():
    inputs = SEVEN["layer_norm"].inputs("float32", 0)
    wrong = lambda x, w, b: F.layer_norm(x, w.shape, w, b, eps=1e-6)  # noqa: E731
    assert not compare(wrong, layer_norm, inputs, framework="torch").ok


def test_the_number_of_calls_does_not_grow_with_the_input():
    def calls(rows):
        made = []

        def counted(function):
            return lambda x: made.append(function) or function(x)

        fn, x = SEVEN["softmax"].torch, normal(rows, 50)
        passes(compare(counted(fn), counted(softmax), [x], framework="torch"))
        return made.count(fn), made.count(softmax)

    assert calls(2) == calls(2000)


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


def test_integer_outputs_are_exact():
    x, reference = normal(5, 7), lambda x: (x.max(1), x.argmax(1))
    passes(compare(lambda x: x.max(1), reference, [x], framework="torch"))
    passes(compare(lambda x: (x.max(1), x.argmax(1)), reference, [x], framework="jax"))
    result = compare(lambda x: (x.amax(1), x.argmin(1)), reference, [x], framework="torch")
    assert symptoms(result) == [("mismatch", "forward", "value")]
    assert result.findings[0].detail.startswith("y1[")


def test_integers_alone_are_compared_exactly():
    x = np.array([2**60 + 1, 5, -7])
    passes(compare(lambda x: x + 1, lambda x: x + 1, [x], framework="torch"))
    result = compare(lambda x: (x + 1).double().long(), lambda x: x + 1, [x], framework="torch")
    assert symptoms(result) == [("mismatch", "forward", "value")]


def test_each_of_mixed_dtypes_is_held_to_its_own_precision():
    inputs = [normal(30, dtype="float16"), normal(30, seed=1)]
    reference = lambda a, b: (np.sin(a), np.sin(b))  # noqa: E731
    passes(compare(lambda a, b: (a.sin(), b.sin()), reference, inputs, framework="torch"))
    result = compare(lambda a, b: (a.sin(), b.sin() * 1.001), reference, inputs, framework="torch")
    assert [each.check for each in result.findings] == ["forward", "backward"]


def test_a_bias_of_zeros_does_not_hide_small_outputs():
    inputs = [normal(30, scale=1e-3), np.zeros(30, np.float32)]
    passes(compare(torch.add, np.add, inputs, framework="torch"))
    result = compare(lambda x, b: x * 1.001 + b, np.add, inputs, framework="torch", wrt=[])
    assert symptoms(result) == [("mismatch", "forward", "value")]


def test_wrt_chooses_the_gradients():
    inputs, fn = [normal(9), 2.0, normal(9, seed=1)], lambda a, k, b: a * k * b.detach()
    reference = lambda a, k, b: a * k * b  # noqa: E731
    passes(compare(fn, reference, inputs, framework="torch", wrt=[0]))
    result = compare(fn, reference, inputs, framework="torch")
    assert "gx2" in result.findings[0].detail
    assert result.findings[0].cause == "all is zero"


def test_a_numpy_function_with_its_own_backward():
    inputs = [normal(4, 6), normal(6, 3, seed=1)]

    def run(backward, **more):
        return compare(np.matmul, np.matmul, inputs, framework="numpy", backward=backward, **more)

    passes(run(lambda gy, x, w: (gy @ w.T, x.T @ gy)))
    passes(run(lambda gy, x, w: (None, x.T @ gy), wrt=1))
    assert symptoms(run(lambda gy, x, w: (gy @ w.T, 2 * x.T @ gy))) == [
        ("mismatch", "backward", "value")
    ]
    assert symptoms(run(lambda gy, x, w: (gy @ w.T, gy.T @ x))) == [
        ("mismatch", "backward", "shape")
    ]
    assert "give backward=" in str(run(None))


def test_a_kernel_that_ignores_strides_fails_and_one_that_refuses_them_does_not():
    x = normal(4, 6)
    ignoring = lambda x: x.as_strided((4, 6), (6, 1)) * 2  # noqa: E731
    result = compare(ignoring, lambda x: 2 * x, [x], framework="torch", wrt=[])
    assert result.findings[0].cases == ["function-float32-transposed", "function-float32-sliced"]
    assert "strides" in result.findings[0].cause
    result = compare(lambda x: x.view(-1) * 2, lambda x: 2 * x.ravel(), [x], framework="torch")
    assert result.ok
    assert "Not checked: transposed arrays" in str(result)


def test_inputs_reach_the_function_as_they_are_and_stay_unchanged():
    x, seen = normal(6, 8)[::2, 1::2], []
    x.flags.writeable = False
    passes(compare(lambda x: seen.append(x.stride()) or x.exp(), np.exp, [x], framework="torch"))
    assert seen[0] == (16, 2)
    passes(compare(torch.exp, np.exp, [x[::-1]], framework="torch"))
    result = compare(lambda x: x.exp_(), np.exp, [x], framework="torch")
    assert symptoms(result) == [("mismatch", "forward", "changed-input")]
    assert np.array_equal(x, normal(6, 8)[::2, 1::2])


@pytest.mark.parametrize(
    ("fn", "verdict", "symptom"),
    [
        (lambda x: x.exp().double(), "mismatch", "dtype"),
        (lambda x: x.exp().int(), "mismatch", "dtype"),
        (lambda x: x.exp().half().float(), "mismatch", "value"),
        (lambda x: x.exp() * (x.sqrt() * 0 + 1), "mismatch", "nan"),
        (lambda x: x.exp().numpy(), "error", "TypeError"),
        (lambda x: x[99], "error", "IndexError"),
    ],
)
def test_a_malformed_result(fn, verdict, symptom):
    result = compare(fn, np.exp, [normal(20)], framework="torch")
    assert symptoms(result)[0] == (verdict, "forward", symptom)
    assert not result.ok


@pytest.mark.parametrize(
    ("reference", "symptom"),
    [
        (lambda x: x[99], "reference-raised"),
        (lambda x: None, "reference-raised"),
        (lambda x: np.exp(x)[1:], "reference-shape"),
        (lambda x: (np.exp(x), x), "reference-shape"),
        (lambda x: np.exp(x) + 0 * np.log(x), "reference-nan"),
    ],
)
def test_a_faulty_reference_takes_the_blame(reference, symptom):
    result = compare(torch.exp, reference, [normal(20)], framework="torch")
    assert not result.ok
    assert [each.key for each in result.findings] == [
        f"exp/reference/cpu/float32/forward/{symptom}"
    ]
    assert "the reference is at fault" in str(result)


def _only_float32(x):
    if x.dtype != np.float32:
        raise TypeError("float32 only")
    return softmax(x)


@pytest.mark.parametrize(
    "reference",
    [_only_float32, lambda x: softmax(x.astype(np.float32)).astype(np.float64)],
)
def test_a_reference_in_float32_limits_the_check_and_says_so(reference):
    op, x = SEVEN["softmax"], normal(4, 10)
    result = compare(op.torch, reference, [x], framework="torch")
    passes(result)
    assert "computed in float32" in " ".join(result.notes)
    assert not compare(op.function("torch", "backward", 1.05), reference, [x], framework="torch").ok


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


def test_a_pass_that_could_see_nothing_is_inconclusive():
    result = compare(
        torch.sin, np.sin, [normal(20, dtype="bfloat16", scale=1e4)], framework="torch"
    )
    assert set(result.counts) == {"inconclusive"}
    assert not result.ok
    result = compare(torch.log, np.log, [-np.ones(3, np.float32)], framework="torch")
    assert not result.ok
    assert "the reference gives only NaN" in str(result)


def test_a_pass_states_what_it_could_have_seen():
    op, x = SEVEN["softmax"], normal(8, 100)
    notes = compare(op.torch, op.numpy, [x], framework="torch").notes
    for note, fault in zip(notes, ("forward", "backward"), strict=True):
        smallest = float(note.rstrip(".").rpartition(" ")[2])
        for factor, ok in ((0.5, True), (1.5, False)):
            fn = op.function("torch", fault, 1 + factor * smallest)
            assert compare(fn, op.numpy, [x], framework="torch").ok is ok


def test_either_side_may_have_the_wrong_shape():
    result = compare(lambda x: x.sum(0), lambda x: x.sum(1), [normal(3, 4)], framework="torch")
    assert "or the function under test is" in result.findings[0].cause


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
