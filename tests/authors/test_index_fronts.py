"""The index ops through the command line and pytest, and their dumps."""

import json
import subprocess
import sys

import numpy as np
import pytest
import support
from diffharness_adapters.numpy_backend import NumpyAdapter
from support import saved

import diffharness
from diffharness import registry
from diffharness.spec.op import conventions_of

TORCH = """
import diffharness, torch

def pool(x, **arguments):
    y, indices = torch.nn.functional.max_pool2d(x, **arguments, return_indices=True)
    return y, indices

def doubled(x, **arguments):
    y, indices = pool(x, **arguments)
    return y.detach() + 2 * (y - y.detach()), indices

chosen = dict(framework="torch", select="*-tiny-*-distinct", dtypes=["float32", "int16"])
test_right = diffharness.suite("max_pool2d", pool, **chosen)
test_wrong = diffharness.suite("max_pool2d", doubled, **{**chosen, "dtypes": "float32"})
"""


def test_a_suite_of_an_op_with_two_results(shell):
    (shell.folder / "test_pool.py").write_text(TORCH)
    text = shell("-v", "-p", "no:xdist", module="pytest", status=1)
    assert "1 failed, 4 passed" in text
    assert "test_wrong[float32-backward] FAILED" in text
    assert "factor of 2" in text
    (script,) = shell.out.glob("failures/*/repro.py")
    failed = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "AssertionError: grad_x[0, 0, 0, 0] is 2" in failed.stderr


def test_a_dump_with_64_bit_integers_and_no_axis_is_replayed_and_accepted(shell):
    (shell.folder / "mine.py").write_text(
        "def f(x, axis, keepdims, select_last_index):\n"
        "    return x.astype(float).argmax(axis, keepdims=keepdims)\n"
    )
    own = {"version": 1, "dtype": "uint64", "x": [2**64 - 2, 2**64 - 1]}
    (shell.folder / "own.json").write_text(json.dumps(own))
    check = ("check", "mine.py:f", "--op=argmax", "--framework=numpy", "--dtype=uint64")
    check += ("--add-case=own.json", "--case=*-own-*")
    assert f"x = [{2**64 - 2}, {2**64 - 1}]" in shell(*check, status=1)
    dump = shell.out / saved(shell.out)[0]["dump"]
    assert "indices is 0, expected 1" in shell("replay", dump, status=1)
    shell("accept", dump, "--cause=it compares floats", "--to=known.toml")
    assert "Known: " in shell(*check, "--known=known.toml")


@pytest.mark.parametrize("op", support.INDEX_OPS)
def test_rejects(op):
    def careless(x, **arguments):
        return x

    def careful(x, **arguments):
        registry.op(op).validate(diffharness.Call(op, {"x": x}, arguments, "plain"))
        return x

    options = {"framework": "numpy", "rejects": True, "select": "*-rejects-*", "dtypes": "float32"}
    assert diffharness.check(op, careful, **options).ok
    assert [each.symptom for each in diffharness.check(op, careless, **options).findings] == [
        "accepted"
    ]


@pytest.mark.parametrize("op", support.INDEX_OPS)
def test_the_picture_marks_the_cell_that_an_output_comes_from(op):
    op, count = registry.op(op), 0
    for case in support.cases(f"{op.name}-float32-tiny-*distinct*"):
        x, y = case.call.inputs["x"], support.forward(case).value
        if not y.size or not y.flat[-1]:
            continue
        index = tuple(side - 1 for side in y.shape)
        drawn = op.picture(case.call, conventions_of(op, {}), "forward", index)
        row, column, *_ = drawn["focus"]
        marked = x[tuple(drawn["plane"])].reshape(-1, x.shape[-1])[row, column]
        if op.name.startswith("arg"):
            best = getattr(x, op.name[3:])(case.call.arguments["axis"])
            assert marked == best.flat[-1], case.id
        else:
            assert marked == y[index], case.id
            assert op.picture(case.call, conventions_of(op, {}), "backward", [0] * x.ndim)[
                "focus"
            ] == [0, 0, 1, 1]
        count += 1
    assert count > 20


def test_a_function_may_lack_arguments_and_have_its_own_default():
    def first_axis(x, axis=0):
        return np.argmax(x, axis) if x.ndim > 1 else int(np.argmax(x, axis))

    options = {"framework": "numpy", "select": "*-tiny-*", "dtypes": "float32"}
    result = diffharness.check("argmax", first_axis, conventions={"default_axis": "0"}, **options)
    assert result.ok, result
    assert "Not checked: keepdims and select_last_index" in str(result)
    result = diffharness.check("argmax", first_axis, **options)
    assert "default_axis is 0" in result.findings[0].cause
    assert "arguments = dict()" in result.findings[0].repro
    assert diffharness.check("argmin", np.argmin, **options).ok
    with pytest.raises(diffharness.UsageError, match="cannot be called as upsample_nearest"):
        diffharness.check("upsample_nearest", first_axis, **options)


def test_invalid_input_that_is_accepted_gets_a_script():
    options = {"framework": "numpy", "rejects": "zero_stride", "select": "*-rejects-*"}
    (finding,) = diffharness.check(
        "max_pool2d", lambda x, **_: x, dtypes="float32", **options
    ).findings
    assert "stride=(1, 0)" in finding.repro


def test_a_model_that_is_tried_on_anyone_takes_any_call():
    entries = [e for e in support.KNOWN if e.model and e.name.startswith("torch-")]
    assert len(entries) > 3
    for entry in entries:
        model, flaw, shown = registry.load("models")[entry.model[0]], entry.model[1], 0
        for case in support.cases(*(f"{op}-float32-tiny-*-distinct*" for op in entry.ops)):
            for check in set(entry.checks) & set(case.checks):
                results = model.simulate(case, check, [flaw], "cpu")
                right = getattr(support, check)(case).value
                assert not results or results[0][0].shape == right.shape, case.id
                shown += results is not None
        assert shown, entry.name


@pytest.mark.parametrize("size", [2, np.uint32(2), (np.int8(2), np.int8(2)), [2, 2]], ids=repr)
def test_a_fault_without_a_known_cause_is_reported_however_a_size_is_spelt(size):
    def off(x, **arguments):
        call = diffharness.Call("max_pool2d", {"x": x}, arguments, "plain")
        y, indices = NumpyAdapter().forward(call, "cpu")
        return y + np.sin(y), indices

    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    own = {"x": x, "kernel_size": size, "stride": size}
    options = {"framework": "numpy", "cases": [own], "select": "*-own-*", "dtypes": "float32"}
    (finding,) = diffharness.check("max_pool2d", off, **options).findings
    assert finding.symptom == "value"
