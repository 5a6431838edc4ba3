"""Writes catalogue.md from the declarations: python -m docs.generate.catalogue"""

from __future__ import annotations

import importlib
from collections import defaultdict
from pathlib import Path

from diffharness import registry
from diffharness.declared.declaration import Declared
from diffharness.declared.description import Input

PAGE = Path(__file__).parents[1] / "catalogue.md"

HEAD = """# The catalogue

These {count} ops work by name in [`check` and `suite`](your-op.md); `--op` also takes a heading.
Each is shown with its inputs' shapes and its arguments' choices. To change those choices or fix a
dimension, [narrow the op](your-op.md#describing-inputs). The references are in `cases/ops/`,
from which `python -m docs.generate.catalogue` writes this page.
"""


def page() -> str:
    ops = [each for each in registry.ops().values() if isinstance(each, Declared) and each.category]
    lines = [HEAD.format(count=len(ops))]
    for category in dict.fromkeys(op.category for op in ops):
        alike = defaultdict(list)
        for op in (op for op in ops if op.category == category):
            alike[_parameters(op), _prose(op.reference)].append(op.name)
        module = importlib.import_module(f"diffharness_cases.ops.{category}")
        lines += [f"## {category}", "", _prose(module), ""]
        for (parameters, note), names in alike.items():
            named = ", ".join(f"**{name}**" for name in names)
            lines.append(f"- {named} `({parameters})` {note}".rstrip())
        lines.append("")
    return "\n".join(lines)


def _parameters(op: Declared) -> str:
    description = op.description
    inputs = (f"{name}: {_shape(description.inputs[name])}" for name in description.args)
    arguments = (f"{name}={' | '.join(map(repr, c))}" for name, c in description.arguments.items())
    return ", ".join([*inputs, *arguments])


def _shape(each: Input) -> str:
    words = (
        "*" * (term.is_variadic and term.text != "...") + "#" * bool(term.flag) + term.text
        for term in each.terms or ()
    )
    return f"{each.dtype}[{' '.join(words)}]"


def _prose(documented: object) -> str:
    return " ".join((documented.__doc__ or "").split())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
