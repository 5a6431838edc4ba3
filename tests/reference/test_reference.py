"""The reference against definitions, calculus and published figures."""

import dataclasses

import exact
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OPS, backward, build, cases, changed, forward, make

from diffharness import dtypes, registry
from diffharness.errors import InvalidInput

# Eighths meet every edge and half exactly; the others meet them only nearly.
COORDINATES = st.one_of(st.integers(-32, 72).map(lambda n: n / 8), st.floats(-4, 9, width=32))


@st.composite
def drawn(draw, op):
    bins = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    channels = bins[0] * bins[1] if op.startswith("ps_") else 2
    shape = (2, channels, draw(st.integers(1, 5)), draw(st.integers(1, 6)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    x = rng.integers(-1, 2, shape) if draw(st.booleans()) else rng.standard_normal(shape)
    rois = []
    for _ in range(draw(st.integers(1, 2))):
        (x1, x2), (y1, y2) = (sorted([draw(COORDINATES), draw(COORDINATES)]) for _ in "xy")
        rois.append([draw(st.integers(0, 1)), x1, y1, x2, y2])
    case = make(
        op,
        x,
        rois,
        bins,
        dtype=draw(st.sampled_from(dtypes.FLOATS)),
        grad=rng.standard_normal((len(rois), 1, *bins)),
        spatial_scale=draw(st.sampled_from([1, 0.5, 0.6, np.float16(0.6)])),
        sampling_ratio=draw(st.sampled_from([-1, 1, 2, 3])),
        aligned=draw(st.booleans()),
    )
    choices = registry.op(op).conventions
    return case, {name: draw(st.sampled_from(choices[name])) for name in choices}


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=150)
@given(data=st.data())
def test_exact_results_rounded_once_are_accepted(op, data):
    case, conventions = data.draw(drawn(op))
    expectations = forward(case, **conventions), backward(case, **conventions)
    for expectation, right in zip(expectations, exact.evaluate(case, conventions), strict=True):
        comparison = expectation.compare(dtypes.widen(right.astype(dtypes.by_name(case.dtype))))
        assert comparison.ok, comparison.undecided


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("geometry", ["inside", "halves", "left", "bottom", "across", "empty"])
def test_values_are_the_exact_ones(op, geometry):
    case = build(f"{op}-float64-tiny-batched-{geometry}-normal")
    defaults = {name: choices[0] for name, choices in registry.op(op).conventions.items()}
    y, grad_x = exact.evaluate(case, defaults)
    assert np.abs(forward(case).value - y).max() < 1e-13
    assert np.abs(backward(case).value - grad_x).max() < 1e-13


def at(case, x):
    return forward(dataclasses.replace(case, call=changed(case.call, x=x))).value


@pytest.mark.parametrize("op", OPS)
def test_gradient_is_the_finite_difference(op):
    case = build(f"{op}-float64-tiny-batched-across-normal")
    x, (grad_y,) = case.call.inputs["x"], case.grad_outputs
    step = 1e-7 * np.random.default_rng(0).standard_normal(x.shape)
    numeric = ((at(case, x + step) - at(case, x - step)) * grad_y).sum() / 2
    assert (backward(case).value * step).sum() == pytest.approx(numeric, rel=1e-6, abs=0)


@pytest.mark.parametrize("op", OPS)
def test_adjoint_identity(op):
    """A maximum is linear along x itself, so <y, g> = <x, grad_x> holds for all six."""
    for case in cases(f"{op}-float32-thin-*", f"{op}-float32-detector"):
        x, grad_y = dtypes.widen(case.call.inputs["x"]), dtypes.widen(case.grad_outputs[0])
        left, right = (forward(case).value * grad_y).sum(), (x * backward(case).value).sum()
        assert left == pytest.approx(right, rel=1e-9), case.id


def test_reproduces_mnn_figures():
    case = build("roi_pool-float64-vectors-mnn_roi_pool_grad")
    assert np.abs(forward(case).value - case.figures.arrays["y"]).max() <= 1e-4
    assert np.abs(backward(case).value - case.figures.arrays["grad_x"]).max() <= 1e-3


@pytest.mark.parametrize(
    ("op", "x", "box", "more", "right"),
    [
        ("roi_align", np.ones((64, 64)), [0, 0, 64, 64], {"dtype": "float16"}, 1),
        ("roi_align", np.ones((256, 256)), [0, 0, 256, 256], {"dtype": "float16"}, 1),
        ("roi_align", np.full((63, 63), 1000), [0, 0, 63, 63], {"output_size": 7}, 1000),
        ("roi_pool", np.arange(60), [0, 0, 56, 0], {"output_size": (1, 7)}, 56),
        ("ps_roi_align", np.ones((4, 4)), [2, 2, 2, 2], {}, 0),
        ("roi_max_align", np.ones((4, 4)), [1, 1, 3, 3], {"sampling_ratio": 1}, 1),
        ("roi_max_align", [[-4, -3], [-2, -1]], [0, 0, 2, 2], {}, -1),
        ("ps_roi_pool", [[1, 2], [3, 4]], [0, 0, 2, 2], {}, 2.5),
        ("roi_pool", [-1e39], [0, 0, 0, 0], {"dtype": "float64"}, -1e39),
        ("roi_pool", [-np.inf], [0, 0, 0, 0], {}, -np.inf),
        ("ps_roi_pool", [1, 2, 3], [0, 0, 1.49999999, 1], {"dtype": "float64"}, 1),
        ("roi_pool", range(4), [0, 0, 3.5703125, 0], {"dtype": "float16", "spatial_scale": 0.7}, 2),
    ],
)
def test_right_values_of_real_faults(op, x, box, more, right):
    last = forward(make(op, x, [0, *box], **more)).value.flat[-1]
    assert last == pytest.approx(right, rel=1e-12)


def test_a_scalar_has_its_real_value():
    def value(scale):
        case = make("roi_align", range(99), [0, 90, 0, 92, 2], dtype="float64", spatial_scale=scale)
        return forward(case).value.item()

    assert value(np.float16(0.6)) == pytest.approx(91 * 0.60009765625 - 0.5, rel=1e-12)
    assert value(0.6) == pytest.approx(91 * 0.6 - 0.5, rel=1e-12)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"x": np.ones((3, 3), np.float32)}, "shape"),
        ({"x": np.full((1, 1, 2, 2), np.inf, np.float32)}, "infinity"),
        ({"rois": np.array([[0, 2, 0, 1, 1]], np.float32)}, "x1 <= x2"),
        ({"rois": np.array([[0.5, 0, 0, 1, 1]], np.float32)}, "batch index 0.5"),
        ({"rois": np.zeros((1, 5))}, "float64 rois"),
        ({"rois": np.array([[0, 0, 0, 1e9, 1]], np.float32)}, "limit"),
        ({"sampling_ratio": 10**9}, "limit"),
        ({"output_size": 10**9}, "limit"),
        ({"spatial_scale": 0}, "positive"),
        ({"spatial_scale": float("nan")}, "positive"),
        ({"sampling_ratio": 1.0}, "integer"),
        ({"aligned": "no"}, "true or false"),
    ],
)
def test_invalid_input_is_named(values, message):
    call = make("roi_align", np.ones((2, 2)), [0, 0, 0, 1, 1]).call
    with pytest.raises(InvalidInput, match=message):
        registry.op("roi_align").validate(changed(call, **values))
