"""What a description gives: its cases, and a usage error for each kind of mistake."""

from unittest import mock

import numpy as np
import pytest
import torch
from declared_faults import ops

import diffharness
from diffharness import Tensor, UsageError, dtypes, strides
from diffharness.api.catalogue import Portion
from diffharness.plan import covering
from diffharness.spec.matrix import NoCase


def cases(op, family, dtype="float32", tier="quick", seed=0):
    (chosen,) = (each for each in op.families(tier) if each.name == family)
    for row in covering.cover(chosen):
        try:
            if row["dtype"] == dtype:
                yield chosen.build(row, seed)
        except NoCase:
            continue


def shapes(op, name, *families):
    found = (case for family in families or ("sizes", "edges") for case in cases(op, family))
    return [case.call.inputs[name].shape for case in found]


def declare(reference, **options):
    return diffharness.op(reference, framework="torch", **options)


def check(op, function=None, **options):
    options = {"framework": "torch", "dtypes": "float32", "shrink": 0, **options}
    return diffharness.check(op, function or op.reference, **options)


def test_sizes_lie_on_each_side_of_a_warp_a_tile_and_a_block():
    found = shapes(ops.rms_norm, "x")
    assert {0, 1, 2, 3, 31, 32, 33, 64, 65, 128, 129, 1024, 1025, 4097} <= {s[-1] for s in found}
    assert {1, 2, 3, 4} <= set(map(len, found))
    assert all(sum(side > 200 for side in shape) <= 1 for shape in found)


def test_no_two_dimensions_are_equal_by_accident():
    op = declare(lambda a, b: a @ b, inputs={"a": "m k", "b": "k n"})
    assert all(len({*case.sizes.values()}) == 3 for case in cases(op, "sizes"))


def test_a_rule_moves_a_size_to_the_nearest_that_meets_it():
    op = declare(
        lambda x: x + 1, inputs={"x": "h d"}, where=lambda d: d % 8 == 0, sizes={"h": [2, 6]}
    )
    found = shapes(op, "x")
    assert {shape[0] for shape in found} == {2, 6}
    assert {8, 24, 32, 40, 1024, 1032} <= {shape[1] for shape in found}
    assert all(shape[1] % 8 == 0 for shape in found)


def test_each_dimension_that_may_broadcast_does():
    op = declare(lambda x, bias: x + bias, inputs={"x": "*b n", "bias": "*#b #n"})
    found = set(shapes(op, "bias", "edges"))
    assert {(1, 1, 19), (19,), (2, 7, 1), (1, 1, 1)} <= found


def test_indices_stay_in_their_range_and_repeat():
    for case in [*cases(ops.cross_entropy, "values"), *cases(ops.cross_entropy, "sizes")]:
        logits, labels = case.call.inputs.values()
        assert ((labels == -100) | ((labels >= 0) & (labels < logits.shape[1]))).all()
    (case,) = (e for e in cases(ops.embedding, "values") if e.axes["values"] == "ids_repeated")
    assert np.unique(case.call.inputs["ids"]).size == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("values", "low", "high"), [("positive", 0, np.inf), ((0.5, 1), 0.499, 1)])
def test_floats_stay_in_their_range(values, low, high, dtype):
    op = declare(lambda x: x.log(), inputs={"x": Tensor("n", values=values)})
    found = [dtypes.widen(case.call.inputs["x"]) for case in cases(op, "values", dtype)]
    assert len(found) > 1
    assert all(((x > low) & (x < high)).all() for x in found)


def test_values_go_only_as_far_as_the_reference_stays_right():
    def largest(op, dtype):
        found = {e.axes["values"]: e.call.inputs["x"] for e in cases(op, "values", dtype)}
        return {name: np.abs(dtypes.widen(x)).max() for name, x in found.items()}

    softmax = largest(declare(lambda x: x.softmax(-1), inputs={"x": "b n"}), "float32")
    assert softmax["x_masked"] == softmax["x_masked_block"] == np.inf
    assert largest(declare(lambda x: x.tanh(), inputs={"x": "n"}), "float32")["x_huge"] > 1e30
    assert largest(ops.rms_norm, "float16")["x_huge"] < 256
    # In float64 the reference has room for squares, which no float32 kernel has.
    norm = declare(lambda x: x.double().square().sum().sqrt().float(), inputs={"x": "n"})
    assert 1e6 < largest(norm, "float32")["x_huge"] < 1e19
    assert "x_masked" not in largest(ops.rms_norm, "float32")


def test_every_input_and_the_upstream_gradient_come_in_each_layout():
    seen = set()
    for case in cases(ops.rms_norm, "memory"):
        arrays = {**case.call.inputs, "grad": case.grad_outputs[0]}
        seen |= {(name, strides.describe(x)) for name, x in arrays.items()}
        seen.add(("eps", type(case.call.arguments["eps"]).__name__))
    wanted = {"x": "transposed sliced offset broadcast", "w": "sliced offset", "eps": "float32"}
    wanted["grad"] = "transposed sliced broadcast"
    assert {(name, kind) for name, kinds in wanted.items() for kind in kinds.split()} <= seen


def test_an_id_gives_the_same_case_in_every_tier():
    (quick,), (nightly,) = (
        [e for e in cases(ops.rms_norm, "edges", tier=tier) if e.id.endswith("-edges-n_1025")]
        for tier in ("quick", "nightly")
    )
    assert quick.id == "rms_norm-float32-edges-n_1025"
    assert np.array_equal(quick.call.inputs["x"], nightly.call.inputs["x"])


def test_a_dimension_whose_cost_is_quadratic_stays_affordable():
    op = declare(lambda x: (x[:, None] * x).sum(1), inputs={"x": "n"})
    assert max(shapes(op, "x", "edges")) == (1025,)


def test_a_dimension_may_be_an_argument():
    def counts(x, ids, bins):
        return x.new_zeros(bins).index_add(0, ids, x)

    op = declare(counts, inputs={"x": "t", "ids": Tensor("t", dtype="int64", values=(0, "bins"))})
    assert {1, 33, 1025} <= {
        e.call.arguments["bins"] for f in ("sizes", "edges") for e in cases(op, f)
    }


@pytest.mark.parametrize(
    "inputs",
    [
        lambda rng, n: {"x": (x := rng.normal(size=n)), "order": x.argsort()},
        lambda rng, sizes: (x := rng.normal(size=sizes["n"]), x.argsort()),
        {"x": "n", "order": Tensor("n", dtype="int64", values=lambda rng, x: x.argsort())},
    ],
)
def test_a_function_makes_inputs_that_depend_on_each_other(inputs):
    op = declare(lambda x, order: x[order], inputs=inputs)
    assert check(op, lambda x, order: x.sort().values, select="*-sizes*").ok
    result = check(op, lambda x, order: x[order % 40], shrink=10, backward=False, select="*-sizes*")
    assert len(result.findings[0].call.inputs["x"]) == 41


def test_examples_alone_give_dimensions_indices_and_ranges():
    def lookup(table, ids, scale, power=2):
        return table[ids] * scale.log() ** power

    table, ids, scale = torch.randn(10, 8), torch.tensor([3, 9, 0, 3]), torch.rand(8) + 0.5
    op = declare(lookup, examples=[(table, ids, scale), (table, ids, scale, 3)])
    found = list(cases(op, "sizes"))
    assert len({case.call.inputs["table"].shape for case in found}) > 8
    assert {case.call.arguments["power"] for case in found} == {2, 3}
    assert max(case.call.inputs["ids"].max() for case in found) > 32
    assert all((case.call.inputs["scale"] > 0).all() for case in found)
    assert [case.id for case in cases(op, "examples")] == [
        f"lookup-float32-examples-{n}" for n in "01"
    ]


def test_examples_keep_a_size_a_multiple_where_the_reference_needs_that():
    op = declare(lambda x: x.reshape(-1, 4).sum(1), examples=[torch.randn(16)])
    assert {4, 36, 1028} <= {size for (size,) in shapes(op, "x")}


def test_a_module_gets_parameters_that_are_no_ones_and_zeros():
    class Forgetful(torch.nn.LayerNorm):
        def forward(self, x):
            return torch.nn.functional.layer_norm(x, (6,), self.weight) + 0 * self.bias.detach()

    op = declare(torch.nn.LayerNorm(6), examples=[torch.randn(3, 6)])
    result = check(op, Forgetful(6), select="*-sizes")
    assert {finding.check for finding in result.findings} == {"forward", "backward"}
    with pytest.raises(UsageError, match="Only one of the two has bias"):
        check(op, torch.nn.LayerNorm(6, bias=False))


def test_a_port_of_a_module_has_its_weights_built_in():
    torch.manual_seed(0)
    layer = torch.nn.Linear(6, 4)
    op = declare(layer, inputs={"input": "b 6"})
    w, bias = (each.detach().numpy() for each in (layer.weight, layer.bias))

    def port(bias):
        function = lambda x: (x @ w.T + bias).astype(x.dtype)  # noqa: E731
        return diffharness.check(op, function, framework="numpy", select="*-sizes", shrink=0)

    right = port(bias)
    assert right.ok, right
    assert right.counts["pass"] == 3
    assert "the gradients of the module's parameters" in str(right)
    assert not port(bias * 1.001).ok
    assert check(op.frozen, lambda x: layer(x), select="*-sizes").ok
    with pytest.raises(UsageError, match=r"give it the op's `\.frozen`"):
        check(op, lambda x: layer(x))


def test_a_failure_names_its_largest_error_beside_its_smallest_input():
    def norm(x, eps=1e-5):
        return x / (x.square().mean(-1, keepdim=True) + eps).sqrt()

    op = declare(lambda x: norm(x), inputs={"x": "b n"})
    options = {"select": ["*-sizes", "*-x_small"], "backward": False}
    (finding,) = check(op, lambda x: norm(x, 1e-6), **options).findings
    assert "The largest error is in op-float32-values-x_small: y[" in finding.detail


def test_only_the_last_op_holds_on_to_its_cases():
    first, second = (declare(lambda x: x * 3, inputs={"x": "n"}) for _ in range(2))
    for op in (first, second):
        assert check(op, op.reference, select="*-sizes").ok
    assert second.op.oracles
    assert not first.op.oracles


def test_a_slow_family_gets_only_its_share_of_a_budget():
    ids = [f"op-float32-{family}-{n}" for family in ("edges", "memory") for n in range(4)]
    order, now = [], 0
    with mock.patch("time.monotonic", side_effect=lambda: now):
        for case_id in Portion(seconds=60).in_turn(ids):
            order.append(ids.index(case_id))
            now += 10 if "edges" in case_id else 1
    assert order == [0, 4, 5, 6, 7, 1, 2, 3]


def test_a_reference_may_be_of_another_framework_than_the_function():
    op = diffharness.op(
        lambda x: x / np.sqrt((x * x).sum(-1, keepdims=True) + 1),
        framework="numpy",
        inputs={"x": "b n"},
    )
    options = {"dtypes": ["float32", "bfloat16"], "select": "*-sizes"}
    assert check(op, lambda x: x * (x.square().sum(-1, True) + 1).rsqrt(), **options).counts == {
        "pass": 4
    }
    result = check(op, lambda x: x * (x.detach().square().sum(-1, True) + 1).rsqrt(), **options)
    assert [(f.dtype, f.check) for f in result.findings] == [
        ("float32", "backward"),
        ("bfloat16", "backward"),
    ]


def two(x, w):
    return x * w


@pytest.mark.parametrize(
    ("reference", "options", "words"),
    [
        (two, {"inputs": {"x": "n", "weight": "n"}}, "unknown parameter of the reference 'weight'"),
        (two, {"inputs": {"x": "n"}}, "needs w, which is in neither"),
        (two, {"inputs": {"x": "a, n", "w": "n"}}, "has the word 'a,'"),
        (two, {"inputs": {"x": "n", "w": 3}}, "the input w is described by 3"),
        (
            two,
            {"inputs": {"x": "n", "w": "n"}, "sizes": {"m": [2]}},
            "unknown dimension in sizes 'm'",
        ),
        (two, {"inputs": {"x": "n", "w": "n"}, "sizes": {"n": [2.5]}}, "whole numbers"),
        (two, {"inputs": {"x": "n", "w": "n"}, "where": lambda k: k}, "unknown name in where 'k'"),
        (two, {"inputs": {"x": "n", "w": "n"}, "where": lambda n: n < 0}, "no sizes were found"),
        (two, {"inputs": {"x": "n", "w": Tensor("n", values=(0, "v"))}}, "values of w 'v'"),
        (two, {"inputs": {"x": "n", "w": Tensor("n", values="postive")}}, "mean 'positive'"),
        (two, {"inputs": {"x": "n", "w": Tensor("n", dtype="long")}}, "unknown dtype of w"),
        (
            two,
            {"inputs": {"x": "a n", "w": "a"}},
            r"two\(x: float32\[7, 19\], w: float32\[7\]\), but",
        ),
        (two, {"examples": [(torch.ones(2), torch.ones(3))]}, r"raises on examples\[0\]"),
        (two, {}, "nothing describes the inputs"),
        (two, {"input": {}}, "mean 'inputs'"),
        (lambda x: x.log(), {"inputs": {"x": "n"}}, 'NaN or infinity.*values="positive"'),
        (
            lambda x: x[..., 2],
            {"inputs": {"x": "n"}},
            r"op\(x: float32\[2\]\), but the reference raises",
        ),
    ],
)
def test_a_mistake_in_a_description_is_a_usage_error(reference, options, words):
    with pytest.raises(UsageError, match=words):
        check(declare(reference, **options))
