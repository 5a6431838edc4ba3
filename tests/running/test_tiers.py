"""What each tier covers, and that its cases are what their names say."""

import hashlib
import itertools
import json

import numpy as np
import pytest
from support import INDEX_OPS, OPS, PLAIN, build, cases, ids

from diffharness import registry
from diffharness.errors import InvalidInput
from diffharness.plan import covering
from diffharness.plan.selection import Selection
from diffharness.plan.settings import Settings
from diffharness.store import case_table


def fingerprint(case):
    document = case_table.write(case, lambda data: hashlib.sha1(data).hexdigest())
    return json.dumps(document | {"axes": None})


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("tier", ["quick", "nightly"])
def test_tier_covers_what_it_promises(op, tier):
    for family in registry.families(op, tier):
        rows = covering.cover(family)
        groups = [*family.interactions, *([axis.name] for axis in family.axes)]
        if tier == "nightly":
            groups += itertools.combinations(family.defaults, 2)
        for names in groups:
            axes = [axis for axis in family.axes if axis.name in names]
            reached = {tuple((axis.name, row[axis.name]) for axis in axes) for row in rows}
            missing = set(covering.combinations(axes)) - reached
            assert [values for values in missing if family.complete(dict(values))] == []
        assert all(family.allows(row) and family.parse(family.id(row)) == row for row in rows)


@pytest.mark.parametrize("op", ["roi_align", "ps_roi_pool"])
@pytest.mark.parametrize("tier", ["quick", "nightly"])
def test_no_test_has_two_names(op, tier):
    """With the same random numbers, two rows must still make different calls."""
    seen = {}
    for family in registry.families(op, tier):
        for row in covering.cover(family):
            mark = fingerprint(family.make(row, np.random.default_rng(0)))
            assert seen.setdefault(mark, family.id(row)) == family.id(row)


@pytest.mark.parametrize("op", OPS)
def test_cases_are_valid_but_for_the_rejects(op):
    for case in cases(f"{op}-*", tier="nightly", seed=3):
        if case.invalid:
            with pytest.raises(InvalidInput):
                registry.op(op).validate(case.call)
        elif case.axes["family"] != "vectors":
            registry.op(op).validate(case.call)
            assert case.grad_outputs[0].shape == registry.op(op).outputs(case.call)[0].shape


def test_arrays_depend_on_the_id_and_the_seed_alone():
    first = fingerprint(build(PLAIN, 5))
    assert fingerprint(Selection(Settings(tier="full", seed=5)).build(PLAIN)) == first
    assert fingerprint(build(PLAIN, 6)) != first


def test_a_whole_id_is_found_in_any_tier():
    rare = f"{PLAIN}-map=tall-ratio=3-x_memory=sliced-int_type=uint8"
    assert rare not in ids("roi_align-*")
    assert ids(rare) == ids(rare, tier="full") == [rare]


def test_the_full_tier_is_the_product_once_each():
    (family,) = (each for each in registry.families("roi_align", "full") if each.name == "thin")
    everything = [dict(values) for values in covering.combinations(family.axes)]
    walked = sorted(map(family.id, covering.product(family, {}, seed=0)))
    assert walked == sorted(family.id(row) for row in everything if family.allows(row))


def test_the_full_tier_reaches_every_op_at_once():
    ops = [*OPS, *INDEX_OPS]
    batches = itertools.islice(Selection(Settings(ops=ops, tier="full")).batches(), 200)
    assert {batch[0].partition("-")[0] for batch in batches} == set(ops)


def test_numpy_scalars_stand_wherever_a_number_is_taken():
    types = {name: set() for name in ("output_size", "spatial_scale", "sampling_ratio")}
    for case in cases("roi_align-*-tiny-*"):
        for name, found in types.items():
            value = case.call.arguments[name]
            found.add(type(value[0] if isinstance(value, tuple) else value))
    assert types["output_size"] >= {int, np.int8, np.int64, np.uint8, np.uint64}
    assert types["sampling_ratio"] >= {int, np.int8, np.int64, np.uint8, np.uint64}
    assert types["spatial_scale"] >= {int, float, np.float16, np.float32, np.int32, np.uint8}


def test_a_pattern_rules_out_the_families_that_lack_one_of_its_words():
    def ops(pattern):
        return Selection(Settings(ops=["tril", "softmax"], cases=[pattern])).ops

    assert ops("*-rejects-*") == {"tril"}
    assert ops("*-dim=0") == ops("*-values-x_[a-z]*") == {"softmax"}
    assert ops("*-float32-*") == {"tril", "softmax"}
