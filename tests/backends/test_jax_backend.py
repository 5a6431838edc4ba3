"""What is particular to the JAX backend. The harness judges its numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest

pytest.importorskip("jax")

import jax
from diffharness_adapters.jax_backend import JaxAdapter, ops, programs
from support import CATALOGUE, build, run, verdicts

from diffharness import Call
from diffharness.dtypes import FLOATS, HALVES, Array, by_name

ADAPTER = JaxAdapter()
OPS = {
    op: support
    for op, support in ADAPTER.supports()["cpu"].items()
    if "roi" in op and op not in CATALOGUE
}
X = np.random.default_rng(0).normal(size=(2, 4, 5, 6)).astype(np.float32)
ROIS = np.array([[1, 0.5, 1, 4, 3.5], [1, -2, 0, 3, 7]], np.float32)
INVALID: dict[str, list[dict[str, Any]]] = {
    "roi_width": [{"rois": ROIS[:, 1:]}, {"rois": ROIS[:, :3]}, {"rois": np.tile(ROIS, 2)}],
    "float_size": [{"output_size": 2.0}, {"output_size": (2, np.float32(2))}],
    "zero_size": [{"output_size": 0}, {"output_size": (2, 0)}],
    "batch_index": [{"rois": -ROIS}, {"rois": ROIS + 1}],
    "channels": [{"output_size": 3}],
}


@pytest.mark.parametrize("rest", ["ratio=2-scale_type=float32", "ratio=3-int_type=uint64"])
def test_a_sample_beside_a_cell_border_has_one_position(rest: str) -> None:
    case = build(f"roi_max_align-float32-tiny-batched-near_jump-ties-scale=0.6-{rest}", seed=2)
    assert verdicts(run(ADAPTER, [case])) == {"pass"}


def call(op: str, x: Array = X, rois: Array = ROIS, **arguments: Any) -> Call:
    return Call(op, {"x": x, "rois": rois}, {"output_size": 2, "spatial_scale": 1, **arguments})


def evaluate(op: str, x: Array = X, rois: Array = ROIS, **arguments: Any) -> tuple[Array, Array]:
    (y,) = ADAPTER.forward(call(op, x, rois, **arguments), "cpu")
    (grad_x,) = ADAPTER.backward(call(op, x, rois, **arguments), [np.ones_like(y)], "cpu")
    return y, grad_x


def test_jax_is_the_first_version() -> None:
    assert list(ADAPTER.versions()) == ["jax", "jaxlib"]


@pytest.mark.parametrize(("op", "kind"), [(op, kind) for op in OPS for kind in OPS[op].rejects])
def test_declared_rejects_raise(op: str, kind: str) -> None:
    for change in INVALID[kind]:
        with pytest.raises((TypeError, ValueError), match=r"must be|not a multiple"):
            ADAPTER.forward(call(op, **change), "cpu")


@pytest.mark.parametrize("name", FLOATS)
def test_dtypes_are_kept_and_so_is_the_x64_flag(name: str) -> None:
    dtype, before = by_name(name), jax.enable_x64.value
    y, grad_x = evaluate("roi_align", X.astype(dtype), ROIS.astype(dtype))
    assert y.dtype == grad_x.dtype == dtype
    assert jax.enable_x64.value == before


def test_float64_is_not_narrowed() -> None:
    y, _ = evaluate("roi_pool", np.full(X.shape, 1e300), ROIS.astype(np.float64))
    assert (y[0] == 1e300).all()


@pytest.mark.parametrize("name", HALVES)
def test_halves_round_once(name: str) -> None:
    x = X.astype(by_name(name))
    singles = evaluate("roi_align", x.astype(np.float32))
    for half, single in zip(evaluate("roi_align", x), singles, strict=True):
        assert half.tobytes() == single.astype(x.dtype).tobytes()


@pytest.mark.parametrize("op", OPS)
def test_padding_does_not_leak_an_unnamed_image(op: str) -> None:
    x = X.copy()
    x[0] = np.nan
    y, grad_x = evaluate(op, x)
    alone, grad_alone = evaluate(op, x[1:], ROIS[:, 1:])
    assert np.array_equal(y, alone)
    assert np.array_equal(grad_x[1:], grad_alone)
    assert not grad_x[0].any()


@pytest.mark.parametrize("op", OPS)
def test_no_rois(op: str) -> None:
    y, grad_x = evaluate(op, rois=ROIS[:0])
    assert y.shape == (0, 1 if op.startswith("ps_") else 4, 2, 2)
    assert np.array_equal(grad_x, np.zeros_like(X))


def test_narrow_scalars_do_not_overflow() -> None:
    plain = {"output_size": 2, "spatial_scale": 2, "sampling_ratio": 200}
    narrow: dict[str, Any] = {name: np.uint8(value) for name, value in plain.items()}
    (expected,) = ADAPTER.forward(call("roi_align", X, ROIS, **plain), "cpu")
    (actual,) = ADAPTER.forward(call("roi_align", X, ROIS, **narrow), "cpu")
    assert np.array_equal(actual, expected)


def test_programs_do_not_pile_up(monkeypatch) -> None:
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 4)
    monkeypatch.setattr(programs, "_CALLS_A_COUNT", 1)
    live = jax.devices("cpu")[0].client.live_executables
    jax.clear_caches()
    (before,), counts = ADAPTER.forward(call("roi_align"), "cpu"), []
    for width in range(2, 14):
        triangle = Call("tril", {"x": np.ones((2, width), np.float32)}, {"k": 0})
        assert ADAPTER.forward(triangle, "cpu")[0].sum() == 3
        counts.append(len(live()))
    assert max(counts[6:]) <= max(counts[:6])
    monkeypatch.setattr(ops, "_forward", lambda *_: 1 / 0)  # a padded shape's program is kept
    assert np.array_equal(ADAPTER.forward(call("roi_align"), "cpu")[0], before)
