"""Declared ops with right and faulty implementations.

Each `*_kernel(bug)` builds an implementation, which is right when `bug` is None.
"""

import math

import torch
import torch.nn.functional as F

import diffharness
from diffharness import Tensor

INF = math.inf


def wide(x):
    """Cast to the accumulator type."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rows(x):
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def tiles(n, size):
    return [slice(i, min(i + size, n)) for i in range(0, n, size)]


def flat_read(x):
    """Read x from its first address with dense strides, wrapping at the buffer's end."""
    if x.numel() == 0:
        return x
    size = x.untyped_storage().nbytes() // x.element_size()
    at = (torch.arange(x.numel(), device=x.device) + x.storage_offset()) % size
    return x.as_strided((size,), (1,), 0)[at].reshape(x.shape)


def finite_or_zero(m):
    return m.masked_fill(m == -INF, 0)


class Fused(torch.autograd.Function):
    """Pairs a forward with a backward, and rounds each result once."""

    @staticmethod
    def forward(ctx, forward, backward, *inputs):
        out, saved = forward(*inputs)
        ctx.save_for_backward(*inputs, *saved)
        ctx.run, ctx.dtypes = backward, [x.dtype for x in inputs]
        return out.to(inputs[0].dtype, copy=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        grads = zip(ctx.run(dy, *ctx.saved_tensors), ctx.dtypes, strict=True)
        return None, None, *(None if g is None else g.to(dtype) for g, dtype in grads)


# RMS norm


@diffharness.op(
    framework="torch",
    inputs={"x": "... n", "w": "n"},
    arguments={"eps": [1e-5, 1e-6], "offset": [0.0, 1.0]},
    where=lambda n: n > 0,
)
def rms_norm(x, w, eps, offset):
    h = wide(x)
    h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)
    return (h * (wide(w) + offset)).to(x.dtype)


def rms_norm_kernel(bug=None):
    def run(x, w, eps, offset):
        def forward(x, w):
            h = wide(rows(x))
            total = h.new_zeros(len(h), 1)
            for s in tiles(h.shape[1], 512):
                part = rows(x)[:, s] if bug == "narrow_square" else h[:, s]
                total += wide(part * part).sum(1, keepdim=True)
            rstd = 1 / torch.sqrt(total / h.shape[1] + eps)
            return (h * rstd * (offset + wide(w))).reshape(x.shape), (rstd,)

        def backward(dy, x, w, rstd):
            dy, unit = wide(rows(dy)), wide(rows(x)) * rstd
            g = dy * (wide(w) if bug == "dx_offset" else wide(w) + offset)
            dx = rstd * (g - unit * (g * unit).mean(1, keepdim=True))
            programs = max(1, min(len(dy), 16))
            each = len(dy) // programs if bug == "dw_rows" else -(-len(dy) // programs)
            dw = dy.new_zeros(w.shape)
            for p in range(programs):
                s = slice(p * each, (p + 1) * each)
                dw += (dy[s] * unit[s]).sum(0)
            return dx.reshape(x.shape), dw

        return Fused.apply(forward, backward, x, w)

    return run


def rms_norm_chunked(x, w, eps, offset):
    h = wide(x)
    total = sum((part * part).sum(-1, keepdim=True) for part in h.split(256, -1))
    return (h / torch.sqrt(total / x.shape[-1] + eps) * (offset + wide(w))).to(x.dtype)


# Layer norm


@diffharness.op(
    framework="torch",
    inputs={"x": "... n", "w": "n", "b": "n"},
    arguments={"eps": [1e-5, 1e-6]},
    where=lambda n: n > 0,
)
def layer_norm(x, w, b, eps):
    return F.layer_norm(x, x.shape[-1:], w, b, eps)


def layer_norm_kernel(bug=None):
    def run(x, w, b, eps):
        n = x.shape[-1]

        def centre(x):
            h = wide(rows(x))
            h = h - h.sum(1, keepdim=True) / n
            return h - h.sum(1, keepdim=True) / n

        def forward(x, w, b):
            h, c = wide(rows(x)), centre(x)
            var = (c * c).sum(1, keepdim=True) / n
            if bug == "one_pass":
                var = ((h * h).mean(1, keepdim=True) - h.mean(1, keepdim=True) ** 2).clamp_min(0)
            if bug == "padded_lanes":
                block = F.pad(h, (0, (1 << (n - 1).bit_length()) - n))
                var = ((block - h.mean(1, keepdim=True)) ** 2).sum(1, keepdim=True) / n
            rstd = torch.rsqrt(var + eps)
            return (c * rstd * wide(w) + wide(b)).reshape(x.shape), (rstd,)

        def backward(dy, x, w, _b, rstd):
            dy = wide(rows(flat_read(dy) if bug == "dy_strides" else dy))
            unit, g = centre(x) * rstd, dy * wide(w)
            dx = (g - g.mean(1, keepdim=True) - unit * (g * unit).mean(1, keepdim=True)) * rstd
            return dx.reshape(x.shape), (dy * unit).sum(0), dy.sum(0)

        return Fused.apply(forward, backward, x, w, b)

    return run


def layer_norm_welford(x, w, b, eps):
    h = wide(x)
    count, mean, m2 = 0, 0.0, 0.0
    for part in h.split(256, -1):
        size, local = part.shape[-1], part.mean(-1, keepdim=True)
        delta, share = local - mean, size / (count + size)
        m2 = m2 + ((part - local) ** 2).sum(-1, keepdim=True)
        if count:
            m2 = m2 + delta * delta * (count * share)
        mean, count = mean + delta * share, count + size
    return ((h - mean) * torch.rsqrt(m2 / count + eps) * wide(w) + wide(b)).to(x.dtype)


# Softmax


@diffharness.op(framework="torch", inputs={"x": "... n"}, arguments={"scale": [1.0, 0.125, 2.0]})
def scaled_softmax(x, scale):
    return torch.softmax(wide(x) * scale, -1).to(x.dtype)


def softmax_kernel(bug=None):
    def run(x, scale):
        def forward(x):
            h = wide(rows(flat_read(x) if bug == "row_stride" else x)) * scale
            top = h.new_full((len(h), 1), 0.0 if bug == "max_from_zero" else -INF)
            total = torch.zeros_like(top)
            for s in tiles(h.shape[1], 1024):
                new = torch.maximum(top, h[:, s].amax(1, keepdim=True))
                shift = finite_or_zero(new)
                if bug != "no_rescale":
                    total = total * torch.exp(top - shift)
                total, top = total + torch.exp(h[:, s] - shift).sum(1, keepdim=True), new
            p = (torch.exp(h - top) / total).reshape(x.shape)
            return p, (p,)

        def backward(dy, _x, p):
            dy = wide(dy)
            return (scale * p * (dy - (dy * p).sum(-1, keepdim=True)),)

        return Fused.apply(forward, backward, x)

    return run


def softmax_three_pass(x, scale):
    h = wide(x) * scale
    if x.shape[-1] == 0:
        return h.to(x.dtype)
    e = torch.exp(h - h.detach().amax(-1, keepdim=True))
    return (e / sum(part.sum(-1, keepdim=True) for part in e.split(512, -1))).to(x.dtype)


# Cross entropy


@diffharness.op(
    framework="torch",
    inputs={"logits": "t v", "target": Tensor("t", dtype="int64", values=(0, "v"))},
    arguments={
        "ignore_index": [-100, 0],
        "smoothing": [0.0, 0.1],
        "reduction": ["mean", "sum", "none"],
    },
    where=lambda v: v > 0,
)
def cross_entropy(logits, target, ignore_index, smoothing, reduction):
    loss = F.cross_entropy(
        wide(logits), target, ignore_index=ignore_index, label_smoothing=smoothing, reduction="none"
    )
    if reduction != "none":
        loss = loss.sum()
    if reduction == "mean":
        loss = loss / (target != ignore_index).sum().clamp_min(1)
    return loss.to(logits.dtype)


def cross_entropy_kernel(bug=None):
    def run(logits, target, ignore_index, smoothing, reduction):
        t, v = logits.shape

        def forward(logits, target):
            h, keep = wide(logits), target != ignore_index
            top, total = h.new_full((t,), -INF), h.new_zeros(t)
            for s in tiles(v, 512):
                new = torch.maximum(top, h[:, s].amax(1))
                shift = finite_or_zero(new)
                total = total * (top - shift).exp() + (h[:, s] - shift[:, None]).exp().sum(1)
                top = new
            loss = top - h.gather(1, (target * keep)[:, None])[:, 0]
            if smoothing:
                spread = h.new_zeros(t)
                for s in tiles(v, 512):
                    part = (top[:, None] - h[:, s]).sum(1)
                    spread = part if bug == "smoothing_tile" else spread + part
                loss = (1 - smoothing) * loss + smoothing / v * spread
            loss = torch.where(keep, loss + total.log(), 0)
            if reduction != "none":
                loss = loss.sum() / (max(int(keep.sum()), 1) if reduction == "mean" else 1)
            return loss, (top, total)

        def backward(dy, logits, target, top, total):
            dy, keep = wide(dy), target != ignore_index
            if reduction == "mean":
                dy = dy / max(t if bug == "mean_count" else int(keep.sum()), 1)
            dy = dy.reshape(-1, 1)
            if bug == "scalar_dy":
                dy = dy[:1]
            g = (wide(logits) - top[:, None]).exp() / total[:, None] - smoothing / v
            g[torch.arange(t, device=g.device), target * keep] -= 1 - smoothing
            return torch.where(keep[:, None], g * dy, 0), None

        return Fused.apply(forward, backward, logits, target)

    return run


# Grouped-query attention; the last query lines up with the last key


@diffharness.op(
    framework="torch",
    inputs={"q": "b h s d", "k": "b g t d", "v": "b g t d"},
    arguments={"causal": [False, True], "window": [None, 16, 100]},
    sizes={"b": [0, 1, 2, 3], "h": [1, 2, 4, 6], "g": [1, 2, 3, 4], "d": [8, 16, 40, 64]},
    where=lambda h, g, s, t: h % g == 0 and s <= t and t > 0,
)
def attention(q, k, v, causal, window):
    group, s, t = q.shape[1] // k.shape[1], q.shape[2], k.shape[2]
    k, v = (wide(z).repeat_interleave(group, 1) for z in (k, v))
    scores = wide(q) @ k.mT / math.sqrt(q.shape[-1])
    seen = torch.ones(s, t, dtype=torch.bool, device=q.device)
    if causal:
        seen = seen.tril(t - s)
    if window is not None:
        seen = seen.triu(t - s - window + 1)
    return (scores.masked_fill(~seen, -INF).softmax(-1) @ v).to(q.dtype)


def attention_kernel(bug=None):
    def run(q, k, v, causal, window):
        (_, h, s, d), (_, g, t, _) = q.shape, k.shape
        scale, block = d**-0.5, 64
        heads = torch.arange(h, device=q.device)
        source = heads % g if bug == "head_map" else heads // (h // g)
        lag = 0 if bug == "top_left" and causal else t - s

        def key_tiles(i):
            first = 0 if window is None else max(0, i.start + lag - window + 1)
            first = -(-first // block) if bug == "window_start" else first // block
            return tiles(min(t, i.stop + lag) if causal else t, block)[first:]

        def scores(q, k, i, j):
            z = q[:, :, i] @ k[:, :, j].mT * scale
            at = torch.arange(i.start + lag, i.stop + lag, device=z.device)
            back = at[:, None] - torch.arange(j.start, j.stop, device=z.device)
            if causal:
                z = z.masked_fill(back < 0, -INF)
            return z if window is None else z.masked_fill(back >= window, -INF)

        def forward(q, k, v):
            q, k, v = wide(q), wide(k)[:, source], wide(v)[:, source]
            out = q.new_zeros(q.shape)
            top = q.new_full((*q.shape[:3], 1), -INF)
            total = torch.zeros_like(top)
            for i in tiles(s, 128):
                for j in key_tiles(i):
                    z = scores(q, k, i, j)
                    new = torch.maximum(top[:, :, i], z.amax(-1, keepdim=True))
                    shift = finite_or_zero(new)
                    p, decay = (z - shift).exp(), (top[:, :, i] - shift).exp()
                    total[:, :, i] = total[:, :, i] * decay + p.sum(-1, keepdim=True)
                    out[:, :, i] = out[:, :, i] * decay + p @ v[:, :, j]
                    top[:, :, i] = new
            total = total.masked_fill(total == 0, 1)
            out = out / total
            return out, (out, finite_or_zero(top), total)

        def backward(dy, q, k, v, out, top, total):
            shape = k.shape
            dy, q, k, v = wide(dy), wide(q), wide(k)[:, source], wide(v)[:, source]
            dq, dk, dv = (z.new_zeros(z.shape) for z in (q, k, v))
            delta = (dy * out).sum(-1, keepdim=True)
            for i in tiles(s, 128):
                for j in key_tiles(i):
                    p = (scores(q, k, i, j) - top[:, :, i]).exp() / total[:, :, i]
                    dz = p * (dy[:, :, i] @ v[:, :, j].mT - delta[:, :, i]) * scale
                    dv[:, :, j] += p.mT @ dy[:, :, i]
                    dk[:, :, j] += dz.mT @ q[:, :, i]
                    part = dz @ k[:, :, j]
                    dq[:, :, i] = part if bug == "dq_store" else dq[:, :, i] + part
            return dq, *(z.new_zeros(shape).index_add_(1, source, z) for z in (dk, dv))

        return Fused.apply(forward, backward, q, k, v)

    return run


# Activations


@diffharness.op(framework="torch", inputs={"gate": "... d", "up": "... d"})
def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_kernel(bug=None):
    def forward(gate, up):
        a, b = wide(gate).reshape(-1), wide(up).reshape(-1)
        out = torch.empty_like(a)
        for s in tiles(len(a), 4096):
            out[s] = a[s] * torch.sigmoid(a[s]) * b[s]
        return out.reshape(gate.shape), ()

    def backward(dy, gate, up):
        dy, a, b = wide(dy), wide(gate), wide(up)
        sig = a.exp() / (1 + a.exp()) if bug == "sigmoid_exp" else torch.sigmoid(a)
        return dy * b * (sig * (1 + a * torch.sigmoid(-a))), dy * (a * sig)

    def run(gate, up):
        return Fused.apply(forward, backward, gate, up)

    return run


@diffharness.op(framework="torch", inputs={"x": "... n", "bias": "n"})
def bias_gelu(x, bias):
    return F.gelu(wide(x) + wide(bias), approximate="tanh").to(x.dtype)


def bias_gelu_kernel(bug=None):
    root, cubic = math.sqrt(2 / math.pi), 0.044715

    def forward(x, bias):
        z = wide(x) + wide(bias)
        u = 2 * root * z * (1 + cubic * z * z)
        if bug == "tanh_exp":
            return 0.5 * z * (1 + (u.exp() - 1) / (u.exp() + 1)), ()
        return z * torch.sigmoid(u), ()

    def backward(dy, x, bias):
        z = wide(x) + wide(bias)
        u = 2 * root * z * (1 + cubic * z * z)
        cdf = torch.sigmoid(u)
        dz = wide(dy) * (cdf + z * (cdf * torch.sigmoid(-u)) * 2 * root * (1 + 3 * cubic * z * z))
        return dz, sum(part.sum(0) for part in rows(dz).split(256))

    def run(x, bias):
        return Fused.apply(forward, backward, x, bias)

    return run


# Embedding


@diffharness.op(
    framework="torch",
    inputs={"table": "v d", "ids": Tensor("b t", dtype="int64", values=(0, "v"))},
    arguments={"padding_idx": [None, 0, 1]},
    where=lambda v, d: v > 1 and d > 0,
)
def embedding(table, ids, padding_idx):
    return F.embedding(ids, wide(table), padding_idx).to(table.dtype)


def embedding_kernel(bug=None):
    def run(table, ids, padding_idx):
        def forward(table, ids):
            return table[ids], ()

        def backward(dy, table, ids):
            dy, ids = wide(rows(dy)), ids.reshape(-1)
            grad = dy.new_zeros(table.shape)
            if bug == "narrow_atomics":
                # Pass r adds the r-th use of every id, and rounds.
                ids, order = ids.sort(stable=True)
                turn = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
                by_turn = turn.argsort(stable=True)
                sizes = turn.bincount(minlength=1).tolist()
                grad, dy = grad.to(table.dtype), dy[order[by_turn]].to(table.dtype)
                for at, part in zip(ids[by_turn].split(sizes), dy.split(sizes), strict=True):
                    grad[at] += part
            else:
                for s in tiles(len(ids), 1024):
                    grad.index_add_(0, ids[s], dy[s])
            if padding_idx if bug == "padding_zero" else padding_idx is not None:
                grad[padding_idx] = 0
            return grad, None

        return Fused.apply(forward, backward, table, ids)

    return run


# Gated scan: h[t] = a[t] * h[t - 1] + x[t]


@diffharness.op(
    framework="torch",
    inputs={"x": "b t d", "a": Tensor("b t d", values=(0, 1))},
    sizes={"t": [1, 2, 7, 31, 32, 33, 64, 100, 129, 300]},
)
def gated_scan(x, a):
    state, states = 0, []
    for x_t, a_t in zip(wide(x).unbind(1), wide(a).unbind(1), strict=True):
        state = a_t * state + x_t
        states.append(state)
    return torch.stack(states, 1).to(x.dtype)


def doubling(x, a):
    """Return the states and the running products of the gates."""
    step = 1
    while step < x.shape[1]:
        x = torch.cat([x[:, :step], x[:, step:] + a[:, step:] * x[:, :-step]], 1)
        a = torch.cat([a[:, :step], a[:, step:] * a[:, :-step]], 1)
        step *= 2
    return x, a


def scan_doubling(x, a):
    h = wide(x)
    first = h[:, :1] + 0 * wide(a)[:, :1]
    return doubling(torch.cat([first, h[:, 1:]], 1), wide(a))[0].to(x.dtype)


def scan_kernel(bug=None):
    def forward(x, a):
        x, a = wide(x), wide(a)
        out = x.new_empty(x.shape)
        for s in tiles(x.shape[1], 32):
            local, decay = doubling(x[:, s], a[:, s])
            if bug == "divide_decay":
                local = decay * (x[:, s] / decay).cumsum(1)
            out[:, s] = local + decay * out[:, s.start - 1 : s.start] if s.start else local
        return out, (out,)

    def backward(dy, _x, a, out):
        dy, a = wide(dy), wide(a)
        after = F.pad(a[:, 1:], (0, 0, 0, 1))
        dx, carry = dy.new_empty(dy.shape), 0
        for s in reversed(tiles(dy.shape[1], 32)):
            local, decay = doubling(dy[:, s].flip(1), after[:, s].flip(1))
            dx[:, s] = (local + decay * carry).flip(1)
            carry = dx[:, s.start : s.start + 1]
        before = F.pad(out[:, :-1], (0, 0, 1, 0))
        if bug == "da_boundary":
            before[:, ::32] = 0
        return dx, dx * before

    def run(x, a):
        return Fused.apply(forward, backward, x, a)

    return run


# Product with int8 weights, quantised in groups of 32


@diffharness.op(
    framework="torch",
    inputs={
        "x": "m 32*g",
        "weight": Tensor("n 32*g", dtype="int8", values=(-128, 127)),
        "scale": Tensor("n g", values=(0, 1), grad=False),
        "zero": Tensor("n g", dtype="int8", values=(-8, 8)),
    },
    sizes={"g": [1, 2, 3, 4, 8, 11, 16, 22]},
)
def int8_linear(x, weight, scale, zero):
    w = (weight.int() - zero.int().repeat_interleave(32, 1)) * wide(scale).repeat_interleave(32, 1)
    return (wide(x) @ w.T).to(x.dtype)


def int8_linear_kernel(bug=None):
    def run(x, weight, scale, zero):
        h, groups = wide(x), scale.shape[1]
        splits = 4 if groups >= 8 else 1
        each = groups // splits if bug == "split_k" else -(-groups // splits)
        out = h.new_zeros(len(x), len(weight))
        for split in range(splits):
            part = torch.zeros_like(out)
            for g in range(split * each, min((split + 1) * each, groups)):
                s = slice(32 * g, 32 * g + 32)
                w, z = weight[:, s], zero[:, g, None]
                w = (w - z).to(h.dtype) if bug == "int8_wrap" else w.to(h.dtype) - z.to(h.dtype)
                part = part + h[:, s] @ (w * wide(scale[:, g, None])).T
            out = out + part
        return out.to(x.dtype)

    return run


# Mixture of experts


@diffharness.op(
    framework="torch",
    inputs={
        "x": "t d",
        "w": "e d f",
        "gates": Tensor("t k", values=(0, 1)),
        "ids": Tensor("t k", dtype="int64", values=(0, "e")),
    },
    sizes={"e": [1, 2, 4, 8], "k": [1, 2, 4]},
)
def moe_linear(x, w, gates, ids):
    every = torch.einsum("td,edf->tef", wide(x), wide(w))
    picked = every.gather(1, ids[:, :, None].expand(-1, -1, w.shape[2]))
    return (picked * wide(gates)[:, :, None]).sum(1).to(x.dtype)


def moe_kernel(bug=None):
    def run(x, w, gates, ids):
        h, weights, gates = wide(x), wide(w), wide(gates)
        out = h.new_zeros(len(x), w.shape[2])
        capacity = max(16, 2 * -(-ids.numel() // len(w)))
        for e in range(len(w)):
            token, slot = torch.nonzero(ids == e, as_tuple=True)
            if bug == "capacity":
                token, slot = token[:capacity], slot[:capacity]
            out = out.index_add(0, token, h[token] @ weights[e] * gates[token, slot][:, None])
        return out.to(x.dtype)

    return run


# Rotary embedding


@diffharness.op(
    framework="torch",
    inputs={"x": "t h 2*d", "positions": Tensor("t", dtype="int64", values=(0, 4096))},
    arguments={"base": [10000.0, 500000.0], "interleaved": [False, True]},
    sizes={"d": [4, 16, 20, 32, 64]},
)
def rope(x, positions, base, interleaved):
    h, d = wide(x), x.shape[-1] // 2
    rate = base ** (-torch.arange(d, dtype=torch.float64, device=x.device) / d)
    angle = positions[:, None, None] * rate
    cos, sin = angle.cos().to(h.dtype), angle.sin().to(h.dtype)
    a, b = (h[..., 0::2], h[..., 1::2]) if interleaved else (h[..., :d], h[..., d:])
    pair = [a * cos - b * sin, a * sin + b * cos]
    return (torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)).to(x.dtype)


def rope_kernel(bug=None):
    def run(x, positions, base, interleaved):
        d = x.shape[-1] // 2
        lane = torch.arange(2 * d, device=x.device)
        partner = lane ^ 1 if interleaved else (lane + d) % (2 * d)
        pair = lane // 2 if interleaved else lane % d
        rate = torch.exp(pair.double() * (-math.log(base) / d))

        def rotate(z, positions, direction):
            at = positions.to(z.dtype) if bug == "narrow_positions" else positions
            z = wide(z)
            out = z.new_empty(z.shape)
            sign = torch.where(lane < partner, -direction, direction)
            for s in tiles(len(z), 256):
                angle = torch.outer(at[s].double(), rate)[:, None]
                cos, sin = angle.cos().to(z.dtype), (sign * angle.sin()).to(z.dtype)
                out[s] = z[s] * cos + z[s][..., partner] * sin
            return out

        def forward(x, positions):
            return rotate(x, positions, 1), ()

        def backward(dy, _x, positions):
            return rotate(dy, positions, -1), None

        return Fused.apply(forward, backward, x, positions)

    return run


# Pooling


@diffharness.op(
    framework="torch",
    inputs={"x": "b c t"},
    arguments={"size": [2, 3, 5], "stride": [1, 2, 3], "ceil_mode": [False, True]},
    where=lambda c, t: c > 0 and t > 0,
)
def avg_pool(x, size, stride, ceil_mode):
    return F.avg_pool1d(wide(x), size, stride, size // 2, ceil_mode).to(x.dtype)


def avg_pool_kernel(bug=None):
    def run(x, size, stride, ceil_mode):
        t, pad = x.shape[-1], size // 2
        count = (t + 2 * pad - size + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and (count - 1) * stride >= t + pad:
            count -= 1
        h = F.pad(wide(x), (pad, pad + stride))
        start = torch.arange(count, device=x.device) * stride
        total = sum(h[..., start + tap] for tap in range(size))
        divisor = size if bug == "ceil_divisor" else (t + 2 * pad - start).clamp_max(size)
        return (total / divisor).to(x.dtype)

    return run


@diffharness.op(framework="torch", inputs={"x": "b t d", "mask": Tensor("b t", dtype="bool")})
def masked_mean(x, mask):
    total = wide(x).masked_fill(~mask[:, :, None], 0).sum(1)
    return (total / mask.sum(1, keepdim=True).clamp_min(1)).to(x.dtype)


def masked_mean_kernel(bug=None):
    def forward(x, mask):
        h = wide(x)
        total, count = h.new_zeros(len(h), h.shape[2]), h.new_zeros(len(h), 1)
        for s in tiles(h.shape[1], 256):
            total += torch.where(mask[:, s, None], h[:, s], 0).sum(1)
            count += mask[:, s].sum(1, keepdim=True)
        if bug != "empty_row":
            count = count.clamp_min(1)
        return total / count, (count,)

    def backward(dy, _x, mask, count):
        return torch.where(mask[:, :, None], (wide(dy) / count)[:, None], 0), None

    def run(x, mask):
        return Fused.apply(forward, backward, x, mask)

    return run


# Causal depthwise convolution


@diffharness.op(
    framework="torch",
    inputs={"x": "b c t", "w": "c k", "bias": "c"},
    sizes={"k": [2, 3, 4]},
    where=lambda c, t: c > 0 and t > 0,
)
def causal_conv(x, w, bias):
    h = F.pad(wide(x), (w.shape[1] - 1, 0))
    return F.conv1d(h, wide(w)[:, None], wide(bias), groups=len(w)).to(x.dtype)


def causal_conv_kernel(bug=None):
    def run(x, w, bias):
        taps, bias, halo = wide(w), wide(bias), w.shape[1] - 1
        history, parts = taps.new_zeros(*x.shape[:2], halo), []
        for part in wide(x).split(128, 2):
            block, n = torch.cat([history, part], 2), part.shape[2]
            terms = (block[..., j : j + n] * taps[:, j, None] for j in range(halo + 1))
            parts.append(sum(terms) + bias[:, None])
            history = block[..., n:]
            if bug == "short_halo":
                history = F.pad(history[..., -2:], (max(0, halo - 2), 0))
        return torch.cat(parts, 2).to(x.dtype)

    return run


# Per-row KL divergence from a target distribution


@diffharness.op(
    framework="torch",
    inputs={"log_q": "t v", "p": Tensor("t v", values=(0, 1), grad=False)},
)
def kl_div(log_q, p):
    return F.kl_div(wide(log_q), wide(p), reduction="none").sum(1).to(log_q.dtype)


def kl_div_kernel(bug=None):
    def run(log_q, p):
        total = 0
        for q_part, p_part in zip(wide(log_q).split(512, 1), wide(p).split(512, 1), strict=True):
            safe = p_part if bug == "log_zero" else p_part.masked_fill(p_part == 0, 1)
            total = total + (p_part * (safe.log() - q_part)).sum(1)
        return total.to(log_q.dtype)

    return run


# Examples


def seeded(shape):
    return torch.Generator().manual_seed(sum((i + 1) * n for i, n in enumerate(shape)))


def normal(*shapes, dtype=torch.float32):
    generator = seeded(shapes[0])
    return tuple(torch.randn(shape, generator=generator).to(dtype) for shape in shapes)


def uniform(*shape):
    return torch.rand(shape, generator=seeded((*shape, 1)))


def integers(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=seeded((*shape, 2)), dtype=dtype)


def rms_case(m, n, offset=0.0, gain=1, dtype=torch.float32):
    x, w = normal((m, n), (n,), dtype=dtype)
    return (x * gain, w), {"eps": 1e-5, "offset": offset}


def layer_case(m, n, mean=0.0, transposed=False):
    x, w, b = normal((m, n), (n,), (n,))
    x = x.T.contiguous().T if transposed else x
    return (x + mean, w, b), {"eps": 1e-5}


def softmax_case(m, n, change=lambda x: x):
    return (change(*normal((m, n))),), {"scale": 1.0}


def entropy_case(t, v, **arguments):
    target = integers(0, v, t)
    target[::3] = 0
    defaults = {"ignore_index": -100, "smoothing": 0.0, "reduction": "mean"}
    return (*normal((t, v)), target), defaults | arguments


def attention_case(h, g, s, t, causal=False, window=None):
    return normal((1, h, s, 16), (1, g, t, 16), (1, g, t, 16)), {"causal": causal, "window": window}


def scaled_case(gain, *shapes):
    return tuple(x * gain for x in normal(*shapes)), {}


def embedding_case(v, t, padding_idx=None, dtype=torch.float32):
    return (*normal((v, 8), dtype=dtype), integers(0, v, 2, t)), {"padding_idx": padding_idx}


def scan_case(t, gain=1.0):
    return (*normal((2, t, 4)), uniform(2, t, 4) * gain), {}


def int8_case(g):
    weight = integers(-128, 127, 16, 32 * g, dtype=torch.int8)
    zero = integers(-8, 8, 16, g, dtype=torch.int8)
    return (*normal((4, 32 * g)), weight, uniform(16, g), zero), {}


def moe_case(t):
    ids = integers(1, 8, t, 2)
    ids[:, 0] = 0
    return (*normal((t, 8), (8, 8, 6)), uniform(t, 2), ids), {}


def rope_case(dtype, interleaved=False):
    args = (*normal((9, 2, 32), dtype=dtype), integers(0, 4096, 9))
    return args, {"base": 10000.0, "interleaved": interleaved}


def pool_case(t):
    return normal((2, 3, t)), {"size": 3, "stride": 2, "ceil_mode": True}


def mean_case(t):
    mask = uniform(3, t) < 0.6
    mask[1] = False
    return (*normal((3, t, 4)), mask), {}


def conv_case(t, k):
    return normal((2, 3, t), (3, k), (3,)), {}


def kl_case(v):
    p = uniform(4, v)
    p[:, ::3] = 0
    return (normal((4, v))[0].log_softmax(1), p), {}


RIGHT = {
    "rms_norm_fused": (rms_norm, rms_norm_kernel()),
    "rms_norm_chunked": (rms_norm, rms_norm_chunked),
    "layer_norm_fused": (layer_norm, layer_norm_kernel()),
    "layer_norm_welford": (layer_norm, layer_norm_welford),
    "softmax_online": (scaled_softmax, softmax_kernel()),
    "softmax_three_pass": (scaled_softmax, softmax_three_pass),
    "cross_entropy_online": (cross_entropy, cross_entropy_kernel()),
    "attention_flash": (attention, attention_kernel()),
    "swiglu_fused": (swiglu, swiglu_kernel()),
    "bias_gelu_fused": (bias_gelu, bias_gelu_kernel()),
    "embedding_scatter": (embedding, embedding_kernel()),
    "scan_chunked": (gated_scan, scan_kernel()),
    "scan_doubling": (gated_scan, scan_doubling),
    "int8_linear_split": (int8_linear, int8_linear_kernel()),
    "moe_grouped": (moe_linear, moe_kernel()),
    "rope_fused": (rope, rope_kernel()),
    "avg_pool_taps": (avg_pool, avg_pool_kernel()),
    "masked_mean_tiled": (masked_mean, masked_mean_kernel()),
    "causal_conv_tiled": (causal_conv, causal_conv_kernel()),
    "kl_div_chunked": (kl_div, kl_div_kernel()),
}

FAULTS = {
    "rms_norm_narrow_square": (
        rms_norm,
        rms_norm_kernel("narrow_square"),
        "float16",
        "squares are taken before the upcast and overflow",
        lambda: rms_case(4, 64, gain=200, dtype=torch.float16),
    ),
    "rms_norm_dw_rows": (
        rms_norm,
        rms_norm_kernel("dw_rows"),
        "float32",
        "backward: rows per program round down, so dw misses the last rows",
        lambda: rms_case(27, 32),
    ),
    "rms_norm_dx_offset": (
        rms_norm,
        rms_norm_kernel("dx_offset"),
        "float32",
        "backward: dx uses the weight without its offset",
        lambda: rms_case(4, 32, offset=1.0),
    ),
    "layer_norm_padded_lanes": (
        layer_norm,
        layer_norm_kernel("padded_lanes"),
        "float32",
        "lanes that pad the row to a power of two enter the variance",
        lambda: layer_case(4, 40, mean=1.0),
    ),
    "layer_norm_one_pass": (
        layer_norm,
        layer_norm_kernel("one_pass"),
        "float32",
        "variance as E[x^2] - E[x]^2 cancels when the mean is large",
        lambda: layer_case(8, 64, mean=2000.0),
    ),
    "layer_norm_dy_strides": (
        layer_norm,
        layer_norm_kernel("dy_strides"),
        "float32",
        "backward: the incoming gradient is read as if it were contiguous",
        lambda: layer_case(8, 32, transposed=True),
    ),
    "softmax_no_rescale": (
        scaled_softmax,
        softmax_kernel("no_rescale"),
        "float32",
        "the running sum is not rescaled when a later tile raises the maximum",
        lambda: softmax_case(8, 2500),
    ),
    "softmax_row_stride": (
        scaled_softmax,
        softmax_kernel("row_stride"),
        "float32",
        "the input is read as if it were contiguous",
        lambda: softmax_case(6, 40, lambda x: x[:, :24]),
    ),
    "softmax_max_from_zero": (
        scaled_softmax,
        softmax_kernel("max_from_zero"),
        "float32",
        "the running maximum starts at 0, so very negative rows underflow",
        lambda: softmax_case(4, 32, lambda x: x - 200),
    ),
    "cross_entropy_mean_count": (
        cross_entropy,
        cross_entropy_kernel("mean_count"),
        "float32",
        "backward: the mean divides by all tokens, ignored ones included",
        lambda: entropy_case(12, 20, ignore_index=0),
    ),
    "cross_entropy_smoothing_tile": (
        cross_entropy,
        cross_entropy_kernel("smoothing_tile"),
        "float32",
        "the smoothing term keeps only the last vocabulary tile",
        lambda: entropy_case(6, 700, smoothing=0.1),
    ),
    "cross_entropy_scalar_dy": (
        cross_entropy,
        cross_entropy_kernel("scalar_dy"),
        "float32",
        "backward: a per-token incoming gradient is read as one scalar",
        lambda: entropy_case(6, 20, reduction="none"),
    ),
    "attention_top_left": (
        attention,
        attention_kernel("top_left"),
        "float32",
        "the causal mask is aligned top-left when keys outnumber queries",
        lambda: attention_case(2, 2, 5, 20, causal=True),
    ),
    "attention_head_map": (
        attention,
        attention_kernel("head_map"),
        "float32",
        "query heads map to key heads by modulo instead of division",
        lambda: attention_case(4, 2, 12, 12),
    ),
    "attention_window_start": (
        attention,
        attention_kernel("window_start"),
        "float32",
        "the first key tile of the window is rounded up and skipped",
        lambda: attention_case(1, 1, 160, 160, causal=True, window=100),
    ),
    "attention_dq_store": (
        attention,
        attention_kernel("dq_store"),
        "float32",
        "backward: each key tile overwrites dq instead of adding to it",
        lambda: attention_case(1, 1, 20, 90),
    ),
    "swiglu_sigmoid_exp": (
        swiglu,
        swiglu_kernel("sigmoid_exp"),
        "float32",
        "backward: sigmoid as exp(x) / (1 + exp(x)) is NaN for large gates",
        lambda: scaled_case(60, (4, 32), (4, 32)),
    ),
    "bias_gelu_tanh_exp": (
        bias_gelu,
        bias_gelu_kernel("tanh_exp"),
        "float32",
        "tanh built from exp(2u) is NaN for inputs above about 10",
        lambda: scaled_case(5, (8, 32), (32,)),
    ),
    "embedding_narrow_atomics": (
        embedding,
        embedding_kernel("narrow_atomics"),
        "bfloat16",
        "backward: repeated ids accumulate in the table's dtype",
        lambda: embedding_case(2, 4000, dtype=torch.bfloat16),
    ),
    "embedding_padding_zero": (
        embedding,
        embedding_kernel("padding_zero"),
        "float32",
        "backward: padding_idx 0 is taken for no padding",
        lambda: embedding_case(5, 16, padding_idx=0),
    ),
    "scan_divide_decay": (
        gated_scan,
        scan_kernel("divide_decay"),
        "float32",
        "inputs are divided by the running gate product, which underflows",
        lambda: scan_case(64, gain=0.05),
    ),
    "scan_da_boundary": (
        gated_scan,
        scan_kernel("da_boundary"),
        "float32",
        "backward: the gate gradient sees a zero state at each chunk start",
        lambda: scan_case(33),
    ),
    "int8_linear_split_k": (
        int8_linear,
        int8_linear_kernel("split_k"),
        "float32",
        "split-K drops the groups left over after an even split",
        lambda: int8_case(11),
    ),
    "int8_linear_int8_wrap": (
        int8_linear,
        int8_linear_kernel("int8_wrap"),
        "float32",
        "the zero point is subtracted in int8 and wraps",
        lambda: int8_case(2),
    ),
    "moe_capacity": (
        moe_linear,
        moe_kernel("capacity"),
        "float32",
        "tokens beyond an expert's fixed buffer are dropped",
        lambda: moe_case(64),
    ),
    "rope_narrow_positions": (
        rope,
        rope_kernel("narrow_positions"),
        "bfloat16",
        "positions are cast to the input's dtype",
        lambda: rope_case(torch.bfloat16),
    ),
    "avg_pool_ceil_divisor": (
        avg_pool,
        avg_pool_kernel("ceil_divisor"),
        "float32",
        "a window that overhangs the padding is divided by the full size",
        lambda: pool_case(10),
    ),
    "masked_mean_empty_row": (
        masked_mean,
        masked_mean_kernel("empty_row"),
        "float32",
        "a fully masked row divides by zero",
        lambda: mean_case(10),
    ),
    "causal_conv_short_halo": (
        causal_conv,
        causal_conv_kernel("short_halo"),
        "float32",
        "only two samples carry over between tiles, one short for width 4",
        lambda: conv_case(200, 4),
    ),
    "kl_div_log_zero": (
        kl_div,
        kl_div_kernel("log_zero"),
        "float32",
        "a zero target probability gives 0 * -inf",
        lambda: kl_case(16),
    ),
}
