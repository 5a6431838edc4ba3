"""The ATen ops that a function runs, recorded in its own dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from diffharness.bounds.arithmetic import roundoff

_NESTED = (list, tuple, dict)

#: Of an argument, and within that if it is a list. ATen's arguments nest no deeper.
Place = tuple[int, int | None]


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

    def arguments(self, values: Mapping[int, Any]) -> tuple[list[Any], dict[str, Any]]:
        """With the value of each slot."""
        places, numbers = self._slots
        kwargs = self.kwargs and mapped(
            lambda each: values[each.number] if isinstance(each, Slot) else each, self.kwargs
        )
        return replaced(self.args, places, [values[number] for number in numbers]), kwargs

    @functools.cached_property
    def _slots(self) -> tuple[list[Place], list[int]]:
        places = places_of(lambda each: isinstance(each, Slot), self.args)
        return places, [at(self.args, place).number for place in places]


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


def places_of(is_wanted: Callable[[Any], bool], args: Sequence[Any]) -> list[Place]:
    return [
        (outer, inner)
        for outer, arg in enumerate(args)
        for inner, each in (enumerate(arg) if isinstance(arg, list) else [(None, arg)])
        if is_wanted(each)
    ]


def at(args: Sequence[Any], place: Place) -> Any:
    return args[place[0]] if place[1] is None else args[place[0]][place[1]]


def replaced(args: Sequence[Any], places: Sequence[Place], values: Iterable[Any]) -> list[Any]:
    new = list(args)
    for (outer, inner), value in zip(places, values, strict=True):
        if inner is None:
            new[outer] = value
        else:
            new[outer] = list(args[outer]) if new[outer] is args[outer] else new[outer]
            new[outer][inner] = value
    return new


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
