"""Functions of torch tensors, differentiated by autograd."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from diffharness import codec, dtypes, strides
from diffharness.bounds.arithmetic import Arithmetic, Kind
from diffharness.bounds.rounding import Program
from diffharness.dtypes import Array
from diffharness.errors import UsageError
from diffharness.framework import Framework, Function, Given, check_count, results_of
from diffharness.spec.form import leaves

from . import loaded, torch_compile
from .steps.lifted import Library, lift


class Torch(Framework):
    dtypes: Collection[str] = dtypes.FLOATS
    features: Collection[str] = ("strides",)
    differentiates = True

    def versions(self) -> Mapping[str, str]:
        return {"torch": torch.__version__, **loaded("triton")}

    def devices(self) -> Collection[str]:
        return ("cpu", "cuda", "cuda-host") if torch.cuda.is_available() else ("cpu", "cuda-host")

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

    def lift(self, function: Function) -> Function | None:
        numpy: Any = importlib.import_module("torch._numpy")

        def assign(array: Any, index: Any, new: Any) -> Any:
            (array := array.copy())[index] = new
            return array

        def special(name: str) -> Function:
            kernel = getattr(torch.special, name)
            return lambda *xs: numpy.asarray(kernel(*(numpy.asarray(x).tensor for x in xs)))

        library = Library(numpy, special, assign, lambda each: isinstance(each, numpy.ndarray))
        return lambda *xs: [y.tensor for y in lift(function, library, [*map(numpy.asarray, xs)])]

    def tf32(self, device: str) -> Collection[Kind]:
        settings = {
            Kind.MATMUL: torch.backends.cuda.matmul,
            Kind.CONVOLUTION: torch.backends.cudnn.conv,  # type: ignore[attr-defined]
        }
        return [
            k for k, each in settings.items() if device == "cuda" and each.fp32_precision == "tf32"
        ]

    def configured(self, number: int) -> contextlib.AbstractContextManager[Any]:
        from ..emulation import context

        return context.emulate(number)

    def read(self, value: Any) -> Given | None:
        if not isinstance(value, torch.Tensor):
            return None
        array = _to_numpy(value)
        return Given(strides.like(array, array), value.device.type, value.requires_grad)

    def state(self, function: Function) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        if not isinstance(function, torch.nn.Module):
            return {}, {}
        if any(map(torch.nn.parameter.is_lazy, function.parameters())):
            raise UsageError("a lazy module has no parameters yet. Call it once first.")
        parameters = {_uncompiled(name): each for name, each in function.named_parameters()}
        return parameters, {_uncompiled(name): each for name, each in function.named_buffers()}

    def with_state(self, function: Function, state: Mapping[str, Any]) -> Function:
        if not isinstance(function, torch.nn.Module):
            return function
        chosen = {}
        for name, buffer in function.named_buffers():
            given = state.get(_uncompiled(name))
            chosen[name] = (
                given if given is not None and given.shape == buffer.shape else buffer.clone()
            )
        for name, own in function.named_parameters():
            if (given := state.get(_uncompiled(name))) is not None:
                chosen[name] = given if own.requires_grad else given.detach()
        if not isinstance(function, torch.jit.ScriptModule):
            return lambda *args, **kwargs: torch.func.functional_call(
                function, chosen, args, kwargs
            )
        scripted = copy.deepcopy(function)
        for name, value in chosen.items():
            *path, last = name.split(".")
            setattr(functools.reduce(getattr, path, scripted), last, value)
        return scripted

    def frozen(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            given = (x for _, x in leaves([args, kwargs]) if torch.is_tensor(x))
            dtype = next((x.dtype for x in given if x.is_floating_point()), None)
            state = {
                name: each.detach().to(dtype if each.is_floating_point() else None, copy=True)
                for table in self.state(function)
                for name, each in table.items()
            }
            return self.with_state(function, state)(*args, **kwargs)

        return call

    def autocast(self, device: str) -> str:
        kind = "cuda" if device == "cuda" else "cpu"
        dtype = str(torch.get_autocast_dtype(kind)).removeprefix("torch.")
        return f"{kind} {dtype}" if torch.is_autocast_enabled(kind) else ""

    def under(self, autocast: str) -> contextlib.AbstractContextManager[Any]:
        kind, dtype = autocast.split()
        return torch.autocast(kind, getattr(torch, dtype))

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
    if device == "cuda-host":
        from ..emulation import context

        with context.call() as emulation, _tensors("cpu") as on_cpu:
            yield on_cpu
        Torch.doubt = "" if emulation.launches else "no kernel was launched"
        Torch.other_configurations = emulation.other_configurations
        return
    Torch.doubt, Torch.other_configurations = "", {}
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
