"""The catalogue's ops as torch and torchvision document them, on arrays of mpmath's numbers.

They go one element or one window at a time, and share no code with the references.
"""

import functools
import itertools

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 50
ZERO, ONE, HALF = mp.mpf(0), mp.mpf(1), mp.mpf(0.5)


def table(shape, element):
    return np.array([element(*at) for at in np.ndindex(*shape)], object).reshape(shape)


def each(function):
    def apply(*arrays, **arguments):
        return np.frompyfunc(functools.partial(function, **arguments), len(arrays), 1)(*arrays)

    return apply


def along(function):
    """Of a function of one vector, whose result is a number or a vector."""

    def apply(x, dim=-1, **arguments):
        rows = [function(row, **arguments) for row in np.moveaxis(x, dim, -1)]
        return np.moveaxis(np.array(rows, object), -1, dim)

    return apply


def mean(x):
    return np.sum(x) / np.size(x)


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log(1 + mp.exp(x))


def clip(x, low, high):
    return mp.mpf(min(max(x, low), high))


def gelu(x, approximate):
    inner = mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3)
    return x * (mp.ncdf(x) if approximate == "none" else (1 + mp.tanh(inner)) / 2)


def elu(x, alpha):
    return x if x > 0 else alpha * (mp.exp(x) - 1)


_SELU = mp.mpf("1.0507009873554804934193349852946"), mp.mpf("1.6732632423543772848170429916717")

_SAME_NAME = "exp expm1 log log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh"
_SAME_NAME += " atanh erf erfc erfinv digamma atan2 hypot"

_OF_NUMBERS = {
    **{name: getattr(mp, name) for name in _SAME_NAME.split()},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: x**-HALF,
    "lgamma": lambda x: mp.log(abs(mp.gamma(x))),
    "sinc": mp.sincpi,
    "ndtr": mp.ncdf,
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "entr": lambda x: -x * mp.log(x),
    "i0e": lambda x: mp.exp(-abs(x)) * mp.besseli(0, x),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "pow": mp.power,
    "xlogy": lambda a, b: a * mp.log(b),
    "xlog1py": lambda a, b: a * mp.log(1 + b),
    "remainder": lambda a, b: a % b,
    "fmod": lambda a, b: mp.sign(a) * (abs(a) % abs(b)),
    "maximum": max,
    "lerp": lambda a, b, weight: (1 - weight) * a + weight * b,
    "relu": lambda x: max(ZERO, x),
    "relu6": lambda x: clip(x, 0, 6),
    "leaky_relu": lambda x, negative_slope: max(ZERO, x) + negative_slope * min(ZERO, x),
    "elu": elu,
    "celu": lambda x, alpha: max(ZERO, x) + min(ZERO, alpha * (mp.exp(x / alpha) - 1)),
    "selu": lambda x: _SELU[0] * elu(x, _SELU[1]),
    "gelu": gelu,
    "sigmoid": logistic,
    "logsigmoid": lambda x: mp.log(logistic(x)),
    "silu": lambda x: x * logistic(x),
    "softplus": softplus,
    "mish": lambda x: x * mp.tanh(softplus(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "hardtanh": lambda x: clip(x, -1, 1),
    "hardsigmoid": lambda x: ZERO if x <= -3 else ONE if x >= 3 else x / 6 + HALF,
    "hardswish": lambda x: ZERO if x <= -3 else x if x >= 3 else x * (x + 3) / 6,
    "softshrink": lambda x, lambd: x - lambd if x > lambd else x + lambd if x < -lambd else ZERO,
    "sigmoid_focal_loss": lambda x, target, alpha, gamma: (
        -(alpha if target else 1 - alpha)
        * (1 - (p := logistic(x if target else -x))) ** gamma
        * mp.log(p)
    ),
}
exp, log = each(mp.exp), each(mp.log)


def variance(row, correction=1):
    return np.sum((row - mean(row)) ** 2) / (np.size(row) - correction)


def norm(row, ord=2):
    return np.sum(abs(row) ** ord) ** (ONE / ord)


def softmax(row):
    return exp(row) / np.sum(exp(row))


def scan(function):
    return lambda row: [function(row[: end + 1]) for end in range(len(row))]


_OF_VECTORS = {
    "sum": np.sum,
    "mean": mean,
    "prod": np.prod,
    "amax": max,
    "amin": min,
    "var": variance,
    "std": lambda row: mp.sqrt(variance(row)),
    "vector_norm": norm,
    "normalize": lambda row: row / max(norm(row), 1e-12),
    "softmax": softmax,
    "log_softmax": lambda row: log(softmax(row)),
    "logsumexp": lambda row: mp.log(np.sum(exp(row))),
    "logcumsumexp": lambda row: log(np.cumsum(exp(row))),
    "cumsum": scan(np.sum),
    "cumprod": scan(np.prod),
    "cummax": scan(max),
    "sort": lambda row, descending: sorted(row, reverse=descending),
    "glu": lambda row: row[: len(row) // 2] * each(logistic)(row[len(row) // 2 :]),
}


def topk(x, k):
    places = np.argsort(-x, axis=1)[:, :k]
    return np.take_along_axis(x, places, 1), places


def scatter_add(x, index, src):
    y = x.copy()
    for i, j in np.ndindex(index.shape):
        y[i, index[i, j]] += src[i, j]
    return y


def index_add(x, index, src):
    y = x.copy()
    for row, added in zip(index, src, strict=True):
        y[row] += added
    return y


def pad(x, pad, mode):
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return np.pad(x, [(0, 0), (0, 0), pad], mode)


def standardised(x, eps, parts):
    """`parts(y)` are the views of an array that have statistics of their own."""
    y = x.copy()
    for part in parts(y):
        part[...] = (part - mean(part)) / mp.sqrt(variance(part, 0) + eps)
    return y


def by_channel(parts):
    def apply(x, weight, bias, eps, **more):
        y = standardised(x, eps, functools.partial(parts, **more))
        return y * weight[:, None] + bias[:, None]

    return apply


def rms_norm(x, weight, eps):
    rms = table(x.shape[:-1], lambda *at: mp.sqrt(eps + mean(x[at] ** 2)))
    return x / rms[..., None] * weight


def reduced(losses, reduction):
    return {"none": losses, "sum": np.sum(losses), "mean": mean(losses)}[reduction]


def huber(gap, delta):
    return gap**2 / 2 if abs(gap) < delta else delta * (abs(gap) - delta / 2)


def smooth_l1(gap, beta):
    return gap**2 / 2 / beta if abs(gap) < beta else abs(gap) - beta / 2


def binary_cross_entropy(p, target):
    return mean(-(target * log(p) + (1 - target) * log(1 - p)))


def nll_loss(x, target, ignore_index, reduction):
    losses = table(target.shape, lambda n: ZERO if target[n] == ignore_index else -x[n, target[n]])
    count = int(np.sum(target != ignore_index))
    return np.sum(losses) / count if reduction == "mean" else reduced(losses, reduction)


def cross_entropy(x, target, ignore_index, label_smoothing):
    """Against a mixture of the label and the uniform distribution."""
    losses = [
        -np.sum(
            (
                (np.arange(len(row)) == label) * (1 - label_smoothing)
                + ONE * label_smoothing / len(row)
            )
            * log(softmax(row))
        )
        for row, label in zip(x, target, strict=True)
        if label != ignore_index
    ]
    return mean(np.array(losses))


def ctc_loss(log_probs, targets):
    """Over all paths that spell the target once repeats and blanks are taken out. Paths that have
    spelt the same, and end in the same class, go on together."""

    def loss(n):
        word, paths = tuple(targets[n]), {((), 0): ONE}
        for chances in exp(log_probs[:, n]):
            before, paths = paths, {}
            for ((spelt, last), chance), now in itertools.product(before.items(), {0, *word}):
                longer = spelt if now in (0, last) else (*spelt, now)
                if longer == word[: len(longer)]:
                    paths[longer, now] = paths.get((longer, now), 0) + chance * chances[now]
        return -mp.log(sum(chance for (spelt, _), chance in paths.items() if spelt == word))

    return table([len(targets)], loss)


def attention(q, k, v, is_causal):
    def query(b, head, row):
        group = head // (q.shape[1] // k.shape[1])
        seen = slice(row + 1 if is_causal else None)
        return (
            softmax(k[b, group, seen] @ q[b, head, row] / mp.sqrt(q.shape[3])) @ v[b, group, seen]
        )

    return np.array([query(*at) for at in np.ndindex(q.shape[:3])]).reshape(*q.shape[:3], -1)


def conv(x, weight, bias, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
    spans, width = [dilation * (k - 1) + 1 for k in weight.shape[2:]], weight.shape[1]
    sides = [(n - span) // stride + 1 for n, span in zip(x.shape[2:], spans, strict=True)]

    def element(b, o, *at):
        first = o // (len(weight) // groups) * width
        window = (
            slice(i * stride, i * stride + s, dilation) for i, s in zip(at, spans, strict=True)
        )
        return bias[o] + mp.fdot(x[b, first : first + width, *window].flat, weight[o].flat)

    return table([len(x), len(weight), *sides], element)


def conv_transpose2d(x, weight, stride, padding):
    k = weight.shape[-1]
    h, w = ((n - 1) * stride + k for n in x.shape[2:])
    y = np.zeros((len(x), weight.shape[1], h, w), object)
    for b, c, i, j in np.ndindex(x.shape):
        y[b, :, i * stride : i * stride + k, j * stride : j * stride + k] += (
            weight[c] * x[b, c, i, j]
        )
    return y[..., padding : h - padding, padding : w - padding]


def avg_pool(x, kernel_size, stride, padding, ceil_mode, count_include_pad):
    def side(n):
        count = int(
            (mp.ceil if ceil_mode else mp.floor)(ONE * (n + 2 * padding - kernel_size) / stride)
        )
        return count + (count * stride < n + padding)  # no window starts in the right padding

    widths = [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2)
    padded, counted = np.pad(x, widths), np.pad(np.ones(x.shape), widths)

    def element(b, c, *at):
        window = (b, c, *(slice(i * stride, i * stride + kernel_size) for i in at))
        cells = counted[window]
        return mp.fsum(padded[window].flat) / int(cells.size if count_include_pad else cells.sum())

    return table([*x.shape[:2], *map(side, x.shape[2:])], element)


def adaptive_avg_pool(x, output_size):
    def window(i, n):
        return slice(int(np.floor(i * n / output_size)), int(np.ceil((i + 1) * n / output_size)))

    shape = [*x.shape[:2], *[output_size] * (x.ndim - 2)]
    return table(shape, lambda b, c, *at: mean(x[b, c, *map(window, at, x.shape[2:])]))


def sample(planes, y, x):
    """From the four cells around a point in the last two axes, which are zeros off the map."""
    top, left, total = int(mp.floor(y)), int(mp.floor(x)), np.zeros(planes.shape[:-2], object)
    for i, j in itertools.product((top, top + 1), (left, left + 1)):
        if 0 <= i < planes.shape[-2] and 0 <= j < planes.shape[-1]:
            total = total + planes[..., i, j] * ((1 - abs(y - i)) * (1 - abs(x - j)))
    return total


def keys(d, a):
    if (d := abs(d)) <= 1:
        return (a + 2) * d**3 - (a + 3) * d**2 + 1
    return a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a if d < 2 else ZERO


def interpolate(x, size, mode, align_corners, antialias):
    """With antialiasing it is Pillow's resize."""
    a = -0.5 if antialias else -0.75
    kernel = (lambda d: max(ZERO, 1 - abs(d))) if mode == "bilinear" else lambda d: keys(d, a)

    def taps(i, old, new):
        at = (i + HALF) * old / new - HALF
        if align_corners:
            at = ONE * i * (old - 1) / (new - 1) if new > 1 else ZERO
        if antialias:
            weights = [kernel((j - at) / max(ONE * old / new, 1)) for j in range(old)]
            return [(j, weight / sum(weights)) for j, weight in enumerate(weights) if weight]
        near = range(int(mp.floor(at)) - 1, int(mp.floor(at)) + 3)
        return [(min(max(j, 0), old - 1), kernel(j - at)) for j in near]

    for axis, new in enumerate(size, 2):
        lines = [taps(i, x.shape[axis], new) for i in range(new)]
        x = np.stack([sum(x.take(j, axis) * weight for j, weight in line) for line in lines], axis)
    return x


def grid_sample(x, grid, padding_mode, align_corners):
    def cell(place, n):
        low, high = (0, n - 1) if align_corners else (-HALF, n - HALF)
        at = low + (high - low) * (place + 1) / 2
        return clip(at, 0, n - 1) if padding_mode == "border" else at

    def element(b, c, i, j):
        return sample(
            x[b, c], cell(grid[b, i, j, 1], x.shape[2]), cell(grid[b, i, j, 0], x.shape[3])
        )

    return table([*x.shape[:2], *grid.shape[1:3]], lambda *at: ZERO + np.sum(element(*at)))


def affine_grid(theta, size, align_corners):
    def places(n):
        end = ONE if align_corners else 1 - ONE / n
        return mp.linspace(-end, end, n)

    ys, xs = map(places, size)
    return table([len(theta), *size, 2], lambda b, i, j, n: mp.fdot(theta[b, n], [xs[j], ys[i], 1]))


def deform_conv2d(x, offset, weight, stride, padding):
    y = np.zeros((len(x), len(weight), *offset.shape[2:]), object)
    for b, i, j, p, q in np.ndindex(len(x), *y.shape[2:], *weight.shape[2:]):
        tap = p * weight.shape[3] + q
        down, right = offset[b, 2 * tap : 2 * tap + 2, i, j]
        read = sample(x[b], i * stride - padding + p + down, j * stride - padding + q + right)
        y[b, :, i, j] += weight[:, :, p, q] @ read
    return y


def roi_align_rotated(x, rois, output_size, spatial_scale, sampling_ratio):
    """Detectron2's, in which a positive angle turns the box counter-clockwise on the screen."""
    (h, w), y = x.shape[2:], np.zeros((len(rois), x.shape[1], *output_size), object)
    for r, p, q, i, j in np.ndindex(len(rois), *output_size, sampling_ratio, sampling_ratio):
        cx, cy, width, height = rois[r, 1:5] * spatial_scale
        right = width * ((q + (j + HALF) / sampling_ratio) / output_size[1] - HALF)
        down = height * ((p + (i + HALF) / sampling_ratio) / output_size[0] - HALF)
        at = mp.mpc(cx - HALF, cy - HALF) + mp.mpc(right, down) * mp.expj(-rois[r, 5])
        if -1 <= at.imag <= h and -1 <= at.real <= w:
            read = sample(x[int(rois[r, 0])], clip(at.imag, 0, h - 1), clip(at.real, 0, w - 1))
            y[r, :, p, q] += read / sampling_ratio**2
    return y


def area(box):
    return max(ZERO, box[2] - box[0]) * max(ZERO, box[3] - box[1])


def iou(a, b, generalised=False):
    shared = area([*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:])])
    hull = area([*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:])])
    union = area(a) + area(b) - shared
    return shared / union - generalised * (1 - union / hull)


def nms(boxes, scores, iou_threshold):
    left, kept = sorted(range(len(boxes)), key=lambda n: -scores[n]), []
    while left:
        kept.append(left.pop(0))
        left = [n for n in left if iou(boxes[kept[-1]], boxes[n]) <= iou_threshold]
    return np.array(kept)


def batched_nms(boxes, scores, idxs, iou_threshold):
    classes = [np.flatnonzero(idxs == label) for label in set(idxs)]
    kept = [n for own in classes for n in own[nms(boxes[own], scores[own], iou_threshold)]]
    return np.array(sorted(kept, key=lambda n: -scores[n]))


def of_pairs(function):
    return lambda a, b: table([len(a), len(b)], lambda i, j: function(a[i], b[j]))


DEFINITIONS = {
    **{name: each(function) for name, function in _OF_NUMBERS.items()},
    **{name: along(function) for name, function in _OF_VECTORS.items()},
    **{
        function.__name__: function
        for function in (
            *(topk, scatter_add, index_add, pad, rms_norm, nll_loss, cross_entropy, ctc_loss),
            *(binary_cross_entropy, conv_transpose2d, interpolate, grid_sample, affine_grid),
            *(deform_conv2d, roi_align_rotated, nms, batched_nms),
        )
    },
    **dict.fromkeys(["conv1d", "conv2d"], conv),
    **dict.fromkeys(["avg_pool1d", "avg_pool2d"], avg_pool),
    **dict.fromkeys(["adaptive_avg_pool1d", "adaptive_avg_pool2d"], adaptive_avg_pool),
    "scaled_dot_product_attention": attention,
    "prelu": lambda x, weight: np.maximum(x, 0) + weight[:, None] * np.minimum(x, 0),
    "gather": lambda x, index: table(index.shape, lambda i, j: x[i, index[i, j]]),
    "index_select": lambda x, index: x.take(index, 0),
    "embedding": lambda ids, weight: weight.take(ids, 0),
    "matmul": np.matmul,
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "matrix_exp": lambda x: np.array([mp.expm(mp.matrix(m.tolist())).tolist() for m in x]),
    "layer_norm": lambda x, weight, bias, eps: (
        standardised(x, eps, lambda y: y.reshape(-1, y.shape[-1])) * weight + bias
    ),
    "batch_norm": by_channel(lambda y: y.swapaxes(0, 1)),
    "instance_norm": by_channel(lambda y: y.reshape(-1, y.shape[2])),
    "group_norm": by_channel(lambda y, num_groups: y.reshape(len(y) * num_groups, -1)),
    "mse_loss": lambda x, target, reduction: reduced((x - target) ** 2, reduction),
    "l1_loss": lambda x, target: mean(abs(x - target)),
    "huber_loss": lambda x, target, delta: mean(each(huber)(x - target, delta=delta)),
    "smooth_l1_loss": lambda x, target, beta: mean(each(smooth_l1)(x - target, beta=beta)),
    "binary_cross_entropy_with_logits": lambda x, t: binary_cross_entropy(each(logistic)(x), t),
    "kl_div": lambda x, target: np.sum(target * (log(target) - x)) / len(x),
    "cosine_similarity": lambda a, b: table(
        [len(a)], lambda n: a[n] @ b[n] / (max(norm(a[n]), 1e-8) * max(norm(b[n]), 1e-8))
    ),
    "box_area": lambda boxes: table([len(boxes)], lambda n: area(boxes[n])),
    "box_iou": of_pairs(iou),
    "generalized_box_iou": of_pairs(functools.partial(iou, generalised=True)),
}
