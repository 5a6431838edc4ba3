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

from .source import Sizes, Source

_DRAWS = (torch.randn, torch.rand, torch.randn_like, torch.rand_like, torch.randint)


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
        drawn: list[torch.Tensor] = []

        def keep(draw: Callable[[], torch.Tensor], *_: object) -> torch.Tensor:
            drawn.append(draw())
            return drawn[-1].clone()

        with self.seeded(), _Drawing(keep):
            self.globals(sizes)["get_inputs"]()
        return drawn

    def inputs(self, sizes: Sizes, draws: Sequence[torch.Tensor] = ()) -> list[Any]:
        rest = iter(draws)

        def given(_: object, within: range | None) -> torch.Tensor:
            draw = next(rest)
            return draw if within is None else (draw - within.start) % len(within) + within.start

        drawing = _Drawing(given) if draws else contextlib.nullcontext()
        placed = torch.device("cuda") if draws and draws[0].is_cuda else contextlib.nullcontext()
        with self.seeded(), drawing, placed:
            return list(self.globals(sizes)["get_inputs"]())

    def names(self, count: int) -> list[str]:
        """For so many draws: those of `forward`, if it has one for each."""
        names = list(inspect.signature(self.globals({})["Model"].forward).parameters)[1:]
        return names[:count] if len(names) >= count else [f"draw{n}" for n in range(count)]

    @contextlib.contextmanager
    def seeded(self) -> Iterator[None]:
        states = random.getstate(), np.random.get_state()
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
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
    """`answer` gets what makes the draw, and its range if it is of integers."""

    def __init__(
        self, answer: Callable[[Callable[[], torch.Tensor], range | None], torch.Tensor]
    ) -> None:
        super().__init__()
        self._answer = answer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DRAWS:
            return func(*args, **kwargs)
        ends = [each for each in args if isinstance(each, int)]
        ends += [kwargs[name] for name in ("low", "high") if name in kwargs]
        within = range(*ends) if func is torch.randint else None
        return self._answer(lambda: func(*args, **kwargs), within)
