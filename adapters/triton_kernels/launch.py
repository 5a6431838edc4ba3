"""One launch of a Triton kernel."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import operator
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import _implicit_cvt, _patch_lang
from triton.runtime.jit import JITFunction, mangle_type

from diffharness.cuda import CompileError, KernelFault, LaunchError, NotEmulated, lines
from diffharness.cuda.errors import Index

from ..emulation import state
from ..emulation.patches import patched
from . import buffers, functions, reductions
from .builder import Builder, dtype_of
from .memory import Memory

_MAX_GRID = (2**31 - 1, 65535, 65535)
#: What a launch may name besides the kernel's parameters. None changes the result.
_OPTIONS = {
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "debug", "ir_override"),
    *("launch_cooperative_grid", "launch_pdl", "extern_libs", "enable_reflect_ftz"),
}

#: Triton's language is patched for the whole process.
_running = threading.RLock()


class _Unchecked:
    """In the place of the interpreter's own loads and stores."""

    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(f"the unchecked {name} of Triton {triton.__version__}")


def run(kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    name, signature = kernel.fn.__name__, inspect.signature(kernel.fn)
    named = {k: v for k, v in kwargs.items() if k in signature.parameters or k not in _OPTIONS}
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        raise LaunchError(f"the arguments of {name} do not fit: {error}") from None
    bound.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    sides = _sides(name, grid(bound.arguments) if callable(grid) else grid)
    with _running, torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
        memory = Memory(name, _regions(name, bound.arguments), functions.line)
        builder = Builder(memory)
        builder.set_grid_dim(*sides)
        with _interpreting(builder), _explained(name):
            values = {
                each: _argument(value, signature.parameters[each].annotation, memory)
                for each, value in bound.arguments.items()
            }
            for z, y, x in itertools.product(*map(range, reversed(sides))):
                builder.set_grid_idx(x, y, z)
                memory.start((x, y, z))
                functions.call(kernel, **values)


def _sides(kernel: str, grid: Any) -> Index:
    if not isinstance(grid, (tuple, list)) or not 1 <= len(grid) <= 3:
        raise LaunchError(f"the grid of {kernel} must be one to three integers, not {grid!r}")
    x, y, z = [*map(operator.index, grid), 1, 1][:3]
    if not all(0 <= side <= most for side, most in zip((x, y, z), _MAX_GRID, strict=True)):
        raise LaunchError(
            f"a GPU refuses the grid {(x, y, z)} of {kernel}: the most is {_MAX_GRID}"
        )
    return x, y, z


def _regions(kernel: str, arguments: Mapping[str, Any]) -> Iterator[Any]:
    for position, (name, value) in enumerate(arguments.items()):
        for tensor in buffers.tensors_in(value):
            label = f"argument {position} ({name})"
            if not tensor.is_cpu:
                raise LaunchError(f"{label} of {kernel} is on {tensor.device}, not on cuda-host")
            yield buffers.region_of(
                tensor.untyped_storage(), tensor.element_size(), label, position
            )
    for storage, item in state.addressed.items():
        yield buffers.region_of(storage, item, "a tensor")


def _argument(value: Any, annotation: Any, memory: Memory) -> Any:
    if "constexpr" in str(annotation):
        return value
    if isinstance(value, tuple):
        items = [_argument(each, None, memory) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if hasattr(value, "data_ptr"):
        storage = next(buffers.tensors_in(value)).untyped_storage().data_ptr()
        pointer = np.array(memory.pointer(value.data_ptr(), storage), np.uint64)
        return reductions.tensor(pointer, tl.str_to_ty(mangle_type(value), None))
    if isinstance(value, (int, float)):
        kind = (
            getattr(tl, annotation.rpartition(".")[2], None)
            if isinstance(annotation, str)
            else annotation
        )
        if not isinstance(kind, tl.dtype):
            kind = tl.int1 if isinstance(value, bool) else tl.str_to_ty(mangle_type(value), None)
        return reductions.tensor(np.array(value, dtype_of(kind)), kind)
    return _implicit_cvt(value)


@contextlib.contextmanager
def _interpreting(builder: Builder) -> Iterator[None]:
    """Functions of Triton's own, such as `tl.sum`, were made for its compiler."""

    def method(function: Any) -> Any:
        return lambda *args, **kwargs: functions.call(function, *args, **kwargs)

    jitted = {k: method(v) for k, v in vars(tl.tensor).items() if isinstance(v, JITFunction)}
    reducing = {"reduce": reductions.reduce, "associative_scan": reductions.scan}
    loops = {"range": functions.loop, "static_range": functions.static_range}
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            patched(
                interpreter,
                interpreter_builder=builder,
                interpreter_semantic=type(interpreter.interpreter_semantic)(builder),
                _get_np_dtype=dtype_of,
                _interpreter=_Unchecked(),
            )
        )
        stack.callback(
            _patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore
        )
        for kind in (JITFunction, interpreter.InterpretedFunction):
            stack.enter_context(patched(kind, __call__=functions.call))
        for module in (tl, tl.core):
            stack.enter_context(
                patched(module, **reducing, **loops, static_assert=functions.static_assert)
            )
        # To Triton's own code every tensor is true. A kernel's conditions go through `functions`.
        stack.enter_context(patched(tl.tensor, **jitted, **reducing, __bool__=lambda _: True))
        yield


@contextlib.contextmanager
def _explained(kernel: str) -> Iterator[None]:
    try:
        yield
    except (KernelFault, NotEmulated, MemoryError):
        raise
    except Exception as error:
        at = lines.at(functions.line(reversed(list(traceback.walk_tb(error.__traceback__)))))
        if isinstance(error, NotImplementedError):
            raise NotEmulated(f"cuda-host cannot emulate {error}: {kernel}{at}") from None
        what = f"{type(error).__name__}: {error}"
        raise CompileError(f"Triton's interpreter refuses {kernel}{at}: {what}") from error
