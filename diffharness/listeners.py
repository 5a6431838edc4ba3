"""Where the pytest plugin hears of the calls that a test makes. It imports nothing heavy."""

from typing import Any

#: While a test runs: the `Result` of each call, and its `Share` if that has no folder of its own.
calls: list[tuple[Any, Any]] | None = None
