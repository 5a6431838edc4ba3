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
    #: The most work that one long dimension may cause.
    work: float


def imported(pair: Pair, file: Path, freedom: Freedom | None = None) -> ModuleType:
    """Without a `freedom` it has no op."""
    names = pair.problem.names(len(pair.sizing.draws))
    text = _FUNCTIONS.format(pair=pair, names=", ".join(names))
    if freedom:
        sizes = dict(_ranges(pair, freedom.work)) if freedom.sizes else {}
        inputs = dict(zip(names, _tensors(pair, sizes, freedom.values), strict=True))
        text += _OP.format(inputs=inputs, sizes=sizes)
    file.write_text(text)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec is not None
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    exec(compile(text, file, "exec"), vars(module))  # never from stale bytecode
    return module


def _ranges(pair: Pair, most: float) -> Iterator[tuple[str, range]]:
    """Of the sizes that can change, such as multiples of a number of groups. Their low ends are
    valid together, which for a batch norm they may not be one by one."""
    start = {**pair.problem.sizes, **pair.sizes}
    least, ranges = dict(start), {}

    def work(name: str, size: int) -> float:
        return pair.sizing.work({**least, name: size})

    for name in reversed(pair.sizing.axes):
        own = start[name]
        for step in (n for n in (*range(1, 9), 16, 32, 64) if own % n == 0):
            if max(work(name, own + step), work(name, own + 2 * step)) < math.inf:
                sizes = range(step, max(own, _LONGEST) + 1, step)
                is_valid = lambda size, name=name: work(name, size) < math.inf  # noqa: E731
                first = (
                    0
                    if is_valid(step)
                    else bisect.bisect(sizes, False, hi=own // step, key=is_valid)
                )
                ranges[name], least[name] = sizes[first:], sizes[first]
                break
    for name, sizes in reversed(ranges.items()):
        end = sizes[-1]
        while end > start[name] and work(name, end - end % sizes.step) > most:
            end = max(end // 4 + 1, start[name]) if end > 2 else start[name]
        yield name, range(sizes.start, end + 1, sizes.step)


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
        results = pair.reference(*(x.to(pair.place) for x in wide))
    except Exception:
        return False
    return all(y.isfinite().all() for y in tree_leaves(results) if isinstance(y, torch.Tensor))
