"""An entry that `accept` drafts excuses its own fault, and hides no other."""

import numpy as np
import pytest

import diffharness
from diffharness.store import dump, known_draft


def right(x, k):
    return np.triu(x, min(max(int(k), -(10**6)), 10**6))


def masked(x, k):
    with np.errstate(invalid="ignore"):
        return x * right(np.ones_like(x), k)


def wide(x, k):
    return right(x, k).astype(np.float64)


def in_place(x, k):
    y = right(x, k)
    x[...] = 0
    return y


def with_an_axis(x, k):
    return right(x, k)[None]


def with_a_row(x, k):
    y = right(x, k)
    return np.concatenate([y, np.zeros((*y.shape[:-2], 1, y.shape[-1]), y.dtype)], axis=-2)


def last_column_doubled(x, k):
    y = right(x, k)
    with np.errstate(over="ignore"):
        y[..., -1:] *= np.isfinite(2 * y[..., -1:]) + 1
    return y


def check(function, **options):
    given = {"dtypes": "float32", "backward": False, "select": "*-tiny-*", "name": "mine"}
    return diffharness.check("triu", function, framework="numpy", **given, **options)


def if_infinite(change):
    return lambda x, k: masked(x, k) if np.isfinite(x).all() else change(masked(x, k), x, k)


def unless_small(function, other):
    """As the accepted function on the entry's example."""
    return lambda x, k: (function if x.size <= 4 else other)(x, k)


OTHERS = {
    masked: [
        lambda x, k: x * np.nan,
        unless_small(masked, lambda x, k: np.where(right(np.ones_like(x), k), x, np.nan)),
        unless_small(masked, if_infinite(lambda y, x, k: y * np.nan)),
        unless_small(masked, if_infinite(lambda y, x, k: np.where(y == 0, np.nan, y))),
        unless_small(masked, if_infinite(lambda y, x, k: np.where(np.isinf(y), np.nan, y))),
        unless_small(masked, if_infinite(lambda y, x, k: np.where(np.isnan(y), np.inf, y))),
    ],
    wide: [
        lambda x, k: np.full(x.shape, 7.0),
        lambda x, k: wide(x, k) * (1 + 1e-6),
        lambda x, k: wide(x, k) * np.nan,
        lambda x, k: wide(x, k)[None],
    ],
    in_place: [
        lambda x, k: np.full_like(in_place(x, k), 7),
        lambda x, k: in_place(x, k).astype(np.float64),
    ],
    with_an_axis: [
        lambda x, k: np.full_like(with_an_axis(x, k), 7),
        lambda x, k: np.zeros(0, x.dtype),
    ],
    with_a_row: [
        lambda x, k: np.full_like(with_a_row(x, k), 7),
        lambda x, k: right(x, k)[..., :0, :],
        lambda x, k: np.full(x.size + 1, 7, x.dtype),
        lambda x, k: np.full((2, *x.shape), np.nan, x.dtype),
    ],
    last_column_doubled: [
        unless_small(last_column_doubled, lambda x, k: right(x, k) * np.float32(0.5)),
    ],
}


@pytest.mark.parametrize("function", OTHERS, ids=lambda function: function.__name__)
def test_an_entry_excuses_its_own_fault_alone(function, tmp_path):
    known = tmp_path / "known.toml"
    for finding in check(function, out=tmp_path / "out").findings:
        known_draft.append(known, known_draft.draft(dump.read(finding.folder), None, "examined"))
    for seed in range(3):
        result = check(function, known=known, seed=seed)
        assert result.ok, result
        assert result.counts["known"]
    assert function is not masked or check(function, known=known, tier="nightly").ok
    passed = [check(other, known=known, shrink=0).ok for other in OTHERS[function]]
    assert passed == [False] * len(passed)


def test_an_exception_of_any_name_can_be_accepted(tmp_path):
    def function(x, k):
        raise type("OpError", (Exception,), {})("no")

    (finding,) = check(function, out=tmp_path).findings
    known_draft.append(tmp_path / "k", known_draft.draft(dump.read(finding.folder), None, "seen"))
    assert set(check(function, known=tmp_path / "k").counts) == {"known"}


def test_a_wrong_dtype_is_shown_with_its_wrong_values():
    (finding,) = check(lambda x, k: np.full(x.shape, 7.0)).findings
    assert "has the dtype float64, expected float32; y[0, 0] is 7, expected" in finding.detail


def test_a_failure_says_which_key_of_an_entry_it_is_outside(tmp_path, shell):
    def scaled(factor):
        return lambda x, k: (right(x, k) * (factor if x.size > 4 else 1.01)).astype(x.dtype)

    known = tmp_path / "known.toml"
    (first, *_) = check(scaled(1.01), out=tmp_path / "first").findings
    shell("accept", first.folder, "--cause=examined", "--name=mine", "--to", known)
    (worse, *_) = check(scaled(1.5), known=known, out=tmp_path / "worse").findings
    assert worse.clues[-1] == "outside the known divergence mine, whose error does not include 0.5"
    (accepted,) = (tmp_path / "worse" / "failures").glob("*-value-mine")
    again = ("accept", accepted, "--cause=examined", "--to", known)
    assert "is known already" in shell(*again, status=2)


def test_a_failure_says_that_the_example_of_its_entry_passes(tmp_path):
    def scaled(least):
        return lambda x, k: (right(x, k) * (1.01 if x.size > least else 1)).astype(x.dtype)

    (first, *_) = check(scaled(0), out=tmp_path / "first").findings
    known_draft.append(tmp_path / "k", known_draft.draft(dump.read(first.folder), "mine", "seen"))
    (later, *_) = check(scaled(4), known=tmp_path / "k", out=tmp_path / "later").findings
    assert "mine, whose example does not fail that way on" in later.clues[-1]
