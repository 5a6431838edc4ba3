"""The ATen ops that a function runs, recorded in its own dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from diffharness.bounds.arithmetic import roundoff

_NESTED = (list, tuple, dict)


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among a step's arguments."""

    number: int
    dtype: torch.dtype


@dataclass
class Step:
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Slot | None]
    #: The dtype to which its floating results may be rounded.
    dtype: str
    #: The slots that no later step reads.
    done: list[int] = field(default_factory=list)


@dataclass
class Tape:
    """Its first slots are the inputs."""

    steps: list[Step] = field(default_factory=list)
    constants: dict[int, torch.Tensor] = field(default_factory=dict)
    results: list[Slot | None] = field(default_factory=list)


def record(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Tape:
    recorder = _Recorder(inputs)
    with _Calls(recorder), recorder:
        returned = function(*inputs)
    tape = recorder.tape
    tape.results = [None if each is None else recorder.slot(each) for each in leaves(returned)]
    read = {slot.number for slot in tape.results if slot}
    is_pure, steps = not any(map(may_write, tape.steps)), tape.steps
    tape.steps = []
    for step in reversed(steps):
        is_read = any(slot and slot.number in read for slot in step.results)
        # A logarithm tells how a sum may have been saved, whether or not it is read.
        if is_pure and not is_read and step.op is not torch.ops.aten.log.default:
            continue
        tape.steps.append(step)
        slots = leaves([step.args, list(step.kwargs.values()), step.results])
        step.done = list({each.number for each in slots if isinstance(each, Slot)} - read)
        read.update(step.done)
    tape.steps.reverse()
    return tape


def may_write(step: Step) -> bool:
    """A batch norm's schema does not tell of its running statistics."""
    return step.op._schema.is_mutable or "batch_norm" in step.op._schema.name


def leaves(value: Any) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        return [value]
    found = []
    for each in value:
        found += leaves(each) if isinstance(each, (list, tuple)) else [each]
    return found


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [mapped(change, e) if isinstance(e, _NESTED) else change(e) for e in value]
    if isinstance(value, dict):
        return {name: mapped(change, each) for name, each in value.items()}
    return change(value)


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")


def _float_names(value: Any) -> list[str]:
    tensors = (each for each in leaves(value) if isinstance(each, torch.Tensor))
    return [dtype_name(each.dtype) for each in tensors if is_inexact(each.dtype)]


class _Recorder(TorchDispatchMode):
    """A tensor is known by its memory and its layout, since autograd hands out new objects."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape()
        self._slots: dict[Any, Slot] = {}
        #: Keeps each address from being used again.
        self._tensors: list[torch.Tensor] = []
        #: For each autograd node within a call of torch's own: the dtype of that call's result.
        self.nodes: dict[int, str] = {}
        for each in inputs:
            self._add(each)

    def slot(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if _key(value) not in self._slots:
            self.tape.constants[self._add(value).number] = value.detach().clone()
        return self._slots[_key(value)]

    def _add(self, tensor: torch.Tensor) -> Slot:
        slot = self._slots[_key(tensor)] = Slot(len(self._tensors), tensor.dtype)
        self._tensors.append(tensor)
        return slot

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            given = mapped(self.slot, [args, kwargs or {}])
            may_draw = torch.Tag.nondeterministic_seeded in op.tags
            before = may_draw and _generators()
            returned = op(*args, **(kwargs or {}))
            if may_draw and before != _generators():  # its draws are constants
                if op._schema.is_mutable:
                    drawn = self.slot(args[0].clone())
                    op, given = torch.ops.aten.copy_.default, [[given[0][0], drawn], {}]
                else:
                    return returned
            results = [self._add(e) if torch.is_tensor(e) else None for e in leaves(returned)]
            names = [*_float_names(returned), *_float_names(args), "float64"][:1]
        if node := torch._C._current_autograd_node():
            names += filter(None, [self.nodes.get(node._sequence_nr())])
        self.tape.steps.append(Step(op, given[0], given[1], results, max(names, key=roundoff)))
        return returned


class _Calls(TorchFunctionMode):
    """A step is held to float32 only where the author asks for that. Within one call of torch's
    own, such as `F.rms_norm`, any step may round to the dtype of the call's result."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        steps, node = self._recorder.tape.steps, torch._C._autograd._get_sequence_nr()
        first, returned = len(steps), call(*args, **(kwargs or {}))
        names = _float_names(returned)
        is_backward = call in (torch.autograd.grad, torch.autograd.backward)
        if names and not is_backward and "float8" not in (name := min(names, key=roundoff)):
            for step in steps[first:]:
                step.dtype = max(step.dtype, name, key=roundoff)
            if len(steps) > first + 1:
                nodes = range(node, torch._C._autograd._get_sequence_nr())
                self._recorder.nodes |= dict.fromkeys(nodes, name)
        return returned


def _generators() -> list[bytes]:
    on_gpu = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    return [state.numpy().tobytes() for state in [torch.get_rng_state(), *on_gpu]]


def _key(tensor: torch.Tensor) -> Any:
    layout = (
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
        tensor.is_conj(),
        tensor.is_neg(),
    )
    return tensor.untyped_storage()._cdata, tensor.dtype, *layout
