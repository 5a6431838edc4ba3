"""Runs a NumPy function in float64, on arrays that hand over each ufunc and function."""

from __future__ import annotations

import contextvars
import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diffharness import dtypes
from diffharness.bounds.arithmetic import Arithmetic, Kind, roundoff
from diffharness.bounds.rounding import Rounding
from diffharness.dtypes import Array

_COPIES = set(
    """negative positive absolute fabs maximum minimum fmax fmin copysign conjugate isnan
    isinf isfinite max min amax amin nanmax nanmin clip where select choose concatenate
    stack hstack vstack dstack block take take_along_axis put_along_axis pad tril triu
    flip roll repeat tile diag sort partition transpose swapaxes moveaxis reshape ravel
    squeeze expand_dims broadcast_to split copy broadcast_arrays array_split
    sliding_window_view zeros_like ones_like empty_like full_like real imag diagonal
    nan_to_num copyto append delete insert atleast_1d atleast_2d unique""".split()
)
_JUMPS = ("floor", "ceil", "rint", "round", "around", "trunc", "sign", "floor_divide", "heaviside")
_PICKS = ("argmax", "argmin", "argsort", "argpartition", "nanargmax", "nanargmin")
_KINDS = {
    name: kind
    for kind, names in {
        Kind.ADD: "add subtract",
        Kind.PRODUCT: "multiply divide reciprocal square outer",
        Kind.REMAINDER: "remainder fmod",
        Kind.EXP: "exp exp2",
        Kind.LOG: "log",
        Kind.TAIL: "erfc ndtr",
        Kind.SUM: "add.reduce add.reduceat add.at sum trace bincount",
        Kind.MEAN: "mean",
        Kind.SCAN: "add.accumulate cumsum",
        Kind.MATMUL: "matmul dot vdot inner vecdot tensordot einsum",
        Kind.CONVOLUTION: "convolve correlate",
    }.items()
    for name in names.split()
}
#: The results that are vectors with free signs: columns, and perhaps rows.
_FREE_SIGNS = {"eigh": [1], "svd": [0, 2], "qr": [0, 1]}

#: A function with more steps loops over its elements, and is quicker as one step.
_MOST_STEPS = 5000


@dataclass
class _Run:
    rounding: Rounding
    steps: int = 0
    #: Of the floats that came from no step.
    strangers: Any = field(default_factory=hashlib.blake2b)


_RUN = contextvars.ContextVar[_Run]("run")


def trace(
    function: Callable[..., Any], inputs: Sequence[Array], arithmetic: Arithmetic
) -> NumpyProgram | None:
    """None if values get round our arrays, as they do through `np.asarray` or one by one."""
    program, seen = NumpyProgram(function, inputs), set()
    for scale in (1, 1 - 2**-5):
        wide = [dtypes.widen(x) * scale if dtypes.is_float(x.dtype.name) else x for x in inputs]
        run = _Run(Rounding(arithmetic))
        for result in program.run(wide, run):
            _note_stranger(run, result)
        seen.add(run.strangers.digest())
    return program if len(seen) == 1 else None


class NumpyProgram:
    is_opaque, dtype = False, "float64"

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Array]) -> None:
        self._function = function
        self._dtypes = [x.dtype.name if x.dtype.name in dtypes.FLOATS else "" for x in inputs]

    def __call__(self, inputs: Sequence[Array], rounding: Rounding) -> Sequence[Array]:
        results = map(np.array, self.run(inputs, _Run(rounding)))
        return [dtypes.widen(y) if dtypes.is_float(y.dtype.name) else y for y in results]

    def run(self, inputs: Sequence[Array], run: _Run) -> Sequence[Any]:
        token = _RUN.set(run)
        try:
            pairs = zip(inputs, self._dtypes, strict=True)
            return self._function(*(_traced(np.array(x), dtype) for x, dtype in pairs))
        finally:
            _RUN.reset(token)


class Traced(np.ndarray[Any, Any]):
    """Float64 values that stand for those of the dtype `nominal`, if that is not empty."""

    nominal = ""

    @property
    def dtype(self) -> Any:
        """As the function must see it, to cast back or to take its epsilon."""
        return (
            dtypes.by_name(self.nominal)
            if self.nominal and _plain(self).dtype == float
            else _plain(self).dtype
        )

    def __array_finalize__(self, other: Any) -> None:
        self.nominal = getattr(other, "nominal", "")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method in ("__call__", "outer") else f"{ufunc.__name__}.{method}"
        other = Kind.LIBRARY if "." not in name else Kind.OPAQUE
        if method == "at":

            def at(array: Array, *rest: Any) -> Array:
                ufunc.at(array := array.copy(), *rest)
                return array

            args[0][...] = _step(name, other, at, args, kwargs)
            return None
        if (outs := kwargs.pop("out", None)) is None:
            return _step(name, other, getattr(ufunc, method), args, kwargs)
        where = kwargs.pop("where", True) if method == "__call__" else True
        result = _step(name, other, getattr(ufunc, method), args, kwargs)
        np.copyto(np.asarray(outs[0]), np.asarray(result), "unsafe", np.asarray(where))
        return _traced(np.asarray(outs[0]), result.nominal)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        is_normwise = (
            function.__module__.endswith(("linalg", "fft")) and "norm" not in function.__name__
        )
        other = Kind.NORMWISE if is_normwise else Kind.OPAQUE
        return _step(function.__name__, other, function, args, kwargs)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        name, run = np.dtype(dtype).name, _RUN.get()
        if name in dtypes.FLOATS:
            cast = run.rounding.step(Kind.CAST, lambda o: [o[0].copy()], [dtypes.widen(self)], name)
            return _traced(cast[0], name if self.nominal or name != "float64" else "")
        if "float8" in name:
            return _step("rint", Kind.CAST, lambda x: dtypes.widen(x.astype(dtype)), [self], {})
        return _step("astype", Kind.CAST, np.ndarray.astype, [self, dtype], {})


# These methods reach neither hook, or hide their kind from it.
for _name in ("argmax", "argmin", "argsort", "dot", "mean", "round", "std", "var"):
    setattr(Traced, _name, functools.partialmethod(getattr(np, _name)))


def _step(name: str, other: Kind, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    run, found = _RUN.get(), list[Any]()
    run.steps += 1
    if run.steps > _MOST_STEPS:
        raise RuntimeError("too many steps")
    kind = _KINDS.get(name, other)
    mapped(found.append, [args, kwargs])
    nominals = [each.nominal for each in found if isinstance(each, Traced) and each.nominal]
    # What comes from integers is as exact as NumPy makes it, and widens nothing that it meets.
    nominal = min(nominals, key=roundoff, default="")
    numbers: tuple[type, ...] = ()
    if kind in (Kind.ADD, Kind.PRODUCT, Kind.REMAINDER):
        numbers = (float, np.floating, int) if nominal else (float, np.floating)
    for each in found:
        _note_stranger(run, each)
    if kwargs.get("dtype") is not None and np.dtype(kwargs["dtype"]).name in dtypes.FLOATS:
        nominal, kwargs = np.dtype(kwargs["dtype"]).name, {**kwargs, "dtype": np.float64}
    dtype = nominal or "float64"

    def is_operand(value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return _plain(value).dtype.kind in "fc"
        return isinstance(value, numbers)

    returned: list[Any] = []

    def on(operands: Sequence[Array]) -> list[Array]:
        given, arrays = iter(operands), list[Any]()
        new_args, new_kwargs = mapped(
            lambda e: next(given) if is_operand(e) else _plain(e), [args, kwargs]
        )
        returned[:] = [function(*new_args, **new_kwargs)]
        mapped(arrays.append, returned)
        return [_numbers(each) for each in arrays if _is_array(each)]

    operands = [
        np.asarray(e, np.result_type(np.asarray(e), np.float64)) for e in found if is_operand(e)
    ]
    if name in _PICKS:
        args, operands = [run.rounding.order(np.asarray(args[0])), *args[1:]], []
        results: Sequence[Array] = on([args[0]] if is_operand(args[0]) else [])
    else:
        results = on(operands)
        is_copy = name.partition(".")[0] in _COPIES and not any(
            o.dtype.kind == "c" for o in operands if name == "absolute"
        )
        is_whole = not any(each.dtype.kind in "fc" for each in results)
        if is_copy or not results:
            pass
        elif name in _JUMPS or is_whole:
            results = on(run.rounding.decide(operands, dtype)) if operands else results
        else:
            results = run.rounding.step(
                kind, lambda o: [np.array(e) for e in on(o)], operands, dtype
            )
    if name in _FREE_SIGNS and len(results) > 1:
        run.rounding.choose_signs(*(results[n] for n in _FREE_SIGNS[name]))
    made = iter(results)
    return mapped(lambda e: _traced(next(made), nominal) if _is_array(e) else e, returned[0])


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: mapped(change, each) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([mapped(change, each) for each in value])
    return change(value)


def _is_array(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic))


def _numbers(value: Any) -> Array:
    """`np.vectorize` gives its results as objects."""
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype == object else array


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Traced) else value


def _traced(array: Array, dtype: str) -> Traced:
    traced = np.asarray(array).view(Traced)
    traced.nominal = dtype if np.asarray(array).dtype.kind in "fc" else ""
    return traced


def _note_stranger(run: _Run, value: Any) -> None:
    if not isinstance(value, Traced) and (_is_array(value) or isinstance(value, float)):
        run.strangers.update(np.asarray(value).tobytes())
