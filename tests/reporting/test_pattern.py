"""Where the wrong elements lie: in words, and in the arrays that the page is given."""

import io
import itertools
import re
import zipfile

import numpy as np
import pytest
from diffharness_reports.html.arrays import Arrays

import diffharness
from diffharness.engine.pattern import describe

NCHW = ("image", "channel", "row", "column")


def mask(shape, *parts):
    wrong = np.zeros(shape, bool)
    for part in parts:
        wrong[part] = True
    return wrong


@pytest.mark.parametrize(
    ("wrong", "axes", "words"),
    [
        (mask((64, 48), np.s_[:, -1]), (), "all in the last column"),
        (mask((200, 8), np.s_[128:]), (), "all in rows 128 and up"),
        (mask((2, 16, 3, 3), np.s_[:, ::4]), NCHW, "all in every fourth channel"),
        (mask((100,), np.s_[31::32]), (), "all in every 32nd element from 31"),
        (mask((64, 48), -1, np.s_[:, -1]), (), "all in the last row or in the last column"),
        (mask((70, 40), np.s_[64:], np.s_[:, 32:]), (), "in rows 64 and up or in columns 32 and"),
        (mask((3, 4, 5, 5), np.s_[1, :, 0]), NCHW, "all in image 1, in row 0"),
        (mask((3, 9, 9), np.s_[2, 2:5]), (), "all in the last index along axis 0, in rows 2 to 4"),
        (mask((4, 9), np.s_[:, [0, 8]]), ("m", "n"), "all in indices 0 and 8 along n"),
        (np.triu(np.ones((2, 5, 7), bool), 1), (), "all above the diagonal"),
        (np.eye(4, dtype=bool), ("too few",), "all on the diagonal"),
    ],
)
def test_a_pattern_in_words(wrong, axes, words):
    assert words in describe(wrong, axes)


@pytest.mark.parametrize(
    "wrong",
    [
        *(np.ones(shape, bool) for shape in ((), (0, 3), (1, 1), (5, 5))),
        mask((9, 9), np.s_[3, 4]),
        np.random.default_rng(0).random((4, 30, 30)) < 0.3,
    ],
)
def test_no_pattern_is_made_up(wrong):
    assert describe(wrong) == ""


def cells_of(words, shape):
    """The elements that a phrase on a matrix names, read independently of how it was made."""
    row, column = np.indices(shape)
    if side := re.fullmatch(r"(.*) the diagonal", words):
        sides = {"on": row == column, "below": row > column, "above": row < column}
        return np.any([sides[each] for each in side[1].split(" or ")], axis=0)
    for joint, combine in ((", ", np.all), (" or ", np.any)):
        if joint in words:
            return combine([cells_of(each, shape) for each in words.split(joint)], axis=0)
    index, numbers = row if "row" in words else column, [*map(int, re.findall(r"\d+", words))]
    if step := re.search(r"every (\w+)", words):
        return index % (2 + ["second", "third", "fourth"].index(step[1])) == sum(numbers)
    if "last" in words:
        return index == index.max()
    if " to " in words or "and up" in words:
        return (numbers[0] <= index) & (index <= [*numbers, index.max()][1])
    return np.isin(index, numbers)


@pytest.mark.parametrize("shape", [(3, 3), (1, 10), (10, 1)])
def test_whatever_is_said_of_any_mask_is_true(shape):
    said = 0
    for bits in itertools.product([False, True], repeat=shape[0] * shape[1]):
        wrong = np.reshape(bits, shape)
        if words := describe(wrong).removeprefix("all "):
            named = cells_of(words, shape)
            assert named[wrong].all(), (wrong, words)
            assert not named.all(), (wrong, words)
            said += 1
    assert said > 200


def test_the_result_and_the_dump_name_the_ops_axes():
    def pool(x, kernel_size, stride, **defaults):
        y = x.copy()
        y[:, 3::4] += 1
        return y

    x = np.random.default_rng(0).normal(size=(2, 12, 3, 3)).astype("float32")
    result = diffharness.check(
        "max_pool2d",
        pool,
        **{"framework": "numpy", "backward": False, "conventions": {"index_base": "none"}},
        **{"cases": [{"x": x, "kernel_size": 1, "stride": 1}], "select": "*-own*"},
        dtypes="float32",
    )
    words = "54 of 216 elements are wrong, all in every fourth channel from 3"
    assert f"In y before shrinking, {words}" in repr(result)
    assert words in result.findings[0].dump


def drawn(wrong, room, order="C"):
    got = np.arange(wrong.size, dtype=float).reshape(wrong.shape)
    parts = {"got": got, "expected": got + wrong, "bound": got * 0, "ratio": wrong * 2.0}
    np.savez(file := io.BytesIO(), **{f"y_{k}": v.copy(order) for k, v in parts.items()})
    (result,) = Arrays(zipfile.ZipFile(file)).results(None, {}, room)
    return result


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1100, 1000), (70, 3, 65, 9), (4097,), (5, 200, 1, 1)])
def test_the_map_and_the_figures_of_a_large_array(shape, order):
    wrong = mask(shape, (0,) * len(shape), np.s_[..., -1][1:] if len(shape) == 1 else -1)
    result, flat = drawn(wrong, 400, order), np.arange(wrong.size).reshape(shape)
    assert result["wrong"] == wrong.sum()
    for each in result["maps"]:
        levels = np.array([*map(int, each["levels"])])
        hit = np.argwhere(wrong)[:, each["axes"]] // each["steps"]
        bins = [-(-shape[axis] // step) for axis, step in zip(each["axes"], each["steps"])]  # noqa: B905
        assert {*np.flatnonzero(levels)} == {*np.ravel_multi_index(hit.T, bins)}
    assert {axis for each in result["maps"] for axis in each["axes"]} == {
        axis for axis, side in enumerate(shape) if side > 1
    }
    shown = set()
    for window in result["windows"]:
        rows = np.atleast_2d(flat[tuple(window["lead"])])[window["top"] :][: window["rows"]]
        values = rows[:, window["left"] :][:, : window["columns"]].ravel().tolist()
        assert [*map(float, window["got"].split(","))] == values
        shown |= {*values}
    assert len(shown) <= 400
    assert {0, wrong.size - 1} <= shown
