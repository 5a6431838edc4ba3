"""What is given to `compare` and `check_backward`, made into an op and its cases."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import dtypes, registry, strides
from ..adapter import Call
from ..bounds.programs import Code
from ..declared.given import Inputs
from ..declared.oracle_op import Side, find_outputs
from ..dtypes import Array
from ..errors import UsageError, stop_if_out_of_memory
from ..spec.form import Form
from ..spec.op import INDEX
from .function_op import FunctionOp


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
        names, right, is_native = find_outputs(
            form, reference or own, arrays, values, bool(reference)
        )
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
