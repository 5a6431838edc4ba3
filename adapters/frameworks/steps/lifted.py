"""Runs a NumPy function in another framework's copy of NumPy, which can differentiate it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .numpy_steps import mapped


@dataclass(frozen=True)
class Library:
    """A framework's NumPy, and its `scipy.special`."""

    numpy: Any
    special: Callable[[str], Callable[..., Any]]
    #: An array with new values at an index.
    assign: Callable[[Any, Any, Any], Any]
    is_array: Callable[[Any], bool]


def lift(function: Callable[..., Any], library: Library, arrays: list[Any]) -> list[Any]:
    """It raises on anything that the library lacks. Half types are among those."""
    if any("float16" in str(each.dtype) for each in arrays):
        raise TypeError("NumPy's constants would widen a half type")
    return [result.value for result in function(*(_Lifted(each, library) for each in arrays))]


class _Lifted(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, value: Any, library: Library) -> None:
        self.value, self._library = value, library

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        library, name, outs = self._library, ufunc.__name__, kwargs.pop("out", None)
        function = getattr(library.numpy, name) if hasattr(np, name) else library.special(name)
        result = self._call(getattr(function, method), *args, **kwargs)
        if outs and isinstance(outs[0], _Lifted):
            outs[0].value = result.value
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        home = self._library.numpy
        for part in ("linalg", "fft"):
            home = getattr(home, part) if function.__module__.endswith(part) else home
        return self._call(getattr(home, function.__name__), *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("its gradient would be lost")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "dtype":
            return np.dtype(self.value.dtype.name)
        found = getattr(self.value, name)
        return functools.partial(self._call, found) if callable(found) else self._wrap(found)

    def __getitem__(self, index: Any) -> Any:
        return self._call(lambda value, at: value[at], self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        self.value = self._call(self._library.assign, self, index, new).value

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = mapped(self._unwrap, [args, kwargs])
        return mapped(self._wrap, function(*args, **kwargs))

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._library.numpy.asarray(value)
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, np.generic)
        ):
            return np.dtype(value).name
        return value.value if isinstance(value, _Lifted) else value

    def _wrap(self, value: Any) -> Any:
        return _Lifted(value, self._library) if self._library.is_array(value) else value
