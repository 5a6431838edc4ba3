"""The part of a `repro.py` that calls a function of any form as one of flat arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..spec.form import Form, leaves

#: For each framework: to a complex array, from one, and a copy that may be written to.
_SOURCES = {
    "torch": (
        "torch.view_as_complex({0}.clone())",
        "torch.view_as_real({0}.resolve_conj())",
        "{0}.clone()",
    ),
    "jax": ("{0}[..., 0] + 1j * {0}[..., 1]", "jnp.stack([{0}.real, {0}.imag], -1)", "{0} + 0"),
    "numpy": ("{0}[..., 0] + 1j * {0}[..., 1]", "np.stack([{0}.real, {0}.imag], -1)", "{0}.copy()"),
}

_FLATTEN = """\
def flat(tree):
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=str)]
    return sum(map(flat, tree), []) if isinstance(tree, (list, tuple)) else [tree]
"""


def objects_of(form: Form) -> list[str]:
    """The arguments that are no data, which a script cannot hold."""
    names = (name for _, name in leaves([form.args, form.kwargs]))
    return [name for name in names if name not in (*form.inputs, *form.arguments)]


def wrappers(form: Form, framework: str, floats: list[str], has_backward: bool) -> Iterator[str]:
    """Defines `function` from `yours`, and `backward` from `your_backward`."""
    to_complex, to_real, copy = _SOURCES.get(framework, _SOURCES["numpy"])
    grads = [f"grad_{name}" for name in form.dtypes if name not in form.index_names]
    args = [_source(each) for each in form.args]
    keywords = f"**{_source(form.kwargs)}" if form.kwargs else ""

    def opening(name: str, first: list[str]) -> Iterator[str]:
        yield f"def {name}({', '.join([*first, *form.inputs, *form.arguments])}):"
        for each in [*first, *form.inputs]:
            if each.removeprefix("grad_" * (each in first)) in form.complex:
                yield f"    {each} = {to_complex.format(each)}"
            if each in form.overwrites:
                yield f"    {each} = {copy.format(each)}"

    def real(source: str, name: str) -> str:
        return to_real.format(source) if name in form.complex else source

    yield from (_FLATTEN, "")
    if form.autocast:
        kind, dtype = form.autocast.split()
        yield f"@torch.autocast({kind!r}, getattr(torch, {dtype!r}))"
    yield from opening("function", [])
    if form.parameters:
        state = "{" + ", ".join(f"{own!r}: {name}" for name, own in form.parameters.items()) + "}"
        rest = f"{state}, {_source(tuple(form.args))}, {_source(form.kwargs)}"
        yield f'    out = torch.func.functional_call(getattr(yours, "_orig_mod", yours), {rest})'
    else:
        yield f"    out = yours({', '.join(filter(None, [*args, keywords]))})"
    yield "    out = [each for each in flat(out) if each is not None]"
    sources = [*(f"out[{n}]" for n in range(len(form.paths))), *form.written]
    yield f"    assert len(out) == {len(form.paths)}, len(out)"
    yield f"    return {', '.join(map(real, sources, form.dtypes))}"
    if has_backward:
        yield from ("", "", *opening("backward", grads))
        yield f"    out = flat(your_backward({', '.join(filter(None, [*grads, *args, keywords]))}))"
        counts = {len(form.wrt), len(floats), len(form.inputs), len([*leaves(form.args)])}
        places = {count: list(form.chosen(count, floats)) for count in sorted(counts)}
        yield f"    out = [out[place] for place in {places}[len(out)]]"
        yield f"    return {', '.join(real(f'out[{n}]', name) for n, name in enumerate(form.wrt))}"


def _source(tree: Any) -> str:
    if isinstance(tree, str):
        return tree
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {_source(each)}" for key, each in tree.items()) + "}"
    items = ", ".join(map(_source, tree))
    if hasattr(tree, "_fields"):
        return f'collections.namedtuple("Named", {tree._fields!r})({items})'
    return f"[{items}]" if isinstance(tree, list) else f"({items}{',' * (len(tree) == 1)})"
