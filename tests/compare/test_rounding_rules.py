"""What a rule of rounding allows, and what it still refuses."""

import numpy as np
import pytest
import torch

from diffharness.bounds.sums import Sum


def test_a_product_of_sums_may_be_multiplied_out_unless_it_cancels_everywhere(compare):
    a, b, c, d = np.random.default_rng(0).standard_normal((4, 200), np.float32)

    def passes(count):
        near = np.float32(-1.0001)
        b[:count], d[:count] = near * a[:count], near * c[:count]
        expanded = lambda a, b, c, d: a * c + a * d + b * c + b * d  # noqa: E731
        return compare(expanded, lambda a, b, c, d: (a + b) * (c + d), a, b, c, d, wrt=[]).ok

    assert passes(5)
    assert not passes(200)


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_a_zero_among_extreme_values_has_a_bound_of_their_size(compare, scale):
    x = np.random.default_rng(0).standard_normal(50) * scale

    def passes(error):
        function = lambda x: x / 3 * 3 - x + error * x  # noqa: E731
        return compare(function, lambda x: (x * 0.7) / 0.7 - x, x, wrt=[]).counts.keys()

    assert "mismatch" not in passes(2.0**-52)
    assert "mismatch" in passes(1e-12)


def test_a_product_with_a_mask_is_not_rounded(compare):
    x = torch.tensor([0.7, -0.3], dtype=torch.bfloat16)
    assert compare(torch.relu, lambda x: x * (x > 0), x).ok
    assert not compare(lambda x: x.relu() * 1.01, lambda x: x * (x > 0), x).ok


def test_a_sum_may_start_from_what_is_added_to_it(compare):
    rng = np.random.default_rng(0)
    x, bias = rng.standard_normal((64, 4097), np.float32), np.linspace(3e3, 4e3, 64, dtype="f4")

    def passes(error):
        def kernel(x, bias):
            return np.cumsum(np.hstack([bias[:, None], x]), 1)[:, -1] + np.float32(error)

        return compare(kernel, lambda x, bias: x.sum(1) + bias, x, bias, framework="numpy").ok

    assert passes(0)
    assert not passes(0.1)


def test_a_wrong_element_among_far_larger_ones_is_named(compare):
    x = np.float32(10.0 ** np.arange(-20, 4))
    (finding,) = compare(lambda x: x * x.sqrt() * (x > 2e-20), lambda x: x**1.5, x, wrt=[]).findings
    assert finding.detail.startswith("y[0] is 0, expected 1e-30")


def test_the_sum_of_a_long_result_in_float64_adds_no_error_of_its_own():
    ones = np.ones(2**22)
    assert Sum(ones, ones.size * 0.1, ones.size * 0.1 * 2.0**-51, "").ratio(ones * 0.1) <= 1


@pytest.mark.parametrize("small", [1e-6, 1.1e-6, 1.9e-6])
def test_equal_terms_after_a_large_one_are_all_rounded_the_same_way(compare, small):
    equal = np.full(20_000, small, np.float32)
    unequal = equal * np.random.default_rng(0).uniform(0.5, 1.5, equal.size).astype(np.float32)
    equal[0] = unequal[0] = 1

    def passes(x, factor):
        one_by_one = lambda x: torch.tensor(np.cumsum(x.numpy())[-1]) * factor  # noqa: E731
        return compare(one_by_one, lambda x: x.sum(), x, wrt=[]).ok

    assert passes(equal, 1)
    assert not passes(equal, 1.003)
    assert not passes(unequal, 1.0001)


@pytest.mark.parametrize("odd", [0, 100])
@pytest.mark.parametrize("term", [1e-3, 1.1e-3, 1.9e-3])
def test_equal_terms_that_start_from_a_bias_are_all_rounded_the_same_way(compare, term, odd):
    x, bias = np.full((4, 4097), term, np.float32), np.linspace(1100, 1400, 4, dtype="f4")
    unequal = x * np.random.default_rng(0).uniform(0.5, 1.5, x.shape).astype(np.float32)
    x[:, :odd] = unequal[:, :odd]

    def passes(x, error):
        def kernel(x, bias):
            return np.cumsum(np.hstack([bias[:, None], x]), 1)[:, -1] + np.float32(error)

        return compare(kernel, lambda x, bias: x.sum(1) + bias, x, bias, framework="numpy").ok

    assert passes(x, 0)
    assert not passes(x, 1.5)
    assert not passes(unequal, 0.1)


@pytest.mark.parametrize("kind", ["sum", "mean", "dot"])
def test_a_long_tail_of_small_terms_may_be_lost_to_the_large_ones(compare, kind):
    rng = np.random.default_rng(0)
    normal, w = rng.standard_normal((12, 65537), "f4"), rng.uniform(0.5, 1, 65537).astype("f4")
    scale = {"sum": 1, "mean": np.float32(1 / w.size), "dot": w}[kind]
    reference = (lambda x, w: x @ w) if kind == "dot" else lambda x, w: getattr(x, kind)(1)

    def passes(x, factor):
        def one_by_one(x, w):
            return np.cumsum(x * scale, 1)[:, -1] * np.float32(factor)

        return compare(one_by_one, reference, x, w, framework="numpy").ok

    assert passes(np.exp(5 * normal), 1)
    assert not passes(np.exp(5 * normal), 1.002)
    assert not passes(np.exp(normal), 1.0001)
