"""`diffharness.check`: its options, its messages, and what it leaves alone."""

import functools
import importlib
import json
import random
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import torchvision
from catalogue import kernels
from doubling import doubled
from support import saved

import diffharness
from diffharness import UsageError, location

FEW = "*-tiny-*-normal"
ARGUMENTS = {"output_size": 1, "spatial_scale": 1.0, "sampling_ratio": 1, "aligned": True}


def check(fn=kernels.forward, **options):
    given = {"framework": "numpy", "dtypes": "float32", "select": FEW, **options}
    return diffharness.check("roi_align", fn, **given)


def test_torchvision_fits_as_it_is():
    dtypes = [torch.float32, np.float64]
    result = diffharness.check(
        "roi_align", torchvision.ops.roi_align, framework="torch", dtypes=dtypes
    )
    assert (result.ok, bool(result), list(result.findings)) == (True, True, [])
    assert str(result).startswith("roi_align: PASSED")


def test_a_missing_backward_is_said_to_be_missing():
    assert "the backward, which is missing" in str(check())
    assert "backward" not in str(check(backward=False))


def test_a_backward_may_take_its_inputs_first():
    def backward(x, rois, grad_y, **arguments):
        return kernels.backward(grad_y, x, rois, **arguments)

    assert set(check(backward=backward).counts) == {"pass"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: None, "expected a numpy.ndarray as the result, got None"),
        (lambda y: y.tolist(), "got a list that holds a list"),
        (torch.from_numpy, "got a torch.Tensor"),
        (lambda y: (y,), "expected the array itself"),
        (lambda y: (y, y), "expected 1 result(s), y; got 2"),
        (lambda y: y[..., 0], "y has the shape (1, 1, 1), expected (1, 1, 1, 1)"),
        (lambda y: y.astype("f8"), "y has the dtype float64, expected float32"),
    ],
)
def test_a_wrong_kind_of_result_is_told_what_was_expected(change, message):
    result = check(lambda x, rois, **arguments: change(kernels.forward(x, rois, **arguments)))
    assert not result.ok
    assert message in str(result)


def test_other_arguments_are_told_what_was_expected():
    expected = r"Expected \w+\(x, rois, output_size=\.\.\., spatial_scale=\.\.\., sampling_ratio"
    with pytest.raises(UsageError, match=expected):
        check(lambda features, boxes, size: None)
    with pytest.raises(UsageError, match=r"Expected function\(grad_y, x, rois, output_size"):
        check(backward=lambda grad: None)
    text = " ".join(str(check(torch.ops.torchvision.roi_align, framework="torch")).split())
    assert "is called as fn(x, rois, output_size=..., spatial_scale=..." in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float32"}, "Did you mean 'dtypes'"),
        ({"framework": "pytorch"}, "Did you mean 'torch'"),
        ({"dtypes": ["int8"]}, "unknown dtype 'int8'"),
        ({"dtypes": []}, "nothing to check"),
        ({"layouts": "batch"}, "Did you mean 'batched'"),
        ({"conventions": {"rounding": "up"}}, "unknown convention"),
        ({"unsupported": ["adaptiv"]}, "Did you mean 'adaptive'"),
        ({"features": ["fast"]}, "float32_rois"),
        ({"rejects": ["nonsense"]}, "zero_size"),
        ({"devices": "tpu"}, "no device 'tpu'"),
        ({"tier": "full"}, "unknown tier"),
        ({"seed": "7"}, "seed must be an integer"),
        ({"shrink": -1}, "time to shrink"),
        ({"select": "nothing"}, "selects none of the cases"),
        ({"known": "absent.toml"}, "No such file"),
        ({"cases": [{"x": np.ones((1, 1, 2, 2), "f4")}]}, r"cases\[0\]: the key 'rois' is missing"),
        ({"cases": [7]}, "expected a dict"),
        ({"timeout": 3}, "cannot stop a call"),
        ({"out": ""}, "is not a path"),
        ({"out": 7}, "is not a path"),
        ({"fn": "roi_align"}, "must be the function"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        check(**options)


def test_no_global_state_changes(tmp_path, monkeypatch):
    def state():
        seeds = (
            random.getstate(),
            np.random.get_state()[1].tobytes(),
            torch.get_rng_state().tolist(),
        )
        modes = torch.get_num_threads(), torch.is_grad_enabled(), jax.config.jax_enable_x64
        return seeds, modes, np.geterr(), list(sys.path)

    def in_jax(x, rois, **arguments):
        widths.add(x.dtype.name)
        return x

    monkeypatch.chdir(tmp_path)
    widths = set()
    with torch.no_grad():
        before = state()
        assert set(check(torchvision.ops.roi_align, framework="torch").counts) == {"pass"}
        assert not check(in_jax, framework="jax", dtypes="float64", shrink=0, select="*-normal")
        assert not check(doubled)
        assert state() == before
    assert widths == {"float64"}
    assert not list(tmp_path.iterdir())


def test_what_is_not_supported_is_not_called_and_costs_no_coverage():
    def legacy(x, rois, **arguments):
        assert not arguments["aligned"]
        assert x.flags.c_contiguous
        sizes.add(len(rois))
        if arguments["sampling_ratio"] == 3:
            raise diffharness.Unsupported("no three samples")
        return kernels.forward(x, rois, **arguments)

    sizes = set()
    result = check(
        legacy, unsupported=["aligned", "strides"], select=None, backward=kernels.backward
    )
    assert result.ok
    assert "no three samples" in str(result)
    assert max(sizes) > 1024


def test_a_dtype_that_is_not_implemented_is_passed_over_unless_it_is_named():
    def single(x, rois, **arguments):
        if x.dtype != np.float32:
            raise NotImplementedError("float32 only")
        return kernels.forward(x, rois, **arguments)

    result = check(single, dtypes=None)
    assert result.ok
    assert "Not checked: float64" in str(result)
    assert not check(single, dtypes=["float32", "float64"]).ok


def test_a_check_that_shows_nothing_is_not_ok():
    def nothing(x, rois, **arguments):
        raise diffharness.Unsupported("later")

    result = check(nothing)
    assert (result.ok, "INCONCLUSIVE" in str(result)) == (False, True)


def test_cases_of_ones_own(tmp_path):
    def wrong_at_42(x, rois, **arguments):
        return kernels.forward(x, rois, **arguments) + np.float32((x == 42).any())

    own = {"x": np.full((1, 1, 3, 3), 42, "f4"), "rois": [[0, 0, 0, 2, 2]], **ARGUMENTS}
    (tmp_path / "case.json").write_text(json.dumps({**own, "x": own["x"].tolist()}))
    assert check(wrong_at_42).ok
    for case in (own, tmp_path / "case.json"):
        (finding,) = check(wrong_at_42, cases=[case], select=[FEW, "*-own-*"]).findings
        assert finding.cases == ["roi_align-float32-own-0"]
        assert finding.call.inputs["x"].tolist() == [[[[42]]]]
    assert check(backward=kernels.backward, cases=own, select="*-own-*").counts == {"pass": 2}


def test_imprecise_is_a_warning_unless_strict():
    options = {"framework": "torch", "dtypes": "float32", "select": "*-sweep", "shrink": 0}
    edges = functools.partial(diffharness.check, "roi_pool", torchvision.ops.roi_pool, **options)
    result = edges()
    assert (result.ok, {finding.verdict for finding in result.findings}) == (True, {"imprecise"})
    assert not edges(strict=True).ok


def test_rejects_is_checked_when_asked():
    (finding,) = check(rejects="batch_index", select="*-rejects-*").findings
    assert finding.key == "roi_align/forward/cpu/float32/rejects/accepted"
    assert "was accepted" in finding.repro


def test_out_holds_a_run_whose_dump_replays_and_can_be_accepted(shell):
    result = check(doubled, out=shell.out)
    (finding,) = result.findings
    assert finding.cause == "the result is off by a constant factor of 2"
    assert f"likely cause: {finding.cause}" in (finding.folder / "dump.txt").read_text()
    assert len(saved(shell.out)) == sum(result.counts.values())
    script = subprocess.run([sys.executable, finding.folder / "repro.py"], capture_output=True)
    assert b"AssertionError: y[0, 0, 0, 0] is 2.0, expected 1 within" in script.stderr
    assert finding.cause in shell("replay", finding.folder, status=1)
    shell("replay", finding.folder, "--function", f"{kernels.__file__}:forward")

    shell("accept", finding.folder, "--to=known.toml", "--cause=doubled on purpose")
    known = functools.partial(check, known=shell.folder / "known.toml", name="doubled")
    assert "doubled on purpose" in str(known(doubled, seed=1))
    assert known(doubled, seed=1).ok
    assert "is fixed" in str(known(kernels.forward))
    assert not known(
        lambda x, rois, **arguments: doubled(x, rois, **arguments) * np.float32(1.1)
    ).ok


def test_replay_runs_no_file_that_came_with_the_dump(shell):
    (finding,) = check(doubled, out=shell.out).findings
    document = json.loads((finding.folder / "case.json").read_text())
    for named, message in ((f"{finding.folder}/repro.py:function", "is not run"), ("", "no name")):
        document["function"]["forward"] = named
        (finding.folder / "case.json").write_text(json.dumps(document))
        assert message in shell("replay", finding.folder, status=2)


def test_a_name_stays_text_in_the_script():
    name = 'x\nraise SystemExit(\'"""\')\r\x0c\u2028é'
    (finding,) = check(doubled, name=name).findings
    title, *rest = finding.repro.splitlines()
    assert title.startswith("# ")
    assert "SystemExit" not in "".join(rest)


def test_shrinking_keeps_to_its_time():
    def counted(x, rois, **arguments):
        sizes.append(x.size)
        return doubled(x, rois, **arguments)

    sizes = []
    (finding,) = check(counted, shrink=1e-9, select="*-inside-normal").findings
    assert (finding.clues, "ran out of time" in finding.summary[-1]) == ([], True)
    assert min(sizes) == finding.call.inputs["x"].size > 100


def test_the_forward_rule_of_a_custom_vjp_is_judged_too(tmp_path, monkeypatch):
    source = (Path(__file__).parents[2] / "examples" / "jax_op.py").read_text()
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ruled.py").write_text(source.replace("(*inputs), inputs", "(*inputs) * 2, inputs"))
    fn = importlib.import_module("ruled").roi_align
    (finding,) = check(
        fn, framework="jax", unsupported="adaptive", select="*-normal-ratio=1", shrink=0
    ).findings
    assert finding.detail.startswith("when the call is differentiated: y[")
    with pytest.raises(AssertionError, match="expected"):
        exec(finding.repro, {})
    (tmp_path / "ruled.py").write_text(source)
    del sys.modules["ruled"]
    exec(finding.repro, {})


def test_a_script_without_a_main_guard_is_not_imported_again(shell):
    (shell.folder / "script.py").write_text(
        "import diffharness\n"
        "def mine(x, rois, **arguments): return x\n"
        "given = dict(framework='numpy', dtypes='float32', select='*-inside-normal', shrink=0)\n"
        "print(diffharness.check('roi_align', mine, **given).findings[0].repro)\n"
    )
    assert "function = ...  # Put yours here" in shell(module="script")


def test_no_call_at_all_is_of_a_kind_that_is_not_supported():
    def inside(x, rois, **arguments):
        ends = rois[:, 3:] * float(arguments["spatial_scale"])
        outside.append((ends > x.shape[:1:-1]).any())
        return doubled(x, rois, **arguments)

    outside = []
    assert not check(inside, unsupported="outside_boxes").ok
    assert not any(outside)


def test_files_of_one_name_in_two_folders_are_two_functions(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for folder in ("forward", "backward"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "op.v2.py").write_text(f"def fn():\n    return {folder!r}\n")
        assert location.load(f"{tmp_path / folder / 'op.v2.py'}:fn")() == folder
