"""`compare` on right and wrong implementations. `benchmarks/any_op.py` runs many more seeds."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from anyop_ops import OPS, SEVEN, gelu, layer_norm, normal, passes, planted_gain, softmax, symptoms

from diffharness import compare, dtypes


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
