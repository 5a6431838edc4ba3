"""How a function takes its arrays and returns them, by name.

The engine knows only flat lists of real arrays. An author's call may have keyword arguments, nested
lists and dicts, complex arrays and a module's parameters, and a `Form` leads from one to the other.
It is plain data, so a dump or a known divergence can hold it.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import keyword
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import dtypes, strides
from ..adapter import Call
from ..dtypes import is_float
from ..framework import Framework, Function
from .case import Case
from .traits import TRAITS

Path = tuple[Any, ...]

#: What a case's table or a generated script uses for something else.
_RESERVED = """op dtype layout axes invalid asks function yours backward your_backward arguments
    got value before after same again np torch jax jnp ml_dtypes sys zlib base64 runpy
    inf nan dict zip all abs sum out outputs live pull_back differentiated grad_outputs
    flat list tuple map sorted len isinstance getattr collections print""".split()


@dataclass
class Form:
    """It has an op's names, and so stands for the op where there is no code to run."""

    name: str
    #: The call, with a name in place of each array and each other value.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: Sequence[str]
    arguments: Sequence[str]
    #: The module's own name for each input that is a parameter or a buffer.
    parameters: Mapping[str, str] = field(default_factory=dict)
    wrt: Sequence[str] = ()
    #: The inputs and outputs that are complex.
    complex: Sequence[str] = ()
    overwrites: Sequence[str] = ()
    #: The dtype of each output. They stand at the `paths` of what is returned, and then come the
    #: inputs that are `written` to as a result.
    dtypes: Mapping[str, str] = field(default_factory=dict)
    paths: Sequence[Path] = ()
    written: Sequence[str] = ()
    autocast: str = ""

    def fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(Form)}

    def literal(self) -> dict[str, Any]:
        """What `ast.literal_eval` can read."""
        return self.fields() | {"args": _literal(self.args), "kwargs": _literal(self.kwargs)}

    @staticmethod
    def of_literal(fields: Mapping[str, Any]) -> Form:
        return Form(**{**fields, **{n: _literal(fields[n], back=True) for n in ("args", "kwargs")}})

    def fits(self, other: object) -> bool:
        """Whether a case of one is a case of the other."""
        return (
            isinstance(other, Form)
            and self.name == other.name
            and all(
                list(getattr(self, each)) == list(getattr(other, each))
                for each in ("inputs", "arguments", "wrt", "dtypes")
            )
        )

    @property
    def traits(self) -> Mapping[str, Callable[[Call], bool]]:
        return TRAITS

    def sibling(self, case: Case) -> Case:
        """Halving keeps signs and order, which is what most inputs are bound by."""
        inputs = {name: case.call.inputs[name] for name in self.wrt}
        return case.changed(**{n: strides.like(dtypes.widen(x) / 2, x) for n, x in inputs.items()})

    @property
    def layouts(self) -> Mapping[str, Sequence[str]]:
        return {"plain": self.inputs}

    @property
    def conventions(self) -> Mapping[str, Sequence[str]]:
        return {}

    @property
    def output_names(self) -> Sequence[str]:
        return list(self.dtypes)

    @property
    def index_names(self) -> Sequence[str]:
        return [name for name, dtype in self.dtypes.items() if not is_float(dtype)]

    @property
    def gradient_names(self) -> Sequence[str]:
        return [f"grad_{name}" for name in self.wrt]

    def call(
        self, function: Function, framework: Framework, values: Mapping[str, Any], *first: Any
    ) -> tuple[Any, dict[str, Any]]:
        """What the function returns, and the values that it got. `first` go before its inputs."""
        given = dict(values)
        for name in self.inputs:
            given[name] = framework.as_complex(given[name]) if name in self.complex else given[name]
            given[name] = (
                framework.writable(given[name]) if name in self.overwrites else given[name]
            )
        parameters = {own: given[name] for name, own in self.parameters.items()}
        args, kwargs = mapped(lambda name, _: given[name], [self.args, self.kwargs])
        with framework.under(self.autocast) if self.autocast else contextlib.nullcontext():
            return framework.with_state(function, parameters)(*first, *args, **kwargs), given

    def forward(
        self, function: Function, framework: Framework, objects: Mapping[str, Any]
    ) -> Function:
        """As a function of the flat inputs and arguments. `objects` are those that are no data."""

        def flat(*arrays: Any, **arguments: Any) -> list[Any]:
            values = {**dict(zip(self.inputs, arrays, strict=True)), **objects, **arguments}
            returned, given = self.call(function, framework, values)
            found = dict(leaves(returned))
            if _keys(found) and _keys(self.paths) and _keys(found) != _keys(self.paths):
                raise TypeError(f"expected the keys {_keys(self.paths)}, got {_keys(found)}")
            results = [*found.values(), *(given[name] for name in self.written)]
            return list(map(framework.as_real, results))

        return flat

    def backward(
        self, function: Function, framework: Framework, objects: Mapping[str, Any]
    ) -> Function:
        """The same for `backward(*grad_outputs, *inputs)`."""
        floats = [name for name in self.dtypes if name not in self.index_names]

        def flat(*arrays: Any, **arguments: Any) -> list[Any]:
            upstream = [
                framework.as_complex(grad) if name in self.complex else grad
                for name, grad in zip(floats, arrays, strict=False)
            ]
            values = {**dict(zip(self.inputs, arrays[len(floats) :], strict=True)), **objects}
            returned, _ = self.call(function, framework, values | arguments, *upstream)
            grads = [grad for _, grad in leaves(returned, with_none=True)]
            kinds = {name: str(each.dtype) for name, each in values.items() if name in self.inputs}
            chosen = self.chosen(len(grads), [n for n in kinds if is_float(kinds[n])])
            return [framework.as_real(grads[index]) for index in chosen]

        return flat

    def chosen(self, count: int, floats: Sequence[str]) -> Sequence[int]:
        """Of so many gradients, those of `wrt`. There may be one, or None, for more inputs."""
        order = [name for _, name in leaves([self.args, list(self.kwargs.values())])]
        positional = [name for _, name in leaves(self.args)]
        for kept in (self.wrt, positional, self.inputs, floats):
            names = [name for name in order if name in kept]
            if len(names) == count and {*self.wrt} <= {*names}:
                return [names.index(name) for name in self.wrt]
        return range(count)


def leaves(tree: Any, path: Path = (), with_none: bool = False) -> Iterator[tuple[Path, Any]]:
    """Those of a dict in the order of its keys, so that two dicts are matched by them."""
    if isinstance(tree, (Mapping, list, tuple)):
        for key in sorted(tree, key=str) if isinstance(tree, Mapping) else range(len(tree)):
            yield from leaves(tree[key], (*path, key), with_none)
    elif tree is not None or with_none:
        yield path, tree


def mapped(
    change: Callable[[Any, Path], Any],
    tree: Any,
    is_leaf: Callable[[Any], bool] = lambda tree: False,
    path: Path = (),
) -> Any:
    if is_leaf(tree) or not isinstance(tree, (Mapping, list, tuple)):
        return change(tree, path)
    if isinstance(tree, Mapping):
        return {key: mapped(change, each, is_leaf, (*path, key)) for key, each in tree.items()}
    items = [mapped(change, each, is_leaf, (*path, key)) for key, each in enumerate(tree)]
    return getattr(tree, "_make", tuple if isinstance(tree, tuple) else list)(items)


def free_name(wanted: str, taken: Collection[str]) -> str:
    """An identifier like `wanted`, which neither another name nor the gradient of one has."""
    name = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "x"
    name = f"x{name}" if name[0].isdigit() else name
    used = {*taken, *_RESERVED, *keyword.kwlist, *(f"grad_{each}" for each in taken)}
    while name in used or f"grad_{name}" in used:
        name += "_"
    return name


def _keys(paths: Collection[Path]) -> list[str]:
    return sorted({key for path in paths for key in path if isinstance(key, str)})


def _literal(tree: Any, back: bool = False) -> Any:
    """A named tuple is stored as a dict with one entry, under the tuple of its fields."""
    if isinstance(tree, dict):
        items = {key: _literal(each, back) for key, each in tree.items()}
        if back and len(items) == 1 and isinstance(fields := next(iter(items)), tuple):
            return collections.namedtuple("Named", fields)(*items[fields])
        return items
    if not isinstance(tree, (list, tuple)):
        return tree
    parts = [_literal(each, back) for each in tree]
    return {tree._fields: parts} if hasattr(tree, "_fields") else type(tree)(parts)
