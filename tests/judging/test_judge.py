"""Each verdict, and the line between neighbouring ones."""

import dataclasses

import numpy as np
import pytest
from diffharness_adapters.numpy_backend import NumpyAdapter
from support import PLAIN, Altered, build, in_process, make, mutate, run, times, verdicts

from diffharness import Support
from diffharness.engine.loop import Engine
from diffharness.errors import UnknownName


def judged(adapter, case):
    record = run(adapter, [case])[0]
    return record.verdict, record.finding and record.finding.rpartition("/")[2]


def giving(values):
    return Altered(after=lambda y: np.array(values, y.dtype).reshape(y.shape))


def scribble(call):
    call.inputs["rois"][0, 1] += 1
    return call


@pytest.mark.parametrize(
    ("adapter", "expected"),
    [
        (Altered(), ("pass", None)),
        (Altered(after=lambda y: y[..., None]), ("mismatch", "shape")),
        (Altered(after=lambda y: y.astype("f8")), ("mismatch", "dtype")),
        (Altered(after=times(np.nan)), ("mismatch", "nan")),
        (Altered(after=times(1e300)), ("mismatch", "inf")),
        (Altered(after=times(1.01)), ("mismatch", "value")),
        (Altered(before=scribble), ("mismatch", "changed-input")),
        (Altered(after=lambda y: 1 // 0), ("error", "ZeroDivisionError")),
        (Altered(after=lambda y: y.tolist()), ("error", "TypeError")),
    ],
)
def test_verdict(adapter, expected):
    assert judged(adapter, build(PLAIN)) == expected


def test_a_key_names_everything_stable():
    records = run(Altered(after=times(2)), [build(PLAIN, seed=0), build(PLAIN, seed=1)])
    assert {record.finding for record in records} == {
        f"roi_align/tested/cpu/float32/{check}/value" for check in ("forward", "backward")
    }


def test_a_bin_edge_is_imprecise_only_where_floating_point_puts_it():
    def last_bin(length, value, bins=7):
        right = [-(-(p + 1) * length // bins) - 1 for p in range(bins - 1)]
        case = make("roi_pool", range(70), [0, 0, 0, length - 1, 0], (1, bins))
        return judged(giving([*right, value]), case)

    assert last_bin(57, 56) == ("pass", None)
    assert last_bin(57, 57) == ("imprecise", "bin-edge")
    assert last_bin(57, 58) == ("mismatch", "value")
    assert last_bin(57, 57, bins=8) == ("mismatch", "value")


@pytest.mark.parametrize(
    "formula",
    [
        "np.linspace(0, length, bins + 1)",
        "np.arange(bins + 1, dtype='f4') * (np.float32(length) / np.float32(bins))",
        "np.cumsum(np.r_[0, [length / bins] * bins].astype('f4'))",
    ],
)
def test_bin_edges_in_floating_point_are_imprecise(formula, monkeypatch):
    exact = (
        "edges[:, :-1] // bins).clip(0, side)\n"
        "    stop = (start + (edges[:, 1:] + bins - 1) // bins)"
    )
    edges = f"np.array([{formula} for length in length.ravel().tolist()])"
    rounded = (
        f"np.floor(e := {edges})[:, :-1, None].astype(int)).clip(0, side)\n"
        "    stop = (start + np.ceil(e)[:, 1:, None].astype(int))"
    )
    mutate(monkeypatch, exact, rounded)
    chosen = [build(f"roi_pool-float32-sweep-bins={bins}") for bins in (6, 14, 15)]
    assert verdicts(run(NumpyAdapter(), chosen)) - {"pass"} == {"imprecise"}


def test_a_count_through_a_reciprocal_is_imprecise():
    assert np.ceil(np.float32(21) * (np.float32(1) / np.float32(7))) == 4
    case = make("roi_align", np.arange(22) ** 2, [0, 0, 0, 21, 1], (1, 7))

    def with_samples(count):
        arguments = {**case.call.arguments, "sampling_ratio": count}
        return Altered(lambda call: dataclasses.replace(call, arguments=arguments))

    assert judged(with_samples(3), case) == ("pass", None)
    assert judged(with_samples(4), case) == ("imprecise", "sample-count")
    assert judged(with_samples(2), case) == ("mismatch", "value")


def test_no_empty_passes():
    zeros = make("roi_align", np.zeros((4, 4)), [0, 1, 1, 3, 3])
    assert run(Altered(), [zeros])[0].detail == "zeros would pass"
    swamped = make("roi_average_pool", [1, -1 + 2**-20], [0, 0, 0, 1, 0], dtype="float32")
    assert judged(Altered(), swamped) == ("inconclusive", None)
    assert judged(giving(1), zeros) == ("mismatch", "value")


@pytest.mark.parametrize("geometry", ["outside", "none"])
def test_zeros_pass_where_they_are_the_point(geometry):
    records = run(Altered(), [build(f"roi_align-float32-tiny-batched-{geometry}-normal")])
    assert [record.verdict for record in records] == ["pass", "pass"]


class Claiming(NumpyAdapter):
    def __init__(self, **support):
        self.support = Support(**{"dtypes": ["float32"], "layouts": ["batched"], **support})

    def supports(self):
        return {"cpu": {"roi_align": self.support, "roi_pool": self.support}}


@pytest.mark.parametrize(
    ("case_id", "details"),
    [
        (PLAIN.replace("batched", "unbatched"), ["no unbatched layout"] * 2),
        (PLAIN.replace("float32", "float64"), ["no float64"] * 2),
        (f"ps_{PLAIN}", ["no ps_roi_align"] * 2),
        (f"{PLAIN}-x_memory=sliced", ["no strides"] * 2),
        (f"{PLAIN}-grad_memory=transposed", ["", "no strides"]),
        ("roi_align-float32-rejects-zero_width", ["no check of zero_size"]),
    ],
)
def test_what_is_not_claimed_is_unsupported(case_id, details):
    records = run(Claiming(), [build(case_id)])
    assert [record.detail for record in records] == details
    assert [r.verdict for r in records] == ["unsupported" if d else "pass" for d in details]


def test_rejects():
    case = build("roi_align-float32-rejects-index_past_end")
    assert judged(Altered(), case) == ("pass", None)
    assert judged(Altered(lambda call: build(PLAIN).call), case) == ("mismatch", "accepted")


def test_declared_conventions_are_the_ones_judged_by():
    case = make("roi_pool", [1, 2, 3], [0, 0, 0, 2, 0])
    assert judged(Claiming(conventions={"box_end": "exclusive"}), case) == ("mismatch", "value")
    with pytest.raises(UnknownName, match="Did you mean 'exclusive'"):
        Engine().run(case, in_process(Claiming(conventions={"box_end": "exclusiv"})), "cpu")
