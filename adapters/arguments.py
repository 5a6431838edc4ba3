"""Arguments as other frameworks spell them. Their values and types pass through unchecked."""

from __future__ import annotations

from typing import Any


def pair(value: Any) -> list[Any]:
    """For a framework that takes a height and a width, and no one value for both."""
    return list(value) if isinstance(value, (tuple, list)) else [value, value]
