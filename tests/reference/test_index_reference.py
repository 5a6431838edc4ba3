"""The index ops' reference against loops in exact arithmetic, and against wrong results."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import support
from diffharness_adapters.reference.index import sources

from diffharness import Call, dtypes, registry
from diffharness.engine.judge import Judge
from diffharness.errors import InvalidInput
from diffharness.extend import Case
from diffharness.spec import validation
from diffharness.spec.op import conventions_of
from diffharness.workers.executor import Returned

INF, NAN = np.inf, np.nan


def case_of(op, x, dtype="float32", grad=None, **arguments):
    op, kind = registry.op(op), dtypes.by_name(dtype)
    call = Call(op.name, {"x": np.array(x, kind)}, {**op.defaults, **arguments}, "plain")
    op.validate(call)
    return Case("made", call, dtype, None if grad is None else [np.array(grad, kind)])


def pool(x, kernel_size, stride=1, **more):
    return case_of(
        "max_pool2d", np.array(x, ndmin=4), kernel_size=kernel_size, stride=stride, **more
    )


def judge(case, *results, backward=None, **conventions):
    """The verdict and symptom of these forward results, or of the gradient that follows them."""
    op = registry.op(case.call.op)
    judge = Judge(op, case, conventions_of(op, conventions))

    def returned(check, arrays):
        pairs = zip(arrays, judge.results(check), strict=True)
        typed = [
            np.array(a, r.dtype.replace("integer", "int64")).reshape(r.shape) for a, r in pairs
        ]
        return Returned(typed, ())

    forward = returned("forward", results)
    if backward is None:
        judgement = judge("forward", forward)
    else:
        judgement = judge("backward", returned("backward", [backward]), forward)
    return judgement.symptom or str(judgement.verdict)


def loop_pool(x, kernel_size, stride, padding, dilation, ceil_mode):
    """The first maximum of each window of one plane, and its index."""
    lines = []
    sizes = (np.broadcast_to(each, 2).tolist() for each in (kernel_size, stride, padding, dilation))
    for side, kernel, step, pad, gap in zip(x.shape, *sizes, strict=True):
        starts, reach = [-pad], (kernel - 1) * gap + 1
        while starts[-1] + step + reach <= side + pad:
            starts.append(starts[-1] + step)
        if ceil_mode and starts[-1] + reach < side + pad and starts[-1] + step < side:
            starts.append(starts[-1] + step)
        lines.append([[i for i in range(s, s + reach, gap) if 0 <= i < side] for s in starts])
    best = [
        [max(itertools.product(down, across), key=lambda cell: x[cell]) for across in lines[1]]
        for down in lines[0]
    ]
    return [[x[c] for c in row] for row in best], [
        [i * x.shape[1] + j for i, j in row] for row in best
    ]


def test_max_pool_agrees_with_loops():
    chosen = [*support.cases("max_pool2d-*-tiny-*-distinct", "max_pool2d-*-tiny-*-extremes")]
    chosen += support.cases("max_pool2d-*-edges*", tier="nightly")
    assert len(chosen) > 250
    for case in chosen:
        y, indices = support.reference(case).forward()
        values, cells = loop_pool(
            dtypes.exact(case.call.inputs["x"])[-1, -1], **case.call.arguments
        )
        assert y.value[-1, -1].tolist() == values, case.id
        assert indices.value[-1, -1].tolist() == cells, case.id


def source_of(i, side, size, scale, coordinates, rounding):
    """As ONNX's Resize defines it."""
    half = Fraction(1, 2)
    centred = (i + half) / scale - half
    coordinate = {
        "asymmetric": i / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred if size > 1 else 0,
        "half_pixel_symmetric": side * half * (1 - size / (side * scale)) + centred,
        "align_corners": Fraction(i * (side - 1), max(size - 1, 1)),
    }[coordinates]
    cell = {
        "floor": math.floor(coordinate),
        "ceil": math.ceil(coordinate),
        "round_prefer_floor": math.ceil(coordinate - half),
        "round_prefer_ceil": math.floor(coordinate + half),
    }[rounding]
    return min(max(cell, 0), side - 1)


@pytest.mark.parametrize("rounding", sources.ROUNDINGS)
@pytest.mark.parametrize("coordinates", sources.COORDINATES)
def test_upsampling_agrees_with_fractions(coordinates, rounding):
    rules = {"coordinates": coordinates, "rounding": rounding}
    for side, scale in itertools.product((1, 2, 7, 13), (0.5, 0.6, 1, 1.25, 1.7, 2, 3)):
        if size := math.floor(side * scale):
            for given, ratio in (
                ({"scales": (scale,)}, scale),
                ({"sizes": (size,)}, Fraction(size, side)),
            ):
                y = support.forward(case_of("upsample_nearest", range(side), **given), **rules)
                right = [source_of(i, side, size, Fraction(ratio), **rules) for i in range(size)]
                assert y.value.tolist() == right, given


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_no_usual_formula_for_a_source_cell_is_a_mismatch(kind):
    for side, size in itertools.product(range(2, 50, 4), range(1, 50)):
        case, i = (
            case_of("upsample_nearest", range(1, side + 1), sizes=(size,)),
            np.arange(size, dtype=kind),
        )
        scale = kind(size) / kind(side)
        for coordinate in (
            i / scale,
            i * (1 / scale),
            i * (kind(side) / kind(size)),
            i / size * side,
        ):
            assert judge(case, np.floor(coordinate) + 1) in ("pass", "source-cell")


@pytest.mark.parametrize("op", ["max_pool2d", "upsample_nearest", "tril", "triu"])
def test_the_gradient_is_the_adjoint(op):
    chosen = [c for c in support.cases(f"{op}-float32-tiny-*distinct*") if c.call.inputs["x"].size]
    assert len(chosen) > 20
    for case in chosen:
        y, grad_x = support.forward(case).value, support.backward(case).value
        sent, received = (y * case.grad_outputs[0]).sum(), (grad_x * case.call.inputs["x"]).sum()
        assert sent == pytest.approx(received, rel=1e-9, abs=1e-9), case.id


@pytest.mark.parametrize("op", support.INDEX_OPS)
def test_every_case_is_what_it_says(op):
    for case in support.cases(f"{op}-*"):
        assert not validation.case_problem(registry.op(op), case), case.id
        if case.invalid:
            with pytest.raises(InvalidInput):
                registry.op(op).validate(case.call)


def test_an_index_points_at_a_maximum_of_its_own_window():
    case = pool([[5, 5, 1, 5]], (1, 2))
    assert judge(case, [5, 5, 5], [0, 1, 3]) == "pass"
    assert judge(case, [5, 5, 5], [1, 1, 3]) == "pass"
    assert judge(case, [5, 5, 5], [3, 1, 3]) == "value"
    assert judge(case, [5, 5, 5], [0, 2, 3]) == "value"


def test_an_index_has_an_integer_type():
    case, y = pool([[1, 2]], (1, 2)), np.full((1, 1, 1, 1), 2, np.float32)
    op = registry.op("max_pool2d")
    verdicts = {
        name: Judge(op, case, conventions_of(op, {}))(
            "forward", Returned([y, np.ones(y.shape, name)], ())
        )
        for name in ("uint8", "int32", "float32", "bool")
    }
    assert [each.symptom for each in verdicts.values()] == [None, None, "dtype", "dtype"]
    assert verdicts["float32"].detail == "indices has the dtype float32, expected an integer type"


@pytest.mark.parametrize(
    ("base", "indices"),
    [("plane", [2, 3]), ("tensor", [2, 9]), ("window", [2, 3]), ("tensor_columns", [4, 7])],
)
def test_what_an_index_counts_from(base, indices):
    case = pool([[[0, 0, 7], [0, 0, 0]], [[0, 0, 0], [8, 0, 0]]], (2, 3))
    assert judge(case, [7, 8], indices, index_base=base) == "pass"
    assert judge(case, [7, 8], [indices[0], 5], index_base=base) == "value"


def test_the_last_window_under_ceil_mode():
    case = pool(np.ones((3, 3)), 2, 2, padding=1, ceil_mode=True, grad=np.ones((1, 1, 2, 2)))
    assert support.forward(case).value.shape == (1, 1, 2, 2)
    lowest, indices = np.finfo(np.float32).min, [[0, 1, -1], [3, 4, 77], [0, 0, 0]]
    kept = [[1, 1, -INF], [1, 1, lowest], [-INF, -INF, -INF]], indices
    assert judge(case, *kept, last_window="kept") == "pass"
    assert judge(case, np.ones((3, 3)), indices, last_window="kept") == "value"
    gradient = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 0]])
    assert judge(case, *kept, backward=gradient, last_window="kept") == "pass"
    assert judge(case, *kept, backward=gradient + np.eye(3), last_window="kept") == "value"


def test_a_window_that_starts_past_the_map_is_dropped():
    case = pool([[1, 2], [3, 4]], 1, 2, ceil_mode=True)
    assert support.forward(case).value.tolist() == [[[[1]]]]


@pytest.mark.parametrize(
    ("gradient", "verdict"),
    [([1, 0], "pass"), ([0.5, 0.5], "pass"), ([1, 1], "value"), ([0, 0], "value")],
)
def test_tied_cells_share_one_gradient(gradient, verdict):
    assert judge(pool([[2, 2]], (1, 2), grad=[[[[1]]]]), 2, 1, backward=gradient) == verdict


@pytest.mark.parametrize(("rule", "right"), [("wins", {1}), ("skipped", {2}), ("either", {1, 2})])
def test_nan_follows_the_convention(rule, right):
    x = [1, NAN, 3, 0]
    assert {i for i in range(4) if judge(case_of("argmax", x), i, nan=rule) == "pass"} == right
    assert {i for i in range(4) if judge(pool([x], (1, 4)), x[i], i, nan=rule) == "pass"} == right


def test_ties_of_argmax():
    x = [0, 3, 3, 3]
    for last, rule, right in (
        (False, "ordered", {1}),
        (True, "ordered", {3}),
        (True, "any", {1, 2, 3}),
    ):
        case = case_of("argmax", x, select_last_index=last)
        assert {i for i in range(-1, 5) if judge(case, i, ties=rule) == "pass"} == right


def test_the_default_axis():
    case = case_of("argmin", [[4, 2, 9], [3, 7, 1]])
    for rule, right in ("all", 5), ("0", [1, 0, 1]), ("last", [1, 2]):
        assert judge(case, right, default_axis=rule) == "pass"


def test_negative_integers_and_those_past_float64():
    assert judge(case_of("argmax", [-5, -1, -3], "int32"), 1) == "pass"
    assert judge(case_of("argmax", [2**62, 2**62 + 1], "int64"), 0) == "value"
    case = case_of("tril", [[2**64 - 1]], "uint64")
    assert [judge(case, 2**64 - n) for n in (1, 2)] == ["pass", "value"]


def test_a_copy_is_exact_but_for_a_flushed_denormal():
    case = case_of("triu", [[1, 1e-40], [INF, NAN]])
    assert judge(case, [1, 0, 0, NAN]) == "pass"
    assert judge(case, [1, 0, NAN, NAN]) == "nan"
    assert judge(case, [1, 0, 0, 0]) == "value"
    assert judge(case, [1 + 2**-23, 0, 0, NAN]) == "value"
    assert judge(case_of("tril", [[1]], "float16"), 1 + 2**-10) == "value"


def test_a_source_cell_on_a_boundary():
    x = np.arange(1, 15)
    case = case_of("upsample_nearest", x, sizes=(2,))
    assert [judge(case, [1, cell]) for cell in (8, 7, 9)] == ["pass", "source-cell", "value"]
    # No formula in floating point misses the first boundary of a scale of 3.
    assert judge(case_of("upsample_nearest", x[:2], sizes=(6,)), [1, 1, 1, 1, 2, 2]) == "value"
    beside_nan = case_of("upsample_nearest", np.where(x == 7, NAN, x), sizes=(2,))
    assert judge(beside_nan, [1, NAN]) == "source-cell"
    exact = case_of("upsample_nearest", x[:4], scales=(0.5,))
    assert [judge(exact, [1, cell]) for cell in (3, 2)] == ["pass", "value"]


def test_a_backward_follows_the_cell_that_its_forward_picked():
    # 3 / 0.6 is a hair above 5.
    case = case_of("upsample_nearest", range(1, 8), scales=(0.6,), grad=[0, 0, 0, 1])
    cell = np.eye(7)
    for picked, other in (4, 5), (5, 4):
        y = [1, 2, 4, picked + 1]
        assert judge(case, y) == judge(case, y, backward=cell[picked]) == "pass"
        assert judge(case, y, backward=cell[other]) == "inconsistent"
        assert judge(case, y, backward=(cell[4] + cell[5]) / 2) == "inconsistent"
        assert judge(case, y, backward=cell[3]) == "value"
        assert judge(case, [0, *y[1:]], backward=cell[other]) == "pass"  # the forward is to blame


@pytest.mark.parametrize(
    ("op", "x", "arguments", "words"),
    [
        ("upsample_nearest", range(10), {"scales": (0.7,)}, "depends on rounding"),
        ("upsample_nearest", [1, 2], {"scales": (1e9,)}, "limit"),
        ("upsample_nearest", [[1]], {"sizes": (2**14, 2**14)}, "limit"),
        (
            "max_pool2d",
            [[[[1]]]],
            {"kernel_size": 2**20 + 1, "stride": 1, "padding": 2**19},
            "limit",
        ),
        ("argmax", [1], {"keepdims": 1}, "true or false"),
        ("tril", [[1]], {"k": 2**63}, "64 bits"),
    ],
)
def test_a_call_that_is_not_defined_is_refused(op, x, arguments, words):
    with pytest.raises(InvalidInput, match=words):
        case_of(op, x, **arguments)
