"""Every public name is a promise, so `public_interface.txt` lists them all.

After a deliberate addition, run this file with Python and save what it prints as that list.
A line that a release has had is never taken out.
"""

import argparse
import ast
import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import diffharness
from diffharness import cuda, extend, pytest_plugin
from diffharness.api.options import Options
from diffharness.cli.main import parser

PINNED = Path(__file__).with_name("public_interface.txt")
MODULES = (diffharness, cuda, extend)


def signature(function):
    """Without annotations, which promise nothing at run time."""
    whole = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    text = str(inspect.Signature([each for each in bare if each.name != "self"]))
    return re.sub(r"<function .*? at 0x\w+>", "...", text)


def members(kind):
    """The public attributes that our own classes give it, those set on an instance among them."""
    for base in (each for each in kind.__mro__ if each.__module__ not in ("builtins", "typing")):
        yield from vars(base)
        yield from inspect.get_annotations(base)
        for targets in re.findall(r"^ +(self\..*?) = ", inspect.getsource(base), re.MULTILINE):
            yield from re.findall(r"self\.(\w+)", targets)


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else f" = {value!r}")
        return
    is_ours = inspect.isfunction(value.__init__) and not getattr(value, "_is_protocol", False)
    yield name + (signature(value.__init__) if is_ours else "")
    if issubclass(value, Exception):
        yield from (f"{name} derives from {base.__name__}" for base in value.__bases__)
    fields = (
        {each.name for each in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
    )
    for member in sorted({each for each in members(value) if not each.startswith("_")}):
        found = getattr(value, member, None)
        is_method = callable(found) and member not in fields
        yield f"{name}.{member}" + (signature(found) if is_method else "")


def python_names():
    for module in MODULES:
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for option in dataclasses.fields(Options)[2:]:
        yield f"option of check and suite: {option.name}"


def flags(prefix, declared):
    for action in declared._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(f"{prefix} {name}", command)
        elif not isinstance(action, argparse._HelpAction):
            takes_value = action.option_strings and action.nargs != 0
            repeats = isinstance(action, argparse._AppendAction) or action.nargs == "+"
            name = " ".join(action.option_strings) or action.metavar
            yield f"{prefix} {name}{' VALUE' * bool(takes_value)}{' ...' * repeats}"


def pytest_options():
    declared = argparse.ArgumentParser()
    group = SimpleNamespace(addoption=declared.add_argument)
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *names: group))
    return flags("pytest", declared)


def interface():
    return [*python_names(), *flags("diffharness", parser()), *pytest_options()]


def test_the_public_interface_is_the_pinned_one():
    assert interface() == PINNED.read_text().splitlines()


def test_a_new_member_or_parameter_would_show():
    class Kind:
        size: int

        def __init__(self, first, *, second: int = 2):
            self.kept, self._hidden = first, second

        def grow(self, by=lambda: 1): ...

    lines = list(describe("Kind", Kind))
    assert lines == ["Kind(first, *, second=2)", "Kind.grow(by=...)", "Kind.kept", "Kind.size"]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_offers_only_its_public_names(module):
    submodules = {"cuda", "extend"} if module is diffharness else set()
    assert {name for name in dir(module) if name[0].isalpha()} == {*module.__all__, *submodules}


def test_importing_the_package_imports_none_of_its_modules():
    code = "import sys, diffharness; print(*(m for m in sys.modules if 'diffharness.' in m))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_a_type_checker_sees_the_names_that_are_loaded_late():
    tree = ast.parse(inspect.getsource(diffharness))
    blocks = {ast.unparse(node.test): node.body for node in tree.body if isinstance(node, ast.If)}
    seen = {alias.name for node in blocks["TYPE_CHECKING"] for alias in node.names}
    assert seen == {*diffharness.__all__, "cuda", "extend"}
    assert [node.name for node in blocks["not TYPE_CHECKING"]] == ["__getattr__"]


if __name__ == "__main__":
    print(*interface(), sep="\n")
