"""A problem at any sizes: its model, and its inputs as a function of their random draws.

Generated values take the place of the draws, not of the inputs. So a matrix that `get_inputs` makes
triangular stays so, and probabilities still sum to one.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from diffharness.spec.form import free_name

from .source import Sizes, Source

#: The range of a draw, without its high end. A normal one has none.
Ends = tuple[int, int] | None

_NORMAL, _UNIFORM = (torch.randn, torch.randn_like), (torch.rand, torch.rand_like)


class Problem:
    def __init__(self, path: Path, seed: int) -> None:
        self.source = Source(path, ["Model", "get_inputs", "get_init_inputs"], is_sized=True)
        self.sizes, self._seed = self.source.sizes, seed
        self._globals = functools.lru_cache(8)(lambda key: self.source.run(dict(key[1:]), {}))

    def globals(self, sizes: Sizes) -> dict[str, Any]:
        with self.seeded():
            return self._globals((torch.get_default_device(), *sizes.items()))

    def built(self, model: Callable[..., torch.nn.Module], sizes: Sizes) -> torch.nn.Module:
        """From one seed, as KernelBench builds both models."""
        with self.seeded():
            arguments = self.globals(sizes)["get_init_inputs"]()
        with self.seeded():
            return model(*arguments)

    def model(self, sizes: Sizes) -> torch.nn.Module:
        return self.built(self.globals(sizes)["Model"], sizes)

    def draws(self, sizes: Sizes) -> list[torch.Tensor]:
        """The problem's own."""
        return [draw for draw, _ in self.ranged_draws(sizes)]

    def ranged_draws(self, sizes: Sizes) -> list[tuple[torch.Tensor, Ends]]:
        drawn: list[tuple[torch.Tensor, Ends]] = []

        def keep(draw: Callable[[], torch.Tensor], ends: Ends) -> torch.Tensor:
            drawn.append((draw(), ends))
            return drawn[-1][0].clone()

        with self.seeded(), _Drawing(keep):
            self.globals(sizes)["get_inputs"]()
        return drawn

    def inputs(self, sizes: Sizes, draws: Sequence[torch.Tensor] = ()) -> list[Any]:
        rest = iter(draws)

        def given(_: object, ends: Ends) -> torch.Tensor:
            draw = next(rest)
            if ends is None or draw.is_floating_point():
                return draw
            return (draw - ends[0]) % (ends[1] - ends[0]) + ends[0]  # its range may be a size

        drawing = _Drawing(given) if draws else contextlib.nullcontext()
        placed = torch.device("cuda") if draws and draws[0].is_cuda else contextlib.nullcontext()
        with self.seeded(), drawing, placed:
            return list(self.globals(sizes)["get_inputs"]())

    def names(self, count: int) -> list[str]:
        """For so many draws: those of `forward`, if it has one for each."""
        names = list(inspect.signature(self.globals({})["Model"].forward).parameters)[1:]
        taken = ["pair", "op", *self.sizes]
        for name in names[:count] if len(names) >= count else ["draw"] * count:
            taken.append(free_name(name, taken))
        return taken[-count:]

    @contextlib.contextmanager
    def seeded(self) -> Iterator[None]:
        states = random.getstate(), np.random.get_state()
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        try:
            with torch.random.fork_rng(gpus, device_type="cuda"):
                random.seed(self._seed)
                np.random.seed(self._seed % 2**32)
                for each in (
                    torch.default_generator,
                    *(torch.cuda.default_generators[n] for n in gpus),
                ):
                    each.manual_seed(self._seed)
                yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


class _Drawing(TorchFunctionMode):
    def __init__(self, answer: Callable[[Callable[[], torch.Tensor], Ends], torch.Tensor]) -> None:
        """`answer` gets what makes the draw, and its range."""
        super().__init__()
        self._answer = answer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draw = functools.partial(func, *args, **(kwargs := kwargs or {}))
        if func is torch.randint:
            ends = [0, *(each for each in args if isinstance(each, int))]
            ends += [kwargs[name] for name in ("low", "high") if name in kwargs]
            return self._answer(draw, (ends[-2], ends[-1]))
        if func in _NORMAL + _UNIFORM:
            return self._answer(draw, None if func in _NORMAL else (0, 1))
        return draw()
