"""Faulty implementations of declared ops. Most are right on the inputs that a quick test has."""

import itertools
import sys
from pathlib import Path
from typing import NamedTuple

import torch

import diffharness
from diffharness import Tensor

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import declared_ops as ops

F = torch.nn.functional


class Fault(NamedTuple):
    op: object
    function: object
    dtype: str
    #: Whether it needs some size, and so cannot shrink to a few elements.
    is_sized: bool
    #: Words of a clue that must be given.
    clue: str


FAULTS: dict[str, Fault] = {}


def fault(op, dtype="float32", sized=False, clue=""):
    def add(function):
        FAULTS[function.__name__] = Fault(op, function, dtype, sized, clue)
        return function

    return add


def with_backward(forward, backward):
    """`backward(grad, *inputs)` gives every gradient."""

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Op.apply


def raw(x):
    """What a kernel reads that takes no strides."""
    size = x.untyped_storage().nbytes() // x.itemsize - x.storage_offset()
    places = torch.arange(x.numel()).clamp(max=max(size - 1, 0)).view(x.shape)
    return x.as_strided((size,), (1,))[places] if x.numel() else x


@diffharness.op(framework="torch", inputs={"x": "... n"})
def softmax(x):
    return x.softmax(-1)


@diffharness.op(framework="torch", inputs={"x": "... n"})
def logsumexp(x):
    return x.logsumexp(-1)


@diffharness.op(framework="torch", inputs={"x": "b n", "w": "n", "bias": "n"})
def layer_norm(x, w, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w + bias


@diffharness.op(framework="torch", inputs={"x": "n"})
def softplus(x):
    return torch.logaddexp(x, torch.zeros_like(x))


@diffharness.op(framework="torch", inputs={"a": "m k", "b": "k n"})
def matmul(a, b):
    return a @ b


@diffharness.op(framework="torch", inputs={"x": "b n"})
def row_max(x):
    return x.amax(-1)


@diffharness.op(framework="torch", inputs={"x": "b n"})
def cumsum(x):
    return x.cumsum(-1)


@diffharness.op(framework="torch", inputs={"x": "b n", "bias": "#b #n"})
def bias_relu(x, bias):
    return torch.relu(x + bias)


@diffharness.op(framework="torch", inputs={"x": "n"}, arguments={"limit": [1.0, 6.0]})
def clamp(x, limit):
    return x.clamp(-limit, limit)


@diffharness.op(framework="torch", inputs={"x": "b n", "keep": Tensor("b n", dtype="bool")})
def masked_softmax(x, keep):
    return x.masked_fill(~keep, -torch.inf).softmax(-1)


attention = diffharness.op(ops.causal_attention, sizes={"d": 8}, where=lambda s: s < 300)


def _rms(x, w, mean):
    return x * torch.rsqrt(mean) * w


@fault(ops.rms_norm)
def eps_outside_the_root(x, w, eps):
    return x / (x.square().mean(-1, keepdim=True).sqrt() + eps) * w


@fault(ops.rms_norm, sized=True, clue="only when n > 1,024")
def one_block_a_row(x, w, eps):
    return _rms(x, w, x[..., :1024].square().sum(-1, keepdim=True) / x.shape[-1] + eps)


@fault(ops.rms_norm, sized=True, clue="only when n is no multiple of 32")
def mean_over_the_padding(x, w, eps):
    return _rms(x, w, x.square().sum(-1, keepdim=True) / (-(-x.shape[-1] // 32) * 32) + eps)


@fault(ops.rms_norm, clue="only with eps=1e-06")
def eps_is_a_constant(x, w, eps):
    return ops.rms_norm(x, w, 1e-5)


@fault(ops.rms_norm, clue="x, not a contiguous one")
def x_taken_as_contiguous(x, w, eps):
    return ops.rms_norm(raw(x), w, eps)


@fault(ops.rms_norm, clue="w, not a contiguous one")
def weight_taken_as_contiguous(x, w, eps):
    return ops.rms_norm(x, raw(w), eps)


@fault(ops.rms_norm, sized=True, clue="the batch size > 128")
def weight_gradient_of_128_rows(x, w, eps):
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
    parts = ops.rms_norm(rows[:128], w, eps), ops.rms_norm(rows[128:], w.detach(), eps)
    return torch.cat(parts).view(x.shape)


@fault(ops.rms_norm, clue="is 0")
def launches_an_empty_grid(x, w, eps):
    if not x.numel():
        raise RuntimeError("invalid configuration argument")
    return ops.rms_norm(x, w, eps)


@fault(ops.rms_norm, clue="only with eps as np.")
def takes_only_python_floats(x, w, eps):
    return ops.rms_norm(x, w, eps if type(eps) is float else 1.0)


@fault(ops.rms_norm, "bfloat16", sized=True)
def half_sum_of_squares(x, w, eps):
    total = x.new_zeros((*x.shape[:-1], 4))
    for part in F.pad(x, (0, -x.shape[-1] % 4)).split(4, -1) if x.numel() else ():
        total = total + part * part
    return _rms(x, w, total.sum(-1, keepdim=True) / x.shape[-1] + eps)


@fault(softmax, clue="only when |x| >")
def no_max_subtraction(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


@fault(softmax, clue="only when |x| >")
def maximum_starts_at_zero(x):
    weights = (x - F.pad(x, (0, 1)).amax(-1, keepdim=True).detach()).exp()
    return weights / weights.sum(-1, keepdim=True)


@fault(softmax, sized=True)
def maximum_of_the_first_block(x):
    first = F.pad(x[..., :256], (0, 1), value=-1e38).amax(-1, keepdim=True).detach()
    return (x - first).exp() / (x - first).exp().sum(-1, keepdim=True)


@fault(softmax, clue="upstream gradient, not a contiguous one")
def upstream_taken_as_contiguous(x):
    def backward(grad, x):
        y, grad = x.softmax(-1), raw(grad)
        return y * (grad - (grad * y).sum(-1, keepdim=True))

    return with_backward(softmax, backward)(x)


@fault(logsumexp, sized=True, clue="only with an infinity in x")
def masked_first_tile(x):
    top, total = x.new_full(x.shape[:-1], -torch.inf), 0
    for tile in x.split(64, -1) if x.numel() else ():
        top, before = torch.maximum(top, tile.detach().amax(-1)), top
        total = total * (before - top).exp() + (tile - top[..., None]).exp().sum(-1)
    return top + total.log() if x.numel() else x.logsumexp(-1)


@fault(logsumexp, sized=True, clue="only when n > 128")
def sum_is_not_rescaled(x):
    if x.shape[-1] <= 128:
        return x.logsumexp(-1)
    first, top = x[..., :128].amax(-1, keepdim=True).clamp(min=-1e30), x.amax(-1, keepdim=True)
    total = (x[..., :128] - first).exp().sum(-1) + (x[..., 128:] - top).exp().sum(-1)
    return top[..., 0] + total.log()


@fault(layer_norm)
def variance_in_one_pass(x, w, bias):
    mean = x.mean(-1, keepdim=True)
    variance = (x.square().mean(-1, keepdim=True) - mean * mean).clamp(min=0)
    return (x - mean) * torch.rsqrt(variance + 1e-5) * w + bias


@fault(layer_norm)
def unbiased_variance(x, w, bias):
    centred, n = x - x.mean(-1, keepdim=True), max(x.shape[-1] - 1, 1)
    return centred * torch.rsqrt(centred.square().sum(-1, keepdim=True) / n + 1e-5) * w + bias


@fault(layer_norm)
def backward_divides_by_the_weight(x, w, bias):
    def backward(grad, x, w, bias):
        with torch.enable_grad():
            inputs = [each.detach().requires_grad_() for each in (x, w, bias)]
            y = layer_norm(*inputs)
            grad_x, grad_w, grad_bias = torch.autograd.grad(y, inputs, grad)
        return grad_x, grad_w * w / w, grad_bias

    return with_backward(layer_norm, backward)(x, w, bias)


@fault(softplus, clue="only when |x| > 88")
def softplus_overflows(x):
    return torch.log1p(x.exp())


@fault(softplus)
def softplus_loses_its_tail(x):
    return torch.where(x < -12, 0 * x.nan_to_num(), softplus(x))


@fault(matmul, sized=True, clue="only when k is no multiple of 32")
def last_tile_is_dropped(a, b):
    k = a.shape[1] // 32 * 32 or a.shape[1]
    return a[:, :k] @ b[:k]


@fault(matmul, sized=True, clue="only when n is a multiple of 16")
def aligned_path_skips_a_column(a, b):
    y = a @ b
    return F.pad(y[:, :-1], (0, 1)) if y.numel() and y.shape[1] % 16 == 0 else y


@fault(matmul, "bfloat16", sized=True)
def half_accumulator_between_tiles(a, b):
    total = a[:, :0] @ b[:0]
    for start in range(0, a.shape[1], 8):
        total = total + a[:, start : start + 8] @ b[start : start + 8]
    return total


@fault(matmul, sized=True, clue="only when m > 4,096")
def grid_is_capped(a, b):
    return F.pad(a[:4096] @ b, (0, 0, 0, max(len(a) - 4096, 0)))


@fault(matmul, clue="does not start at the start of its memory")
def offset_is_ignored(a, b):
    a = a.contiguous()
    return (a + (a.as_strided(a.shape, a.stride(), 0) - a).detach()) @ b


@fault(row_max)
def maximum_of_negatives_is_zero(x):
    return x.amax(-1).clamp(min=0)


@fault(row_max)
def every_tie_gets_the_gradient(x):
    return with_backward(row_max, lambda grad, x: grad[:, None] * (x == x.amax(-1, True)))(x)


@fault(cumsum, sized=True, clue="only when n > 64")
def carry_of_one_tile(x):
    tiles = [tile.cumsum(-1) for tile in x.split(32, -1)]
    carried = (tile + before[:, -1:] for before, tile in itertools.pairwise(tiles))
    return torch.cat([tiles[0], *carried], -1)


@fault(bias_relu, clue="only when bias is broadcast")
def broadcast_gradient_is_a_mean(x, bias):
    share = bias.numel() / max(x.numel(), 1)
    return torch.relu(x + (bias.detach() + (bias - bias.detach()).nan_to_num() * share))


@fault(clamp)
def gradient_passes_the_lower_limit(x, limit):
    def backward(grad, x):
        return grad * (x <= limit) * (x >= -limit - (limit > 2))

    return with_backward(lambda x: clamp(x, limit), backward)(x)


@fault(masked_softmax, clue="only when |x| >")
def mask_is_minus_ten_thousand(x, keep):
    return (x - 1e4 * ~keep).softmax(-1)


@fault(attention)
def heads_are_tiled(q, k, v):
    k, v = (each.repeat(1, q.shape[1] // k.shape[1], 1, 1) for each in (k, v))
    return attention(q, k, v)


@fault(attention, sized=True, clue="only when s > 128")
def window_of_128(q, k, v):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    seen = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).tril().triu(-127)
    return (q @ k.mT * 8**-0.5).masked_fill(~seen, -torch.inf).softmax(-1) @ v


@fault(ops.cross_entropy)
def mean_counts_ignored_rows(logits, labels, ignore_index):
    return F.cross_entropy(logits, labels, reduction="sum") / len(labels)


@fault(ops.cross_entropy, clue="only with an infinity in logits")
def one_hot_times_minus_infinity(logits, labels, ignore_index):
    kept = labels != ignore_index
    return -(F.one_hot(labels[kept], logits.shape[1]) * logits[kept].log_softmax(-1)).sum(1).mean()


@fault(ops.embedding)
def repeated_rows_overwrite(table, ids):
    def backward(grad, table, ids):
        return torch.zeros_like(table).index_put_((ids,), grad), None

    return with_backward(ops.embedding, backward)(table, ids)


@fault(ops.embedding, sized=True, clue="only when v > 256")
def index_in_a_byte(table, ids):
    return table[ids % 256]


@fault(ops.rotary, sized=True)
def table_of_2048_positions(x, cos, sin):
    places = torch.arange(len(cos)) % 2048
    return ops.rotary(x, cos[places], sin[places])


@fault(ops.segment_sum)
def empty_segment_takes_a_row(x, offsets):
    first = F.pad(x, (0, 0, 0, 1))[offsets[:-1]]
    return ops.segment_sum(x, offsets) + first * (offsets.diff() == 0)[:, None]


@fault(ops.int8_matmul)
def product_in_sixteen_bits(a, b, a_scale, b_scale):
    return (a.int() @ b.int()).short() / 127**2 * a_scale[:, None] * b_scale


@fault(ops.int8_matmul)
def minus_128_is_clamped(a, b, a_scale, b_scale):
    return ops.int8_matmul(a.clamp(min=-127), b, a_scale, b_scale)
