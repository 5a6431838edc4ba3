"""The operations of Triton's interpreter that differ from a GPU's, or that touch memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from diffharness.dtypes import Array

from . import libdevice
from .memory import ADDRESS_BITS, Memory

#: The interpreter keeps these as unsigned integers, and does arithmetic on the bits.
_NARROW = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
}
_stored_as = interpreter._get_np_dtype
_DTYPES: dict[str, np.dtype[Any]] = dict(_NARROW)

_ATOMICS: dict[str, Callable[..., Array]] = {
    **{"ADD": np.add, "FADD": np.add, "XCHG": lambda _, new: new},
    **{"MIN": np.minimum, "UMIN": np.minimum, "MAX": np.maximum, "UMAX": np.maximum},
    **{"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor},
}
_TRUE = np.ones(1, bool)

#: What `Builder` replaces. Under another name, the interpreter's own would be called.
for _name in ("binary_op", "cast_impl", "create_fp_to_fp", "create_dot", "create_fma"):
    getattr(InterpreterBuilder, _name)


def dtype_of(kind: Any) -> np.dtype[Any]:
    name = kind.scalar.name
    if name not in _DTYPES:
        if name.startswith("fp8"):
            raise NotImplementedError(f"the dtype {name}")
        _DTYPES[name] = _stored_as(kind.scalar)
    return _DTYPES[name]


def converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """As on a GPU, where a float saturates on its way to an integer or to 8 bits."""
    if values.dtype.kind in "biu":
        return (values if dtype.kind in "biu" else values.astype(np.float64)).astype(dtype)
    if dtype.kind in "iu":
        info, wide = np.iinfo(dtype), np.nan_to_num(values.astype(np.float64))
        inside = np.clip(wide, info.min, np.nextafter(info.max + 1.0, 0)).astype(dtype)
        return np.where(wide >= info.max, dtype.type(info.max), inside)
    if dtype.itemsize == 1 and dtype.kind != "b":
        top = float(ml_dtypes.finfo(dtype).max)
        return np.clip(values.astype(np.float32), -top, top).astype(dtype)
    return (values.astype(np.float32) if values.itemsize < 4 else values).astype(dtype)


def _array(mask: Any) -> Array:
    """A descriptor's mask comes bare."""
    return mask if isinstance(mask, np.ndarray) else mask.data


class Builder(InterpreterBuilder):  # type: ignore[misc]
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory
        # Assertions hold, but integers may wrap.
        self.options: Any = dataclasses.replace(self.options, debug=True, sanitize_overflow=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("create_"):
            raise NotImplementedError(f"Triton's {name.removeprefix('create_')}")
        raise AttributeError(name)

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(np.array([value], _NARROW["bf16"]), tl.bfloat16)

    def binary_op(self, a: Any, b: Any, function: Callable[..., Array]) -> Any:
        result = function(a.data, b.data)
        kind = tl.int1 if result.dtype == bool else a.dtype.scalar
        return TensorHandle(result.astype(dtype_of(kind), copy=False), kind)

    def cast_impl(self, source: Any, kind: Any) -> Any:
        return TensorHandle(converted(source.data, dtype_of(kind)), kind.scalar)

    def create_fp_to_fp(self, source: Any, kind: Any, rounding: Any) -> Any:
        result = self.cast_impl(source, kind)
        if rounding is not None and rounding.name == "RTZ":
            grew = abs(result.data.astype(np.float64)) > abs(source.data.astype(np.float64))
            result.data = (result.data.view(f"u{result.data.itemsize}") - grew).view(dtype_of(kind))
        return result

    def create_ptr_to_int(self, source: Any, kind: Any) -> Any:
        return TensorHandle(
            (source.data & np.uint64(ADDRESS_BITS)).view(dtype_of(kind)), kind.scalar
        )

    def create_fma(self, a: Any, b: Any, c: Any) -> Any:
        wide = a.data.astype(np.float64) * b.data.astype(np.float64) + c.data.astype(np.float64)
        return TensorHandle(wide.astype(c.data.dtype), c.dtype.scalar)

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, *_: Any) -> Any:
        dtype = total.data.dtype
        wide = dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
        left, right = (each.data.astype(wide) for each in (a, b))
        if a.data.dtype == np.float32 and precision.name == "TF32":  # 10 bits after the point
            left, right = ((x.view("u4") & 0xFFFFE000).view(wide) for x in (left, right))
        return TensorHandle(
            (left @ right + total.data.astype(wide)).astype(dtype), total.dtype.scalar
        )

    def create_erf(self, x: Any) -> Any:
        return self.create_extern_elementwise("", "", "__nv_erf", [x], x.dtype)

    def create_extern_elementwise(
        self, _: str, __: str, symbol: str, arguments: list[Any], kind: Any, *___: Any
    ) -> Any:
        result = libdevice.call(symbol, [each.data for each in arguments], dtype_of(kind))
        return TensorHandle(converted(result, dtype_of(kind)), kind.scalar)

    def create_inline_asm(self, *_: Any) -> Any:
        raise NotImplementedError("inline PTX")

    def create_dot_scaled(self, *_: Any) -> Any:
        raise NotImplementedError("tl.dot_scaled")

    def create_assert(self, condition: Any, message: str) -> None:
        if not condition.data.all():
            self.memory.trap(f"fails the assertion {message}".strip())

    def create_assume(self, condition: Any) -> None:
        if not condition.data.all():
            self.memory.trap("assumes what is not so")

    def create_masked_load(
        self,
        pointers: Any,
        mask: Any,
        other: Any,
        cache_modifier: Any,
        eviction_policy: Any,
        is_volatile: bool,
    ) -> Any:
        kind = pointers.get_element_ty()
        rest = np.zeros(1, dtype_of(kind)) if other is None else other.data
        return TensorHandle(self.memory.load(pointers.data, _array(mask), rest, is_volatile), kind)

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *_: Any) -> None:
        self.memory.store(pointers.data, _array(mask), values.data)

    def create_atomic_rmw(
        self, operation: Any, pointers: Any, values: Any, mask: Any, order: Any, *_: Any
    ) -> Any:
        return self._update(pointers, mask.data, _ATOMICS[operation.name], [values], order)

    def create_atomic_cas(self, pointers: Any, wanted: Any, new: Any, order: Any, *_: Any) -> Any:
        def swap(old: Array, wanted: Array, new: Array) -> Array:
            bits = f"u{old.itemsize}"
            return np.where(old.view(bits) == wanted.view(bits), new, old)

        return self._update(pointers, _TRUE, swap, [wanted, new], order)

    def _update(
        self, pointers: Any, mask: Array, function: Any, operands: list[Any], order: Any
    ) -> Any:
        old = self.memory.update(
            pointers.data,
            mask,
            function,
            [each.data for each in operands],
            acquires="ACQUIRE" in order.name,
            releases="RELEASE" in order.name,
        )
        return TensorHandle(old, operands[-1].dtype.scalar)
