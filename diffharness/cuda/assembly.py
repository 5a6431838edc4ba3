"""Makes an x86 processor give a GPU's result for a cast out of range, and for a shift by too much.

The code around each such instruction takes the `Correction` that runtime/undefined.h has left. On
another processor nothing matches, and the runtime refuses the launch.
"""

from __future__ import annotations

import re

SYMBOL = "diffharness_correction"

_KIND, _RESULT, _MARKER = (f"{SYMBOL}+{offset}(%rip)" for offset in (0, 8, 16))
_SHIFT = re.compile(r"^\t(s[ah][lr])([lq])\t%cl, (.+)$", re.MULTILINE)
_CAST = re.compile(r"^\tcvtts[sd]2si[lq]?\t.+, (%\w+)$", re.MULTILINE)


def corrected(text: str) -> str:
    text = _CAST.sub(_cast, _SHIFT.sub(_shift, text))
    return f"{text}\n\t.comm {SYMBOL},24,8\n\t.hidden {SYMBOL}\n"


def _shift(found: re.Match[str]) -> str:
    name, size, operand = found.groups()
    bits = 32 if size == "l" else 64
    all_out = f"sar{size} ${bits - 1}" if name == "sar" else f"mov{size} $0"
    return (
        f"\tcmpq $1, {_KIND}; jne 8f; cmpb {_MARKER}, %cl; jne 8f\n"
        f"\tmovq $0, {_KIND}; {all_out}, {operand}; jmp 9f\n8:{found[0]}\n9:"
    )


def _cast(found: re.Match[str]) -> str:
    """Unlike a shift, it must leave the flags, and the red zone below the stack, as they were."""
    return (
        f"{found[0]}\n\tleaq -128(%rsp), %rsp; pushfq\n"
        f"\tcmpq $2, {_KIND}; jne 9f; cmp {_MARKER}, {found[1]}; jne 9f\n"
        f"\tmovq $0, {_KIND}; mov {_RESULT}, {found[1]}\n9:\tpopfq; leaq 128(%rsp), %rsp"
    )
