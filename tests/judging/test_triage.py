"""The parts under shrinking and `repro.py`."""

from math import inf, nan  # noqa: F401 (for the literals)

import numpy as np
import pytest
import torch
from diffharness_adapters.numpy_backend import NumpyAdapter
from diffharness_adapters.reference.roi.sketch import Sketch
from hypothesis import given
from hypothesis import strategies as st
from support import backward, cases, forward

from diffharness import dtypes, strides
from diffharness.strides import lay_out
from diffharness.triage import literals
from diffharness.triage.steps import subsets

MEMORY = {
    "contiguous": "",
    "channels_last": "channels-last",
    "transposed": "transposed",
    "sliced": "sliced",
    "narrowed": "sliced",
    "offset": "offset",
    "broadcast": "broadcast",
}


@pytest.mark.parametrize("memory", MEMORY)
def test_a_smaller_array_keeps_its_kind_of_memory(memory):
    template = lay_out(np.ones((3, 4, 5, 6), np.float32), memory)
    values = np.ones((2, 2, 3, 2)) * (1 if memory == "broadcast" else np.arange(2))
    smaller = strides.like(values, template)
    assert strides.describe(smaller) == strides.describe(template) == MEMORY[memory]
    assert (smaller.dtype, smaller.tolist()) == (np.float32, values.tolist())


def test_a_sketch_gives_its_case_back_in_every_layout():
    for case in cases("ps_roi_pool-float16-tiny-*", "roi_align-float32-tiny-*-rois_memory=*"):
        again = Sketch.of(case).build()
        assert repr((again.call, again.grad_outputs)) == repr((case.call, case.grad_outputs))
        assert again.call.inputs["x"].strides == case.call.inputs["x"].strides


@pytest.mark.parametrize("needed", [1, 2, 33, 257, 1100])
def test_subsets_find_the_least_number_that_fails(needed):
    count = 1100
    while (fewer := next((s for s in subsets(count) if len(s) >= needed), None)) is not None:
        count = len(fewer)
    assert count == needed


@pytest.mark.parametrize("op", ["roi_align", "roi_max_align", "roi_pool"])
def test_a_script_asserts_only_what_a_right_result_satisfies(op):
    kinds = ("near_jump-*", "*-ties", "inside-tiny*", "inside-large*")
    chosen = list(cases(*(f"{op}-float*-tiny-batched-{kind}" for kind in kinds)))[::6]
    broken = 0
    for case in chosen:
        (y,) = NumpyAdapter().forward(case.call, "cpu")
        (grad_x,) = NumpyAdapter().backward(case.call, case.grad_outputs, "cpu")
        for expectation, got in ((forward(case), y), (backward(case), grad_x)):
            got = dtypes.widen(got)
            for index in map(tuple, np.argwhere(got)[::29].tolist()):
                claims = expectation.claims(index)
                assert all(claim.holds(got) for claim in claims), (case.id, index)
                broken += not all(claim.holds(got * 2) for claim in claims)
    assert broken > 10 * len(chosen) / 2


@given(st.sampled_from(dtypes.FLOATS), st.lists(st.floats(), min_size=1, max_size=6), st.booleans())
def test_a_literal_gives_the_very_values_back(dtype, numbers, is_long):
    import base64  # noqa: F401 (for the literals)
    import zlib  # noqa: F401

    with np.errstate(all="ignore"):
        array = np.array(numbers * (201 if is_long else 1)).astype(dtypes.by_name(dtype))
        values = eval(literals.values(array))
        in_numpy = dtypes.widen(np.array(values, array.dtype))
    in_torch = torch.tensor(np.array(values), dtype=getattr(torch, dtype)).double().numpy()
    for each in (in_numpy, in_torch):
        np.testing.assert_array_equal(each, dtypes.widen(array))
