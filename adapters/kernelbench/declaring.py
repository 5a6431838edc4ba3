"""A pair as a Python file with two functions and an op, which a `repro.py` can import."""

from __future__ import annotations

import bisect
import importlib.util
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch
from torch.utils._pytree import tree_leaves

from diffharness import Tensor

from .pair import Pair

_FUNCTIONS = """\
import diffharness
from diffharness import Tensor
from diffharness_adapters.kernelbench.pair import Pair

pair = {pair!r}


def Model({names}):
    return pair.reference({names})


def ModelNew({names}):
    return pair.solution({names})
"""

_OP = """

op = diffharness.op(
    Model,
    framework="torch",
    inputs={inputs!r},
    sizes={sizes!r},
    where=lambda sizes: pair.sizing.work({{**pair.sizes, **sizes}}) <= {work},
    examples=[tuple(pair.problem.draws(pair.sizes))],
)
"""

#: Past every limit that a kernel is likely to have, such as 1,024 threads a block.
_LONGEST = 4097


@dataclass(frozen=True)
class Freedom:
    """What generated cases may change."""

    sizes: bool
    #: Whether values may leave the range that they are drawn from.
    values: bool
    #: The most work of a case.
    work: float


def imported(pair: Pair, file: Path, freedom: Freedom | None = None) -> ModuleType:
    """Without a `freedom` it has no op."""
    names = pair.problem.names(len(pair.sizing.draws))
    text = _FUNCTIONS.format(pair=pair, names=", ".join(names))
    if freedom:
        sizes = dict(_ranges(pair)) if freedom.sizes else {}
        inputs = dict(zip(names, _tensors(pair, sizes, freedom.values), strict=True))
        work = math.ceil(max(freedom.work, pair.sizing.work(pair.sizes)))
        text += _OP.format(inputs=inputs, sizes=sizes, work=work)
    file.write_text(text)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec is not None
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    exec(compile(text, file, "exec"), vars(module))  # never from stale bytecode
    return module


def _ranges(pair: Pair) -> Iterator[tuple[str, range]]:
    """Of the sizes that can change, such as multiples of a number of groups."""

    def is_valid(name: str, size: int) -> bool:
        return pair.sizing.work({**pair.sizes, name: size}) < math.inf

    for name in pair.sizing.axes:
        own = pair.sizes.get(name, pair.problem.sizes[name])
        steps = (n for n in (*range(1, 9), 16, 32, 64) if own % n == 0)
        if step := next(
            (n for n in steps if is_valid(name, own + n) and is_valid(name, own + 2 * n)), 0
        ):
            sizes = range(step, max(own, _LONGEST) + 1, step)
            least = bisect.bisect(sizes, False, hi=own // step, key=lambda n: is_valid(name, n))
            yield name, sizes[least:]


def _tensors(pair: Pair, sizes: dict[str, range], any_values: bool) -> Iterator[Tensor]:
    names = {place: name for name in sizes for place in pair.sizing.axes[name]}
    any_values = any_values and _takes_any_values(pair)
    for number, (draw, ends) in enumerate(pair.problem.ranged_draws(pair.sizes)):
        shape = " ".join(names.get((number, n), str(side)) for n, side in enumerate(draw.shape))
        dtype = str(draw.dtype).removeprefix("torch.")
        is_free = any_values and draw.is_floating_point()
        yield Tensor(shape, dtype=dtype, values=None if is_free else ends, grad=False)


def _takes_any_values(pair: Pair) -> bool:
    """Uniform draws may be probabilities, or only what the problem's author happened to write."""
    draws = pair.problem.ranged_draws(pair.sizes)
    wide = [8 * x - 4 if ends and x.is_floating_point() else x for x, ends in draws]
    try:
        results = pair.reference(*(x.cuda() if pair.device == "cuda" else x for x in wide))
    except Exception:
        return False
    return all(y.isfinite().all() for y in tree_leaves(results) if isinstance(y, torch.Tensor))
