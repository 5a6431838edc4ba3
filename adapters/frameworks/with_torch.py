"""Functions of torch tensors, differentiated by autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from diffharness import codec, dtypes, strides
from diffharness.bounds.rounding import Arithmetic, Kind, Program
from diffharness.dtypes import Array
from diffharness.framework import Framework, Function, Given, check_count, results_of

from . import torch_compile


class Torch(Framework):
    dtypes: Collection[str] = dtypes.FLOATS
    features: Collection[str] = ("strides",)
    differentiates = True

    def versions(self) -> Mapping[str, str]:
        return {"torch": torch.__version__}

    def devices(self) -> Collection[str]:
        return ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)

    def call(self, function: Function, inputs: Sequence[Any], device: str) -> list[Array]:
        with _tensors(device) as tensor:
            return [_to_numpy(result) for result in _results(function(*map(tensor, inputs)))]

    def track(
        self, function: Function, inputs: Sequence[Any], wrt: Sequence[int], device: str
    ) -> list[Array]:
        with torch.inference_mode(False), torch.enable_grad(), _tensors(device) as tensor:
            tensors = [tensor(each) for each in inputs]
            for index in wrt:
                tensors[index].requires_grad_()
            return [_to_numpy(result) for result in _results(function(*tensors))]

    def pull_back(
        self,
        function: Function,
        inputs: Sequence[Any],
        wrt: Sequence[int],
        grad_outputs: Sequence[Array],
        device: str,
    ) -> list[Array]:
        # The caller may have turned autograd off.
        with torch.inference_mode(False), torch.enable_grad(), _tensors(device) as tensor:
            tensors = [tensor(each) for each in inputs]
            grads = _gradients(function, tensors, wrt, list(map(tensor, grad_outputs)))
            return [_to_numpy(grad) for grad in grads]

    def gradient(self, function: Function, count: int, wrt: Sequence[int]) -> Function:
        def backward(*arguments: torch.Tensor) -> Sequence[torch.Tensor]:
            with torch.inference_mode(False), torch.enable_grad():
                tensors = [each.clone() if each.is_inference() else each for each in arguments]
                is_differentiated = any(each.requires_grad for each in tensors)
                inputs = [each if each.requires_grad else each.detach() for each in tensors[:count]]
                return _gradients(function, inputs, wrt, tensors[count:], is_differentiated)

        return backward

    def trace(
        self, function: Function, inputs: Sequence[Array], device: str, arithmetic: Arithmetic
    ) -> Program | None:
        from .steps import torch_steps  # which imports torch's compiler, for a second or two

        with torch.inference_mode(False), _tensors(device) as tensor:
            return torch_steps.trace(function, [tensor(each) for each in inputs])

    def tf32(self, device: str) -> Collection[Kind]:
        settings = {
            Kind.MATMUL: torch.backends.cuda.matmul,
            Kind.CONVOLUTION: torch.backends.cudnn.conv,  # type: ignore[attr-defined]
        }
        return [
            k for k, each in settings.items() if device == "cuda" and each.fp32_precision == "tf32"
        ]

    def read(self, value: Any) -> Given | None:
        if not isinstance(value, torch.Tensor):
            return None
        array = _to_numpy(value)
        return Given(strides.like(array, array), value.device.type, value.requires_grad)

    def parameters(self, function: Function) -> Mapping[str, Any]:
        named = function.named_parameters() if isinstance(function, torch.nn.Module) else ()
        return {_uncompiled(name): value for name, value in named}

    def with_parameters(self, function: Function, parameters: Mapping[str, Any]) -> Function:
        if not isinstance(function, torch.nn.Module):
            return function
        state = {name: each.clone() for name, each in function.named_buffers()}
        for name, _ in function.named_parameters():
            if _uncompiled(name) in parameters:
                state[name] = parameters[_uncompiled(name)]
        return lambda *args, **kwargs: torch.func.functional_call(function, state, args, kwargs)

    def writable(self, array: Any) -> Any:
        if 0 in array.stride():
            return array.clone()
        return array.new_empty_strided(array.shape, array.stride()).copy_(array)

    def as_complex(self, pairs: Any) -> Any:
        return torch.view_as_complex(pairs.clone(memory_format=torch.contiguous_format))

    def as_real(self, result: Any) -> Any:
        is_complex = isinstance(result, torch.Tensor) and result.is_complex()
        return torch.stack([result.real, result.imag], -1) if is_complex else result


def _uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


def _gradients(
    function: Function,
    inputs: Sequence[Any],
    wrt: Sequence[int],
    upstream: Sequence[torch.Tensor],
    create_graph: bool = False,
) -> Sequence[torch.Tensor]:
    """An input that no floating result depends on gets zeros."""
    varied = [inputs[index].requires_grad_() for index in wrt]
    results = [each for each in _results(function(*inputs)) if each.is_floating_point()]
    check_count(results, upstream)
    reached = [index for index, result in enumerate(results) if result.requires_grad]
    if not reached:
        return [torch.zeros_like(each) for each in varied]
    # A backward pass does not belong under autocast, which the caller may have on.
    with torch.autocast(varied[0].device.type, enabled=False):
        return torch.autograd.grad(
            [results[index] for index in reached],
            varied,
            [upstream[index] for index in reached],
            create_graph=create_graph,
            materialize_grads=True,
        )


def _results(returned: Any) -> list[Any]:
    return results_of(returned, torch.Tensor, "torch.Tensor")


@contextlib.contextmanager
def _tensors(device: str) -> Iterator[Callable[[Any], Any]]:
    """Makes tensors with their arrays' strides and offsets, on any device.

    On leaving, device memory is copied back, so that a changed input shows there too.
    """
    copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def tensor(array: Any) -> Any:
        if isinstance(array, list):
            return [tensor(part) for part in array]
        dtype = getattr(torch, dtypes.name_of(array.dtype))
        if array.size == 0:
            return torch.empty(array.shape, dtype=dtype, device=device)
        found = codec.base_bytes(array)
        assert found is not None, "arrays from the codec know their base"
        host = torch.from_numpy(found[0])
        memory = host.to(device)
        if memory is not host:
            copies.append((host, memory))
        steps = [stride // array.itemsize for stride in array.strides]
        offset = found[1] // array.itemsize
        return memory.view(dtype).as_strided(array.shape, steps, offset).detach()

    with torch_compile.always_compiled():
        yield tensor
    for host, memory in copies:
        host.copy_(memory)


def _to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if (name := str(tensor.dtype).removeprefix("torch.")) in dtypes.EXTENDED:
        bits = tensor.detach().view(torch.int16 if name == "bfloat16" else torch.int8)
        return _to_numpy(bits).view(dtypes.by_name(name))
    return tensor.numpy(force=True)
