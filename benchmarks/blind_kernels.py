"""Right and faulty tensor kernels, each with a plain reference and seeded inputs.

A kernel is right when `fault` is None. Each named fault switches on exactly one mistake.
"""

import math
import zlib

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd import Function

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32
ENTRIES = []


def up(x):
    """Widen to the accumulator type: float32, or float64 if already there."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def jup(x):
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def tiles(n, size):
    return [slice(i, min(i + size, n)) for i in range(0, n, size)]


def normal(*shape, std=1.0, mean=0.0):
    return lambda rng, dtype: rng.normal(mean, std, shape).astype(dtype)


def uniform(*shape, low, high):
    return lambda rng, dtype: rng.uniform(low, high, shape).astype(dtype)


def indices(*shape, high, padded=0.0, pad=-100):
    def draw(rng, dtype):
        return np.where(rng.random(shape) < padded, pad, rng.integers(0, high, shape))

    return draw


def family(kernel, reference, specs, framework="torch", reference_framework="torch", **extra):
    """Return a function that registers variants of one kernel."""

    def add(dtype, fault=None, doc=None, specs=specs):
        name = "_".join(filter(None, [kernel.__name__, fault, np.dtype(dtype).name]))

        def fn(*args):
            return kernel(*args, fault)

        def inputs():
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            return [spec(rng, dtype) if callable(spec) else spec for spec in specs]

        fn.__name__, fn.__doc__ = name, doc
        ENTRIES.append(
            dict(
                name=name,
                right=fault is None,
                fn=fn,
                reference=reference,
                framework=framework,
                reference_framework=reference_framework,
                inputs=inputs,
                **extra,
            )
        )

    return add


# Norms


class RMSNorm(Function):
    @staticmethod
    def forward(ctx, x, w, eps, fault):
        ms = sum(up(x[:, t]).square().sum(-1, keepdim=True) for t in tiles(x.shape[1], 128))
        ms = ms / x.shape[1]
        rstd = 1 / (ms.sqrt() + eps) if fault == "eps_outside" else (ms + eps).rsqrt()
        ctx.save_for_backward(x, w, rstd)
        ctx.fault = fault
        return (up(x) * rstd * up(w)).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        x, w, rstd = ctx.saved_tensors
        xhat, gw = up(x) * rstd, up(g) * up(w)
        projected = up(g) if ctx.fault == "unweighted_projection" else gw
        dx = rstd * (gw - xhat * (projected * xhat).mean(-1, keepdim=True))
        dw = torch.zeros_like(w if ctx.fault == "half_dw" else up(w))
        for row in up(g) * xhat:
            dw += row.to(dw.dtype)
        return dx.to(x.dtype), dw.to(w.dtype), None, None


def rms_norm(x, w, eps, fault):
    return RMSNorm.apply(x, w, eps, fault)


def rms_norm_ref(x, w, eps):
    h = up(x)
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


add = family(rms_norm, rms_norm_ref, [normal(48, 320), normal(320, mean=1, std=0.1), 1e-5])
add(BF16)
add(
    F16,
    "eps_outside",
    "Epsilon is added after the square root.",
    [normal(48, 320, std=0.02), normal(320, mean=1, std=0.1), 1e-5],
)
add(BF16, "unweighted_projection", "The projection term of dx leaves out the weight.")
add(
    BF16,
    "half_dw",
    "The weight gradient is accumulated row by row in bfloat16.",
    [normal(300, 64), normal(64, mean=1, std=0.1), 1e-5],
)


class LayerNorm(Function):
    @staticmethod
    def forward(ctx, x, w, b, fault):
        n, mean, m2 = 0, 0.0, 0.0
        for t in tiles(x.shape[1], 64):
            part = up(x[:, t])
            k, local = part.shape[1], part.mean(-1, keepdim=True)
            delta = local - mean
            m2 = m2 + (part - local).square().sum(-1, keepdim=True)
            if fault != "welford_merge":
                m2 = m2 + delta.square() * (n * k / (n + k))
            mean, n = mean + delta * (k / (n + k)), n + k
        if fault == "raw_moments":
            m2 = n * (up(x).square().mean(-1, keepdim=True) - mean.square())
        rstd = (m2 / (n - 1 if fault == "bessel" else n) + 1e-5).rsqrt()
        ctx.save_for_backward(x, w, mean, rstd)
        ctx.fault = fault
        return ((up(x) - mean) * rstd * up(w) + up(b)).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        x, w, mean, rstd = ctx.saved_tensors
        g, xhat = up(g), (up(x) - mean) * rstd
        gw = g * up(w)
        dx = gw - xhat * (gw * xhat).mean(-1, keepdim=True)
        if ctx.fault != "no_mean_term":
            dx = dx - gw.mean(-1, keepdim=True)
        grads = dx * rstd, (g * xhat).sum(0), g.sum(0)
        return *(d.to(x.dtype) for d in grads), None


def layer_norm(x, w, b, fault):
    return LayerNorm.apply(x, w, b, fault)


add = family(
    layer_norm,
    lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    [normal(40, 400, mean=0.5), normal(400, mean=1, std=0.2), normal(400, std=0.1)],
)
add(F16)
add(BF16, "welford_merge", "Merging tile statistics drops the between-tile variance.")
add(F16, "bessel", "The variance is divided by n - 1.")
add(BF16, "no_mean_term", "The backward pass omits the gradient through the mean.")
add(
    F32,
    "raw_moments",
    "The variance is E[x^2] - E[x]^2, which cancels on offset data.",
    [normal(40, 400, mean=50), normal(400, mean=1, std=0.2), normal(400, std=0.1)],
)


def group_norm_jax(x, w, b, groups, fault):
    h = jup(x).reshape(x.shape[0], groups, -1)
    h = h - h.mean(-1, keepdims=True)
    eps = 1e-6 if fault == "default_eps" else 1e-5
    h = (h * jax.lax.rsqrt((h * h).mean(-1, keepdims=True) + eps)).reshape(x.shape)
    return (h * w[:, None, None] + b[:, None, None]).astype(x.dtype)


add = family(
    group_norm_jax,
    lambda x, w, b, groups: F.group_norm(x, groups, w, b),
    [normal(3, 24, 10, 10, std=0.5), normal(24, mean=1, std=0.2), normal(24), 6],
    "jax",
)
add(F32)
add(F32, "default_eps", "The port keeps an epsilon of 1e-6 where the original has 1e-5.")


# Softmax and attention


class Softmax(Function):
    @staticmethod
    def forward(ctx, x, fault):
        padded = F.pad(up(x), (0, -x.shape[1] % 64), value=0 if fault == "zero_pad" else -math.inf)
        peak, total = torch.full_like(padded[:, :1], -math.inf), 0.0
        for part in padded.split(64, -1):
            new = torch.maximum(peak, part.amax(-1, keepdim=True))
            total = total * (peak - new).exp() + (part - new).exp().sum(-1, keepdim=True)
            peak = new
        y = ((up(x) - peak).exp() / total).to(x.dtype)
        ctx.save_for_backward(y)
        ctx.fault = fault
        return y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensors
        stop = y.shape[1] // 64 * 64 if ctx.fault == "backward_tail" else None
        dot = (up(g) * up(y))[:, :stop].sum(-1, keepdim=True)
        return (up(y) * (up(g) - dot)).to(y.dtype), None


def online_softmax(x, fault):
    return Softmax.apply(x, fault)


add = family(online_softmax, lambda x: x.softmax(-1), [normal(32, 500, std=2)])
add(BF16)
add(BF16, "zero_pad", "The tail tile is padded with zero instead of minus infinity.")
add(
    F16,
    "backward_tail",
    "The backward row sum skips the partial last tile.",
    [normal(32, 515, std=2)],
)


class FlashAttention(Function):
    """Causal, soft-capped attention on (heads, length, dim)."""

    @staticmethod
    def scores(q, k, t, cap):
        s = cap * torch.tanh(up(q) @ up(k[:, t]).mT / (cap * math.sqrt(q.shape[-1])))
        return s, torch.arange(t.start, t.stop) > torch.arange(q.shape[1])[:, None]

    @staticmethod
    def forward(ctx, q, k, v, cap, fault):
        peak, total, acc = torch.full_like(up(q[..., :1]), -math.inf), 0.0, 0.0
        for t in tiles(k.shape[1], 32):
            s, future = FlashAttention.scores(q, k, t, cap)
            s = s.masked_fill(future, -math.inf)
            if fault == "last_key" and t.stop == k.shape[1]:
                s[..., -1] = -math.inf
            new = torch.maximum(peak, s.amax(-1, keepdim=True))
            alpha, p = (peak - new).exp(), (s - new).exp()
            total = total * alpha + p.sum(-1, keepdim=True)
            acc = (acc if fault == "no_rescale" else acc * alpha) + up(p.to(v.dtype)) @ up(v[:, t])
            peak = new
        out, lse = (acc / total).to(q.dtype), peak + total.log()
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.cap, ctx.fault = cap, fault
        return out

    @staticmethod
    def backward(ctx, g):
        q, k, v, out, lse = ctx.saved_tensors
        delta = (up(g) * up(out)).sum(-1, keepdim=True)
        dq, dk, dv = (torch.zeros_like(up(a)) for a in (q, k, v))
        for t in tiles(k.shape[1], 32):
            s, future = FlashAttention.scores(q, k, t, ctx.cap)
            p = (s - lse).exp().masked_fill(future, 0)
            ds = p * (up(g) @ up(v[:, t]).mT - delta) / math.sqrt(q.shape[-1])
            if ctx.fault != "softcap_grad":
                ds = ds * (1 - (s / ctx.cap).square())
            ds = up(ds.to(q.dtype))
            dq += ds @ up(k[:, t])
            dk[:, t], dv[:, t] = ds.mT @ up(q), up(p.to(q.dtype)).mT @ up(g)
        return dq.to(q.dtype), dk.to(q.dtype), dv.to(q.dtype), None, None


def flash_attention(q, k, v, cap, fault):
    return FlashAttention.apply(q, k, v, cap, fault)


def attention_ref(q, k, v, cap):
    s = cap * torch.tanh(q @ k.mT / math.sqrt(q.shape[-1]) / cap)
    s = s.masked_fill(torch.ones(s.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return up(s).softmax(-1).to(v.dtype) @ v


add = family(flash_attention, attention_ref, [normal(3, 72, 32)] * 3 + [20.0])
add(BF16)
add(BF16, "no_rescale", "The output accumulator is not rescaled when the maximum grows.")
add(F16, "softcap_grad", "The backward pass omits the derivative of the soft cap.")
add(BF16, "last_key", "The forward bound on the tail tile is one short and hides the last key.")


def window_gqa_jax(q, k, v, window, fault):
    heads = jnp.arange(q.shape[0])
    kv = heads % k.shape[0] if fault == "head_order" else heads // (q.shape[0] // k.shape[0])
    s = jnp.einsum("hid,hjd->hij", jup(q) * q.shape[-1] ** -0.5, jup(k)[kv])
    lag = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
    seen = (lag >= 0) & (lag <= window if fault == "wide_window" else lag < window)
    p = jax.nn.softmax(jnp.where(seen, s, -jnp.inf)).astype(v.dtype)
    return (jup(p) @ jup(v)[kv]).astype(v.dtype)


def window_gqa_ref(q, k, v, window):
    mask = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril().triu(1 - window)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, enable_gqa=True)


add = family(
    window_gqa_jax,
    window_gqa_ref,
    [normal(4, 80, 32), normal(2, 80, 32), normal(2, 80, 32), 64],
    "jax",
)
add(BF16)
add(BF16, "wide_window", "The sliding window admits one key too many.")
add(F32, "head_order", "Key and value heads are tiled rather than repeated.")


# Losses


class CrossEntropy(Function):
    @staticmethod
    def forward(ctx, x, target, smooth, fault):
        parts = [up(x[:, t]).logsumexp(-1) for t in tiles(x.shape[1], 128)]
        lse, valid = torch.stack(parts).logsumexp(0), target != -100
        picked = up(x).gather(1, target.clamp_min(0)[:, None])[:, 0]
        loss = lse - (1 - smooth) * picked - smooth * up(x).mean(-1)
        ctx.count = len(target) if fault == "counts_ignored" else int(valid.sum())
        ctx.smooth, ctx.fault = smooth, fault
        ctx.save_for_backward(x, target, lse.to(x.dtype) if fault == "half_lse" else lse)
        return ((loss * valid).sum() / ctx.count).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        x, target, lse = ctx.saved_tensors
        dx = (up(x) - up(lse)[:, None]).exp()
        if ctx.fault != "smoothing_grad":
            dx -= ctx.smooth / x.shape[1]
        dx[torch.arange(len(target)), target.clamp_min(0)] -= 1 - ctx.smooth
        return (dx * (target != -100)[:, None] * up(g) / ctx.count).to(x.dtype), None, None, None


def cross_entropy(x, target, smooth, fault):
    return CrossEntropy.apply(x, target, smooth, fault)


add = family(
    cross_entropy,
    lambda x, y, s: F.cross_entropy(up(x), y, label_smoothing=s).to(x.dtype),
    [normal(40, 450, std=3), indices(40, high=450, padded=0.15), 0.1],
)
add(BF16)
add(F32, "counts_ignored", "The mean is taken over all rows, ignored ones included.")
add(BF16, "half_lse", "The log-sum-exp is saved for the backward pass in bfloat16.")
add(BF16, "smoothing_grad", "The gradient omits the uniform part of label smoothing.")


def distill_kl(student, teacher, temp, fault):
    s, t = up(student) / temp, up(teacher) / temp
    logq, logp = s - s.logsumexp(-1, keepdim=True), t - t.logsumexp(-1, keepdim=True)
    if fault == "log_eps":
        logq = (logq.exp() + 1e-6).log()
    scale = temp if fault == "temperature_scale" else temp**2
    return ((logp.exp() * (logp - logq)).sum(-1) * scale).to(student.dtype)


def distill_kl_ref(student, teacher, temp):
    logq, p = (up(student) / temp).log_softmax(-1), (up(teacher) / temp).softmax(-1)
    return (F.kl_div(logq, p, reduction="none").sum(-1) * temp**2).to(student.dtype)


add = family(distill_kl, distill_kl_ref, [normal(24, 300, std=3)] * 2 + [2.0], wrt=[0])
add(F16)
add(F32, "log_eps", "Student log-probabilities are computed as log(p + 1e-6).")
add(F16, "temperature_scale", "The loss is scaled by the temperature, not by its square.")


# Matmul, activations and rotary embeddings


def linear_gelu(x, w, b, fault):
    acc, xs, ws = up(b), up(x), up(w)
    if fault == "truncated_operands":
        xs, ws = (
            a + ((a.detach().float().view(torch.int32) & -8192).view(torch.float32) - a.detach())
            for a in (xs, ws)
        )
    for t in tiles(x.shape[1], 16):
        acc = acc + xs[:, t] @ ws[:, t].T
        if fault == "half_accumulator":
            acc = acc.to(x.dtype)
    z = up(acc)
    if fault == "tanh_form":
        return F.gelu(z, approximate="tanh").to(x.dtype)
    return (0.5 * z * torch.erfc(-z / math.sqrt(2))).to(x.dtype)


add = family(
    linear_gelu,
    lambda x, w, b: F.gelu(F.linear(x, w, b)),
    [normal(24, 600), normal(32, 600, std=0.04), normal(32, std=0.2)],
)
add(BF16)
add(F16, "half_accumulator", "The accumulator is rounded to float16 after every K tile.")
add(F32, "truncated_operands", "Float32 operands are truncated to ten mantissa bits.")
add(F32, "tanh_form", "The epilogue uses the tanh approximation in place of exact GELU.")


class SwiGLU(Function):
    @staticmethod
    def forward(ctx, gate, x, fault):
        ctx.save_for_backward(gate, x)
        ctx.fault = fault
        y = up(gate) * up(gate).sigmoid() * up(x)
        if fault == "truncating_store":
            y = (y.float().view(torch.int32) & -65536).view(torch.float32)
        return y.to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        gate, x = ctx.saved_tensors
        if ctx.fault == "grad_strides":
            flat = g.new_zeros(g.numel())
            order = sorted(range(g.ndim), key=g.stride, reverse=True)
            g = flat.copy_(g.permute(order).reshape(-1)).view(g.shape)
        a, s = up(gate), up(gate).sigmoid()
        dgate = up(g) * up(x) * s * (1 + a * (1 - s))
        return dgate.to(x.dtype), (up(g) * a * s).to(x.dtype), None


def swiglu_transposed(gate, x, fault):
    return SwiGLU.apply(gate, x, fault).T


add = family(swiglu_transposed, lambda gate, x: (F.silu(gate) * x).T, [normal(36, 200)] * 2)
add(BF16)
add(BF16, "truncating_store", "The result is truncated to bfloat16, not rounded to nearest.")
add(F16, "grad_strides", "The upstream gradient is read in memory order, ignoring strides.")


def rotary(x, start, fault):
    dim, wide = x.shape[-1], up(x).dtype
    pos = torch.arange(start, start + x.shape[1]).to(x.dtype if fault == "half_pos" else wide)
    steps = torch.arange(dim // 2, dtype=wide) / (dim // 2 - (fault == "endpoint"))
    freq = (10000.0**-steps).to(x.dtype if fault == "half_freq" else wide)
    angle = pos.to(wide)[:, None] * freq
    a, b = up(x).chunk(2, -1)
    z = torch.complex(a, b) * torch.polar(torch.ones_like(angle), angle)
    return torch.cat([z.real, z.imag], -1).to(x.dtype)


def rotary_ref(x, start):
    dim, wide = x.shape[-1], up(x).dtype
    freq = 1 / 10000.0 ** (torch.arange(0, dim, 2, dtype=wide) / dim)
    angle = torch.outer(torch.arange(start, start + x.shape[1], dtype=wide), freq).repeat(1, 2)
    a, b = x.chunk(2, -1)
    return x * angle.cos().to(x.dtype) + torch.cat([-b, a], -1) * angle.sin().to(x.dtype)


add = family(rotary, rotary_ref, [normal(3, 70, 64), 200])
add(F16)
add(BF16, "half_pos", "Positions are held in bfloat16, which merges those above 256.")
add(BF16, "endpoint", "The frequency exponents include the endpoint of their range.")
add(F16, "half_freq", "The frequency table is cast to float16 along with the model.")


# Pooling, convolution and resampling


def avg_pool(x, fault):
    def window_sum(a):
        return F.pad(a, (1, 1, 1, 1)).unfold(2, 3, 2).unfold(3, 3, 2).sum((-1, -2))

    count = 9 if fault == "counts_padding" else window_sum(torch.ones_like(up(x[:1, :1])))
    return (window_sum(up(x)) / count).to(x.dtype)


add = family(
    avg_pool, lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), [normal(2, 6, 21, 26)]
)
add(F32)
add(BF16, "counts_padding", "Border windows count the padding in their divisor.")


class CausalConv(Function):
    @staticmethod
    def forward(ctx, x, w, fault):
        ctx.save_for_backward(x, w)
        ctx.fault = fault
        taps = F.pad(up(x), (w.shape[1] - 1, 0)).unfold(-1, w.shape[1], 1)
        return (taps * up(w)[:, None]).sum(-1).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        k, g, dw = w.shape[1], up(g), 0.0
        dx = (F.pad(g, (0, k - 1)).unfold(-1, k, 1) * up(w).flip(-1)[:, None]).sum(-1)
        padded = F.pad(up(x), (k - 1, 0))
        for t in tiles(x.shape[-1], 128):
            part = padded[..., t.start : t.stop + k - 1]
            if ctx.fault == "dw_halo":
                part = F.pad(part[..., k - 1 :], (k - 1, 0))
            dw = dw + (part.unfold(-1, k, 1) * g[..., t, None]).sum((0, 2))
        return dx.to(x.dtype), dw.to(w.dtype), None


def causal_conv(x, w, fault):
    return CausalConv.apply(x, w, fault)


add = family(
    causal_conv,
    lambda x, w: F.conv1d(F.pad(x, (w.shape[1] - 1, 0)), w[:, None], groups=len(w)),
    [normal(2, 24, 200), normal(24, 4, std=0.5)],
)
add(BF16)
add(BF16, "dw_halo", "The weight gradient loses the halo at each tile boundary.")


def bilinear(x, height, width, fault):
    y = up(x)
    for dim, size in ((2, height), (3, width)):
        n = y.shape[dim]
        src = (torch.arange(size, dtype=y.dtype) + 0.5) * (n / size) - 0.5
        src = src if fault == "unclamped" else src.clamp_min(0)
        low = src.long()
        frac = (src - low).view(-1, *[1] * (3 - dim))
        y = y.index_select(dim, low).lerp(y.index_select(dim, (low + 1).clamp_max(n - 1)), frac)
    return y.to(x.dtype)


add = family(
    bilinear,
    lambda x, h, w: F.interpolate(x, (h, w), mode="bilinear"),
    [normal(2, 3, 14, 18), 33, 40],
)
add(F32)
add(F16, "unclamped", "Negative source coordinates extrapolate instead of being clamped.")


# Scans and recurrences


def gated_scan(a, x, fault):
    carry, out = torch.zeros_like(up(x[:, :1])), []
    for t in tiles(x.shape[1], 32):
        decay, h = up(a[:, t]), up(x[:, t])
        for step in (1, 2, 4, 8, 16):
            h = h + decay * F.pad(h, (step, 0))[:, :-step]
            decay = decay * F.pad(decay, (step, 0), value=1.0)[:, :-step]
        out.append(h + decay * carry)
        carry = (h if fault == "local_carry" else out[-1])[:, -1:]
        if fault == "detached_carry":
            carry = carry.detach()
    return torch.cat(out, 1).to(x.dtype)


def gated_scan_ref(a, x):
    h, out = 0.0, []
    for decay, value in zip(up(a).T, up(x).T, strict=False):
        h = decay * h + value
        out.append(h)
    return torch.stack(out, 1).to(x.dtype)


add = family(gated_scan, gated_scan_ref, [uniform(24, 110, low=0.75, high=1), normal(24, 110)])
add(F32)
add(BF16, "local_carry", "The state handed to the next chunk omits the incoming state.")
add(F32, "detached_carry", "No gradient flows through the state between chunks.")


def block_cumsum(x, fault):
    carry, out = 0.0, []
    for part in up(x).split(32, -1):
        out.append(part.cumsum(-1) + carry)
        carry = out[-1][:, -1:]
        if fault == "half_carry":
            carry = carry.to(x.dtype)
    return torch.cat(out, -1).to(x.dtype)


add = family(
    block_cumsum, lambda x: up(x).cumsum(-1).to(x.dtype), [uniform(12, 1500, low=0, high=1)]
)
add(F16)
add(BF16, "half_carry", "The running total is passed between blocks in bfloat16.")


def gru_cell_jax(x, h, wi, wh, bi, bh, fault):
    xr, xz, xn = jnp.split(jup(x) @ jup(wi).T + bi, 3, -1)
    hr, hz, hn = jnp.split(jup(h) @ jup(wh).T, 3, -1)
    br, bz, bn = jnp.split(jup(bh), 3)
    r, z = jax.nn.sigmoid(xr + hr + br), jax.nn.sigmoid(xz + hz + bz)
    n = jnp.tanh(xn + (r * hn + bn if fault == "bias_outside_gate" else r * (hn + bn)))
    return (n + z * (jup(h) - n)).astype(x.dtype)


add = family(
    gru_cell_jax,
    lambda *args: torch.gru_cell(*args),
    [
        normal(16, 40),
        normal(16, 48, std=0.5),
        normal(144, 40, std=0.1),
        normal(144, 48, std=0.1),
        normal(144, std=0.05),
        normal(144, std=0.05),
    ],
    "jax",
)
add(F32)
add(BF16, "bias_outside_gate", "The candidate's hidden bias escapes the reset gate.")


# Routing, quantisation and embedding


def topk_router(logits, k, fault):
    """Return the renormalised weights of the k best experts, ties going to the first."""
    top = up(logits).sort(dim=-1, descending=True, stable=True).values[:, :k]
    e = (top - top[:, :1].detach()).exp()
    total = e.sum(-1, keepdim=True)
    return (e / (total.detach() if fault == "detached_norm" else total)).to(logits.dtype)


def topk_router_ref(logits, k):
    p = up(logits).softmax(-1).sort(dim=-1, descending=True, stable=True).values[:, :k]
    return (p / p.sum(-1, keepdim=True)).to(logits.dtype)


add = family(topk_router, topk_router_ref, [normal(96, 16), 4])
add(BF16)
add(BF16, "detached_norm", "The renormalising sum is treated as a constant in the gradient.")


def quantize_jax(x, scale, fault):
    y = jup(x) * (1 / scale)
    y = jnp.floor(y + 0.5) if fault == "half_up" else jnp.rint(y)
    return (jnp.clip(y, -127 if fault == "narrow_range" else -128, 127) * scale).astype(x.dtype)


def quantize_ref(x, scale):
    return (np.clip(np.round(x / scale), -128, 127) * scale).astype(x.dtype)


add = family(quantize_jax, quantize_ref, [normal(40, 128, std=1.5), 1 / 32], "jax", "numpy", wrt=[])
add(F16)
add(F16, "half_up", "Ties round upwards instead of to even.")
add(F32, "narrow_range", "The lower clamp is -127 instead of -128.")


class Embedding(Function):
    @staticmethod
    def forward(ctx, table, ids, fault):
        ctx.save_for_backward(ids)
        ctx.shape, ctx.fault = table.shape, fault
        return table[ids]

    @staticmethod
    def backward(ctx, g):
        ids, rows = ctx.saved_tensors[0].reshape(-1), up(g).reshape(-1, g.shape[-1])
        grad = rows.new_zeros(ctx.shape)
        for t in tiles(len(ids), 16):
            if ctx.fault == "lost_updates":
                grad[ids[t]] += rows[t]
            else:
                grad.index_add_(0, ids[t], rows[t])
        if ctx.fault != "padding_grad":
            grad[0] = 0
        return grad.to(g.dtype), None, None


def embedding(table, ids, fault):
    return Embedding.apply(table, ids, fault)


add = family(
    embedding,
    lambda table, ids: F.embedding(ids, table, padding_idx=0),
    [normal(300, 48), indices(4, 50, high=300, padded=0.1, pad=0)],
)
add(BF16)
add(BF16, "lost_updates", "Repeated indices within a tile overwrite each other's gradient.")
add(F16, "padding_grad", "The padding row receives a gradient.")
