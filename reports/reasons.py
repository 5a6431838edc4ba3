"""Why a check did not run, or showed nothing, in words that need no manual."""

from __future__ import annotations

import re

from diffharness import dtypes
from diffharness.records import Verdict

_INCONCLUSIVE = {
    "zeros would pass": "The right result is so near zero that a wrong one could pass too",
    "the bound swamps the values": "Rounding allows so much error that a wrong result could pass",
    "the forward call failed": "The forward call failed, so the gradient was not tried",
    "the forward call crashed": "The forward call crashed, so the gradient was not tried",
}
_UNSUPPORTED = {
    "no backward": "It has no gradient for the op",
    "other conventions than the figures": "It defines the op otherwise than the published example",
    "raised Unsupported": "It refused the call, and gave no reason",
}

#: The kinds of call, the features and the layouts of the built-in ops.
_KINDS = {
    "strides": "non-contiguous arrays, such as transposed or sliced ones",
    "numpy_scalars": "NumPy scalars as arguments",
    "non_finite": "inputs with NaN or infinity",
    "nan": "inputs with NaN",
    "empty": "empty inputs",
    "float32_rois": "float32 boxes beside an input of another dtype",
    "aligned": "aligned=True",
    "unaligned": "aligned=False",
    "adaptive": "a sampling_ratio of 0 or less",
    "fixed_ratio": "a sampling_ratio above 0",
    "single_size": "a size given as one integer",
    "size_pair": "a size given as a pair",
    "no_rois": "an empty list of boxes",
    "empty_boxes": "boxes of no width or height",
    "outside_boxes": "boxes that reach past the input",
    "dilated": "a dilation above 1",
    "padded": "padding",
    "ceil_mode": "ceil_mode=True",
    "empty_windows": "windows that hold no element",
    "default_axis": "axis=None",
    "negative_axis": "a negative axis",
    "last_index": "select_last_index=True",
    "keepdims": "keepdims=True",
    "dropped_axis": "keepdims=False",
    "scales": "an output size given as scales",
    "sizes": "an output size given as sizes",
    "leading_axes": "resizing of the batch or the channels",
    "fractional": "scales that are not whole numbers",
    "batched": "inputs of more than two axes",
    "huge_k": "a k that needs more than 32 bits",
    "infinities": "an input with an infinity",
    "huge_values": "values above 5,000",
    "large_values": "values above 16",
    "tiny_values": "an input whose values are all below 0.0001",
    "small_values": "an input whose values are all below 0.01",
    "long_axes": "an axis of more than 1,024 elements",
    "batched layout": "boxes as rows of (image, x1, y1, x2, y2)",
    "unbatched layout": "boxes for a single image, without an image index",
    "indexed_xy layout": "boxes as (x1, y1, x2, y2), with their images in a second array",
    "indexed_yx layout": "boxes as (y1, x1, y2, x2), with their images in a second array",
    "per_image layout": "boxes as a list with an array for each image",
    "counted layout": "boxes grouped by image, with a count for each",
}

#: The first that matches the whole reason counts.
_PATTERNS = {
    rf"no ({'|'.join(dtypes.NAMES)})": r"It does not take \1",
    r"no rank_(\d+)": r"It does not take \1-D inputs",
    r"no check of (\w+)": r"It does not promise to refuse invalid input of the kind “\1”",
    r"no such choice of (.+)": r"It lacks the variant of the op that is asked for, in \1",
    r"no (\w+) layout": r"It does not take its inputs in the layout “\1”",
    r"no (\w+)": r"It does not take calls of the kind “\1”",
    r"no (.+)": r"It has no \1",
    r"(?s)(.+)": r"It refused the call: \1",
}


def explain(verdict: Verdict, reason: str, op: str) -> str:
    """A sentence without its full stop, in which "it" is the backend."""
    if verdict == Verdict.INCONCLUSIVE:
        return _INCONCLUSIVE.get(reason, f"The result could not be judged: {reason}")
    if reason == f"no {op}":
        return "It does not have the op"
    if reason == "no unaligned" and not op.endswith("_align"):
        return "It does not take an array that starts at an odd offset"
    if reason in _UNSUPPORTED:
        return _UNSUPPORTED[reason]
    if kind := _KINDS.get(reason.removeprefix("no ")):
        return f"It does not take {kind}"
    for pattern, words in _PATTERNS.items():
        if match := re.fullmatch(pattern, reason):
            return match.expand(words)
    return _UNSUPPORTED["raised Unsupported"]
