"""The index ops as an author might write them. Each catalogue entry is an edit of this file."""

import math

import numpy as np

OP = "roi_align"


def pair(value):
    return tuple(map(int, value if isinstance(value, tuple) else (value, value)))


def taps(side, kernel, step, pad, gap, ceil_mode):
    room = side + 2 * pad - gap * (kernel - 1) - 1
    count = (math.ceil(room / step) if ceil_mode else room // step) + 1
    if (count - 1) * step - pad >= side and ceil_mode:
        count -= 1
    return np.arange(count)[:, None] * step - pad + np.arange(kernel) * gap


def windows(x, kernel_size, stride, padding, dilation, ceil_mode):
    """For each tap of each window: its index in the plane, and whether it is a maximum."""
    height, width = x.shape[2:]
    sizes = zip(x.shape[2:], *map(pair, (kernel_size, stride, padding, dilation)), strict=True)
    down, across = (taps(*each, ceil_mode) for each in sizes)
    grid = np.broadcast_arrays(down[:, None, :, None], across[:, None])
    rows, columns = (each.reshape(len(down), len(across), -1) for each in grid)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    values = x[:, :, rows.clip(0, height - 1), columns.clip(0, width - 1)]
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    values = np.where(inside, values, x.dtype.type(lowest))
    y = values.max(axis=-1)
    best = inside & ((values == y[..., None]) | (values != values))
    return y, np.broadcast_to(rows * width + columns, best.shape), best


def pick(best):
    return best.argmax(axis=-1)[..., None]


def max_pool2d(x, **arguments):
    y, cells, best = windows(x, **arguments)
    indices = np.take_along_axis(cells, pick(best), -1)[..., 0]
    return y, indices


def max_pool2d_backward(grad_y, x, **arguments):
    _, cells, best = windows(x, **arguments)
    share = best & (np.arange(best.shape[-1]) == pick(best))
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1, 1) * x[0, 0].size
    return scatter((planes + cells)[share > 0], (grad_y[..., None] * share)[share > 0], x)


def scatter(cells, grads, x):
    grad_x = np.zeros(x.size)
    np.add.at(grad_x, cells.ravel(), grads.ravel().astype(np.float64))
    return grad_x.reshape(x.shape).astype(x.dtype)


def argmax(x, axis, keepdims, select_last_index):
    find = np.argmax if OP == "argmax" else np.argmin
    if select_last_index:
        length = x.size if axis is None else x.shape[axis]
        return length - 1 - find(np.flip(x, axis), axis, keepdims=keepdims)
    return find(x, axis, keepdims=keepdims)


def sources(x, scales, sizes):
    cells = []
    for axis, side in enumerate(x.shape):
        if sizes is None:
            scale = float(scales[axis])
            source = np.floor(np.arange(math.floor(side * scale)) / scale)
        else:
            source = np.arange(int(sizes[axis])) * side // int(sizes[axis])
        cells.append(np.minimum(source, side - 1).astype(int))
    return np.ix_(*cells)


def upsample_nearest(x, scales, sizes):
    return x[sources(x, scales, sizes)]


def upsample_nearest_backward(grad_y, x, scales, sizes):
    return scatter(np.ravel_multi_index(sources(x, scales, sizes), x.shape), grad_y, x)


def tril(x, k):
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    kept = diagonal <= int(k) if OP == "tril" else diagonal >= int(k)
    return np.where(kept, x, x.dtype.type(0))


def tril_backward(grad_y, x, k):
    return tril(grad_y, k)


NAME = {"argmin": "argmax", "triu": "tril"}.get(OP, OP)
forward, backward = globals().get(NAME), globals().get(f"{NAME}_backward")
