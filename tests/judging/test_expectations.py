"""The rules for jumps, ties and extremes: each accepts what is legal and refuses the rest."""

import numpy as np
import pytest
from support import accepts, backward, forward, make

from diffharness.bounds import Bounded, connected
from diffharness.precision import Precision


def test_a_corner_near_a_half_may_go_either_way_but_not_between():
    case = make("roi_pool", [0, 1, 2, 3, 4], [0, 0, 0, 2.5 / 0.6, 0], spatial_scale=0.6, grad=1)
    assert [accepts(forward(case), y) for y in (1, 2, 2.5, 3, 4)] == [0, 1, 0, 1, 0]
    assert accepts(backward(case), [0, 0, 1, 0, 0])
    assert accepts(backward(case), [0, 0, 0, 1, 0])
    assert not accepts(backward(case), [0, 0, 0.5, 0.5, 0])


def test_an_exact_half_tests_the_rounding_rule():
    case = make("roi_pool", [0, 1, 2, 3, 4], [0, 0, 0, 5, 0], spatial_scale=0.5)
    assert [accepts(forward(case), y) for y in (2, 3)] == [False, True]
    assert [accepts(forward(case, rounding="half_even"), y) for y in (2, 3)] == [True, False]


@pytest.mark.parametrize(("low", "high"), [(-1, 0), (3, 4)])
def test_a_sample_on_the_edge(low, high):
    def legal(scale):
        box = np.array([0, low, 0, high, 1]) / scale
        case = make("roi_align", [8, 8, 8], box, spatial_scale=scale, sampling_ratio=1)
        return [y for y in (0, 4, 8) if accepts(forward(case), y)]

    assert legal(0.5) == [8]
    assert legal(0.6) == [0, 8]


def test_an_adaptive_count_on_an_integer():
    def legal(scale):
        box = np.array([0, 1, 0, 2, 1]) / [1, scale, 1, scale, 2 * scale]
        case = make("roi_align", [0, 8, 0], box, spatial_scale=scale)
        return [y for y in (8, 7, 6) if accepts(forward(case), y)]  # 8: one sample; 6: two

    assert legal(0.5) == [8]
    assert legal(0.6) == [8, 6]


def test_overlapping_rois_choose_independently():
    rois = [[0, 0, 0, 1.5 / 0.6, 0]] * 3
    grad = np.array([1, 10, 100]).reshape(3, 1, 1, 1)
    expectation = backward(make("roi_pool", [0, 1, 2], rois, spatial_scale=0.6, grad=grad))
    assert all(accepts(expectation, [0, n, 111 - n]) for n in (0, 1, 10, 11, 100, 101, 110, 111))
    assert not accepts(expectation, [0, 50, 61])


def test_a_search_that_cannot_finish_decides_nothing():
    case = make("roi_pool", range(9), [[0, 0, 0, 1.5 / 0.6, 0]] * 12, spatial_scale=0.6, grad=1)
    got = np.zeros((1, 1, 1, 9))
    got[..., 1:3] = 5.5, 6.5
    assert backward(case).compare(got).undecided
    got[..., 8] = 1  # where no choice reaches
    comparison = backward(case).compare(got)
    assert not comparison.ok
    assert not comparison.undecided


@pytest.mark.parametrize("op", ["roi_pool", "roi_max_align"])
@pytest.mark.parametrize(
    ("gradient", "right"),
    [
        ([6, 0, 0, 0], True),
        ([0, 0, 0, 6], True),
        ([2, 0, 2, 2], True),
        ([1, 0, 5, 0], True),
        ([6, 0, 6, 6], False),
        ([0, 0, 0, 0], False),
        ([2, 0, 2, 2.01], False),
        ([0, 6, 0, 0], False),
        ([7, 0, -1, 0], False),
        ([2, 0, np.nan, 2], False),
    ],
)
def test_ties(op, gradient, right):
    box = [0, 0, 0, 3, 0] if op == "roi_pool" else [0, 0, 0, 4, 1]
    assert accepts(backward(make(op, [5, 1, 5, 5], box, grad=6)), gradient) == right


def test_separate_ties_cannot_trade_gradient():
    expectation = backward(make("roi_pool", [5, 5, 7, 7], [0, 0, 0, 3, 0], (1, 2), grad=1))
    assert accepts(expectation, [0, 1, 0.5, 0.5])
    assert not accepts(expectation, [1, 1, 0, 0])


def test_a_tie_with_a_sample_off_the_map_may_take_the_gradient():
    expectation = backward(make("roi_max_align", [0, -1], [0, -3, 0, 2, 1], grad=1))
    assert accepts(expectation, [0, 0])
    assert accepts(expectation, [1, 0])
    assert not accepts(expectation, [2, 0])


def test_groups_follow_chains_of_shared_cells():
    ties, cells = np.array([0, 0, 1, 1, 2, 2, 3, 3]), np.array([9, 8, 1, 2, 8, 7, 7, 3])
    assert connected(ties, cells).tolist() == [1, 1, 0, 0, 1, 1, 1, 1]


def bounded(value, dtype, bound=1e-9):
    return Bounded(np.array([value]), {"test": np.array([bound])}, Precision.of(dtype))


def test_a_half_type_gets_one_rounding():
    expectation = bounded(1 + 0.3 * 2**-10, "float16")
    assert accepts(expectation, 1)
    assert not accepts(expectation, 1 + 2**-10)


def test_a_copied_value_gets_none():
    assert not accepts(forward(make("roi_pool", [1], [0] * 5, dtype="float16")), 1 - 2**-11)


def test_only_a_denormal_may_be_flushed():
    assert accepts(bounded(5e-5, "float16"), 0)
    assert not accepts(bounded(5e-5, "float16"), 2e-5)
    assert not accepts(bounded(7e-5, "float16"), 0)
    assert accepts(
        forward(make("roi_average_pool", [5e-5, 2e-4], [0, 0, 0, 1, 0], 1, "float16")), 1e-4
    )


def test_only_a_value_past_the_largest_may_overflow():
    assert accepts(bounded(7e4, "float16"), np.inf)
    assert not accepts(bounded(7e4, "float16"), -np.inf)
    assert not accepts(bounded(7e4, "float16"), 65504)
    assert not accepts(bounded(6e4, "float16"), np.inf)
    assert not accepts(bounded(1, "float16", bound=1e3), np.nan)


def test_a_tie_that_reaches_past_the_rois_in_doubt_does_not_end_the_search():
    # Scaled, the first two boxes have a corner within a rounding of 4.5 and of 11.5.
    x = [[3, 1, 1, 2, 1, 1, 2, 4, 3, 2, 4, 2], [4, 1, 2, 2, 1, 2, 4, 1, 4, 4, 1, 2]]
    rois = [[0, 7.5, 0, 11, 1], [0, 3, 0, 19.166666, 1], [0, 0, 0, 20, 1]]
    grad = np.arange(1, 19).reshape(3, 1, 3, 2)
    case = make("roi_pool", x, rois, (3, 2), grad=grad, spatial_scale=0.6)
    expectation = backward(case, rounding="half_even")
    right = np.array(
        [[13, 0, 0, 0, 1, 0, 0, 70, 0, 0, 0, 0], [32, 0, 0, 0, 0, 8, 35, 0, 12, 0, 0, 0]]
    )
    assert accepts(expectation, right)
    right[0, 0] += 1
    assert not accepts(expectation, right)
