"""Functions of torch tensors, differentiated by autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from diffharness import codec, dtypes
from diffharness.dtypes import Array
from diffharness.framework import Function, check_count, results_of


class Torch:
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
                inputs, upstream = tensors[:count], tensors[count:]
                return _gradients(function, inputs, wrt, upstream, create_graph=True)

        return backward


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
        strides = [stride // array.itemsize for stride in array.strides]
        offset = found[1] // array.itemsize
        return memory.view(dtype).as_strided(array.shape, strides, offset).detach()

    yield tensor
    for host, memory in copies:
        host.copy_(memory)


def _to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.bfloat16:
        return _to_numpy(tensor.detach().view(torch.int16)).view(dtypes.by_name("bfloat16"))
    return tensor.numpy(force=True)
