"""Compiled programs, and the memory that they hold: about 2 MB each, which JAX does not free.

The few programs of the padded shapes are kept for good. All others, those that JAX compiles for
single steps included, are forgotten together when there are too many.
"""

from __future__ import annotations

import ctypes
import gc
import itertools
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any

import jax

_Function = Callable[..., Any]

#: Besides the kept ones.
MOST_PROGRAMS = 160

#: Counting them takes as long as a small call.
_CALLS_A_COUNT = 16

#: A program for one shape runs only a few times, and compiles three times as fast so.
_QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


class Programs:
    """Those of one device. A key stands for the function, and for all that it is compiled for."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self._kept: dict[Hashable, _Function] = {}
        self._passing: dict[Hashable, _Function] = {}
        self._calls = itertools.count()

    def run_kept(self, key: Hashable, function: _Function, *arguments: Any) -> Any:
        if key not in self._kept:  # ahead of time, which puts it outside JAX's caches
            self._kept[key] = jax.jit(function).lower(*arguments).compile()
        return self._kept[key](*arguments)

    def run(self, key: Hashable, function: _Function, *arguments: Any) -> Any:
        if key not in self._passing:
            self._passing[key] = jax.jit(function, compiler_options=_quick_compilation())
        return self._passing[key](*arguments)

    def tidy(self) -> None:
        """To be called before each call of an op."""
        if next(self._calls) % _CALLS_A_COUNT:
            return
        if len(self.device.client.live_executables()) > len(self._kept) + MOST_PROGRAMS:
            self._passing.clear()
            jax.clear_caches()  # type: ignore[no-untyped-call]
            gc.collect()
            with suppress(AttributeError):  # glibc alone holds on to what was freed, and has this
                ctypes.CDLL(None).malloc_trim(0)


@cache
def _quick_compilation() -> dict[str, Any]:
    """Those of `_QUICK_COMPILATION` that this release of XLA has."""
    options = {}
    for name, value in _QUICK_COMPILATION.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value})()
            options[name] = value
    return options
