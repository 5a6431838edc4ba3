"""Interprets a jaxpr in float64."""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from diffharness import dtypes
from diffharness.bounds.arithmetic import Kind, roundoff
from diffharness.bounds.rounding import Rounding
from diffharness.dtypes import Array
from diffharness.errors import stop_if_out_of_memory

_COPIES = set(
    """broadcast_in_dim reshape transpose squeeze slice dynamic_slice dynamic_update_slice
    gather scatter concatenate stack unstack split tile pad rev select_n neg abs max min
    clamp reduce_max reduce_min cummax cummin reduce_window_max reduce_window_min
    scatter-max scatter-min copy real imag complex conj stop_gradient name device_put
    sharding_constraint is_finite""".split()
)
_JUMPS = ("floor", "ceil", "round", "sign", "bitcast_convert_type", "reduce_precision")
_PICKS = ("argmax", "argmin", "top_k", "sort")
_KINDS = {
    name: kind
    for kind, names in {
        Kind.CAST: "convert_element_type iota",
        Kind.ADD: "add add_any sub",
        Kind.PRODUCT: "mul div square integer_pow",
        Kind.REMAINDER: "rem",
        Kind.EXP: "exp exp2",
        Kind.LOG: "log",
        Kind.TAIL: "erfc",
        Kind.LIBRARY: """expm1 log1p logistic sqrt rsqrt cbrt pow sin cos tan asin acos
            atan atan2 sinh cosh tanh asinh acosh atanh erf erf_inv lgamma digamma polygamma igamma
            igammac zeta bessel_i0e bessel_i1e abs one_minus_square""",
        Kind.SUM: "reduce_sum scatter-add",
        Kind.MEAN: "reduce_window_sum",
        Kind.SCAN: "cumsum",
        Kind.MATMUL: "dot_general",
        Kind.CONVOLUTION: "conv_general_dilated",
        Kind.NORMWISE: "fft cholesky lu qr geqrf householder_product triangular_solve eigh svd",
    }.items()
    for name in names.split()
}
#: The results that are vectors with free signs: columns, and perhaps rows.
_FREE_SIGNS = {"eigh": [0], "svd": [1, 2], "qr": [0, 1]}


def _ufunc(name: str) -> Callable[..., Any]:
    return lambda *operands, **_: getattr(np, name)(*operands)


def _broadcast(x: Array, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    sides = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sides.get(axis, 1) for axis in range(len(shape))]), shape)


def _dot(a: Array, b: Array, dimension_numbers: Any, **_: Any) -> Array:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    left, right = [*string.ascii_lowercase[: a.ndim]], [*string.ascii_uppercase[: b.ndim]]
    for i, j in zip([*a_summed, *a_batch], [*b_summed, *b_batch], strict=True):
        right[j] = left[i]
    out = [left[i] for i in a_batch] + [c for c in left + right if (c in left) != (c in right)]
    return np.einsum(
        f"{''.join(left)},{''.join(right)}->{''.join(out)}", a, b, optimize=a.size > 4096
    )


#: XLA compiles each primitive anew for each shape, so NumPy stands in for the common ones.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: _ufunc(name) for name in "add exp log log1p expm1 sqrt square sin cos tanh".split()},
    **{"add_any": _ufunc("add"), "sub": _ufunc("subtract"), "neg": _ufunc("negative")},
    **{"mul": _ufunc("multiply"), "div": _ufunc("divide"), "is_finite": _ufunc("isfinite")},
    **{"max": _ufunc("maximum"), "lt": _ufunc("less"), "le": _ufunc("less_equal")},
    **{"min": _ufunc("minimum"), "gt": _ufunc("greater"), "ge": _ufunc("greater_equal")},
    **{"eq": _ufunc("equal"), "ne": _ufunc("not_equal")},
    # A sum of positive terms stays the same array, and so is known again.
    "abs": lambda x: x if np.isrealobj(x) and not np.signbit(x).any() else np.abs(x),
    "rsqrt": lambda x, **_: 1 / np.sqrt(x),
    "logistic": lambda x, **_: 1 / (1 + np.exp(-x)),
    "integer_pow": lambda x, y: x**y,
    "stop_gradient": lambda x: x,
    "transpose": lambda x, permutation: x.transpose(permutation),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "reduce_sum": lambda x, axes, **_: x.sum(axes),
    "reduce_max": lambda x, axes, **_: x.max(axes, initial=-np.inf),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype),
    "broadcast_in_dim": _broadcast,
    "dot_general": _dot,
}

#: Where JAX itself widens a half type to float32.
_LIBRARY = re.compile(r"jax/_src/(numpy/(reductions|linalg)|nn|scipy|image|ops)")


class JaxProgram:
    is_opaque = False

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        self._closed = jax.make_jaxpr(function)(*inputs)
        self._narrow: set[int] = set()
        self._dtypes: dict[int, str] = {}
        _note_widened(self._closed.jaxpr, {}, self._dtypes)
        self.dtype = "float64"

    def __call__(self, inputs: Sequence[Array], rounding: Rounding) -> Sequence[Array]:
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            return [np.array(each) for each in self._run(self._closed, inputs, rounding)]

    def _run(self, closed: Any, inputs: Sequence[Any], rounding: Rounding) -> list[Any]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        given = [*map(_wide, constants), *inputs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(var: Any) -> Any:
            return _wide(np.asarray(var.val)) if isinstance(var, Literal) else values[var]

        last = {v: eqn for eqn in jaxpr.eqns for v in eqn.invars if not isinstance(v, Literal)}
        kept = {v for v in jaxpr.outvars if not isinstance(v, Literal)}
        for eqn in jaxpr.eqns:
            results = self._step(eqn, [read(var) for var in eqn.invars], rounding)
            values.update(zip(eqn.outvars, results, strict=True))
            for var in eqn.invars:
                if not isinstance(var, Literal) and last[var] is eqn and var not in kept:
                    values.pop(var, None)
        return [read(var) for var in jaxpr.outvars]

    def _step(self, eqn: Any, args: list[Any], rounding: Rounding) -> Sequence[Any]:
        name, params = eqn.primitive.name, eqn.params
        made, taken = _float_names(eqn.outvars), _float_names(eqn.invars)
        run = functools.partial(self._run, rounding=rounding)
        if name in ("scan", "while", "cond", "custom_linear_solve"):
            return _control(name, params, args, run)
        if inner := _called(eqn):
            return run(inner, args)
        dtype = self._dtypes.get(id(eqn)) or [*made, *taken, "float64"][0]
        floats = [index for index, each in enumerate(args) if _is_inexact(each)]

        def on(operands: Sequence[Array]) -> list[Any]:
            given = dict(zip(floats, operands, strict=True))
            return self._bind(eqn, [given.get(index, each) for index, each in enumerate(args)])

        operands = [args[index] for index in floats]
        if name == "select_and_scatter_add":  # the backward of a pool
            key = rounding.order(args[1])
            return rounding.step(
                Kind.SUM, lambda g: [np.array(self._bind(eqn, [*g, key])[0])], args[:1], dtype
            )
        if name in _PICKS:
            picked = self._bind(eqn, [rounding.order(args[0]), *args[1:]])
            return picked if name.startswith("arg") else [self._bind(eqn, args)[0], *picked[1:]]
        is_complex_abs = name == "abs" and args[0].dtype.kind == "c"
        is_widening = (
            name == "convert_element_type"
            and made
            and taken
            and roundoff(taken[0]) >= roundoff(made[0])
        )
        if (name in _COPIES and not is_complex_abs) or is_widening or not (made or taken):
            return self._bind(eqn, args)
        if name in _JUMPS or not made or (name == "convert_element_type" and "float8" in made[0]):
            return on(rounding.decide(operands, dtype))
        kind = _KINDS.get(name, Kind.OPAQUE)
        results = rounding.step(
            kind, lambda each: [_own(r, each) for r in on(each)], operands, dtype
        )
        if name in _FREE_SIGNS and len(results) > 1:
            rounding.choose_signs(*(results[n] for n in _FREE_SIGNS[name]))
        return results

    def _bind(self, eqn: Any, args: Sequence[Any]) -> list[Any]:
        """In float64, or else in the step's own dtypes."""
        name, made = eqn.primitive.name, _float_names(eqn.outvars)
        is_bitwise = name in _JUMPS[-2:] or (
            name == "convert_element_type" and "float8" in str(made)
        )
        if id(eqn) not in self._narrow and not is_bitwise:
            params = {key: _wide_dtype(key, value) for key, value in eqn.params.items()}
            try:
                if name in _IN_NUMPY and (
                    made
                    or name
                    not in (
                        "div",
                        "convert_element_type",
                        "reduce_sum",
                        "reduce_max",
                        "dot_general",
                    )
                ):
                    return [np.asarray(_IN_NUMPY[name](*args, **params))]
                return _bound(eqn, args, params)
            except (
                TypeError,
                ValueError,
                NotImplementedError,
                RuntimeError,
                AssertionError,
            ) as error:
                stop_if_out_of_memory(error)
        pairs = zip(args, eqn.invars, strict=True)
        results = _bound(
            eqn, [a.astype(v.aval.dtype) if _is_inexact(a) else a for a, v in pairs], eqn.params
        )
        if not is_bitwise:
            self._narrow.add(id(eqn))
            self.dtype = max(
                self.dtype, *(n for n in made if n in dtypes.FLOATS), "float64", key=roundoff
            )
        return results


def _called(eqn: Any) -> Any:
    """The jaxpr of a plain call, such as that of `jit`."""
    if eqn.primitive.name in ("scan", "reduce", "pallas_call", "shard_map", "reduce_window"):
        return None
    return eqn.params.get("call_jaxpr") or eqn.params.get("jaxpr")


def _note_widened(jaxpr: Any, halves: dict[Any, str], steps: dict[int, str]) -> None:
    """A step is held to float32 only where the author asks for that. One on values that a function
    of JAX's own has widened may still round to their type. `halves` has that for each variable."""
    for eqn in jaxpr.eqns:
        variables = [var for var in eqn.invars if not isinstance(var, Literal)]
        if inner := _called(eqn):
            inner = getattr(inner, "jaxpr", inner)
            pairs = zip(inner.invars, eqn.invars, strict=True)
            own = {new: halves[old] for new, old in pairs if old in variables and old in halves}
            _note_widened(inner, own, steps)
            for old, new in zip(inner.outvars, eqn.outvars, strict=True):
                if not isinstance(old, Literal) and old in own:
                    halves[new] = own[old]
            continue
        found = [halves[var] for var in variables if var in halves]
        if eqn.primitive.name == "convert_element_type" and eqn.source_info.traceback:
            frames = eqn.source_info.traceback.frames
            if any(_LIBRARY.search(frame.file_name) for frame in frames):
                found += [name for name in _float_names(eqn.invars) if name in dtypes.HALVES]
        if found and _float_names(eqn.outvars)[:1] == ["float32"]:
            steps[id(eqn)] = found[0]
            halves |= dict.fromkeys(eqn.outvars, found[0])


def _bound(eqn: Any, args: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    name = eqn.primitive.name
    if name.startswith("scatter-"):  # its own way to combine two values is of its own dtype
        scatter = getattr(lax, name.replace("-", "_"))
        results = scatter(*args, params["dimension_numbers"], mode=params["mode"])
    else:
        results = eqn.primitive.bind(*args, **params)
    return [_wide(each) for each in (results if eqn.primitive.multiple_results else [results])]


def _control(name: str, params: Any, args: list[Any], run: Callable[..., list[Any]]) -> list[Any]:
    if name == "cond":
        return run(params["branches"][int(args[0])], args[1:])
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        return run(
            params["jaxprs"].solve, args[start : start + lengths.solve] + args[sum(lengths) :]
        )
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = args[second:]
        while run(params["cond_jaxpr"], args[:first] + carry)[0]:
            carry = run(params["body_jaxpr"], args[first:second] + carry)
        return carry
    first, second = params["num_consts"], params["num_consts"] + params["num_carry"]
    carry, rows, order = args[first:second], [], -1 if params["reverse"] else 1
    for index in range(params["length"])[::order]:
        results = run(
            params["jaxpr"], [*args[:first], *carry, *(x[index, ...] for x in args[second:])]
        )
        carry = results[: len(carry)]
        rows.append(results[len(carry) :])
    return [*carry, *map(np.stack, zip(*rows[::order], strict=True))]


def _is_inexact(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def _own(result: Array, operands: Sequence[Array]) -> Array:
    """An array that may be written to."""
    is_shared = not result.flags.writeable or any(np.may_share_memory(result, o) for o in operands)
    return result.copy() if is_shared else result


def _float_names(variables: Sequence[Any]) -> list[str]:
    return [name for var in variables if (name := _float_name(getattr(var.aval, "dtype", int)))]


@functools.cache
def _float_name(kind: Any) -> str:
    return jnp.finfo(kind).dtype.name if jnp.issubdtype(kind, jnp.inexact) else ""


def _wide(value: Any) -> Any:
    if jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.extended):  # a random key
        return value
    array = np.asarray(value)
    return array.astype(_wide_dtype("dtype", array.dtype), copy=False)


def _wide_dtype(key: str, value: Any) -> Any:
    is_dtype = value is not None and key.endswith(("dtype", "element_type"))
    if not is_dtype or not _float_name(value):
        return value
    return np.dtype(complex if jnp.issubdtype(value, jnp.complexfloating) else float)
