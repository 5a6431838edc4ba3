from . import entry
from .right import FIRST_TIE, INDEXED_YX, MEAN, READ, ROUNDING, TIES, UNBATCHED

SHIFT = "kind(0.5 if aligned else 0)"
LENGTH = "(high - low if aligned else max(high - low, kind(1)))"
COUNT = "count = ratio if ratio > 0 else math.ceil(size)"
SCALED = "boxes.astype(working(x)) * working(x)(scale)"
ROWS = "enumerate(boxes)"
WEIGHTS = "line.sum(axis=1) / max(line.shape[1], 1)"
SIZE = "    return int(height), int(width)"
FORWARD = "    dtype, bins = x.dtype, size_of(output_size)\n"
BACKWARD = "    bins = size_of(output_size)\n    planes, grad_y"
OUTPUT = "    return y.astype(dtype)"
GRADIENT = "grad_x = np.zeros(planes.shape, planes.dtype)"
ADD = "grad_x[image] += spread(grad_y[row], weights(down), weights(across))"
LARGEST = "samples(planes[image], down, across).max(axis=-1)"
ADJOINT = "not the adjoint"
DENSE = "np.lib.stride_tricks.as_strided({0}, strides={0}.copy().strides)"


def align(*edits, **more):
    return entry("roi_align", *edits, **more)


def pool(*edits, **more):
    return entry("roi_pool", *edits, **more)


def first_in(function, line):
    return function, f"    {line}\n{function}"


GEOMETRY = {
    "no half-pixel shift": align(SHIFT, "kind(0)", cause="half-pixel shift is missing"),
    "always aligned": align(
        "    kind = type(low)\n", "    kind, aligned = type(low), True\n", cause="always applied"
    ),
    "shift before the scale": align(
        *(
            SHIFT,
            "kind(0)",
            SCALED,
            "(boxes.astype(working(x)) - 0.5 * aligned) * working(x)(scale)",
        ),
        cause="before spatial_scale",
    ),
    "inclusive box end": align(
        "    kind = type(low)\n", "    kind, high = type(low), high + 1\n", cause="inclusive"
    ),
    "a minimum size when aligned": align(LENGTH, "max(high - low, kind(1))", cause="minimum size"),
    "no minimum size": align(LENGTH, "(high - low)", clue="aligned=False"),
    "one adaptive sample too many": align(
        COUNT, COUNT.replace("ceil(size)", "floor(size) + 1"), clue="adaptive"
    ),
    "adaptive taken as 2": align(COUNT, "count = ratio if ratio > 0 else 2", cause="taken as 2"),
    "samples not centred": align(" + kind(0.5)).reshape", ").reshape"),
    "scale ignored": align(SCALED, "boxes.astype(working(x))", cause="spatial_scale is ignored"),
    "half to even": pool(ROUNDING, "round(float(corner))", cause="rounding is half_even"),
    "corners truncated": pool(ROUNDING, "int(corner)", cause="truncated"),
    "exclusive box end": entry(
        "roi_average_pool", '(OP != "ps_roi_pool")', "0", cause="box_end is exclusive"
    ),
    "bins stored by column": align(
        OUTPUT,
        "    return y.swapaxes(2, 3).reshape(y.shape).astype(dtype)",
        cause="axes are swapped",
    ),
    "output_size as width, height": pool(
        SIZE, "    return int(width), int(height)", cause="axes are swapped"
    ),
    "channels of bins by column": entry(
        "ps_roi_align",
        "x.reshape(len(x), -1, *bins, *x.shape[2:])",
        "x.reshape(len(x), -1, *bins[::-1], *x.shape[2:]).swapaxes(2, 3)",
        cause="axes are swapped",
    ),
}

EDGES = {
    "a sample at -1 is invalid": align("position >= -1", "position > -1", clue="past the map"),
    "a sample in the last cell is invalid": align("position <= side)", "position <= side - 1)"),
    "boxes clipped at zero": align(SCALED, f"np.maximum({SCALED}, 0)", cause="clipped at zero"),
    "invalid samples left out of the mean": align(
        WEIGHTS, "line.sum(axis=1) / np.maximum(line.any(axis=2).sum(1, line.dtype), 1)[:, None]"
    ),
    "an empty box gives NaN": entry(
        "ps_roi_align",
        WEIGHTS,
        "line.sum(axis=1) / line.shape[1]",
        also=("divided by 0",),
        clue="no width",
    ),
    "no RoIs raise": align(READ, "    assert rois[:, 0].max() >= 0\n" + READ),
    "a maximum from 0": pool(
        "cells.max(axis=(1, 2))",
        "cells.max(axis=(1, 2), initial=0)",
        clue="negative",
        cause="starts from 0",
    ),
    "a maximum of samples from 0": entry(
        "roi_max_align", LARGEST, f"np.maximum({LARGEST}, 0)", clue="negative"
    ),
    "the largest weighted corner": entry(
        "roi_max_align",
        LARGEST,
        "samples(planes[image], "
        "*(a * (a == a.max(2, keepdims=True)) for a in (down, across))).max(-1)",
    ),
    "an empty bin is -inf": pool(
        "    y = np.zeros((len(rois), planes.shape[1], *bins), planes.dtype)",
        "    y = np.full((len(rois), planes.shape[1], *bins), -np.inf, planes.dtype)",
        cause="empty_bin is -inf",
    ),
}

LAYOUTS = {
    "batch index ignored": align(
        READ, READ.replace("(int)", "(int) * 0"), cause="batch index is ignored"
    ),
    "batch index from 1": align(READ, READ.replace("(int)", "(int) - 1"), cause="off by -1"),
    "images taken as sorted": align(
        READ, "    return np.sort(rois[:, 0].astype(int)), rois[:, 1:]", cause="sorted", small=False
    ),
    "yx read as xy": align(
        "rois[:, [1, 0, 3, 2]]", "rois", cause="x and y are swapped", **INDEXED_YX
    ),
    "width and height for a corner": align(
        READ,
        READ.replace(
            "rois[:, 1:]", "rois[:, 1:].astype(float) + np.pad(rois[:, 1:3], [(0, 0), (2, 0)])"
        ),
        cause="width and height",
    ),
    "(R, 4) read with a batch column": align(
        "int), rois", "int), np.resize(rois, (len(rois), 5))[:, 1:]", **UNBATCHED
    ),
    "x read as contiguous": align(
        *first_in(FORWARD, "x = " + DENSE.format("x")), cause="strides of x", clue="contiguous"
    ),
    "upstream gradient read as contiguous": align(
        *first_in(
            BACKWARD, f"grad_y = grad_y if 0 in grad_y.strides else {DENSE.format('grad_y')}"
        ),
        cause="strides of the upstream gradient",
        clue="upstream gradient",
    ),
}

SCALARS = {
    "NumPy integers refused": pool(
        SIZE, "    assert isinstance(height, int)\n" + SIZE, clue="output_size as np."
    ),
    "a float32 scale refused": align(
        *first_in(FORWARD, "assert isinstance(spatial_scale, (int, float))"),
        clue="spatial_scale as np.",
    ),
    "scale by its printed value": align(
        "working(x)(scale)", "working(x)(str(scale))", also=("float32",), clue="np.float"
    ),
}

PRECISION = {
    "sums in float16": align(
        MEAN,
        "    if saved['dtype'] == np.float16 and down.size and across.size:\n"
        "        values = samples(planes, down, across).astype(np.float16)\n"
        "        return values.cumsum(axis=-1)[..., -1] / np.float32(values.shape[-1])\n" + MEAN,
        *first_in(FORWARD, "saved['dtype'] = x.dtype"),
        also=("float16",),
        dtype="float16",
        sized=True,
    ),
    "float32 posing as float64": align(
        "np.float64 if x.dtype == np.float64 else np.float32",
        "np.float32",
        cause="precision is lost",
        dtype="float64",
    ),
    "boxes through float16": align(
        SCALED,
        "boxes.astype(np.float16).astype(working(x)) * working(x)(scale)",
        cause="rois passes through float16",
    ),
    "a gain of 1.0002": align(
        OUTPUT, "    return (y * 1.0002).astype(dtype)", cause="factor of 1.0002"
    ),
    "an epsilon in the count": align(WEIGHTS, "line.sum(axis=1) / (line.shape[1] + 1e-3)"),
    "bin edges in float32": pool(
        "first, stop = edges[:-1] // bins, -(-edges[1:] // bins)",
        "edges = np.arange(bins + 1, dtype='f4') * (np.float32(length) / bins)\n"
        "    first, stop = np.floor(edges[:-1]), np.ceil(edges[1:])",
        cause="bin edge",
        sized=True,
        options={"strict": True},
    ),
}

SIZES = {
    "RoIs past a block dropped": align(
        ROWS, "enumerate(boxes[:256])", clue="only above 256 RoIs", sized=True
    ),
    "RoIs past a block repeated": align(
        ADD, ADD + " * (1 + (row >= 1024))", cause=ADJOINT, clue="only above 1024 RoIs", sized=True
    ),
    "channels past the last vector": align(
        OUTPUT,
        "    y[:, max(y.shape[1] // 16 * 16, 16) :] = 0\n" + OUTPUT,
        clue="above 16 channels",
        sized=True,
    ),
    "a batch index of 8 bits": align(
        READ, READ.replace("(int)", "(int) % 256"), clue="batch index above 255", sized=True
    ),
    "a cell index through float16": pool(
        "np.arange(side) - start",
        "np.arange(side).astype(np.float16).astype(int) - start",
        clue="map of 2",
        sized=True,
    ),
}

STATE = {
    "gradient buffer not cleared": align(
        GRADIENT,
        "grad_x = saved.setdefault((planes.shape, x.dtype), np.zeros(planes.shape, planes.dtype))",
        cause="earlier calls",
        clue="only after an earlier call",
    ),
    "boxes cached by their shape": align(
        SCALED,
        f"saved.setdefault((x.shape, boxes.shape, x.dtype), {SCALED})",
        cause="earlier calls",
        clue="only after an earlier call",
    ),
    "one output buffer for all calls": align(
        OUTPUT,
        "    out = saved.setdefault((y.shape, dtype), y.astype(dtype))\n"
        "    out[...] = y\n    return out",
        cause="share their state",
        clue="before the result is read",
    ),
    "torch: RoIs kept on the class": align(
        *("ctx.arguments = arguments", "ctx.arguments, RoiAlign.rois = arguments, rois"),
        *("x, rois = ctx.saved_tensors", "x, rois = ctx.saved_tensors[0], RoiAlign.rois"),
        file="wrappers.py",
        cause="share their state",
        clue="before the backward",
    ),
    "torch: unaligned in training": align(
        "sampling_ratio, aligned)\n",
        "sampling_ratio, aligned and not x.requires_grad)\n",
        file="wrappers.py",
        cause="half-pixel",
        clue="when the call is differentiated",
    ),
    "boxes scaled in place": align(
        OUTPUT, "    rois[:, 1:] *= float(spatial_scale)\n" + OUTPUT, clue="spatial_scale"
    ),
}

GRADIENTS = {
    "all to every tie": pool(FIRST_TIE, TIES + "    return ties", cause=ADJOINT),
    "not divided by the count": align(
        ADD,
        ADD.replace("weights(down), weights(across)", "down.sum(1), across.sum(1)"),
        cause=ADJOINT,
    ),
    "assigned, not added": align(
        ADD,
        ADD.replace("grad_x[image] +=", "part =")
        + "\n            grad_x[image][part != 0] = part[part != 0]",
        cause=ADJOINT,
        clue="more than one RoI",
        small=False,
    ),
    "backward ignores aligned": align(
        *first_in(BACKWARD, "aligned = False"), cause="In it alone, the half-pixel"
    ),
    "twice the gradient": entry("ps_roi_pool", ADD, ADD + " * 2", cause="factor of 2"),
    "torch: detached": align(
        "apply(x, rois", "apply(x.detach(), rois", file="wrappers.py", cause="backward is missing"
    ),
    "torch: no backward": align(
        "def backward(", "def unused(", file="wrappers.py", cause="backward is missing"
    ),
    "torch: upstream gradient viewed": align(
        ", x, grad_y)",
        ", x, grad_y.view(-1).view_as(grad_y))",
        file="wrappers.py",
        clue="upstream gradient",
    ),
    "torch: all in float16": align(
        "torch.promote_types(x.dtype, torch.float32)",
        "x.dtype if x.dtype == torch.float16 else torch.promote_types(x.dtype, torch.float32)",
        file="wrappers.py",
        cause="float16",
        dtype="float16",
    ),
}

FAULTS = GEOMETRY | EDGES | LAYOUTS | SCALARS | PRECISION | SIZES | STATE | GRADIENTS
