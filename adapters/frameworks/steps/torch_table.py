"""The kind of each ATen op. Any other is a library function if it is pointwise, and else opaque."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table

from diffharness.bounds.arithmetic import Kind

aten = torch.ops.aten

#: These move or select values, and round none.
COPIES = set(
    """clone cat stack where index _unsafe_index gather index_select take neg abs max min
    amax amin aminmax maximum minimum fmax fmin clamp clamp_min clamp_max relu hardtanh
    flip roll repeat repeat_interleave constant_pad_nd masked_fill masked_select
    masked_scatter tril triu zeros ones zeros_like ones_like new_zeros new_ones zero
    empty empty_like new_empty empty_strided eye new_empty_strided empty_permuted
    embedding scatter slice_scatter select_scatter diagonal_scatter as_strided_scatter
    diag_embed index_copy index_fill _unsafe_view lift_fresh lift_fresh_copy
    slice_backward select_backward diagonal_backward im2col pixel_shuffle
    pixel_unshuffle channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d max_unpool2d max_unpool3d
    nan_to_num copysign complex _conj_physical conj_physical resize block_diag _unique2
    unique_dim unique_consecutive unsafe_split unsafe_split_with_sizes
    _local_scalar_dense _linalg_check_errors isnan isinf isposinf isneginf isfinite set
    _unsafe_masked_index squeeze unsqueeze t transpose as_strided detach full full_like
    new_full fill scalar_tensor mode arange threshold""".split()
)
#: These are constant between their jumps. So is any op whose results are all whole.
JUMPS = set("floor ceil round trunc sign sgn heaviside histc".split())
#: These give the places of extreme values, and perhaps those values.
PICKS = set(
    """argmax argmin max min sort topk kthvalue median nanmedian cummax cummin
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d
    adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d""".split()
)
KINDS = {
    name: kind
    for kind, names in {
        Kind.ADD: "add sub rsub",
        Kind.PRODUCT: "mul div reciprocal",
        Kind.REMAINDER: "remainder fmod",
        Kind.EXP: "exp exp2",
        Kind.LOG: "log",
        Kind.TAIL: "erfc special_ndtr",
        Kind.SUM: """sum nansum trace dot vdot mv index_add scatter_add index_put _index_put_impl
            put _unsafe_index_put embedding_dense_backward col2im unfold_backward _trilinear
            reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
            replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward""",
        Kind.MEAN: """mean avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
            avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward
            _adaptive_avg_pool3d_backward""",
        Kind.SCAN: "cumsum",
        Kind.MATMUL: "mm bmm addmm baddbmm addbmm addmv",
        Kind.CONVOLUTION: "convolution _convolution convolution_backward",
        Kind.LIBRARY: "linspace logspace polar angle",
    }.items()
    for name in names.split()
}
#: Their errors go with the norm of a whole matrix or signal.
_NORMWISE = ("linalg", "_linalg", "cholesky", "_cholesky", "lu_", "triangular", "_fft", "ormqr")

#: The results that are vectors with free signs: columns, and perhaps rows.
FREE_SIGNS = {"_linalg_eigh": [1], "_linalg_svd": [0, 2], "linalg_qr": [0, 1]}

#: Opened up by torch's own decompositions, as are the other backward ops that have one.
_FUSED = set(
    """_softmax _safe_softmax _log_softmax
    _log_softmax_backward_data native_layer_norm native_group_norm native_batch_norm
    _native_batch_norm_legit _fused_rms_norm _native_batch_norm_legit_no_training
    _batch_norm_with_update
    logsumexp gelu silu mish glu elu celu softplus hardswish hardsigmoid hardshrink
    softshrink leaky_relu _prelu_kernel log_sigmoid_forward lerp linalg_cross addcmul addcdiv addr
    frac mse_loss smooth_l1_loss huber_loss soft_margin_loss nll_loss_forward
    nll_loss2d_forward binary_cross_entropy binary_cross_entropy_with_logits
    _euclidean_dist renorm _weight_norm_interface affine_grid_generator""".split()
)


@functools.cache
def name_of(op: Any) -> str:
    """Without the mark of an op that works in place, or that copies a view."""
    return str(op.overloadpacket.__name__).rstrip("_")


@functools.cache
def is_mutable(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def kind_of(op: Any) -> Kind:
    name = name_of(op)
    other = Kind.LIBRARY if torch.Tag.pointwise in op.tags else Kind.OPAQUE
    if "max_pool" in name:  # its backward, whose windows may overlap
        return Kind.SUM
    if is_resampling(op):
        return Kind.RESAMPLING
    is_normwise = name.startswith(_NORMWISE) and "norm" not in name
    return KINDS.get(name, Kind.NORMWISE if is_normwise else other)


def is_resampling(op: Any) -> bool:
    """Such an op has coordinates inside it, which no half type could hold."""
    return name_of(op).lstrip("_").startswith(("upsample", "grid_sampler"))


def decomposition(op: Any, kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    name = name_of(op)
    if op._schema.is_mutable and "batch_norm" not in name:
        return None
    if name == "floor_divide" or kwargs.get("rounding_mode"):
        return _whole_quotient
    if is_resampling(op) and name.endswith("_backward"):
        forward = getattr(aten, name.removesuffix("_backward")).default
        way = _grid_sampler_backward if "grid" in name else _upsample_backward
        steps = decomposition_table.get(forward)
        return steps and functools.partial(way, steps)
    is_backward = name.endswith("_backward") and name not in COPIES and name not in KINDS
    if name in _FUSED or is_resampling(op) or (is_backward and "pool" not in name):
        return decomposition_table.get(op)
    return _OURS.get(op)


def _softmax_backward(grad: Any, y: Any, dim: int, dtype: Any) -> Any:
    """With two products of `grad`, since flash attention has the second from its output."""
    return grad * y - y * (grad * y).sum(dim, keepdim=True)


def _whole_quotient(a: Any, b: Any, rounding_mode: str = "floor") -> Any:
    return torch.floor(a / b) if rounding_mode == "floor" else torch.trunc(a / b)


def _upsample_backward(
    forward: Callable[..., Any], grad: Any, size: Sequence[int], shape: Sequence[int], *rest: Any
) -> Any:
    x = grad.new_zeros(shape).requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(forward(x, size, *rest), x, grad)[0]


def _grid_sampler_backward(forward: Callable[..., Any], grad: Any, *args: Any) -> Any:
    varied = [each.detach().requires_grad_() for each in args[:2]]
    with torch.enable_grad():
        y = forward(*varied, *args[2:5])
        return torch.autograd.grad(y, varied, grad, materialize_grads=True)


def _with_bias(product: Callable[..., Any]) -> Callable[..., Any]:
    """The product may be rounded before the bias is added."""

    def steps(bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
        y = product(a, b) if alpha == 1 else alpha * product(a, b)
        return y.add(bias, alpha=beta) if beta else y

    return steps


def _convolution(x: Any, w: Any, bias: Any, *rest: Any) -> Any:
    y = aten.convolution(x, w, None, *rest)
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


_OURS: dict[Any, Callable[..., Any]] = {
    aten._softmax_backward_data.default: _softmax_backward,
    aten.addmm.default: _with_bias(torch.mm),
    aten.addmv.default: _with_bias(torch.mv),
    aten.baddbmm.default: _with_bias(torch.bmm),
    aten.convolution.default: _convolution,
}
