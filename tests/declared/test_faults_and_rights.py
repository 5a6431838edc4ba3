"""Planted faults are caught, shrunk and explained. benchmarks/declared.py has all, on ten seeds."""

import time

import pytest
from declared_faults import FAULTS, ops
from test_declared_ops import PAIRS, jax_rms_norm

import diffharness

SHRUNK = (
    *("one_block_a_row", "no_max_subtraction", "last_tile_is_dropped", "eps_is_a_constant"),
    *("aligned_path_skips_a_column", "index_in_a_byte", "broadcast_gradient_is_a_mean"),
    *("one_hot_times_minus_infinity", "empty_segment_takes_a_row", "offset_is_ignored"),
)


def check(name, **options):
    op, function, dtype, *_ = FAULTS[name]
    return diffharness.check(op, function, framework="torch", dtypes=dtype, **options)


@pytest.mark.parametrize("name", SHRUNK)
def test_a_fault_is_shrunk_and_gets_its_clue(name):
    fault, found = FAULTS[name], check(name, shrink=60, backward="gradient" in name).findings[0]
    assert fault.is_sized or max(x.size for x in found.call.inputs.values()) <= 16
    assert found.fails
    assert fault.clue in "; ".join(found.clues)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("masked_first_tile", "values"),
        ("variance_in_one_pass", "values"),
        ("every_tie_gets_the_gradient", "values"),
        ("backward_divides_by_the_weight", "values"),
        ("mask_is_minus_ten_thousand", "values"),
        ("upstream_taken_as_contiguous", "memory"),
        ("takes_only_python_floats", "memory"),
        ("weight_gradient_of_128_rows", "sizes"),
        ("grid_is_capped", "edges"),
    ],
)
def test_a_fault_shows_in_its_family_and_not_in_a_plain_case(name, family):
    result = check(name, shrink=0, select=["*-sizes", f"*-{family}-*"])
    assert not result.ok
    assert not [case for each in result.findings for case in each.cases if case.endswith("-sizes")]


def test_an_overflow_gets_its_cause_and_the_name_that_rules_it_out():
    found = check("softplus_overflows", backward=False).findings[0]
    assert "overflows" in found.cause
    assert 'unsupported=["large_values"]' in found.remedy
    assert check("softplus_overflows", unsupported=["large_values"]).ok


def test_an_empty_input_is_ruled_out_by_the_name_in_its_message():
    assert 'unsupported=["empty"]' in str(check("launches_an_empty_grid", select="*-edges-*_0"))
    assert check("launches_an_empty_grid", unsupported="empty", select="*-edges-*").ok


@pytest.mark.parametrize("name", PAIRS)
def test_a_right_implementation_passes(name):
    select = "*-values-*" if name == "causal_attention" else "*"
    result = diffharness.check(*PAIRS[name], framework="torch", dtypes="bfloat16", select=select)
    assert result.ok, result
    assert not result.findings
    assert result.counts["pass"] > 30


def test_a_numpy_scalar_may_widen_the_result_as_the_framework_defines():
    def promoting(x, w, eps):
        return jax_rms_norm(x, w, 1e-5) + eps * 0

    options = {"framework": "jax", "dtypes": "bfloat16", "select": "*-memory-eps*"}
    assert diffharness.check(ops.rms_norm, promoting, **options).counts == {"pass": 4}


def test_a_budget_gives_each_family_its_most_telling_cases_first(monkeypatch):
    calls = []
    monkeypatch.setattr(time, "monotonic", lambda: float(len(calls)))

    def slow(x, w, eps):
        calls.append(x.shape)
        return FAULTS["one_block_a_row"].function(x, w, eps)

    options = {"framework": "torch", "dtypes": "float32", "backward": False, "shrink": 0}
    result = diffharness.check(ops.rms_norm, slow, budget=12, **options)
    assert "rms_norm-float32-edges-n_1025" in result.findings[0].cases
    assert sum(result.counts.values()) < 24
    assert "cases that the budget left no time for" in str(result)
