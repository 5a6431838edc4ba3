"""The same parameters in two models, and calls that leave a model as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Match:
    #: The solution's name for each parameter of the problem that it has.
    names: Mapping[str, str]
    #: Of the problem's: those that the solution starts with other values, and those that it lacks.
    unequal: list[str]
    lacking: list[str]


def match(reference: nn.Module, solution: nn.Module) -> Match:
    """By their values where those tell them apart, otherwise by their names, and last by a shape
    that only one has on each side."""
    theirs, ours = dict(reference.named_parameters()), dict(solution.named_parameters())
    names: dict[str, str] = {}

    def take(name: str, own: str) -> None:
        names[name] = own
        del theirs[name], ours[own]

    for name in [name for name in theirs if name in ours and _is_equal(theirs[name], ours[name])]:
        take(name, name)
    for name, values in list(theirs.items()):
        equal = [
            [n for n, each in side.items() if _is_equal(values, each)] for side in (theirs, ours)
        ]
        if list(map(len, equal)) == [1, 1]:
            take(name, equal[1][0])
    unequal = [name for name in theirs if name in ours and theirs[name].shape == ours[name].shape]
    for name in unequal:
        take(name, name)
    for name, values in list(theirs.items()):
        alike = [[n for n in side if side[n].shape == values.shape] for side in (theirs, ours)]
        if list(map(len, alike)) == [1, 1]:
            take(name, alike[1][0])
            unequal.append(name)
    return Match(names, unequal, list(theirs))


def _is_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.numel() == other.numel() and torch.equal(one.flatten(), other.flatten())


def constant(model: nn.Module, found: Match) -> list[str]:
    """The shared ones that start as one number, such as a norm's weight. A kernel may ignore those
    and be right until the first step of training."""
    shared = ((name, model.get_parameter(name)) for name in found.names)
    return [name for name, each in shared if each.numel() and each.min() == each.max()]


def train(reference: nn.Module, solution: nn.Module, found: Match) -> None:
    """Moves the constant ones, alike in both."""
    generator = torch.Generator().manual_seed(0)
    for name in constant(reference, found):
        values = reference.get_parameter(name).data
        values += (torch.rand(values.shape, generator=generator).to(values) - 0.5) / 2
        copy(reference, solution, {name: found.names[name]})


def copy(reference: nn.Module, solution: nn.Module, names: Mapping[str, str]) -> None:
    for name, own in names.items():
        target = solution.get_parameter(own).data
        target.copy_(reference.get_parameter(name).data.reshape(target.shape))


def has_dropout(model: nn.Module) -> bool:
    rates = (
        each.p if isinstance(each, nn.modules.dropout._DropoutNd) else getattr(each, "dropout", 0)
        for each in model.modules()
    )
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


def stop_dropout(model: nn.Module) -> None:
    """Norms stay in training mode, which is how KernelBench calls them."""
    for each in model.modules():
        each.training = each.training and isinstance(each, nn.modules.batchnorm._NormBase)


@contextlib.contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    """Within it the model has copies of its state, such as running means or a hidden state."""
    tables = [table for each in model.modules() for table in (vars(each), each._buffers)]
    saved = [dict(table) for table in tables]
    try:
        for table in tables:
            table.update({n: e.clone() for n, e in table.items() if isinstance(e, torch.Tensor)})
        yield
    finally:
        for table, before in zip(tables, saved, strict=True):
            table.clear()
            table.update(before)
