"""The catalogue's ops in JAX, each compiled once for its shapes and arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
from jax import lax, nn
from jax.scipy.ndimage import map_coordinates

from diffharness import Call
from diffharness.dtypes import Array
from diffharness.framework import Function

from ..bindings import Bound, keywords, require, wrt
from ..frameworks.with_jax import Jax
from .programs import Programs

_PADS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_FULL = lax.Precision.HIGHEST


def _named(module: Any, names: str) -> dict[str, Function]:
    """Each word is a name, or ours and then JAX's."""
    pairs = (word.partition(":")[::2] for word in names.split())
    return {ours: getattr(module, theirs or ours) for ours, theirs in pairs}


def _along(function: Function) -> Function:
    return lambda x, dim: function(x, axis=dim)


def _resize(x: Any, size: Any, mode: str, align_corners: bool, antialias: bool) -> Any:
    require(not align_corners, "no align_corners")
    require(antialias or mode == "bilinear", "its plain bicubic has a = -0.5, and other edges")
    return jax.image.resize(x, (*x.shape[:2], *size), mode, antialias)


def _convolve(
    x: Any, w: Any, bias: Any, stride: int, padding: int, dilation: int, groups: int
) -> Any:
    n = x.ndim - 2
    how = [stride] * n, [(padding, padding)] * n, None, [dilation] * n
    y = lax.conv_general_dilated(x, w, *how, feature_group_count=groups, precision=_FULL)
    return y + bias.reshape(-1, *[1] * n)


def _attention(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    require(q.dtype != "float64", "its softmax is always in float32")
    q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))
    return nn.dot_product_attention(q, k, v, is_causal=is_causal).swapaxes(1, 2)


def _layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    """The default variance is documented to cancel."""
    standardize: Function = nn.standardize  # whose stub lacks that option
    return standardize(x, epsilon=eps, algorithm="stable") * weight + bias


def _roi_align_rotated(
    x: Any, rois: Any, output_size: Any, spatial_scale: float, sampling_ratio: int
) -> Any:
    """None of these frameworks has it as one op, so this is how JAX's users write it."""
    counts, limits = [side * sampling_ratio for side in output_size], jnp.array(x.shape[2:])
    unit = jnp.stack(
        jnp.meshgrid(*((jnp.arange(n) + 0.5) / n - 0.5 for n in counts), indexing="ij"), -1
    )

    def pool(roi: Any) -> Any:
        centre, size = roi[2:0:-1] * spatial_scale, roi[4:2:-1] * spatial_scale
        cos, sin = jnp.cos(roi[5]), jnp.sin(roi[5])
        turn = jnp.array([[cos, sin], [-sin, cos]])
        at = jnp.matmul(unit.astype(roi.dtype) * size, turn, precision=_FULL) + centre - 0.5
        is_near = ((at >= -1) & (at <= limits)).all(-1)
        points = list(jnp.moveaxis(at.clip(0, limits - 1), -1, 0).astype(wide.dtype))
        read: Function = jax.vmap(
            lambda map_: map_coordinates(map_, points, 1, "nearest") * is_near
        )
        samples = read(wide[roi[0].astype(int)])
        return samples.reshape(
            len(samples), output_size[0], sampling_ratio, -1, sampling_ratio
        ).mean((2, 4))

    wide = x.astype(jnp.promote_types(x.dtype, "float32"))
    return jax.vmap(pool)(rois).astype(x.dtype)


def _wide_only(function: Function) -> Function:
    def call(x: Any) -> Any:
        require(x.dtype.itemsize > 2, f"no {x.dtype}")
        return function(x)

    return call


FUNCTIONS: dict[str, Function] = {
    **_named(
        jnp,
        """exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh
        acosh atanh sinc atan2 hypot logaddexp pow remainder fmod maximum""",
    ),
    **_named(
        jax.scipy.special, "erf erfc erfinv logit entr i0e xlogy xlog1py lgamma:gammaln digamma"
    ),
    **{name: _wide_only(f) for name, f in _named(jax.scipy.special, "ndtr ndtri log_ndtr").items()},
    **_named(
        nn,
        """relu relu6 leaky_relu elu celu selu sigmoid logsigmoid:log_sigmoid silu softplus mish
        softsign:soft_sign hardtanh:hard_tanh hardsigmoid:hard_sigmoid hardswish:hard_swish glu""",
    ),
    **{name: _along(f) for name, f in _named(nn, "softmax log_softmax logsumexp").items()},
    **{name: _along(f) for name, f in _named(jnp, "sum mean amax amin").items()},
    "rsqrt": lax.rsqrt,
    "gelu": lambda x, approximate: nn.gelu(x, approximate == "tanh"),
    "logcumsumexp": lambda x: lax.cumlogsumexp(x, 1),
    "interpolate": _resize,
    "roi_align_rotated": _roi_align_rotated,
    "matmul": functools.partial(jnp.matmul, precision=_FULL),
    "matrix_exp": _wide_only(jax.scipy.linalg.expm),
    "conv1d": _convolve,
    "conv2d": _convolve,
    "scaled_dot_product_attention": _attention,
    "embedding": lambda ids, weight: jnp.take(weight, ids, axis=0),
    "layer_norm": _layer_norm,
    "var": lambda x, dim, correction: jnp.var(x, dim, correction=correction),
    "std": lambda x, dim: jnp.std(x, dim, correction=1),
    "vector_norm": lambda x, ord: jnp.linalg.vector_norm(x, ord=ord, axis=-1),
    "prod": lambda x: jnp.prod(x, -1),
    "cumprod": lambda x: jnp.cumprod(x, -1),
    "cumsum": lambda x: jnp.cumsum(x, -1),
    "cummax": lambda x: lax.cummax(x, 1),
    "sort": lambda x, descending: jnp.sort(x, descending=descending),
    "topk": lambda x, k: tuple(lax.top_k(x, k)),
    "gather": lambda x, index: jnp.take_along_axis(x, index, 1),
    "index_select": lambda x, index: jnp.take(x, index, axis=0),
    "scatter_add": lambda x, index, src: x.at[jnp.arange(len(x))[:, None], index].add(src),
    "index_add": lambda x, index, src: x.at[index].add(src),
    "pad": lambda x, pad, mode: jnp.pad(x, [(0, 0), (0, 0), pad], _PADS[mode]),
}


_JAX = Jax()
SUPPORTS = Bound(_JAX, FUNCTIONS).supports()


def run(
    programs: Programs, call: Call, grad_outputs: Sequence[Array] | None, device: str
) -> Sequence[Array]:
    function: Function = functools.partial(FUNCTIONS[call.op], **keywords(call))
    if grad_outputs is not None:
        function = _JAX.gradient(function, len(call.inputs), wrt(call))
    key = call.op, repr(call.arguments), grad_outputs is None
    compiled = functools.partial(programs.run, key, function)
    return _JAX.call(compiled, [*call.inputs.values(), *(grad_outputs or ())], device)
