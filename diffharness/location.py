"""Where a function lives, as "FILE.py:NAME" or "MODULE:NAME": finding that, and loading from it."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import keyword
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import UnknownName, UsageError


def find(function: Any, scope: Mapping[str, Any]) -> str:
    """Its location, by its own name or by one in the caller's globals; empty if it has none."""
    for module, name in _guesses(function, scope):
        if module is not None and _is_dotted(name):
            found: Any = module
            for part in name.split("."):
                found = getattr(found, part, None)
            same = found is function or (inspect.isroutine(function) and found == function)
            if same and not _runs_on_import(module) and (place := of_module(module)):
                return f"{place}:{name}"
    return ""


def _guesses(function: Any, scope: Mapping[str, Any]) -> Iterator[tuple[ModuleType | None, str]]:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type):  # as in MyFunction.apply
        yield sys.modules.get(owner.__module__), f"{owner.__qualname__}.{function.__name__}"
    home = sys.modules.get(getattr(function, "__module__", None) or "")
    yield home, str(getattr(function, "__qualname__", ""))
    # A file that the caller imports is better than the caller's own, which imports diffharness.
    caller = sys.modules.get(scope.get("__name__", ""))
    near = [value for value in scope.values() if isinstance(value, ModuleType)]
    inner = sys.modules.get(getattr(getattr(function, "func", None), "__module__", None) or "")
    for module in filter(None, [home, inner, *near, caller]):
        for name, value in list(vars(module).items()):
            if value is function:
                yield module, name
            elif value is owner and owner is not None:
                yield module, f"{name}.{function.__name__}"


def _runs_on_import(module: ModuleType) -> bool:
    """A script without a main guard, whose import would make the whole check again."""
    try:
        return module.__name__ == "__main__" and "__main__" not in inspect.getsource(module)
    except (OSError, TypeError):
        return True


def of_module(module: ModuleType) -> str:
    """Its name if it is installed, and else its file."""
    file = getattr(module, "__file__", None)
    if not file:
        return ""
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    by_name = module.__name__ != "__main__" and (installed or not file.endswith(".py"))
    return module.__name__ if by_name else str(Path(file).absolute())


def absolute(location: str) -> str:
    place, name = split(location)
    return f"{Path(place).absolute()}:{name}" if place.endswith(".py") else location


def module(place: str) -> ModuleType:
    if place.endswith(".py") and not Path(place).is_file():
        raise UsageError(f"there is no file {place}.")
    try:
        return (
            _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
        )
    except (Exception, SystemExit) as error:
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) == Path(place)
        ]
        line = f" at line {frames[-1].lineno}" if frames else ""
        raise UsageError(
            f"importing {place} failed{line}: {type(error).__name__}: {error}"
        ) from error


def load(location: str) -> Any:
    place, name = split(location)
    found: Any = module(place)
    for part in name.split("."):
        if not hasattr(found, part):
            offered = [n for n in dir(found) if n[0] != "_" and callable(getattr(found, n, None))]
            raise UsageError(f"in {place}: {UnknownName('function', part, offered)}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{location} is a {type(found).__name__}, not a function.")
    return found


def source(location: str, alias: str) -> list[str]:
    """Lines of a script that bind it to `alias`."""
    if not location:
        return placeholder(alias, "it was local, or in a script without a main guard")
    place, name = split(location)
    first, dot, rest = name.partition(".")
    lines = []
    if place.endswith(".py"):
        root, module = _package(Path(place))
        lines = [f"sys.path.insert(0, {str(root)!r})"]
        if not _is_dotted(module) or module in (*sys.stdlib_module_names, "repro"):
            return [*lines, f"{alias} = runpy.run_path({place!r})[{first!r}]{dot}{rest}"]
        place = module
    if rest:
        return [*lines, f"from {place} import {first}", "", f"{alias} = {name}"]
    return [*lines, f"from {place} import {name}" + f" as {alias}" * (name != alias)]


def placeholder(alias: str, why: str) -> list[str]:
    """Status 1 would say that the failure showed."""
    message = f"Fill in {alias} at the top of this script: {why}."
    return [
        f"{alias} = ...  # Put yours here: {why}.",
        f"if {alias} is ...:\n    print({message!r}, file=sys.stderr)\n    sys.exit(2)",
    ]


def split(location: str) -> tuple[str, str]:
    place, _, name = location.rpartition(":")
    is_place = place.endswith(".py") or _is_dotted(place)
    if not is_place or not _is_dotted(name):
        raise UsageError(f"expected FILE.py:FUNCTION or MODULE:FUNCTION, not {location!r}.")
    return place, name


def _is_dotted(text: str) -> bool:
    return all(map(_is_name, text.split(".")))


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _package(file: Path) -> tuple[Path, str]:
    """The folder from which the file is imported, and its dotted name."""
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and _is_name(root.name):
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)


def _import_file(file: Path) -> ModuleType:
    file = file.absolute()
    root, name = _package(file)
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if "." not in file.stem:
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() == file.resolve():
            return importlib.import_module(name)
    # Its own name is taken, or is no module's. Another folder may hold a file of the same one.
    name = f"_diffharness_{hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
