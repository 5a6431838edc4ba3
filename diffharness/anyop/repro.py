"""A script that makes a failing call of `compare` again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..dtypes import Array
from ..framework import Function
from ..triage import literals
from ..workers import location
from .function import Subject


@dataclass(frozen=True)
class Invocation:
    """What the author wrote, besides the inputs."""

    functions: Mapping[str, Function | None]
    options: Mapping[str, str]
    #: The caller's globals, which may have names for the functions.
    scope: Mapping[str, Any]

    def script(self, subject: Subject, inputs: Sequence[Array], seed: int) -> str:
        lines = []
        for alias, function in self.functions.items():
            if function is not None:
                lines += location.source(location.find(function, self.scope), alias)
        names = [f"x{position}" for position in subject.positions]
        for name, array in zip(names, inputs, strict=True):
            lines += _assignment(name, array)
        given = subject.arguments(names)
        listed = [each if n in subject.positions else repr(each) for n, each in enumerate(given)]
        wrt = [subject.positions[index] for index in subject.wrt]
        options = {**self.options, "wrt": wrt, "device": subject.device, "seed": seed}
        keywords = [f"{name}={value!r}" for name, value in options.items()]
        keywords += ["backward=backward"] if subject.own_backward else []
        lines += [
            f"inputs = [{', '.join(listed)}]",
            f"result = diffharness.compare(fn, reference, inputs, {', '.join(keywords)})",
            "print(result)",
            "sys.exit(not result.ok)",
        ]
        body = "\n".join(lines)
        return "\n".join([*literals.imports(body), "import diffharness", "", body, ""])


def _assignment(name: str, array: Array) -> list[str]:
    dtype = "ml_dtypes.bfloat16" if array.dtype.name == "bfloat16" else repr(array.dtype.name)
    if array.flags.c_contiguous:
        return [f"{name} = np.array({literals.values(array)}, {dtype})"]
    steps = zip(array.shape, array.strides, strict=True)
    memory = f"bytearray({sum((side - 1) * step for side, step in steps) + array.itemsize})"
    return [
        f"{name} = np.ndarray({array.shape}, {dtype}, {memory}, 0, {array.strides})",
        f"{name}[...] = {literals.values(array)}",
    ]
