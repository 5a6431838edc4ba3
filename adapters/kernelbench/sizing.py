"""Which of a problem's integers are sizes, what a call costs, and smaller sizes for it.

That is found on torch's `meta` device where it can be, so that no size is too large for it.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from diffharness.errors import UsageError

from .problem import Problem
from .source import Sizes

Shapes = Sequence[Sequence[int]]

#: So many multiply-adds of a product or a convolution cost the reference as much as one element.
_PRODUCTS = 128
#: And so many elements of parameters, which are not rounded.
_CONSTANTS = 4
#: Sizes are cut to the first of these, and only then to the next.
_FLOORS = (64, 32, 8)
#: A batch norm of fewer samples is so ill-conditioned that its result shows little.
_BATCH = 4


class Sizing:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._work = functools.cache(lambda items: self._measured(dict(items)))
        self._shapes = functools.cache(
            lambda items: [(*x.shape,) for x in self._draws(dict(items))]
        )
        with problem.source.blamed("get_inputs of"):
            self.draws = self._draws({})
        if not self.draws:
            raise UsageError(
                f"get_inputs of {problem.source.path} makes no tensor with torch.randn, rand or "
                "randint, so there is nothing to vary."
            )

    def shapes(self, sizes: Sizes) -> Shapes:
        return self._shapes(tuple(sorted(sizes.items())))

    @functools.cached_property
    def axes(self) -> dict[str, list[tuple[int, int]]]:
        """The sizes that the draws have as they are, each with its draws and their axes."""
        own, found = [each.shape for each in self.draws], {}
        for name, value in self._problem.sizes.items():
            try:
                pairs = list(zip(own, self.shapes({name: value + 1}), strict=True))
                changed = {
                    (draw, axis): lengths
                    for draw, pair in enumerate(pairs)
                    for axis, lengths in enumerate(zip(*pair, strict=True))
                    if lengths[0] != lengths[1]
                }
            except Exception:  # it cannot change alone
                continue
            if set(changed.values()) == {(value, value + 1)}:
                found[name] = list(changed)
        return found

    def work(self, sizes: Sizes) -> float:
        """About the elements that `Model` reads and makes. Infinite if it refuses these sizes."""
        return self._work(tuple(sorted({**self._problem.sizes, **sizes}.items())))

    def ladder(self) -> Iterator[Sizes]:
        """The problem's own sizes, and then ever cheaper ones, the batch first."""
        sizes = dict(self._problem.sizes)
        yield sizes
        batches = [name for name in sizes if "batch" in name.lower()]
        for names, floor in [(batches, _BATCH), *((sizes, n) for n in _FLOORS), (batches, 1)]:
            free = list(names)
            while free := [name for name in free if _halved(sizes[name], floor) < sizes[name]]:
                name = max(free, key=sizes.__getitem__)
                # Sizes that are equal, such as a height and a width, may have to stay so.
                alike = [each for each in free if sizes[each] == sizes[name]]
                for group in (alike, [name]):
                    smaller = sizes | dict.fromkeys(group, _halved(sizes[name], floor))
                    if self.work(smaller) < 0.98 * self.work(sizes):
                        yield (sizes := smaller)
                        break
                else:
                    free.remove(name)

    def _draws(self, sizes: Sizes) -> list[torch.Tensor]:
        with torch.device("meta"):
            return self._problem.draws(sizes)

    def _measured(self, sizes: Sizes) -> float:
        device = self._device
        try:
            return self._counted(sizes, device)
        except Exception:
            return math.inf

    @functools.cached_property
    def _device(self) -> str:
        try:
            self._counted({}, "meta")
        except Exception:  # its steps depend on values
            with self._problem.source.blamed("Model of"):
                self._counted({}, "cpu")
            return "cpu"
        return "meta"

    def _counted(self, sizes: Sizes, device: str) -> float:
        with warnings.catch_warnings(), torch.device(device), torch.no_grad():
            warnings.simplefilter("ignore")
            model, inputs = self._problem.model(sizes), self._problem.inputs(sizes)
            with (counter := _Counter()):
                model(*inputs)
        return counter.work + _elements(inputs) + _elements([*model.parameters()]) / _CONSTANTS


def _elements(tree: Any) -> int:
    return sum(each.numel() for each in tree_leaves(tree) if isinstance(each, torch.Tensor))


def _halved(size: int, floor: int) -> int:
    """With the same remainder, so that tiles that fitted still do, and a ragged edge stays."""
    if floor <= _BATCH:
        return max(size // 2, floor)
    return max(size // 2 // floor, 1) * floor + size % floor


class _Counter(TorchDispatchMode):
    work = 0.0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = op(*args, **(kwargs or {}))
        made = _elements(returned)
        name, products = op.overloadpacket.__name__, 0
        if name in ("mm", "bmm", "addmm", "baddbmm", "mv"):
            products = made * args["add" in name].shape[-1]
        elif name == "convolution":
            is_transposed = args[6]
            products = (args[0].numel() if is_transposed else made) * math.prod(args[1].shape[1:])
        self.work += (0 if op.is_view else made) + products / _PRODUCTS
        return returned
