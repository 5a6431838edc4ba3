"""What is given to `compare` and `check_backward`, checked and made into an op and its cases."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes, limits, registry, strides
from ..adapter import Call
from ..bounds.programs import Code
from ..dtypes import Array
from ..errors import UnknownName, UsageError, stop_if_out_of_memory
from ..framework import Function, Given
from ..spec.form import Form, Path, free_name, leaves, mapped
from ..spec.op import INDEX
from .function_op import FunctionOp, Side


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
        given = [each for _, each in leaves([args, kwargs]) if _is_array(each)]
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
        return _is_array(value) and not is_number

    def _add(self, value: Any, path: Path) -> str:
        head = path[0]
        if isinstance(head, int):
            other = "x" if self._count == 1 else f"x{head}"
            head = self._names[head] if head < len(self._names) else other
        taken = [*self.arrays, *self.arguments, *self.objects]
        name = free_name("_".join(map(str, [head, *path[1:]])), taken)
        if not self._is_input(value):
            (self.arguments if _is_data(value) else self.objects)[name] = value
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


def op_of(
    name: str,
    inputs: Inputs,
    own: Side,
    reference: Side | None,
    wrt: Any,
    overwrites: Any,
    allow: Any,
) -> tuple[FunctionOp, Call, list[Array]]:
    """With the call, and the outputs of the reference."""
    arrays = {key: each.values for key, each in inputs.arrays.items()}
    form = Form(name, inputs.args, inputs.kwargs, list(arrays), list(inputs.arguments))
    form.parameters, form.wrt, form.complex = inputs.parameters, inputs.wrt(wrt), inputs.complex
    form.autocast = registry.framework(own.framework).autocast(own.device)
    form.overwrites = named = inputs.named("overwrites", overwrites, ["grad_outputs"])
    values = {**inputs.arguments, **inputs.objects}
    try:
        names, right, is_native = _outputs(form, reference or own, arrays, values, bool(reference))
    except UsageError:
        raise
    except Exception as error:
        stop_if_out_of_memory(error)
        if reference is None:
            raise
        raise UsageError(
            f"the reference raises on these inputs, in every dtype: {type(error).__name__}: {error}"
        ) from error
    found: Sequence[Array] = right
    if reference:
        framework = registry.framework(own.framework)
        function = form.forward(own.function, framework, values)
        try:
            found = Code(framework, function, own.device)([*arrays.values()])
        except Exception as error:  # its check shows that
            stop_if_out_of_memory(error)
            found = []
    # A reference that returns its result may have used an input as scratch memory.
    for place, key in reversed(list(enumerate(form.written, len(form.paths)))):
        is_left = len(found) > place and found[place].tobytes() == arrays[key].tobytes()
        if is_left and form.paths and key not in (*named, *inputs.buffers):
            inputs.notes.append(f"The reference writes to {key}, and the function does not.")
            form.written = [each for each in form.written if each != key]
            names, right, found = ([*e[:place], *e[place + 1 :]] for e in (names, right, found))
    floats = [each.dtype.name for each in arrays.values() if each.dtype.name in dtypes.FLOATS]
    is_meant = is_native and (reference or own).framework != "numpy"
    form.dtypes = {
        key: _dtype(
            result.dtype.name, "".join(y.dtype.name for y in found[n : n + 1]), floats, is_meant
        )
        for n, (key, result) in enumerate(zip(names, right, strict=True))
    }
    if len(form.index_names) == len(names):
        form.wrt = []
    op = FunctionOp(form, own, reference, inputs.objects, allow)
    return op, Call(name, arrays, inputs.arguments, "plain"), right


def _outputs(
    form: Form,
    side: Side,
    arrays: Mapping[str, Array],
    values: Mapping[str, Any],
    is_reference: bool,
) -> tuple[list[str], list[Array], bool]:
    """Their names and values, and whether it took the inputs' own dtypes. Completes `form`."""
    framework, names = registry.framework(side.framework), list[str]()
    # What the reference writes to, the function may write to as well.
    written = [name for name in arrays if name in form.overwrites or is_reference]
    trial = dataclasses.replace(form, overwrites=written)

    def flat(*inputs: Any) -> list[Any]:
        given = {**dict(zip(arrays, inputs, strict=True)), **values}
        returned, given = trial.call(side.function, framework, given)
        found = dict(leaves(returned))
        form.paths, fields = (
            list(found),
            getattr(returned, "_fields", getattr(returned, "__match_args__", ())),
        )
        wanted = [
            fields[path[0]] if fields and len(path) == 1 else "_".join(map(str, path))
            for path in found
        ]
        names.clear()
        results = [*found.values(), *(given[name] for name in written)]
        for word, result in zip([*wanted, *(f"new_{n}" for n in written)], results, strict=True):
            word = "y" + word * (len(found) > 1) if not word or word[0].isdigit() else word
            names.append(free_name(word, [*arrays, *values, *names]))
            if "complex" in str(getattr(result, "dtype", type(result))):
                form.complex = [*form.complex, names[-1]]
        return list(map(framework.as_real, results))

    inputs = list(arrays.values())
    working, results = Code(framework, flat, side.device).first_working(inputs)
    count = len(form.paths)
    changed = [
        result.tobytes() != working[list(arrays).index(name)].tobytes()
        for name, result in zip(written, results[count:], strict=True)
    ]
    form.written = [name for name, is_changed in zip(written, changed, strict=True) if is_changed]
    form.overwrites = list(dict.fromkeys([*form.overwrites, *form.written]))
    kept = [n for n, is_kept in enumerate([*[True] * count, *changed]) if is_kept]
    if not kept:
        raise UsageError(
            "no array is returned, so there is nothing to check. If the result is written to an "
            "input, name that in overwrites=."
        )
    return [names[n] for n in kept], [results[n] for n in kept], working is inputs


def _dtype(theirs: str, found: str, floats: Sequence[str], is_meant: bool) -> str:
    """A reference that computes in a wider type may leave its result there."""
    if not dtypes.is_float(theirs):
        return "bool" if theirs == "bool" else INDEX
    is_wider = bool(floats) and all(
        dtypes.by_name(theirs).itemsize > dtypes.by_name(n).itemsize for n in floats
    )
    if (
        found == theirs
        or (is_meant and not is_wider)
        or (not floats and found not in dtypes.FLOATS)
    ):
        return theirs
    return found if found in floats or not floats else theirs if theirs in floats else floats[0]


def upstream_of(
    op: FunctionOp, outputs: Sequence[Array], inputs: Inputs, given: Any, seed: int
) -> list[Array] | None:
    """One for each floating output, in its dtype, and 0 where that is not finite."""
    floats = [n for n, name in enumerate(op.dtypes) if name not in op.index_names]
    if given is not None and not isinstance(given, (list, tuple)):
        raise UsageError(
            f"grad_outputs is a {type(given).__name__}, not a list. Give it as in [g]."
        )
    if given is not None and len(given) not in (len(floats), len(outputs)):
        raise UsageError(
            f"grad_outputs has {len(given)} entries, but fn returns {len(floats)} "
            "floating result(s). Give one for each, or None for random ones."
        )
    # A stream of its own: the author may have drawn the inputs from this very seed.
    rng, upstream = np.random.default_rng([seed, 0x616E79]), []
    for place, number in enumerate(floats):
        output, dtype = outputs[number], dtypes.by_name(list(op.dtypes.values())[number])
        entry = number if given and len(given) == len(outputs) else place
        name = f"grad_outputs[{entry}]"
        value = rng.standard_normal(output.shape, np.float32) if given is None else given[entry]
        if value is None or type(value) in (int, float):
            value = np.full(output.shape, value or 0.0)
        read = inputs.read(value, name)
        if read is None or read.values.shape != output.shape:
            raise UsageError(
                f"{name} has the shape {np.shape(value)}, but its output has {output.shape}. "
                "Give each upstream gradient as an array of the shape of its output."
            )
        grad = read.values.astype(dtype, copy=False)
        if not np.isfinite(dtypes.plain(grad)).all():
            raise UsageError(f"{name} is not finite in {dtype.name}, so no gradient would be.")
        # An input without a gradient, such as a running mean, sends none back when it is updated.
        is_state = number >= len(op.paths) and op.written[number - len(op.paths)] not in op.wrt
        usable = np.isfinite(dtypes.plain(output)) & (not is_state)
        upstream.append(grad if usable.all() else np.where(usable, grad, np.zeros_like(grad)))
    return upstream if op.wrt else None


def other_layouts(arrays: Mapping[Any, Array]) -> Iterator[tuple[str, dict[Any, Array]]]:
    """The same values in each layout that changes one of them."""

    def arranged(x: Array, layout: str) -> Array:
        if layout == "sliced" and x.ndim and x.size:
            wide = np.full((*x.shape[:-1], 2 * x.shape[-1] + 1), strides.GAP, x.dtype)
            wide[..., 1::2] = x
            return wide[..., 1::2]
        if layout == "transposed" and x.ndim > 1:
            return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)
        if layout == "channels-last" and x.ndim > 3:
            return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        return x.copy()

    seen = {tuple(map(strides.describe, arrays.values()))}
    for layout in ("contiguous", "transposed", "channels-last", "sliced"):
        changed = {name: arranged(x, layout) for name, x in arrays.items()}
        if (kinds := tuple(map(strides.describe, changed.values()))) not in seen:
            seen.add(kinds)
            yield layout, changed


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


def _is_array(value: Any) -> bool:
    is_key = str(getattr(value, "dtype", "")).startswith("key<")  # of JAX's random numbers
    return hasattr(value, "__array__") and not isinstance(value, type) and not is_key


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic)
