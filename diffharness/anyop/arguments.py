"""The arguments of `compare` and `check_backward`, checked and put into one form."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes, limits, registry
from ..dtypes import Array
from ..errors import UnknownName, UsageError
from .function import Subject, is_float


def subject_of(
    function: Any,
    inputs: Any,
    framework: Any,
    device: Any,
    wrt: Any,
    backward: Any = None,
    role: str = "fn",
) -> tuple[Subject, list[Array]]:
    """The function with what is not an array bound to it, and the arrays."""
    for name, given in ((role, function), ("backward", function if backward is None else backward)):
        if not callable(given):
            raise UsageError(
                f"{name} is a {type(given).__name__}, which cannot be called. "
                "Give the function itself, not its result."
            )
    bridge = registry.framework(str(framework))
    if device not in bridge.devices():
        raise UnknownName(f"{framework} device", device, bridge.devices())
    _check_list("inputs", inputs)
    constants = {n: each for n, each in enumerate(inputs) if _is_constant(each)}
    positions = [n for n in range(len(inputs)) if n not in constants]
    arrays = [_array_of(f"inputs[{n}]", inputs[n]) for n in positions]
    if not arrays:
        raise UsageError("inputs holds no array, so there is nothing to check. Give NumPy arrays.")
    chosen = _wrt(wrt, dict(zip(positions, arrays, strict=True)))
    indices = [positions.index(position) for position in chosen]
    return Subject(function, bridge, device, constants, positions, indices, backward), arrays


def _check_list(name: str, value: Any) -> None:
    if not isinstance(value, (list, tuple)):
        raise UsageError(
            f"{name} is a {type(value).__name__}, not a list. "
            "Give one entry for each array, as in [x], even if there is only one."
        )


def _is_constant(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(map(_is_constant, value))
    plain = value is None or isinstance(value, (bool, int, float, str))
    return plain and not isinstance(value, np.generic)


def _array_of(name: str, value: Any) -> Array:
    if not isinstance(value, (np.ndarray, np.generic)):
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        raise UsageError(
            f"{name} is a {kind.removeprefix('builtins.')}. Give a NumPy array in the dtype under "
            "test, which is converted for each framework; bfloat16 is ml_dtypes.bfloat16."
        )
    array = np.asarray(value)
    if array.dtype.name not in dtypes.NAMES:
        raise UsageError(
            f"{name} has the dtype {array.dtype}, which cannot be judged. "
            f"Use one of {', '.join(dtypes.NAMES)}."
        )
    limits.ARRAY.check(array.size, name)
    # No framework but NumPy has these layouts.
    odd = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if odd or not array.dtype.isnative or not array.flags.aligned:
        return np.array(array, dtypes.by_name(array.dtype.name), order="C")
    return array


def _wrt(wrt: Any, arrays: dict[int, Array]) -> list[int]:
    floats = [position for position, array in arrays.items() if is_float(array)]
    if wrt is None:
        return floats
    try:
        chosen = list(wrt) if isinstance(wrt, (Sequence, set, np.ndarray)) else [wrt]
        if any(isinstance(each, bool) for each in chosen):
            raise TypeError
        chosen = [operator.index(each) for each in chosen]
    except TypeError:
        raise UsageError(
            f"wrt={wrt!r} is not a list of positions in inputs. Write it as in wrt=[0, 2]."
        ) from None
    for position in chosen:
        if position not in floats:
            raise UsageError(
                f"wrt names inputs[{position}], but only a floating array has a gradient. "
                f"Choose from: {floats}."
            )
    return sorted(set(chosen))


def upstream_of(grad_outputs: Any, outputs: Sequence[Array]) -> list[Array]:
    """One for each floating output, in its dtype. None stands for zeros."""
    _check_list("grad_outputs", grad_outputs)
    floats = [number for number, output in enumerate(outputs) if is_float(output)]
    if len(grad_outputs) not in (len(floats), len(outputs)):
        raise UsageError(
            f"grad_outputs has {len(grad_outputs)} entries, but fn returns {len(floats)} "
            "floating result(s). Give one for each, or None for random ones."
        )
    upstream = []
    for place, number in enumerate(floats):
        entry, output = number if len(grad_outputs) == len(outputs) else place, outputs[number]
        name, given = f"grad_outputs[{entry}]", grad_outputs[entry]
        if given is None or type(given) in (int, float):
            given = np.full(output.shape, given or 0.0)
        grad = _array_of(name, given)
        if grad.shape != output.shape:
            raise UsageError(
                f"{name} has the shape {grad.shape}, but its output has {output.shape}. "
                "Give each upstream gradient the shape of its output."
            )
        grad = grad.astype(output.dtype, copy=False)
        if not np.isfinite(grad).all():
            raise UsageError(
                f"{name} is not finite in {output.dtype.name}, so no gradient would be. "
                "Give finite values."
            )
        upstream.append(grad)
    return upstream


def seed_of(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, (int, np.integer)) or seed < 0:
        raise UsageError(f"seed={seed!r} is not a seed. Give an integer, 0 or more.")
    return int(seed)
