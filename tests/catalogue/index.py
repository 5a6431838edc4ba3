"""The entries of the ops that only select and copy."""

from . import entry

INDICES = "    return y, indices"
PICK = "    return best.argmax(axis=-1)[..., None]"
SHARE = "    share = best & (np.arange(best.shape[-1]) == pick(best))"
PADDED = "np.where(inside, values, x.dtype.type(lowest))"
BEST = "    best = inside & ((values == y[..., None]) | (values != values))"
ADD = "    np.add.at(grad_x, cells.ravel(), grads.ravel().astype(np.float64))"
FIND = '    find = np.argmax if OP == "argmax" else np.argmin\n'
CELLS = "    cells = []\n"
BY_SCALE = "np.floor(np.arange(math.floor(side * scale)) / scale)"
BY_SIZE = "np.arange(int(sizes[axis])) * side // int(sizes[axis])"
FIXED = "np.arange(int(sizes[axis])) * (side * 65536 // int(sizes[axis])) >> 16"
GATHER = "    return x[sources(x, scales, sizes)]"
SCATTER = "    return scatter(np.ravel_multi_index(sources(x, scales, sizes), x.shape), grad_y, x)"
SELECT = "    return np.where(kept, x, x.dtype.type(0))"
ADJOINT = "not the adjoint"


def of(op, *edits, dtypes=("float32",), options=(), **more):
    options = {"dtypes": dtypes, **dict(options)}
    return entry(op, *edits, file="index_kernels.py", options=options, **more)


def pool(*edits, **more):
    return of("max_pool2d", *edits, **more)


def upsample(*edits, **more):
    return of("upsample_nearest", *edits, **more)


RIGHT = {
    **{
        op: of(op, dtypes=None)
        for op in ("max_pool2d", "argmax", "argmin", "upsample_nearest", "tril", "triu")
    },
    "the index of the last tie": pool(
        PICK, "    return best.shape[-1] - 1 - best[..., ::-1].argmax(axis=-1)[..., None]"
    ),
    "the first index, and a split gradient": pool(
        SHARE, "    share = best / np.maximum(best.sum(axis=-1, keepdims=True), 1)"
    ),
    "the index of any tie, in int32": pool(
        PICK,
        "    return (best * (1 + np.arange(best.shape[-1]) * 7 % 5)).argmax(axis=-1)[..., None]",
        INDICES,
        "    return y, indices.astype(np.int32)",
    ),
    "indices in the whole tensor, and the last window kept": pool(
        INDICES,
        "    planes = np.arange(x.size, step=x[0, 0].size).reshape(*x.shape[:2], 1, 1)\n"
        "    return y, planes + indices",
        "count -= 1",
        "pass",
        options={"conventions": {"index_base": "tensor", "last_window": "kept"}},
    ),
    "no indices": pool(INDICES, "    return y", options={"conventions": {"index_base": "none"}}),
    "ties in no order": of(
        "argmax",
        "if select_last_index:",
        "if x.size % 2:",
        options={"conventions": {"ties": "any"}},
    ),
    "coordinates of a scale in float32": upsample(
        BY_SCALE,
        "np.floor(np.arange(math.floor(side * scale), dtype=np.float32) / np.float32(scale))",
    ),
}

FAULTS = {
    "indices returned as float32": pool(INDICES, "    return y, indices.astype(np.float32)"),
    "indices through float32": pool(
        INDICES,
        "    return y, indices.astype(np.float32).astype(np.int64)",
        cause="passes through float32",
        sized=True,
        options={"shrink": 0},
    ),
    "indices in int16": pool(
        INDICES,
        "    return y, indices.astype(np.int16)",
        cause="passes through int16",
        sized=True,
        options={"select": ["*-large-*", "*-padded-distinct"]},
    ),
    "rows counted by the height": pool(
        "rows * width + columns, best.shape",
        "rows * height + columns, best.shape",
        cause="by the height",
        options={"backward": False},
    ),
    "indices within the window": pool(
        INDICES, "    return y, pick(best)[..., 0]", cause="index_base is window"
    ),
    "padded with zeros": pool(
        PADDED,
        "np.where(inside, values, x.dtype.type(0))",
        cause="padding counts as 0",
        clue="padding",
        options={"backward": False},
    ),
    "an index in the padding": pool(
        BEST,
        "    best = (values == y[..., None]) | (values != values)",
        clue="padding",
        dtypes=["int8"],
    ),
    "a window that starts past the map": pool(
        "count -= 1", "pass", cause="last_window is kept", clue="ceil_mode"
    ),
    "dilation ignored": pool(
        "    room = side",
        "    gap = 1\n    room = side",
        cause="dilation is ignored",
        clue="dilation",
    ),
    "the whole gradient to every tie": pool(SHARE, "    share = best", cause="each tied cell"),
    "overlapping windows overwrite": pool(
        ADD, "    grad_x[cells.ravel()] = grads.ravel()", cause=ADJOINT
    ),
    "a maximum from the lowest float32": pool(
        "values.max(axis=-1)",
        "values.max(axis=-1, initial=np.finfo(np.float32).min)",
        cause="lowest float32",
        options={"backward": False, "conventions": {"index_base": "none"}},
        setup=(INDICES, "    return y"),
    ),
    "select_last_index ignored": of(
        "argmax", "if select_last_index:", "if False:", cause="is ignored", clue="select_last_index"
    ),
    "a search from zero": of(
        "argmax",
        FIND,
        FIND + "    x = np.maximum(x, 0)\n",
        cause="starts from 0",
        clue="negative",
        dtypes=["int32"],
    ),
    "argmin by negation": of(
        "argmin", FIND, "    find, x = np.argmax, -x\n", clue="negative", dtypes=["int8"]
    ),
    "int64 compared as float64": of(
        "argmax",
        FIND,
        FIND + "    x = x.astype(np.float64)\n",
        cause="compared as float64",
        dtypes=["int64"],
    ),
    "NaN skipped": of(
        "argmin",
        FIND,
        FIND + "    x = np.where(x != x, np.inf, np.minimum(x.astype(float), 1e300))\n",
        cause="nan is skipped",
        clue="NaN",
    ),
    "scales on the wrong axes": upsample(
        CELLS,
        CELLS + "    scales = scales and (*scales[:-2], *scales[-2:][::-1])\n",
        cause="wrong axes",
    ),
    "scales of the spatial axes only": upsample(
        CELLS,
        CELLS + "    scales = scales and (1, 1, *scales)\n",
        cause="wrong axes",
    ),
    "half-pixel centres": upsample(
        *(BY_SCALE, "np.floor((np.arange(math.floor(side * scale)) + 0.5) / scale)"),
        *(BY_SIZE, "(2 * np.arange(int(sizes[axis])) + 1) * side // (2 * int(sizes[axis]))"),
        cause="coordinates is half_pixel",
    ),
    "a backward that averages": upsample(
        SCATTER,
        "    cells = np.ravel_multi_index(sources(x, scales, sizes), x.shape)\n"
        "    return scatter(cells, grad_y / np.bincount(cells.ravel())[cells], x)",
        cause="averaged",
    ),
    "a backward that rounds its own way": upsample(
        SCATTER,
        "    scales = scales and tuple(np.float32(scale) for scale in scales)\n" + SCATTER,
        cause="pick different cells",
    ),
    "a step in fixed point": upsample(BY_SIZE, f"np.where(side < 99, {FIXED}, {BY_SIZE})"),
    "an epsilon before the floor": upsample(BY_SCALE, BY_SCALE[:-1] + " + 1e-4)", sized=True),
    "infinities clamped": of(
        "argmax", FIND, FIND + "    x = np.where(x != x, x, np.nan_to_num(x))\n", clue="infinity"
    ),
    "int64 copied through float64": upsample(
        GATHER,
        "    return x.astype(np.float64)[sources(x, scales, sizes)].astype(x.dtype)",
        cause="through float64",
        clue="large",
        dtypes=["int64"],
    ),
    "triu by a mask": of(
        "triu", SELECT, "    return x * kept", cause="multiplies by a mask", clue="in the input"
    ),
    "the diagonal left out": of("tril", "diagonal <= int(k)", "diagonal < int(k)", cause="k - 1"),
    "the diagonal from the last corner": of(
        "tril",
        "    kept = ",
        "    diagonal += x.shape[-2] - x.shape[-1]\n    kept = ",
        cause="last corner",
    ),
    "k in 32 bits": of(
        "triu",
        "    kept = ",
        "    k = np.int64(k).astype(np.int32)\n    kept = ",
        cause="32 bits",
        clue="k other than 0",
        options={"tier": "nightly"},
    ),
    "an unsigned k negated": of("tril", "diagonal <= int(k)", "-diagonal >= -k", clue="k as np."),
}
