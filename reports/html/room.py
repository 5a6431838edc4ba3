"""JSON that is safe inside a script element, and the bytes that a report has left for it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from ..text import visible

_Item = TypeVar("_Item")


class Room:
    """Takes values until one does not fit, and none after that."""

    def __init__(self, size: int) -> None:
        self._left = size

    @property
    def is_full(self) -> bool:
        return self._left < 0

    @property
    def left(self) -> int:
        return max(0, self._left)

    def take(self, value: Any) -> str | None:
        text = encode(value)
        self._left -= len(text.encode())
        return None if self.is_full else text

    def fitting(self, values: Iterable[_Item]) -> list[_Item]:
        return list(itertools.takewhile(self.take, values))


def encode(value: Any) -> str:
    text = json.dumps(_visible(value), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")


def _visible(value: Any) -> Any:
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, Mapping):
        return {visible(key): _visible(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_visible(each) for each in value]
    return value
