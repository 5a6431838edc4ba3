"""The values of one call as its author gives them, under the names of a form."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .. import dtypes, limits, registry
from ..errors import UnknownName, UsageError
from ..framework import Function, Given
from ..spec.form import Path, free_name, leaves, mapped
from .oracle_op import Side


class Inputs:
    """The arrays and other values of one call, under the names that the function has for them."""

    def __init__(self, own: Side, reference: Side | None, args: Any, kwargs: Any) -> None:
        if not isinstance(args, (list, tuple)):
            raise UsageError(
                f"inputs is a {type(args).__name__}, not a list. Give one entry for each argument, "
                "as in [x], and keyword arguments as kwargs=."
            )
        if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
            raise UsageError(f"kwargs must be a dict with names as its keys, not {kwargs!r}.")
        self._sides = [own, *filter(None, [reference])]
        self._names = next(filter(None, (_parameter_names(s.function) for s in self._sides)), [])
        self.arrays: dict[str, Given] = {}
        self.arguments: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self.complex: list[str] = []
        self.parameters: dict[str, str] = {}
        self.notes: list[str] = []
        self.buffers: list[str] = []
        self._count = len(args)
        given = [each for _, each in leaves([args, kwargs]) if is_array(each)]
        self._has_arrays = not all(isinstance(each, np.generic) for each in given)
        self.args = [mapped(self._add, v, self._is_constant, (n,)) for n, v in enumerate(args)]
        self.kwargs = {k: mapped(self._add, v, self._is_constant, (k,)) for k, v in kwargs.items()}
        if not self.arrays:
            raise UsageError("inputs holds no array, so there is nothing to check.")
        self._add_parameters()

    def read(self, value: Any, name: str) -> Given | None:
        """A complex array comes back as pairs."""
        names = dict.fromkeys([*(side.framework for side in self._sides), "numpy"])
        given = next(filter(None, (registry.framework(n).read(value) for n in names)), None)
        if given is None:
            return None
        array = given.values
        limits.ARRAY.check(array.size, name)
        if array.dtype.kind == "c":
            self.complex.append(name)
            array = np.stack([array.real, array.imag], -1)
        if array.dtype.name not in dtypes.STORED:
            raise UsageError(
                f"{name} has the dtype {array.dtype}, which cannot be judged. "
                f"Use a complex type or one of {', '.join(dtypes.STORED)}."
            )
        # No framework but NumPy has these layouts.
        odd = any(stride < 0 or stride % array.itemsize for stride in array.strides)
        if odd or not array.dtype.isnative or not array.flags.aligned:
            array = np.array(array, dtypes.by_name(array.dtype.name), order="C")
        return dataclasses.replace(given, values=array)

    def named(self, option: str, chosen: Any, others: Collection[str] = ()) -> list[str]:
        """The arrays that an option names, by their positions or by their names."""
        groups: dict[Any, list[str]] = {name: [name] for name in [*self.arrays, *others]}
        groups |= {own: [name] for name, own in self.parameters.items()}
        for key, tree in [
            *enumerate(self.args),
            *zip(self._names, self.args, strict=False),
            *self.kwargs.items(),
        ]:
            groups[key] = [name for _, name in leaves(tree) if name in self.arrays]
        names = []
        for each in (
            chosen if isinstance(chosen, (list, tuple, set, range, np.ndarray)) else [chosen]
        ):
            if isinstance(each, bool) or not isinstance(each, (str, int, np.integer)):
                raise UsageError(
                    f"{option}={chosen!r} is not a list of positions in inputs, or of their names. "
                    f"Write it as in {option}=[0, 2]."
                )
            if not groups.get(key := each if isinstance(each, str) else operator.index(each)):
                choices = [str(name) for name, group in groups.items() if group]
                raise UnknownName(f"array in {option}", each, choices)
            names += groups[key]
        return names

    def wrt(self, chosen: Any) -> list[str]:
        """By default those that require a gradient, or else all that could have one."""
        floats = [n for n, each in self.arrays.items() if each.values.dtype.name in dtypes.FLOATS]
        if chosen is None:
            marked = [name for name in floats if self.arrays[name].requires_grad]
            has_marks = bool({*marked} - {*self.parameters})
            return [n for n in floats if n in marked or not (has_marks or n in self.parameters)]
        names = self.named("wrt", chosen)
        if not (usable := [name for name in floats if name in names]) and names:
            raise UsageError(f"wrt names {names[0]}, but only a floating array has a gradient.")
        return usable

    def _is_constant(self, tree: Any) -> bool:
        return not any(self._is_input(each) for _, each in leaves(tree))

    def _is_input(self, value: Any) -> bool:
        """Beside arrays, a NumPy scalar such as `np.sqrt(8)` is meant as a plain number."""
        is_number = isinstance(value, (float, np.integer, np.bool_)) and self._has_arrays
        return is_array(value) and not is_number

    def _add(self, value: Any, path: Path) -> str:
        head = path[0]
        if isinstance(head, int):
            other = "x" if self._count == 1 else f"x{head}"
            head = self._names[head] if head < len(self._names) else other
        taken = [*self.arrays, *self.arguments, *self.objects]
        name = free_name("_".join(map(str, [head, *path[1:]])), taken)
        if not self._is_input(value):
            (self.arguments if is_data(value) else self.objects)[name] = value
            if hasattr(value, "parameters") or dataclasses.is_dataclass(value):
                self.notes.append(f"Not checked: the gradient of any array within {name}.")
        elif given := self.read(value, name):
            self.arrays[name] = given
        else:
            kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
            raise UsageError(f"{name} is a {kind}. Give a NumPy array, or one of fn's framework.")
        return name

    def _add_parameters(self) -> None:
        """Those that both sides have, with the reference's values."""
        states = [registry.framework(s.framework).state(s.function) for s in self._sides]
        tables, buffers = zip(*states, strict=True)
        apart, other_values = [], []
        for own in dict.fromkeys([*tables[-1], *tables[0]]):
            name = free_name(own, [*self.arrays, *self.arguments, *self.objects])
            if not all(own in each and each[own].shape == tables[0][own].shape for each in tables):
                apart.append(own)
                continue
            first, last = (self.read(tables[n][own], name) for n in (0, -1))
            assert first is not None
            assert last is not None
            values = last.values.astype(first.values.dtype)
            if not np.array_equal(values, first.values, equal_nan=True):
                other_values.append(own)
            self.arrays[name], self.parameters[name] = dataclasses.replace(last, values=values), own
        # A buffer that both start with is an input too, so that its update is compared.
        for own in [name for name in buffers[0] if name in buffers[-1] and len(buffers) > 1]:
            name = free_name(own, [*self.arrays, *self.arguments, *self.objects])
            first, last = (self.read(buffers[n][own], name) for n in (0, -1))
            if first and last and first.values.tobytes() == last.values.tobytes():
                self.arrays[name], self.parameters[name] = first, own
                self.buffers.append(name)
        if apart:
            self.notes.append(
                f"Not checked: the gradients of {', '.join(apart)}, which one side lacks."
            )
        if other_values:
            self.notes.append(
                f"Not checked: the values of {', '.join(other_values)}. They differ between the "
                "modules, and both got the reference's."
            )


def _parameter_names(function: Function) -> list[str]:
    """Of the positional ones. A module has them in `forward`, and so has an autograd function."""
    owner = getattr(function, "__self__", None)
    is_apply = isinstance(owner, type) and hasattr(owner, "forward")
    function = getattr(function, "_orig_mod", function)
    try:
        found = inspect.signature(getattr(owner if is_apply else function, "forward", function))
    except (TypeError, ValueError):
        return []
    names = [p.name for p in found.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names[1:] if is_apply and names[:1] in (["ctx"], ["context"], ["_"]) else names


def is_array(value: Any) -> bool:
    is_key = str(getattr(value, "dtype", "")).startswith("key<")  # of JAX's random numbers
    return hasattr(value, "__array__") and not isinstance(value, type) and not is_key


def is_data(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(is_data, value))
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic)
