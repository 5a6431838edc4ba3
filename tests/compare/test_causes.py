"""Lost precision and other faults that have a cause, and those that only look like them."""

import pytest
import torch
import torch.nn.functional as F
from any_ops import normal, passes, through


def cause_of(result):
    assert not result.ok
    return result.findings[0].cause


def in_tiles(a, b, keep):
    total = 0
    for x, y in zip(a.split(64, 1), b.split(64), strict=True):
        total = (total + x.float() @ y.float()).to(keep)
    return total.to(a.dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_half_accumulator(compare, dtype):
    inputs = normal(16, 256, dtype=dtype), normal(256, 16, dtype=dtype, seed=1)
    passes(compare(lambda a, b: in_tiles(a, b, torch.float32), torch.matmul, *inputs))
    half = lambda a, b: in_tiles(a, b, a.dtype)  # noqa: E731
    result = compare(half, torch.matmul, *inputs, wrt=[])
    assert cause_of(result).startswith("a half accumulator")
    assert 'allow="half-arithmetic"' in str(result)
    allowed = {"allow": "half-arithmetic", "wrt": []}
    passes(compare(half, torch.matmul, *inputs, **allowed))
    assert not compare(lambda a, b: half(a, b) * 1.06, torch.matmul, *inputs, **allowed).ok


def test_a_dropped_term_is_no_half_accumulator(compare):
    a, b = normal(16, 256, dtype="bfloat16"), normal(256, 16, dtype="bfloat16", seed=1)
    a[:, -1] /= 16
    assert cause_of(compare(lambda a, b: a[:, :-1] @ b[:-1], torch.matmul, a, b, wrt=[])) is None


@pytest.mark.parametrize("half", [0, 2**12])
def test_tf32(compare, half):
    def cut(x):
        return ((x.contiguous().view(torch.int32) + half) & -(2**13)).view(torch.float32)

    inputs, tf32 = [normal(16, 64), normal(64, 16, seed=1)], lambda a, b: cut(a) @ cut(b)
    result = compare(tf32, torch.matmul, *inputs, wrt=[])
    assert cause_of(result).startswith("TF32")
    assert 'allow="tf32"' in str(result)
    passes(compare(tf32, torch.matmul, *inputs, wrt=[], allow="tf32"))
    assert not compare(lambda a, b: a @ b * 1.01, torch.matmul, *inputs, wrt=[], allow="tf32").ok


def test_an_error_of_the_size_of_tf32_is_not_called_that(compare):
    inputs = normal(16, 64), normal(64, 16, seed=1)
    assert cause_of(compare(lambda a, b: (a + 1e-4) @ b, torch.matmul, *inputs, wrt=[])) is None


def test_a_step_through_a_narrower_type(compare):
    result = compare(lambda x: x.exp().half().float().sin(), lambda x: x.exp().sin(), normal(50))
    assert cause_of(result) == "precision is lost: a step goes through float16"


def test_a_step_is_held_to_float32_where_the_reference_asks_for_it(compare):
    def centred(x):
        return x - x.mean(-1, keepdim=True)

    x = normal(8, 64, dtype="bfloat16")
    x += x.dtype.type(20)
    assert compare(centred, centred, x, wrt=[]).ok
    result = compare(centred, lambda x: centred(x.float()).to(x.dtype), x, wrt=[])
    assert "a step that the reference keeps in float32" in cause_of(result)


def test_float32_within_torch_is_not_the_references_wish(compare):
    def rounded_early(x, w):
        return F.rms_norm(x, (32,), eps=1e-6) * w

    inputs = normal(64, 32, dtype="bfloat16"), normal(32, dtype="bfloat16", seed=1)
    passes(compare(rounded_early, lambda x, w: F.rms_norm(x, (32,), w, 1e-6), *inputs))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_constant_factor(compare, dtype):
    x = normal(50, dtype=dtype)
    result = compare(lambda x: x.sin() * 1.25, torch.sin, x)
    assert [each.cause for each in result.findings] == [
        f"{name} is off by a constant factor of 1.25" for name in ("y", "grad_x")
    ]


def test_one_wrong_element_is_no_factor(compare):
    assert cause_of(compare(lambda x: x.sum() * 1.25, torch.sum, normal(50), wrt=[])) is None


def test_a_missing_gradient(compare):
    result = compare(lambda x, weight: x * weight.detach(), torch.mul, normal(9), normal(9, seed=1))
    assert cause_of(result).startswith("the gradient is missing: grad_weight is all zeros")


def test_a_random_op_gets_the_advice_to_seed_it(compare):
    def seeded(x):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return F.dropout(x)

    passes(compare(seeded, seeded, normal(40)))
    assert not compare(lambda x: seeded(x) * 1.001, seeded, normal(40)).ok
    result = compare(F.dropout, F.dropout, normal(40))
    assert "random" in cause_of(result)
    assert "Seed a random op" in str(result)


def test_a_gradient_that_changes_from_call_to_call(compare):
    noisy = through("torch", lambda x: x, lambda grad: grad * (1 + 1e-3 * torch.randn_like(grad)))
    assert "two results" in cause_of(compare(lambda x: noisy(x).sin(), torch.sin, normal(40)))


def test_cancellation_is_no_accumulator_and_a_harmless_cast_is_no_cause(compare):
    x = normal(8, 64, dtype="bfloat16")
    x += x.dtype.type(4)
    moments = lambda x: (x * x).mean(-1) - x.mean(-1) ** 2  # noqa: E731
    result = compare(moments, lambda x: x.var(-1, correction=0), x, wrt=[])
    assert cause_of(result).startswith("the formula is right in float64")
    naive = lambda x: (1 + x).log() * (torch.ones(1).half() * 1).float()  # noqa: E731
    assert "float16" not in cause_of(compare(naive, torch.log1p, normal(40, scale=1e-4), wrt=[]))


def test_a_fault_beside_a_gradient_that_the_reference_stops_is_not_blamed_on_it(compare):
    reference = lambda table, rows: F.embedding(rows, table, padding_idx=0)  # noqa: E731
    lossy = through("torch", lambda x: x, lambda grad: grad.flip(0))
    inputs = normal(3, 4), torch.tensor([0, 1, 2, 0])
    assert cause_of(compare(lambda t, rows: reference(lossy(t), rows), reference, *inputs)) is None
