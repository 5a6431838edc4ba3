"""An op that is made only when it is needed, and brings its own cases."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

from .form import Form
from .matrix import Family


class Declaration(abc.ABC):
    name: str
    #: The heading under which reports list it.
    category: str = ""
    #: Its reference, which takes the arrays of this framework.
    framework: str
    reference: Callable[..., Any]
    #: The top-level modules without which an installed one is left out.
    needs: Sequence[str] = ()

    @property
    @abc.abstractmethod
    def op(self) -> Any:
        """The `Op`, which has this as its `source`. Making it runs the reference."""

    @property
    @abc.abstractmethod
    def outline(self) -> Form:
        """The op's inputs and arguments, without its outputs."""

    @abc.abstractmethod
    def families(self, tier: str) -> Sequence[Family]: ...

    def place(self) -> str:
        """Where another process finds it, as "FILE.py:NAME"; empty if nowhere."""
        return ""
