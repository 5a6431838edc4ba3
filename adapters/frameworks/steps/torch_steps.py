"""Plays a tape of torch's ops in float64."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from diffharness.bounds.arithmetic import Kind, roundoff
from diffharness.bounds.rounding import Rounding
from diffharness.dtypes import Array
from diffharness.errors import stop_if_out_of_memory

from . import torch_table as table
from .torch_tape import (
    Place,
    Slot,
    Step,
    Tape,
    at,
    dtype_name,
    is_inexact,
    leaves,
    mapped,
    may_write,
    places_of,
    record,
    replaced,
)

_Way = Callable[[Step, Any, Any, Rounding], Any]

_WIDE = {False: torch.float64, True: torch.complex128}

#: Kinds whose Python numbers are operands like any other.
_WITH_SCALARS = (Kind.PRODUCT, Kind.REMAINDER, Kind.ADD)


def trace(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> TorchProgram | None:
    """None if the function does something that the tape lacks, such as a detour through NumPy."""
    others = [each * (1 - 2**-5) if each.dtype in _SCALABLE else each.clone() for each in inputs]
    with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
        # Both calls make the same draws.
        with torch.random.fork_rng([inputs[0].device] if inputs[0].is_cuda else []):
            tape = record(function, inputs)
        try:
            expected = list(function(*(each.clone() for each in others)))
        except Exception as error:  # it takes only these values
            stop_if_out_of_memory(error)
            return TorchProgram(tape, inputs[0].device)
    with _plain_torch(torch.get_default_dtype()):
        played = _play(tape, others, torch.clone, lambda step, a, k: step.op(*a, **k))
        for one, other in zip(played, expected, strict=True):
            if one.itemsize == 1:  # no float8 can be compared
                one, other = one.float(), other.float()
            if one.shape != other.shape or not ((one == other) | (one != one)).all():
                return None
    return TorchProgram(tape, inputs[0].device)


_SCALABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class TorchProgram:
    is_opaque = False

    def __init__(self, tape: Tape, device: torch.device) -> None:
        self._tape, self._device = tape, None if device.type == "cpu" else device
        self._mutates = any(map(may_write, tape.steps))
        #: By the step's `id`: how it is played, where its operands are, and whether it lacks
        #: float64. The tapes within fused steps are kept, so that no `id` is used twice.
        self._ways: dict[int, _Way] = {}
        self._parts: list[Tape | None] = []
        self._operands: dict[int, list[Place]] = {}
        self._narrow: set[int] = set()
        self.dtype = "float64"

    def __call__(self, inputs: Sequence[Array], rounding: Rounding) -> Sequence[Array]:
        with _plain_torch(torch.float64):
            tensors = [self._tensor(each.copy() if self._mutates else each) for each in inputs]
            return [each.numpy(force=True) for each in self._play(self._tape, tensors, rounding)]

    def _play(self, tape: Tape, inputs: Sequence[Any], rounding: Rounding) -> list[Any]:
        return _play(tape, inputs, _widened, functools.partial(self._step, rounding=rounding))

    def _step(self, step: Step, args: Any, kwargs: Any, rounding: Rounding) -> Any:
        if kwargs or torch.dtype in map(type, args):
            args, kwargs = mapped(_wide_dtype, [args, kwargs])
        if id(step) not in self._ways:
            self._ways[id(step)] = self._way(step, args, kwargs)
        return self._ways[id(step)](step, args, kwargs, rounding)

    def _way(self, step: Step, args: Any, kwargs: Any) -> _Way:
        op, name = step.op, table.name_of(step.op)
        made = [is_inexact(slot.dtype) for slot in step.results if slot]
        takes_floats = any(map(_is_float, _tensors_in(args, kwargs)))
        if name in ("_to_copy", "copy", "convert_element_type") or op is table.aten.view.dtype:
            return self._cast
        if name in table.PICKS and (len(made) > 1 or name.startswith("arg")):
            return self._pick
        is_copy = _is_copy(name, args) and not kwargs.keys() & {"reduce", "rounding_mode"}
        if op.is_view or not made or not (takes_floats or any(made)) or is_copy:
            has_constant = any(isinstance(each, float) for each in [*args, *kwargs.values()])
            is_rounded = any(made) and (has_constant or name == "arange")
            return functools.partial(self._apply, kind=Kind.CAST) if is_rounded else _as_it_is
        if name in table.JUMPS or not any(made):
            return functools.partial(self._apply, kind=None)
        if parts := self._opened(step, args, kwargs):
            return lambda _, a, k, rounding: self._play(parts, _tensors_in(a, k), rounding)
        if name == "pow" and isinstance(args[1], (int, float)) and args[1] in (1, 2):
            square = functools.partial(self._apply, kind=Kind.PRODUCT, scalars=False)
            return square if args[1] == 2 else _as_it_is
        # An exponent such as 1 / 3 is rounded, and the logarithm of the base magnifies that.
        is_rounded = name == "pow" and isinstance(args[1], float) and args[1] * 64 % 1 != 0
        return functools.partial(self._apply, kind=table.kind_of(op), scalars=is_rounded or None)

    def _apply(
        self,
        step: Step,
        args: Any,
        kwargs: Any,
        rounding: Rounding,
        kind: Kind | None,
        scalars: bool | None = None,
    ) -> Any:
        """Hands the step to `rounding`. Without a kind, it is one that jumps."""
        if (places := self._operands.get(id(step))) is None:
            scalars = (kind is None or kind in _WITH_SCALARS) if scalars is None else scalars
            numbers = (float, int) if kind in (Kind.REMAINDER, Kind.ADD) else (float,)
            places = self._operands[id(step)] = places_of(
                lambda each: _is_float(each) or (bool(scalars) and type(each) in numbers), args
            )
        given, is_mutable = [at(args, place) for place in places], table.is_mutable(step.op)

        def run(operands: Sequence[Array]) -> list[Any]:
            values = [
                self._tensor(new) if isinstance(old, torch.Tensor) else float(new)
                for old, new in zip(given, operands, strict=True)
            ]
            new = replaced(args, places, values)
            if is_mutable and torch.is_tensor(new[0]):
                new[0] = new[0].clone()
            results = leaves(self._call(step, new, kwargs))
            return [_NOTHING if each is None else each.numpy(force=True) for each in results]

        operands = [
            each.numpy(force=True) if isinstance(each, torch.Tensor) else np.array(each, float)
            for each in given
        ]
        if kind is None:
            arrays = run(rounding.decide(operands, step.dtype))
        else:
            arrays = list(rounding.step(kind, run, operands, step.dtype))
        if kind is Kind.NORMWISE and (
            vectors := [arrays[n] for n in table.FREE_SIGNS.get(table.name_of(step.op), ())]
        ):
            if vectors[0].size:
                rounding.choose_signs(*vectors)
        results: list[Any] = [None if each is _NOTHING else self._tensor(each) for each in arrays]
        if is_mutable:
            outs = [kwargs[a.name] for a in step.op._schema.arguments if a.is_out] or args[:1]
            if step.op._schema.returns[0].alias_info:
                return [
                    out.resize_(r.shape).copy_(r) if out.shape != r.shape else out.copy_(r)
                    for out, r in zip(outs, results, strict=False)
                ]
        return results

    def _call(self, step: Step, args: Any, kwargs: Any) -> Any:
        """In float64, or else in the step's own dtypes."""
        if id(step) not in self._narrow:
            try:
                return step.op(*args, **kwargs)
            except (RuntimeError, TypeError, ValueError) as error:
                stop_if_out_of_memory(error)
                if not any(word in str(error).lower() for word in ("double", "float", "type")):
                    raise
        own = iter(leaves([step.args, list(step.kwargs.values())]))

        def narrowed(value: Any) -> Any:
            slot = next(own)
            return value.to(slot.dtype) if isinstance(slot, Slot) else slot

        args, kwargs = mapped(narrowed, [args, kwargs])
        results = mapped(_widened, step.op(*args, **kwargs))
        self._narrow.add(id(step))
        self.dtype = max(
            self.dtype, step.dtype if "8" not in step.dtype else "bfloat16", key=roundoff
        )
        return results

    def _cast(self, step: Step, args: Any, kwargs: Any, rounding: Rounding) -> Any:
        place = int(table.name_of(step.op) == "copy")
        source, made = step.args[place], step.results[0]
        assert made is not None
        if not isinstance(source, Slot) or not (is_inexact(source.dtype) or is_inexact(made.dtype)):
            return step.op(*args, **kwargs)
        is_view, is_float8 = step.op is table.aten.view.dtype, made.dtype.itemsize == 1
        if is_view or not is_inexact(made.dtype) or (is_float8 and source.dtype != made.dtype):
            # Its very rounding, or its bits, are what is meant.
            (value,) = rounding.decide([args[place].numpy(force=True)], step.dtype)
            tensor = self._tensor(value.copy())
            cast = tensor.to(source.dtype).view(made.dtype) if is_view else tensor.to(made.dtype)
            return args[0].copy_(_widened(cast)) if place else _widened(cast)
        if is_inexact(source.dtype):
            if roundoff(dtype_name(source.dtype)) >= roundoff(dtype_name(made.dtype)):
                return step.op(*args, **kwargs)
        return self._apply(step, args, kwargs, rounding, Kind.CAST)

    def _pick(self, step: Step, args: Any, kwargs: Any, rounding: Rounding) -> Any:
        key = self._tensor(rounding.order(args[0].numpy(force=True)))
        places = list(leaves(step.op(key, *args[1:], **kwargs)))
        return places if len(places) == 1 else [step.op(*args, **kwargs)[0], places[1]]

    def _opened(self, step: Step, args: Any, kwargs: Any) -> Tape | None:
        """The steps within a fused one, if torch has them and they give its result."""
        if "norm" in table.name_of(step.op) and not args[0].numel():  # whose parts would warn
            return None
        steps = table.decomposition(step.op, kwargs)
        try:
            parts = steps and _parts_of(step, steps, args, kwargs)
        except Exception as error:
            stop_if_out_of_memory(error)
            return None
        for part in parts.steps if parts else ():
            if part.op is step.op:
                self._ways[id(part)] = functools.partial(self._apply, kind=table.kind_of(part.op))
        self._parts.append(parts)
        return parts

    def _tensor(self, array: Array) -> torch.Tensor:
        tensor = torch.from_numpy(np.asarray(array))
        return tensor if self._device is None else tensor.to(self._device)


_NOTHING = np.zeros(0, bool)


def _parts_of(step: Step, steps: Callable[..., Any], args: Any, kwargs: Any) -> Tape | None:
    inputs = [each.clone() for each in _tensors_in(args, kwargs)]
    given = iter(inputs)
    own_args, own_kwargs = mapped(
        lambda e: next(given) if torch.is_tensor(e) else e, [args, kwargs]
    )
    made: list[Any] = []

    def function(*_: Any) -> list[Any]:
        results = leaves(steps(*own_args, **own_kwargs))
        made.extend(r if slot else None for r, slot in zip(results, step.results, strict=True))
        if table.is_resampling(step.op):  # a step, for the result's own rounding
            return [None if each is None else each * 1 for each in made]
        return made

    tape = record(function, inputs)
    for ours, theirs in zip(made, leaves(step.op(*mapped(_widened, args), **kwargs)), strict=True):
        if ours is not None and ours.numel():
            # On a kink the two may differ, and the ops that have coordinates have kinks everywhere.
            size = float(theirs.nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
            agree = (
                ours.shape == theirs.shape
                and torch.isclose(ours, theirs, 1e-6, 1e-6 * size, True).all()
            )
            if (
                theirs.numel()
                and not agree
                and not (table.is_resampling(step.op) and ours.shape == theirs.shape)
            ):
                return None
    results = {slot.number for slot in tape.results if slot}
    for part in tape.steps:
        is_inner = not any(slot and slot.number in results for slot in part.results)
        inner = min(step.dtype, "float32", key=roundoff)
        part.dtype = inner if is_inner and table.is_resampling(step.op) else step.dtype
    return tape


def _play(
    tape: Tape,
    inputs: Sequence[Any],
    constant: Callable[[torch.Tensor], torch.Tensor],
    run: Callable[[Step, Any, Any], Any],
) -> list[Any]:
    values = {**dict(enumerate(inputs)), **{n: constant(c) for n, c in tape.constants.items()}}
    for step in tape.steps:
        results = run(step, *step.arguments(values))
        for slot, result in zip(step.results, leaves(results), strict=False):
            if slot:
                values[slot.number] = result
        for number in step.done:
            del values[number]
    return [slot and values[slot.number] for slot in tape.results]


def _as_it_is(step: Step, args: Any, kwargs: Any, rounding: Rounding) -> Any:
    return step.op(*args, **kwargs)


def _is_copy(name: str, args: Any) -> bool:
    if name.removeprefix("_unsafe_") in ("put", "index_put", "_index_put_impl"):
        return not args[3:4] or not args[3]  # unless it accumulates
    if name in ("mul", "div"):  # by a mask, or by a count of one, which no arithmetic rounds
        whole = (e for e in args[name == "div" :] if torch.is_tensor(e) and not _is_float(e))
        return any(bool(((each == 0) | (each == 1)).all()) for each in whole)
    is_moved = name in table.COPIES or name in table.PICKS
    return is_moved or name.endswith("_copy")


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and is_inexact(value.dtype)


def _tensors_in(args: Any, kwargs: Any) -> list[torch.Tensor]:
    return [each for each in leaves([args, list(kwargs.values())]) if torch.is_tensor(each)]


def _widened(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return value.to(_wide_dtype(value.dtype), copy=True)


def _wide_dtype(value: Any) -> Any:
    is_float = isinstance(value, torch.dtype) and is_inexact(value)
    return _WIDE[value.is_complex] if is_float else value


@contextlib.contextmanager
def _plain_torch(default: torch.dtype) -> Iterator[None]:
    """Without the caller's autograd and autocast, whose casts are on the tape."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(default)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch._C._DisableAutocast():
            yield
    finally:
        torch.set_default_dtype(before)
