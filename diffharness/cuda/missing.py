"""What CUDA has and `cuda-host` lacks. A function that uses it is built as a refusal, so that the
other kernels of its file still run."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from . import rewrite
from .source import nvidia_headers

_ERROR = re.compile(r"^(.+?):(\d+):(?:\d+:)? error: (.*)$", re.MULTILINE)
_LIBRARIES = r"(?:cub|thrust|nvcuda|wmma|cooperative_groups|cuda|at::cuda|c10::cuda)"
_MEMBER = re.compile(
    rf"'(?P<name>\w+)' (?:is not a member of|in namespace) '(?P<scope>{_LIBRARIES}(?:::\w+)*)'"
    rf"|'(?P<whole>{_LIBRARIES}(?:::\w+)*|cg::\w+)' has not been declared"
    rf"|'(?:class |struct )?(?P<type>{_LIBRARIES}::\w+).*?' has no member named '(?P<member>\w+)'"
)
_UNDECLARED = re.compile(r"'(\w+)' was not declared|no arguments to '(\w+)' that depend")
_BUILT_IN_HEADERS = (
    *("crt/*_functions.h", "crt/sm_*.h", "sm_*.h", "device_*.h", "cuda_[bf]*[0-9].h"),
    *("texture_*.h", "surface_*.h", "cuda_pipeline*.h", "cuda_awbarrier*.h"),
)

_BRACES = re.compile(rf"^\#.*$ | {rewrite.TEXT} | [{{}};]", re.VERBOSE | re.MULTILINE)
_FUNCTION_HEAD = re.compile(r"\)(?:\s|const|noexcept|override|final|mutable|->[^()]*)*$")


@dataclass(frozen=True)
class Use:
    name: str
    file: str
    line: int


def uses(log: str) -> list[Use]:
    """Those among a compiler's errors."""
    named = ((_name(error[3]), error) for error in _ERROR.finditer(log))
    return [Use(name, error[1], int(error[2])) for name, error in named if name]


def _name(message: str) -> str | None:
    if member := _MEMBER.search(message):
        return "::".join(filter(None, member.group("scope", "name", "whole", "type", "member")))
    if undeclared := _UNDECLARED.search(message):
        name = undeclared[1] or undeclared[2]
        return name if name.startswith("curand") or name in _built_ins() else None
    return None


@functools.cache
def _built_ins() -> frozenset[str]:
    files = (file for pattern in _BUILT_IN_HEADERS for file in nvidia_headers()[0].glob(pattern))
    text = "".join(file.read_text(errors="replace") for file in files)
    code = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", text)
    return frozenset(re.findall(r"[\w>)][ *&]+(\w+) ?\(", code))


def refused(text: str, found: list[Use]) -> str:
    """The text, with a refusal for the body of each function that has one of these uses."""
    places = {at: use for use in reversed(found) for at in _positions(text, use)}
    pieces, done = [], 0
    for start, end in _bodies(text):
        # A line may start before the body that is on it.
        inside = [at for at in places if text.rfind("\n", 0, start) < at < end]
        if inside:
            at = max(start, min(inside))
            refusal = f'diffharness_refuse("{places[min(inside)].name}");'
            blank = rewrite.line_breaks
            pieces += [text[done:start], blank(text[start:at]), refusal, blank(text[at:end])]
            done = end
    return "".join([*pieces, text[done:]])


def _positions(text: str, use: Use) -> Iterator[int]:
    """Where its line starts."""
    markers = list(rewrite.MARKER.finditer(text))
    for marker, end in zip(markers, [*(m.start() for m in markers[1:]), len(text)], strict=True):
        if marker["file"] == use.file and (down := use.line - int(marker["line"])) >= 0:
            lines = text[marker.end() + 1 : end].splitlines(keepends=True)
            if down < len(lines):
                yield marker.end() + 1 + sum(map(len, lines[:down]))


def _bodies(text: str) -> Iterator[tuple[int, int]]:
    """What lies between the braces of each function."""
    depth = start = statement = 0
    for token in _BRACES.finditer(text):
        if depth:
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth:
                yield start, token.start()
        elif token[0] == "{":
            head = rewrite.MARKER.sub("", text[statement : token.start()])
            if _FUNCTION_HEAD.search(head) and not re.search(r"\bnamespace\b", head):
                depth, start = 1, token.end()
        if token[0] in "{};":
            statement = token.end()
