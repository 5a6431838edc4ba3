"""The catalogue's ops in torch and torchvision."""

from __future__ import annotations

from typing import Any

import torch
import torchvision

from diffharness.framework import Function

F = torch.nn.functional


def _named(module: Any, names: str) -> dict[str, Function]:
    return {name: getattr(module, name) for name in names.split()}


def _ctc_loss(log_probs: Any, targets: Any) -> Any:
    (steps, batch, _), length = log_probs.shape, targets.shape[1]
    lengths = (torch.full((batch,), each) for each in (steps, length))
    return F.ctc_loss(log_probs, targets, next(lengths), next(lengths), reduction="none")


FUNCTIONS: dict[str, Function] = {
    **_named(
        torchvision.ops,
        "box_area box_iou generalized_box_iou nms batched_nms deform_conv2d sigmoid_focal_loss",
    ),
    **_named(
        F,
        """interpolate grid_sample linear conv1d conv2d conv_transpose2d avg_pool1d avg_pool2d
        adaptive_avg_pool1d adaptive_avg_pool2d embedding normalize relu relu6 leaky_relu prelu elu
        celu selu gelu logsigmoid silu mish softsign hardtanh hardsigmoid hardswish
        softshrink glu softmax log_softmax mse_loss l1_loss huber_loss smooth_l1_loss nll_loss
        cross_entropy binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity
        pad""",
    ),
    **_named(
        torch,
        """matmul matrix_exp sigmoid logsumexp sum mean var std amax amin lerp maximum exp exp2
        expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
        atanh erf erfc erfinv logit lgamma digamma sinc atan2 hypot logaddexp pow xlogy remainder
        fmod""",
    ),
    **_named(torch.special, "ndtr ndtri log_ndtr entr i0e xlog1py"),
    # Above its threshold it is linear, as documented. The default of 20 shows in float64.
    "softplus": lambda x: F.softplus(x, threshold=40),
    "affine_grid": lambda theta, size, align_corners: F.affine_grid(
        theta, [len(theta), 1, *size], align_corners
    ),
    "scaled_dot_product_attention": lambda q, k, v, is_causal: F.scaled_dot_product_attention(
        q, k, v, is_causal=is_causal, enable_gqa=True
    ),
    "layer_norm": lambda x, w, b, eps: F.layer_norm(x, w.shape, w, b, eps),
    "rms_norm": lambda x, w, eps: F.rms_norm(x, w.shape, w, eps),
    "batch_norm": lambda x, w, b, eps: F.batch_norm(x, None, None, w, b, True, eps=eps),
    "instance_norm": lambda x, w, b, eps: F.instance_norm(x, weight=w, bias=b, eps=eps),
    "group_norm": lambda x, w, b, num_groups, eps: F.group_norm(x, num_groups, w, b, eps),
    "logcumsumexp": lambda x: x.logcumsumexp(-1),
    "kl_div": lambda x, target: F.kl_div(x, target, reduction="batchmean"),
    "ctc_loss": _ctc_loss,
    "vector_norm": lambda x, ord: torch.linalg.vector_norm(x, ord, -1),
    "prod": lambda x: x.prod(-1),
    "cumprod": lambda x: x.cumprod(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "cummax": lambda x: x.cummax(-1).values,
    "sort": lambda x, descending: x.sort(descending=descending).values,
    "topk": lambda x, k: tuple(x.topk(k)),
    "gather": lambda x, index: x.gather(1, index),
    "index_select": lambda x, index: x.index_select(0, index),
    "scatter_add": lambda x, index, src: x.scatter_add(1, index, src),
    "index_add": lambda x, index, src: x.index_add(0, index, src),
}
