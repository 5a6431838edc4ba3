"""A problem and its solution, as two functions of the same random draws."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from diffharness.errors import UsageError

from ..emulation import context
from . import parameters
from .problem import Problem
from .sizing import Sizing
from .source import Sizes, Source


@dataclass(frozen=True)
class Pair:
    """Its `repr` makes it again."""

    problem_file: str
    solution_file: str
    device: str
    seed: int = 0
    #: Where they are not the problem's own. The shapes of a call's draws go before these.
    sizes: Sizes = field(default_factory=dict)
    #: Whether the solution gets the problem's values for parameters that it starts otherwise.
    copied: bool = True
    #: Whether the parameters that start as one number are moved, as by training.
    trained: bool = False

    @property
    def problem(self) -> Problem:
        return _problem(self.problem_file, self.seed)[0]

    @property
    def sizing(self) -> Sizing:
        return _problem(self.problem_file, self.seed)[1]

    @property
    def place(self) -> str:
        """Where the tensors really are."""
        return "cuda" if self.device == "cuda" else "cpu"

    def load(self) -> Any:
        """`ModelNew`, with its extensions built."""
        return _solution(self.solution_file, self.problem, self.device)

    def reference(self, *draws: torch.Tensor) -> Any:
        return self._call(0, draws)

    def solution(self, *draws: torch.Tensor) -> Any:
        return self._call(1, draws)

    def models(self, sizes: Sizes) -> tuple[nn.Module, nn.Module | Exception, parameters.Match]:
        """A solution that cannot be made at these sizes is what it raised."""
        return self._models(tuple(sorted(sizes.items())))

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> Sizes:
        named = {name: shapes[draw][axis] for name, [(draw, axis), *_] in self.sizing.axes.items()}
        return {**self.problem.sizes, **self.sizes, **named}

    def _call(self, side: int, draws: Sequence[torch.Tensor]) -> Any:
        shapes = [tuple(each.shape) for each in draws]
        sizes = self.sizes_of(shapes)
        if shapes != self.sizing.shapes(sizes):
            raise ValueError(f"no sizes of the problem give the shapes {shapes}")
        model = self.models(sizes)[side]
        if isinstance(model, Exception):
            raise model
        assert isinstance(model, nn.Module)
        with torch.no_grad(), parameters.unchanged(model):
            return model(*self.problem.inputs(sizes, draws))

    @functools.cached_property
    def _models(self) -> Any:
        return functools.lru_cache(2)(lambda items: self._built(dict(items)))

    def _built(self, sizes: Sizes) -> tuple[nn.Module, nn.Module | Exception, parameters.Match]:
        reference, model = self.problem.model(sizes).to(self.place), self.load()
        try:
            with on(self.device):
                solution = self.problem.built(model, sizes).to(self.place)
        except Exception as error:
            return reference, error, parameters.Match({}, [], [])
        found = parameters.match(reference, solution)
        if self.copied:
            parameters.copy(reference, solution, {n: found.names[n] for n in found.unequal})
        if self.trained:
            parameters.train(reference, solution, found)
        if parameters.has_dropout(reference):
            parameters.stop_dropout(reference)
            parameters.stop_dropout(solution)
        return reference, solution, found


@contextlib.contextmanager
def on(device: str) -> Iterator[None]:
    """By its end, every fault of a kernel is raised."""
    if device == "cuda-host":
        with context.call():
            yield
        return
    if not torch.cuda.is_available():
        raise UsageError(
            "the device cuda needs an NVIDIA GPU, and torch finds none. Use cuda-host."
        )
    yield
    torch.cuda.synchronize()


@functools.cache
def _problem(file: str, seed: int) -> tuple[Problem, Sizing]:
    problem = Problem(Path(file), seed)
    return problem, Sizing(problem)


@functools.cache
def _solution(file: str, problem: Problem, device: str) -> Any:
    """As in KernelBench, it sees the problem's globals."""
    source = Source(Path(file), ["ModelNew"])
    with on(device), problem.seeded():
        return source.run({}, problem.globals({}))["ModelNew"]
