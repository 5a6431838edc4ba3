"""What the reference of a RoI call would cost, so that one past the limits is refused at once.

A step is about a nanosecond. The factors are measured, and right to within a few times.
"""

from __future__ import annotations

import numpy as np

from diffharness import Call, limits

from .layouts import Rois, bins_of

#: Steps and bytes for each sample along an axis, and each entry of a mean's matrix of weights.
_TAP = 300
_WEIGHT = 80
#: For each sample of a maximum, of whole cells or interpolated.
_CELL, _SAMPLE = 70, 250
_SAMPLE_BYTES = 100
#: Steps for each cell and channel that a mean reads.
_PRODUCT = 10


def check(call: Call, rois: Rois, *, interpolates: bool, takes_maximum: bool) -> None:
    x, scale = call.inputs["x"], float(call.arguments["spatial_scale"])
    ratio = int(call.arguments.get("sampling_ratio", 0))
    bins, sides = (
        np.array(pair, float)[:, None] for pair in (bins_of(call.arguments), x.shape[2:])
    )
    # Each of these is (axis, RoI).
    lengths = np.diff([rois.y, rois.x])[..., 0] * scale + 1
    if not interpolates:
        lengths = np.minimum(lengths, sides)
    samples = bins * (np.full(lengths.shape, ratio) if ratio > 0 else np.ceil(lengths / bins))
    space = steps = _TAP * samples.sum(axis=0)
    if takes_maximum:
        count = x.shape[1] * samples.prod(axis=0)
        space = space + _SAMPLE_BYTES * count
        steps = steps + (_SAMPLE if interpolates else _CELL) * count
    else:
        cells = np.minimum(np.minimum(lengths + 2, sides), 2 * samples)
        space = space + _WEIGHT * (bins * cells).sum(axis=0)
        steps = space + _PRODUCT * x.shape[1] * cells.prod(axis=0)
    limits.SPACE.check(space.max(initial=0), "judging its largest RoI")
    limits.WORK.check(steps.sum(), f"judging its {len(rois.image):,} RoIs")
