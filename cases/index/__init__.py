"""The case families of the ops that only select and copy."""

from __future__ import annotations

from diffharness.extend import Family

from . import extreme, max_pool, triangle, upsample

_FAMILIES = {
    "max_pool2d": max_pool.families,
    "argmax": extreme.families,
    "argmin": extreme.families,
    "upsample_nearest": upsample.families,
    "tril": triangle.families,
    "triu": triangle.families,
}


def families(op: str, tier: str) -> list[Family]:
    return _FAMILIES[op](op, tier) if op in _FAMILIES else []
