from . import entry

READ = "    return rois[:, 0].astype(int), rois[:, 1:]"
FIRST_TIE = "    return np.arange(values.shape[-1]) == values.argmax(axis=-1)[..., None]"
ROUNDING = "int(float(corner) + math.copysign(0.5, corner))"
MEAN = "    return weights(down) @ planes @ weights(across).T"
TIES = "    ties = values == values.max(axis=-1, keepdims=True)\n"

UNBATCHED = {
    "options": {"layouts": ["unbatched"]},
    "setup": (READ, "    return np.zeros(len(rois), int), rois"),
}
INDEXED_YX = {
    "options": {"layouts": ["indexed_yx"]},
    "setup": (READ, "    return more[0], rois[:, [1, 0, 3, 2]]"),
}

RIGHT = {
    **{
        op: entry(op)
        for op in (
            *("roi_align", "roi_max_align", "ps_roi_align"),
            *("roi_pool", "roi_average_pool", "ps_roi_pool"),
        )
    },
    "torch": entry("roi_align", file="wrappers.py"),
    "in float64": entry(
        "roi_align", "np.float64 if x.dtype == np.float64 else np.float32", "np.float64"
    ),
    "samples summed last, from the end": entry(
        "roi_align",
        MEAN,
        "    if not down.size or not across.size:\n        return 0\n"
        "    values = samples(planes, down, across)[..., ::-1]\n"
        "    return values.cumsum(axis=-1)[..., -1] / values.shape[-1]",
    ),
    "the last tie": entry(
        "roi_pool",
        FIRST_TIE,
        "    return np.arange(values.shape[-1])[::-1] == values[..., ::-1].argmax(-1)[..., None]",
    ),
    "ties split": entry(
        "roi_max_align",
        FIRST_TIE,
        TIES + "    return ties / ties.sum(-1, values.dtype, keepdims=True)",
    ),
    "a declared convention": entry(
        "roi_pool",
        ROUNDING,
        "round(float(corner))",
        options={"conventions": {"rounding": "half_even"}},
    ),
    "another layout": entry("roi_align", **INDEXED_YX),
}
