"""Arithmetic in a half type fails unless it is allowed, and allowing it excuses nothing else."""

import functools
import subprocess
import sys

import catalogue
import ml_dtypes
import numpy as np
import pytest
import torch.nn.functional as F
import torchvision
from catalogue.faults import FAULTS
from catalogue.right import RIGHT
from support import OPS, PLAIN, build, saved

import diffharness
from diffharness import registry
from diffharness.engine.half import HalfJudge
from diffharness.engine.judge import Judge

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:kernel")

GAINS = {"float16": 1.01, "bfloat16": 1.05}
FEW = "*-tiny-batched-*-normal*"


def check(entry, dtype, *, in_half=True, gains=(1, 1), select=FEW, **options):
    module = {"__name__": "kernel"}
    exec(catalogue.in_half(entry.source()) if in_half else entry.source(), module)

    def scaled(name, gain, *arrays, **arguments):
        result = module[name](*arrays, **arguments)
        return (result.astype(np.float32) * gain).astype(result.dtype)

    forward, backward = map(functools.partial, [scaled] * 2, ("forward", "backward"), gains)
    given = {"backward": backward, "dtypes": dtype, "select": select, "shrink": 0, **options}
    return diffharness.check(entry.op, forward, framework="numpy", **given)


@pytest.mark.parametrize("dtype", GAINS)
def test_it_fails_with_its_cause_and_the_way_to_allow_it(dtype):
    result = check(RIGHT["roi_align"], dtype)
    assert not result.ok
    assert {finding.cause.partition(":")[0] for finding in result.findings} == {"half arithmetic"}
    assert 'allow="half-arithmetic"' in str(result)


@pytest.mark.parametrize("dtype", GAINS)
@pytest.mark.parametrize("op", OPS)
def test_it_passes_where_it_is_allowed(op, dtype):
    result = check(RIGHT[op], dtype, allow="half-arithmetic")
    assert result.ok, result
    assert result.counts["pass"] > 0.5 * sum(result.counts.values())


@pytest.mark.parametrize("allow", [None, "half-arithmetic"])
@pytest.mark.parametrize("dtype", GAINS)
def test_a_factor_on_right_arithmetic_fails_as_a_factor(dtype, allow):
    result = check(RIGHT["roi_align"], dtype, in_half=False, gains=[GAINS[dtype], 1], allow=allow)
    assert not result.ok
    assert "constant factor" in str(result)
    assert "allow=" not in str(result)


@pytest.mark.parametrize("dtype", GAINS)
@pytest.mark.parametrize("gain", [None, 0, 0.5, 2])
def test_a_factor_on_allowed_arithmetic_fails_in_its_own_direction(dtype, gain):
    gains = (1, GAINS[dtype] if gain is None else gain)
    result = check(RIGHT["roi_align"], dtype, gains=gains, allow="half-arithmetic")
    assert {finding.check for finding in result.findings if finding.fails} == {"backward"}


@pytest.mark.parametrize("dtype", GAINS)
@pytest.mark.parametrize("fault", ["no half-pixel shift", "batch index ignored", "half to even"])
def test_another_fault_is_neither_allowed_nor_called_half_arithmetic(fault, dtype):
    assert not check(FAULTS[fault], dtype, allow="half-arithmetic").ok
    assert "half arithmetic:" not in str(check(FAULTS[fault], dtype, in_half=False))


def test_a_small_fault_that_float32_has_too_is_not_called_half_arithmetic():
    result = check(FAULTS["an epsilon in the count"], ["float32", "float16"], in_half=False)
    assert {finding.dtype for finding in result.findings} == {"float32", "float16"}
    assert "half arithmetic:" not in str(result)


def test_a_corner_that_rounds_onto_an_infinity():
    select = "roi_pool-bfloat16-tiny-batched-near_jump-infinite-scale=0.6"
    options = {"select": select, "tier": "nightly", "seed": 2912}
    assert "inf" in [f.symptom for f in check(RIGHT["roi_pool"], "bfloat16", **options).findings]
    assert check(RIGHT["roi_pool"], "bfloat16", allow="half-arithmetic", **options).ok


def test_a_gradient_that_rounds_to_other_cells_is_no_factor():
    select = "roi_align-bfloat16-thin-long_row-data=ties-ratio=2-aligned=false"
    options = {"select": select, "tier": "nightly", "seed": 2913, "allow": "half-arithmetic"}
    assert check(RIGHT["roi_align"], "bfloat16", **options).counts == {"inconclusive": 2}


def test_it_allows_nothing_in_float32():
    assert not check(RIGHT["roi_align"], "float32", gains=(1.001, 1), allow="half-arithmetic").ok


def test_a_map_too_large_for_the_type_is_inconclusive():
    result = check(RIGHT["roi_align"], "bfloat16", select="*-detector*", allow="half-arithmetic")
    assert (result.ok, set(result.counts)) == (False, {"inconclusive"})
    assert "a sample can be more than a cell off" in str(result)


@pytest.mark.parametrize(("in_half", "gain"), [(False, 2), (False, 0), (True, 1e6)])
def test_there_a_factor_or_a_value_out_of_reach_still_fails(in_half, gain):
    options = {"select": "*-own-*", "allow": "half-arithmetic", "gains": (gain, gain)}
    x = np.random.default_rng(0).standard_normal((1, 4, 3, 200)).tolist()
    arguments = {"output_size": (2, 8), "spatial_scale": 1, "sampling_ratio": 1, "aligned": True}
    case = {"x": x, "rois": [[0, 101, 0, 190, 3]], **arguments}
    result = check(RIGHT["roi_align"], "bfloat16", in_half=in_half, cases=[case], **options)
    assert {finding.check for finding in result.findings} == {"forward", "backward"}


def pool(x, kernel_size, stride):
    return F.max_pool2d(x, kernel_size, stride, return_indices=True)


@pytest.mark.parametrize(
    ("op", "function", "dtype"),
    [("roi_align", torchvision.ops.roi_align, "float16"), ("max_pool2d", pool, "bfloat16")],
)
def test_torchs_own_half_kernels(op, function, dtype):
    options = {"dtypes": dtype, "select": "*-tiny-*", "shrink": 0}
    own = functools.partial(diffharness.check, op, function, framework="torch", **options)
    assert 'allow="half-arithmetic"' in str(own())
    # torchvision's sum of large values overflows, which no rounding accounts for.
    allowed = own(allow="half-arithmetic")
    assert [finding.symptom for finding in allowed.findings] == ["inf"] * (op == "roi_align")


def test_a_run_and_its_dump_keep_what_was_allowed(shell):
    run = ("run", "--backend=scaled", f"--case={PLAIN.replace('32', '16')}", "-n1")
    assert "Did you mean 'half-arithmetic'" in shell(*run, "--allow=half", status=2)
    shell(*run, GAIN="1.001", status=1)
    assert "half-arithmetic allowed" in shell(*run, "--allow=half-arithmetic", GAIN="1.001")
    assert "1.01 times" in shell(*run, "--allow=half-arithmetic", GAIN="1.01", status=1)
    folder = shell.out / saved(shell.out)[0]["dump"]
    for gain, status in (("1.01", 1), ("1.001", 0)):
        shell("replay", folder, GAIN=gain, status=status)
        env = {**shell.env, "GAIN": gain}
        script = subprocess.run([sys.executable, folder / "repro.py"], env=env, capture_output=True)
        assert script.returncode == status


def test_a_result_that_is_right_without_half_arithmetic_is_right_with_it():
    """The rounded mean of a pair far from 0 swamps its variance, which narrows grad_x's bound."""
    rng = np.random.default_rng(0)
    x, grad = (rng.standard_normal((1500, 2)) + shift for shift in (-120, 0))
    x, grad, ones = (each.astype(ml_dtypes.bfloat16) for each in (x, grad, np.ones(2)))
    case = build("layer_norm-bfloat16-sizes").changed(
        x=x, weight=ones, bias=ones, grad_outputs=[grad]
    )
    op = registry.op_of(case)
    grad_x, grad_weight, grad_bias = op.reference(case.call, {}).backward([grad])
    zeros = np.zeros(x.shape)
    results = [
        grad_x.value + grad_x.compare(zeros).bound * rng.uniform(-0.3, 0.3, x.shape),
        grad_weight.value,
        grad_bias.value + 1,
    ]
    strict, half = (kind(op, case, {}) for kind in (Judge, HalfJudge))
    assert [e.name for e in strict.compare_values("backward", results, 0).failed] == ["grad_bias"]
    assert half.compare_values("backward", results, 0).symptom is None
    results[0] = results[0] + 1000
    assert half.compare_values("backward", results, 0).symptom == "value"
