"""Makes the caller's Python see one GPU, with every tensor on it. Torch's own code sees the CPU."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device

from . import state
from .patches import patched

#: As in runtime_api.h.
PROPERTIES = SimpleNamespace(
    name="cuda-host",
    major=9,
    minor=0,
    multi_processor_count=4,
    warp_size=32,
    total_memory=80 << 30,
    regs_per_multiprocessor=64 << 10,
    L2_cache_size=50 << 20,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
    max_threads_per_multi_processor=2048,
)
GPU = torch.device("cuda", 0)

_SEE_THE_CPU = ("torch", "triton", "diffharness", "diffharness_adapters")
_TENSOR: Any = torch.Tensor
_ATTRIBUTES = {
    _TENSOR.is_cuda.__get__: True,
    _TENSOR.is_cpu.__get__: False,
    _TENSOR.device.__get__: GPU,
    _TENSOR.get_device: 0,
}
_MOVES = (_TENSOR.to, torch._C._nn._parse_to)


def _is_the_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _SEE_THE_CPU


def _on_cpu(device: Any) -> Any:
    is_gpu = type(device) is int or (
        isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == "cuda"
    )
    return "cpu" if is_gpu else device


class AsCuda(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in _ATTRIBUTES and args[0].is_cpu and _is_the_users(sys._getframe(1)):
            return _ATTRIBUTES[func]
        if func is _TENSOR.cuda:
            return args[0].to(memory_format=kwargs.get("memory_format", torch.preserve_format))
        if func is _TENSOR.pin_memory:
            return args[0].clone()
        if func is _TENSOR.record_stream:
            return None
        if func is _TENSOR.data_ptr and args[0].is_cpu and args[0].layout == torch.strided:
            state.addressed[args[0].untyped_storage()] = args[0].element_size()
        if func in _MOVES:
            at = int(func is _TENSOR.to)
            args = [_on_cpu(each) if index == at else each for index, each in enumerate(args)]
        if kwargs.get("device") is not None:
            kwargs["device"] = _on_cpu(kwargs["device"])
        elif default_device.CURRENT_DEVICE and func in default_device._device_constructors():
            kwargs["device"] = _on_cpu(default_device.CURRENT_DEVICE)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if isinstance(func, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            return self._custom_op(func, types, args, kwargs)
        return func(*args, **kwargs)

    def _custom_op(self, op: Any, types: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """Its kernel may be Python, which a mode does not reach unless it stays in place."""
        if (redispatch := getattr(torch.overrides, "redispatch_function", None)) is None:
            return op(*args, **kwargs)
        with self:
            return redispatch(op, types, tuple(args), kwargs)


class _Finished:
    """A stream or an event. All work is done by the time that its call returns."""

    cuda_stream = device_index = 0
    device = GPU

    def __enter__(self) -> _Finished:
        return self

    def _nothing(self, *_: object, **__: object) -> None: ...

    __exit__ = synchronize = wait = wait_event = wait_stream = record = _nothing

    def record_event(self, *_: object) -> _Finished:
        return self

    def query(self) -> bool:
        return True

    def elapsed_time(self, _: object) -> float:
        return 0.0


#: What each function of `torch.cuda` returns.
_ANSWERS = {
    **dict.fromkeys(("is_available", "is_bf16_supported"), True),
    **dict.fromkeys(("synchronize", "set_device", "set_stream", "empty_cache", "init")),
    **dict.fromkeys(("current_stream", "default_stream", "stream"), _Finished()),
    "device_count": 1,
    "current_device": 0,
    "get_device_properties": PROPERTIES,
    "get_device_name": PROPERTIES.name,
    "get_device_capability": (PROPERTIES.major, PROPERTIES.minor),
}


def _answering(real: Callable[..., Any], answer: object) -> Callable[..., Any]:
    @functools.wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        # A name imported from torch.cuda outlives the context.
        return answer if state.logs and _is_the_users(sys._getframe(1)) else real(*args, **kwargs)

    return function


@contextlib.contextmanager
def as_gpu() -> Iterator[None]:
    autograd: Any = torch.autograd
    run_backward = autograd._engine_run_backward

    def backward(*args: Any, **kwargs: Any) -> Any:
        with AsCuda():  # which was set aside for the call of `backward` or `grad`
            return run_backward(*args, **kwargs)

    def finished(*_: object, **__: object) -> _Finished:
        return _Finished()

    cuda = torch.cuda
    with (
        patched(cuda, **{k: _answering(getattr(cuda, k), v) for k, v in _ANSWERS.items()}),
        patched(cuda, _exchange_device=lambda _: 0, _maybe_exchange_device=lambda _: 0),
        patched(cuda.Stream, __new__=finished),
        patched(cuda.Event, __new__=finished),
        patched(autograd, _engine_run_backward=backward),
    ):
        yield
