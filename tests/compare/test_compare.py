"""`compare` on right and wrong implementations. `benchmarks/false_alarms.py` has many more."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from any_ops import OPS, gelu, normal, passes, softmax, symptoms, through
from right_forms import FORMS, implementations, inputs_of

from diffharness import Unsupported, UsageError, compare, dtypes

FORWARD, BACKWARD = ("mismatch", "forward", "value"), ("mismatch", "backward", "value")


def gradient_times(factor):
    return through("torch", lambda x: x, lambda grad: grad * factor)


@pytest.mark.parametrize(("number", "name"), [*enumerate(FORMS)])
def test_right_forms_pass(compare, number, name):
    dtype, against = dtypes.FLOATS[number % 4], ("torch", "numpy")[number % 3 == 0]
    for framework, fn in implementations(name)[-2:]:
        inputs = inputs_of(name, dtype, 0)
        passes(
            compare(fn, FORMS[name][1][against][0], *inputs, framework=framework, against=against)
        )


@pytest.mark.parametrize(
    ("name", "against", "dtype"),
    list(zip(OPS, itertools.cycle(["torch", "jax", "numpy"]), itertools.cycle(dtypes.FLOATS))),
)
def test_a_small_factor_fails_in_either_pass(compare, name, against, dtype):
    op, gain = OPS[name], {"bfloat16": 1.08, "float16": 1.02}.get(dtype, 1.0002)
    inputs, reference = op.inputs(dtype, 0), getattr(op, against)
    wrong = op.function("torch", "forward", gain)
    assert symptoms(compare(wrong, reference, *inputs, against=against, wrt=[])) == [FORWARD]
    wrong = op.function("torch", "backward", gain)
    assert symptoms(compare(wrong, reference, *inputs, against=against, wrt=[0])) == [BACKWARD]


@pytest.mark.parametrize("against", ["torch", "numpy"])
def test_one_zeroed_element_of_a_gradient_is_named(compare, against):
    op = OPS["softmax"]
    wrong = op.function("torch", "element")
    result = compare(wrong, getattr(op, against), *op.inputs("float32", 0), against=against)
    assert symptoms(result) == [BACKWARD]
    assert "] is 0, expected" in result.findings[0].detail
    assert "1 of 800 elements" in result.findings[0].detail
    assert result.findings[0].cause is None


def test_the_tanh_approximation_of_gelu_fails_in_float32_alone(compare):
    def verdicts(dtype):
        x = normal(200, dtype=dtype)
        return symptoms(compare(lambda x: F.gelu(x, approximate="tanh"), gelu, x, against="numpy"))

    assert verdicts("float32") == [FORWARD, BACKWARD]
    assert verdicts("bfloat16") == []


def test_a_long_axis_does_not_widen_the_bound_of_an_elementwise_op(compare):
    x = normal(2, 20_000)
    signs = torch.tensor(np.sign(normal(2, 20_000, seed=1)))
    assert not compare(lambda x: x.tanh() * (1 + 1e-5 * signs), torch.tanh, x, wrt=[]).ok


def test_the_function_is_called_at_most_twelve_times_at_any_size(compare):
    def calls(rows):
        made = []
        passes(
            compare(
                lambda x: made.append(1) or x.softmax(-1), OPS["softmax"].torch, normal(rows, 50)
            )
        )
        return len(made)

    assert calls(2) == calls(2000) <= 12


def test_integers_are_exact(compare):
    x = np.array([2**60 + 1, 5, -7])
    passes(compare(lambda x: x + 1, lambda x: x + 1, x, against="numpy"))
    result = compare(lambda x: (x + 1).double().long(), lambda x: x + 1, x, against="numpy")
    assert symptoms(result) == [FORWARD]


def test_each_of_mixed_dtypes_is_held_to_its_own_precision(compare):
    inputs = [normal(30, dtype="float16"), normal(30, seed=1)]
    reference = lambda a, b: (np.sin(a), np.sin(b))  # noqa: E731
    passes(compare(lambda a, b: (a.sin(), b.sin()), reference, *inputs, against="numpy"))
    result = compare(lambda a, b: (a.sin(), b.sin() * 1.0001), reference, *inputs, against="numpy")
    assert symptoms(result) == [FORWARD, BACKWARD]


def test_a_numpy_function_with_its_own_backward(compare):
    def run(backward, **more):
        inputs = [normal(4, 6), normal(6, 3, seed=1)]
        numpy = {"framework": "numpy", "against": "numpy"}
        return compare(np.matmul, np.matmul, *inputs, backward=backward, **numpy, **more)

    passes(run(lambda gy, x, w: (gy @ w.T, x.T @ gy)))
    passes(run(lambda gy, x, w: (None, x.T @ gy), wrt=1))
    assert symptoms(run(lambda gy, x, w: (gy @ w.T, 2 * x.T @ gy))) == [BACKWARD]
    assert symptoms(run(lambda gy, x, w: (gy @ w.T, gy.T @ x))) == [
        ("mismatch", "backward", "shape")
    ]
    assert run(None).forward_only
    assert "Give it as backward=" in str(run(None))


def test_strides_that_are_ignored_or_refused_fail_unless_they_are_ruled_out(compare):
    x, reference = normal(4, 6), lambda x: 2 * x.ravel()
    ignoring = lambda x: x.as_strided((24,), (1,)) * 2  # noqa: E731
    (finding,) = compare(ignoring, reference, x, wrt=[]).findings
    assert finding.cases == ["function-float32-transposed", "function-float32-sliced"]
    assert finding.cause.startswith("strides are mishandled")

    def viewing(x):
        return x.view(-1) * 2

    def declining(x):
        if not x.is_contiguous():
            raise Unsupported("contiguous only")
        return viewing(x)

    assert symptoms(compare(viewing, reference, x)) == [("error", "forward", "RuntimeError")]
    passes(compare(viewing, reference, x, unsupported="strides"))
    assert compare(declining, reference, x).ok
    assert "as the reference does" in str(passed := compare(viewing, viewing, x))
    assert passed.ok
    assert "depends on the memory layout" in str(passed := compare(ignoring, ignoring, x, wrt=[]))
    assert passed.ok


def test_a_broadcast_upstream_gradient_is_tried(compare):
    blind = through("torch", lambda x: x, lambda grad: grad * (0 not in grad.stride()))
    (finding,) = compare(lambda x: blind(x) + 0, lambda x: x + 0, normal(4, 6)).findings
    assert finding.cases == ["function-float32-broadcast"]
    assert finding.cause.endswith("but not broadcast")


def test_inputs_reach_the_function_as_they_are_and_stay_unchanged(compare):
    x, seen = normal(6, 8)[::2, 1::2], []
    x.flags.writeable = False
    passes(compare(lambda x: seen.append(x.stride()) or x.exp(), torch.exp, x))
    assert seen[0] == (16, 2)
    passes(compare(torch.exp, torch.exp, x[::-1]))
    assert symptoms(compare(lambda x: x.exp_(), torch.exp, x, wrt=[])) == [
        ("mismatch", "forward", "changed-input")
    ]
    assert np.array_equal(x, normal(6, 8)[::2, 1::2])


@pytest.mark.parametrize(
    ("fn", "verdict", "symptom"),
    [
        (lambda x: x.exp().double(), "mismatch", "dtype"),
        (lambda x: x.exp().int(), "mismatch", "dtype"),
        (lambda x: x.exp()[1:], "mismatch", "shape"),
        (lambda x: (x.exp(), x), "mismatch", "shape"),
        (lambda x: x.exp() * (x.sqrt() * 0 + 1), "mismatch", "nan"),
        (lambda x: x.exp().numpy(), "error", "TypeError"),
        (lambda x: x[99], "error", "IndexError"),
    ],
)
def test_a_malformed_result(compare, fn, verdict, symptom):
    result = compare(fn, np.exp, normal(20), against="numpy", name="mine")
    assert symptoms(result)[0] == (verdict, "forward", symptom)
    assert result.findings[0].key.startswith("exp/mine/cpu/float32/")


def test_a_reference_that_raises_is_wrong_use(compare):
    with pytest.raises(UsageError, match=r"the reference raises .* IndexError"):
        compare(torch.exp, lambda x: x[99], normal(20))


def _only_float32(x):
    if x.dtype != np.float32:
        raise TypeError("float32 only")
    return softmax(x)


def _by_loops(x):
    return np.array([[np.exp(value) / sum(map(np.exp, row)) for value in row] for row in x])


@pytest.mark.parametrize(
    ("reference", "against"),
    [
        (_only_float32, "numpy"),
        (lambda x: softmax(np.asarray(x, np.float32)).astype(np.float64), "numpy"),
        (_by_loops, "numpy"),
        (lambda x: torch.from_numpy(softmax(x.numpy())), "torch"),
        (lambda x: jax.nn.softmax(x) if x.sum() < 1e9 else x, "jax"),
    ],
)
def test_a_reference_whose_steps_are_hidden_is_one_step(compare, reference, against):
    op, x = OPS["softmax"], normal(4, 10)
    passes(compare(op.torch, reference, x, against=against))
    assert not compare(op.function("torch", "forward", 1.001), reference, x, against=against).ok
    assert not compare(op.function("torch", "backward", 1.05), reference, x, against=against).ok


def test_loops_and_branches_of_jax_are_seen(compare):
    def recurrence(x):
        step = lambda h, row: (h := jnp.tanh(h / 2 + row), h)  # noqa: E731
        rows = jax.lax.scan(step, jnp.zeros_like(x[0]), x)[1]
        return jax.lax.cond(x.sum() > 100, jnp.sin, lambda y: y * 2, rows)

    def port(x, fade=2):
        rows = itertools.accumulate(x, lambda h, row: (h / fade + row).tanh(), initial=0)
        return torch.stack(list(rows)[1:]) * 2

    passes(compare(port, recurrence, normal(5, 4), against="jax"))
    assert not compare(lambda x: port(x, 2.0001), recurrence, normal(5, 4), against="jax").ok


def test_a_pass_that_could_see_nothing_is_inconclusive(compare):
    chaotic = lambda x: (x * 1.3).sin()  # noqa: E731
    result = compare(chaotic, chaotic, normal(20, dtype="bfloat16", scale=1e4), wrt=[])
    assert set(result.counts) == {"inconclusive"}
    assert not result.ok
    assert not compare(torch.sin, torch.sin, np.zeros(3, np.float32), wrt=[]).ok
    assert not compare(torch.log, torch.log, -np.ones(3, np.float32), wrt=[]).ok


@pytest.mark.parametrize("wrong", [-5.0, np.inf])
def test_a_result_that_is_far_off_where_the_bound_swamps_it_does_not_pass(compare, wrong):
    grown = lambda x: ((x + 1.5) - x * 1.0000001 + x * 1e-7).exp()  # noqa: E731
    x = np.float32([*np.linspace(1, 2, 20), 1e9])
    with_last = lambda value: lambda x: torch.where(x > 3, value, grown(x))  # noqa: E731
    passes(compare(with_last(np.exp(1.5)), grown, x, wrt=[]))
    result = compare(with_last(wrong), grown, x, wrt=[])
    assert set(result.counts) == {"inconclusive"}
    assert "far off where the bound swamps the values" in str(result)


@pytest.mark.parametrize("scale", [1e9, 1e30])
def test_huge_inputs_leave_each_row_of_a_logsumexp_a_narrow_bound(compare, scale):
    right, x = lambda x: x.logsumexp(-1), normal(40, 9, scale=scale)
    passes(compare(lambda x: x.logcumsumexp(-1)[:, -1], right, x, wrt=[]))
    for row in range(0, 40, 4):
        gain = 1 + 1e-4 * (torch.arange(40) == row)
        assert FORWARD in symptoms(compare(lambda x: right(x) * gain, right, x, wrt=[]))  # noqa: B023


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_what_a_pass_says_it_could_have_seen_is_true_of_each_result(compare, dtype):
    op = OPS["rms_norm"]
    inputs = op.inputs(dtype, 0)
    forward, backward = compare(op.torch, op.torch, *inputs).notes
    y = float(forward.split()[-3])
    x, w = (float(backward.split()[place]) for place in (-6, -3))
    assert backward.split()[-4::3] == ["grad_x,", "grad_w."]
    assert max(y, x, w) < 16 * 2.0 ** -(8 if dtype == "bfloat16" else 19)
    for wrong in (
        lambda a, b: op.torch(a, b) * (1 + y),
        lambda a, b: op.torch(gradient_times(1 + x)(a), b),
        lambda a, b: op.torch(a, gradient_times(1 - w)(b)),
    ):
        assert not compare(wrong, op.torch, *inputs).ok


def test_a_function_that_is_no_worse_than_its_reference_is_imprecise(compare):
    def added(x, gain=1):
        return x.new_zeros(8).index_put((torch.arange(4096) % 8,), x, accumulate=True) * gain

    x = normal(4096, dtype="bfloat16")
    result = compare(added, added, x, wrt=[])
    assert result.ok
    assert symptoms(result) == [("imprecise", "forward", "like-reference")]
    assert "the reference itself is outside the bound" in str(result)
    assert not compare(added, added, x, wrt=[], strict=True).ok
    assert not compare(lambda x: added(x, 2), added, x, wrt=[]).ok


def test_an_overflow_is_held_against_the_function_only_if_the_reference_has_none(compare):
    squared, x = lambda x: (x * x).sqrt(), np.float16([1.5, 300.3])
    assert compare(squared, squared, x, wrt=[]).ok
    assert compare(torch.abs, squared, x, wrt=[]).ok
    assert symptoms(compare(squared, torch.abs, x, wrt=[])) == [("mismatch", "forward", "inf")]


@pytest.mark.parametrize(("factor", "is_right"), [(1, True), (1.02, False)])
def test_a_result_past_the_largest_has_no_part_in_the_test_for_a_factor(compare, factor, is_right):
    x = np.float16([*np.linspace(1, 2, 20), 11.5])  # whose last exponential is 98,716
    result = compare(lambda x: (x.float().exp() * factor).half(), torch.exp, x, wrt=[], strict=True)
    assert result.ok == is_right


def test_a_reference_with_a_wrong_gradient_is_named(compare):
    wrong, x = lambda x: gradient_times(1.01)(x).sin(), normal(20)
    assert "Warning: the reference's grad_x is not the derivative" in " ".join(
        compare(wrong, wrong, x).notes
    )
    (finding,) = compare(lambda x: x.sin(), wrong, x).findings
    assert finding.cause.startswith("the reference's grad_x is not the derivative")
    assert "Warning" not in str(compare(torch.sin, torch.sin, x))


@pytest.mark.parametrize("where", ["fn", "reference", "later"])
def test_a_lack_of_memory_is_no_finding(compare, where):
    calls = itertools.count()

    def hungry(x):
        if where != "later" or next(calls):
            torch.empty(2**50)
        return x.sin()

    pair = (torch.sin, hungry) if where == "reference" else (hungry, torch.sin)
    with pytest.raises(MemoryError):
        compare(*pair, normal(4))


class HalfTotal(torch.autograd.Function):
    """x * w, with a bfloat16 total for the gradient of w."""

    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad * w, sum(grad * x)


@pytest.mark.parametrize("reference", [np.multiply, lambda x, w: np.asarray(x) * w])
def test_an_imprecise_backward_does_not_set_its_own_bound(compare, reference):
    inputs = normal(96, 64, dtype="bfloat16"), normal(64, dtype="bfloat16", seed=1)
    assert symptoms(compare(HalfTotal.apply, reference, *inputs, against="numpy")) == [BACKWARD]
    narrow = through("torch", lambda x: x, lambda grad: grad.bfloat16().float())
    inputs = normal(4, 16), normal(16, seed=1)
    result = compare(lambda x, w: narrow(x) * w, reference, *inputs, against="numpy")
    assert symptoms(result) == [BACKWARD]


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_numpy_reference_has_a_gradient_of_its_own(compare, framework):
    def reference(x, w):
        y = np.einsum("ij,jk->ik", x, w).astype(x.dtype)
        y -= y.max(-1, keepdims=True)
        y[:, 0] = 0
        return scipy.special.erf(y / np.sqrt(2)) + np.linalg.norm(x, axis=1)[:, None] * np.arange(3)

    xp, erf = {"torch": (torch, torch.erf), "jax": (jnp, jax.scipy.special.erf)}[framework]
    calls = []

    def fn(x, w):
        calls.append(1)
        y = (x @ w - xp.amax(x @ w, -1)[:, None]) * (xp.arange(3) > 0)
        return erf(y / 2**0.5) + xp.sqrt((x * x).sum(1))[:, None] * xp.arange(3)

    passes(compare(fn, reference, normal(4, 5), normal(5, 3), framework=framework, against="numpy"))
    assert len(calls) <= 12


def test_a_numpy_reference_sees_the_dtype_under_test(compare):
    def reference(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.finfo(x.dtype).eps)

    x = normal(4, 8, scale=1e-3)
    passes(compare(lambda x: F.rms_norm(x, (8,)), reference, x, against="numpy"))
    assert not compare(lambda x: F.rms_norm(x, (8,), eps=0.0), reference, x, against="numpy").ok


def test_what_numpy_makes_of_integers_is_not_rounded_to_a_half_type(compare):
    def run(angles):
        inputs = normal(256, dtype="bfloat16"), np.arange(256) * 4
        fn = lambda x, p: x * (angles(p) * 0.37).cos().to(x.dtype)  # noqa: E731
        return compare(fn, lambda x, p: x * np.cos(p * 0.37), *inputs, against="numpy", wrt=[])

    passes(run(torch.Tensor.float))
    assert not run(torch.Tensor.bfloat16).ok


def test_a_reference_that_overflows_excuses_no_other_wrong_value(compare):
    naive, x = lambda x: x.exp().sum(-1).log(), normal(8, 16) + np.float32(100)
    assert compare(naive, naive, x, wrt=[]).ok
    assert not compare(lambda x: x.logsumexp(-1) + 1, naive, x, wrt=[]).ok


def test_only_the_references_very_exception_is_excused(compare):
    def broken(grad):
        raise RuntimeError("another fault")

    x, inverse = normal(3, 3, dtype="bfloat16"), lambda x: torch.linalg.inv(x.float()).to(x.dtype)
    result = compare(
        lambda x: inverse(through("torch", lambda x: x, broken)(x)), torch.linalg.inv, x
    )
    assert symptoms(result) == [("error", "backward", "RuntimeError")]
    with pytest.raises(UsageError, match="Say which inputs have one: by wrt="):
        compare(F.batch_norm, F.batch_norm, normal(4, 3), normal(3), 1 + normal(3) ** 2)


def test_differences_judge_where_the_references_gradient_is_nan(compare):
    def safe(x, slope=1):
        return torch.where(x > 0, x.abs().sqrt(), gradient_times(slope)(x))

    reference, x = lambda x: torch.where(x > 0, x.sqrt(), x), normal(12)
    result = compare(safe, reference, x)
    assert "is not finite in" in " ".join(result.notes)
    assert result.ok
    assert compare(reference, reference, x).ok
    assert not compare(lambda x: safe(x, 1.01), reference, x).ok


def test_a_shape_that_rounding_decides(compare):
    chosen = lambda x: x[x.sigmoid() > 0.6]  # noqa: E731
    assert not compare(chosen, chosen, normal(2000, dtype="bfloat16"), wrt=[]).findings


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_a_float64_sum_whose_squares_are_out_of_range_is_bounded_like_any_other(scale):
    x = np.random.default_rng(0).standard_normal((50, 1000)) * scale

    def check(gain):
        return compare(
            lambda x: x.cumsum(1)[:, -1] * gain,
            lambda x: x.sum(1),
            [x],
            framework="numpy",
            shrink=0,
        )

    assert check(1).ok, check(1)
    assert not check(1 + 1e-12).ok
