"""Each reference of the catalogue, with its gradient, against its definition to 50 digits."""

import itertools
import math

import numpy as np
import pytest
import torch
from diffharness_cases.ops import OPS
from support import backward, build

import diffharness

from .definitions import DEFINITIONS, each, mp

CATALOGUE = {op.name: op for op in OPS}

#: Of the largest element. The RoI op keeps its coordinates in float32, as its kernels do.
TOLERANCES = {"roi_align_rotated": 1e-5}
STEP = mp.mpf(10) ** -20


def calls(op):
    """Its plain sizes with each combination of arguments, and where any value will do, larger ones.

    Inputs with a gradient are moved a little, off any tie or kink.
    """
    families, rng = (
        {family.name: family for family in op.families("quick")},
        np.random.default_rng(0),
    )
    sizes, form = families["sizes"], op.outline
    dtype = "float64" if "float64" in sizes.axes[0].values else sizes.defaults["dtype"]
    axes = [axis for axis in sizes.axes if axis.name.rstrip("_") in form.kwargs]
    kinds = families["values"].axes[1].values if "values" in families else ()
    assert len(axes) == len(form.kwargs)
    for number, chosen in enumerate(itertools.product(*(axis.values for axis in axes))):
        row = (
            sizes.defaults
            | {"dtype": dtype}
            | dict(zip([a.name for a in axes], chosen, strict=True))
        )
        if not sizes.allows(row):
            continue
        call = sizes.build(row, 0).call
        inputs = dict(call.inputs)
        for name in op.op.wrt:
            inputs[name] = inputs[name] + rng.uniform(0, 1e-4, inputs[name].shape)
        arguments = {own: call.arguments[name] for own, name in form.kwargs.items()}
        yield inputs, arguments
        if "x_huge" in kinds and (number == 0 or op.category == "activations"):
            yield inputs | {"x": inputs["x"] * 4}, arguments


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def hold(reference, definition, inputs, arguments, wrt, tolerance=1e-12):
    """The gradient is held along one random direction, against a difference of the definition."""
    rng = np.random.default_rng(1)
    tensors = {name: torch.tensor(x, requires_grad=name in wrt) for name, x in inputs.items()}
    numbers = {
        name: each(mp.mpf)(x.astype(float)) if x.dtype.kind == "f" else x
        for name, x in inputs.items()
    }
    results = as_list(reference(*tensors.values(), **arguments))
    right = as_list(definition(*numbers.values(), **arguments))
    for got, exact in zip(results, right, strict=True):
        exact = np.array(exact, float)
        assert got.shape == exact.shape
        bound = tolerance * np.abs(exact).max()
        np.testing.assert_allclose(got.detach().numpy(), exact, 0, bound, err_msg=f"{arguments}")
    if not wrt:
        return
    upstream = rng.standard_normal(results[0].shape)
    grads = torch.autograd.grad(results[0], [tensors[name] for name in wrt], torch.tensor(upstream))
    directions = {name: rng.standard_normal(inputs[name].shape) for name in wrt}
    moved = numbers | {name: numbers[name] + directions[name] * STEP for name in wrt}
    change = as_list(definition(*moved.values(), **arguments))[0] - right[0]
    terms = np.hstack(
        [np.ravel(g.numpy() * directions[n]) for g, n in zip(grads, wrt, strict=True)]
    )
    slope = float(np.sum(upstream * change) / STEP)
    assert abs(terms.sum() - slope) <= 10 * tolerance * np.abs(terms).sum(), (
        f"gradient: {arguments}"
    )


def test_every_op_of_the_catalogue_has_a_definition():
    assert sorted(DEFINITIONS) == sorted(CATALOGUE)


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_reference_and_its_gradient_are_those_of_the_definition(name):
    op = CATALOGUE[name]
    held = list(calls(op))
    assert held
    for inputs, arguments in held:
        hold(
            op.reference,
            DEFINITIONS[name],
            inputs,
            arguments,
            op.op.wrt,
            TOLERANCES.get(name, 1e-12),
        )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: x.sin() * (1 + 1e-10), "Not equal"),
        (lambda x: x.float().sin().double(), "Not equal"),
        (lambda x: x.sin() + 1e-6 * (x - x.detach()), "gradient"),
    ],
)
def test_a_reference_that_is_a_little_off_does_not_hold(wrong, message):
    inputs, arguments = next(calls(CATALOGUE["sin"]))
    with pytest.raises(AssertionError, match=message):
        hold(wrong, DEFINITIONS["sin"], inputs, arguments, ["x"])


@pytest.mark.parametrize(
    ("name", "value", "arguments"),
    [
        ("sinc", 1e-5, {}),
        ("gelu", 1e3, {"approximate": "tanh"}),
        ("silu", 1e6, {}),
        ("mish", 1e6, {}),
        ("glu", 1e6, {}),
    ],
)
def test_no_cancelling_step_of_a_reference_lets_a_wrong_gradient_pass(name, value, arguments):
    case = build(f"{name}-float32-sizes")
    case = case.changed(x=np.full_like(case.call.inputs["x"], value), **arguments)
    right = backward(case)
    assert np.all(right.compare(right.value).bound < 1e-3 * np.abs(right.value).max())


@pytest.mark.parametrize("limit", [0.002, 0.05])
def test_a_sinc_passes_wherever_it_changes_to_a_series(limit):
    def sinc(x):
        is_near = x.abs() < limit
        angle, near = math.pi * torch.where(is_near, 1, x), math.pi * torch.where(is_near, x, 0)
        series = sum((-near * near) ** k / math.factorial(2 * k + 1) for k in range(5))
        return torch.where(is_near, series, angle.sin() / angle)

    assert diffharness.check("sinc", sinc, framework="torch", dtypes="float32").ok


# Inputs on which a framework is known to be wrong.


def gradient(function, x):
    return torch.autograd.grad(function(x.requires_grad_()).sum(), x)[0]


def test_batched_nms_keeps_boxes_of_two_classes_at_negative_coordinates():
    boxes = torch.tensor([[-20.0, -20, 1, 1], [-21, -21, 0, 0]])
    scores = torch.tensor([0.9, 0.8])
    assert CATALOGUE["batched_nms"](boxes, scores, torch.tensor([0, 1]), 0.5).tolist() == [0, 1]
    assert CATALOGUE["batched_nms"](boxes, scores, torch.tensor([1, 1]), 0.5).tolist() == [0]


def test_a_short_last_window_of_avg_pool1d_shares_its_gradient_among_its_own_cells():
    x = torch.ones(1, 1, 6, dtype=torch.float64)
    grad = gradient(lambda x: CATALOGUE["avg_pool1d"](x, 3, 2, 0, True, True), x)
    assert grad.flatten().tolist() == pytest.approx([1 / 3, 1 / 3, 2 / 3, 1 / 3, 1 / 3 + 0.5, 0.5])


def test_ctc_loss_has_no_gradient_for_a_class_that_is_never_read():
    log_probs = torch.arange(16.0, dtype=torch.float64).sin().reshape(4, 1, 4).log_softmax(2)
    grad = gradient(lambda x: CATALOGUE["ctc_loss"](x, torch.tensor([[1, 2]])), log_probs)
    assert grad[..., 3].flatten().tolist() == [0] * 4
    assert grad.sum(2).flatten().tolist() == pytest.approx([-1] * 4)


def test_embedding_counts_512_uses_of_a_row_in_bfloat16():
    ids, weight = torch.zeros(512, dtype=torch.int64), torch.ones(1, 1, dtype=torch.bfloat16)
    assert gradient(lambda weight: CATALOGUE["embedding"](ids, weight), weight).item() == 512


def test_matrix_exp_is_finite_in_bfloat16_with_entries_up_to_9():
    x = np.random.default_rng(0).integers(-9, 10, (1, 5, 5))
    exact = np.array(DEFINITIONS["matrix_exp"](x), float)
    got = CATALOGUE["matrix_exp"](torch.tensor(x, dtype=torch.bfloat16))
    assert got.dtype == torch.bfloat16
    np.testing.assert_allclose(got.double().numpy(), exact, 2**-7, 1e-4 * np.abs(exact).max())


def test_layer_norm_is_right_for_a_large_mean_with_a_small_spread():
    x = torch.tensor([[1e4 - 0.125, 1e4 + 0.125]])
    y = CATALOGUE["layer_norm"](x, torch.ones(2), torch.zeros(2), 1e-5)
    assert y.flatten().tolist() == pytest.approx([sign / (1 + 64e-5) ** 0.5 for sign in (-1, 1)])
